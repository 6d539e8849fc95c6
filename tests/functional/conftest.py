import pytest

import shaped as sh


@pytest.fixture(params=["eager", "jit"])
def run(request):
    """Calls a function as it is, or compiled."""
    return lambda function, *arguments: (sh.jit(function) if request.param == "jit" else function)(*arguments)
