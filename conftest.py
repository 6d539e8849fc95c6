"""Gives docstring examples the one import that they all need."""

import pytest

import shaped


@pytest.fixture(autouse=True)
def _shaped_in_doctests(doctest_namespace):
    doctest_namespace["sh"] = shaped
