"""Gives docstring examples the one import that they all need, and keeps the tests from the user's cache."""

import os

import pytest

import shaped

os.environ["SHAPED_CACHE_DIR"] = ""


@pytest.fixture(autouse=True)
def _shaped_in_doctests(doctest_namespace):
    doctest_namespace["sh"] = shaped
