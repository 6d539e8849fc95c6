import pytest

import shaped as sh


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that runs a function as it is, or compiled."""
    return sh.jit if request.param == "jit" else lambda function: function
