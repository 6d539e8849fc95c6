from pathlib import Path

import pytest

import shaped as sh


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    """A decorator that runs a function as it is, or compiled."""
    return sh.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def fashion_mnist():
    """Skips a test on a machine without the data set, which pip cannot install."""
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
