"""The places in Python's objects that a guard watches."""

from typing import Any, Literal, NamedTuple

import numpy as np

# Immutable, and the same thing whenever they are equal.
PLAIN = (int, float, complex, str, bytes, type(None), range, np.generic)
ABSENT = object()


class Place(NamedTuple):
    """An entry of a dict, an item of a list, the length of either, or the contents of a closure's cell."""

    kind: Literal["entry", "item", "length", "contents"]
    holder: Any
    key: Any
    label: str

    def read(self) -> object:
        if self.kind == "entry":
            return dict.get(self.holder, self.key, ABSENT)
        if self.kind == "length":
            return (dict if isinstance(self.holder, dict) else list).__len__(self.holder)
        try:
            return (
                list.__getitem__(self.holder, self.key) if self.kind == "item" else self.holder.cell_contents
            )
        except (IndexError, ValueError):
            return ABSENT


def same(first: object, second: object) -> bool:
    """Whether no function could tell one from the other, short of asking for their identity."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, float | np.floating):  # 0.0 is not -0.0, and NaN is NaN
        return repr(first) == repr(second)
    return isinstance(first, PLAIN) and bool(first == second)
