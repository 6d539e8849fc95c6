import pytest

from typecheck_tests.harness.checkers import Mypy

collect_ignore = ["cases", "portable"]


@pytest.fixture(scope="session")
def mypy(tmp_path_factory):
    """mypy with the plugin, and one cache for the whole run."""
    return Mypy(tmp_path_factory.mktemp("mypy"))
