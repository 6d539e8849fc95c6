"""Gives docstring examples the one import that they all need, and keeps the tests from the user's cache."""

import gc
import os

import pytest

os.environ["SHAPED_CACHE_DIR"] = ""
# Two workers already fill two cores, and the idle threads of PyTorch and OpenBLAS would spin on them.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """PyTorch, JAX and the tests themselves are a million objects, which each full collection would walk."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _shaped_in_doctests(doctest_namespace):
    import shaped

    doctest_namespace["sh"] = shaped
