"""Looks at the watched places in native code. In Python that would take longer than a small model's step."""

import ctypes
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

from shaped.jitted.guards.places import ABSENT
from shaped.runtime.cpu.linking import Engine, provide
from shaped.runtime.cpu.pool import as_builtin
from shaped.runtime.cpu.stored import fixed_code

# A row of the table is a function, its two arguments, and the word that it should give.
ROW = 4
_API = (
    *("PyDict_GetItemWithError", "PyDict_Next", "PyDict_Size", "PyList_GetItem", "PyList_Size"),
    *(
        "PyObject_GenericGetAttr",
        "PyObject_GenericGetDict",
        "_PyType_Lookup",
        "PyObject_Size",
        "PyErr_Clear",
        "Py_DecRef",
    ),
)


class Scan:
    """`first_moved()` is the number, from 1, of the first place whose object is not the expected one, or 0.

    Each place is the name of its reader, a holder and a key. It keeps them alive, but for the holders whose
    ids are `borrowed`.
    """

    def __init__(
        self,
        places: Sequence[tuple[str, object, Any]],
        expected: Sequence[object],
        borrowed: Collection[int] = (),
    ) -> None:
        self._readers = [reader for reader, _, _ in places]
        self._kept = [(None if id(holder) in borrowed else holder, key) for _, holder, key in places]
        self.expected = list(expected)
        self._table = (ctypes.c_int64 * (1 + ROW * len(places)))(len(places))
        for number, (reader, holder, key) in enumerate(places):
            row = [_address(reader), id(holder), key if reader == "item" else id(key)]
            self._table[1 + ROW * number : ROW * (number + 1)] = row
            self.expect(number, expected[number])
        self.first_moved: Callable[[], int] = as_builtin(_address("scan"), self._table, 0)

    def expect(self, number: int, value: Any) -> None:
        last = ROW * (number + 1)
        if self._readers[number] in ("items", "entries"):  # These are given the tuple to compare with.
            self._table[last - 1 : last + 1] = [id(value), 1]
        elif self._readers[number] in ("length", "truth"):
            self._table[last] = value
        else:
            self._table[last] = 0 if value is ABSENT else id(value)
        self.expected[number] = value


@cache
def _address(reader: str) -> int:
    """Of `scan`, or of a function that reads such a place and takes no reference to what it finds."""
    direct = {
        "entry": "PyDict_GetItemWithError",
        "of_class": "_PyType_Lookup",
        "length": "PyObject_Size",
    }.get(reader)
    if direct is None:
        return _engine().get_function_address(reader)
    return ctypes.cast(getattr(ctypes.pythonapi, direct), ctypes.c_void_p).value or 0


@cache
def _engine() -> Engine:
    provide(ctypes.pythonapi, *_API)
    return fixed_code("shaped.jitted.guards.readers")
