import pytest

from shaped.jitted import function as jit


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by one whenever any jitted function is traced."""
    made, original = [], jit.TracedCall

    def counted(*args):
        made.append(None)
        return original(*args)

    monkeypatch.setattr(jit, "TracedCall", counted)
    return made
