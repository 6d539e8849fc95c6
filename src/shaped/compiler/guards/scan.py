"""Looks at every watched place in native code. In Python that would take longer than a small model's step."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from shaped.compiler.codegen.builder import I64, POINTER, Function, Index, Module, as_value
from shaped.compiler.cpu.engine import Engine, load
from shaped.compiler.guards.places import ABSENT, Place

# A row of the table is a function, its two arguments, and the word that it should give.
ROW = 4


class Scan:
    """`first_moved()` is the number, from 1, of the first place whose object is not the expected one, or 0.

    A list's length must come before its items.
    """

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = places
        self.expected: list[object] = [None] * len(places)
        self._table = (ctypes.c_int64 * (1 + ROW * len(places)))(len(places))
        for number, place in enumerate(places):
            key = place.key if place.kind == "item" else id(place.key)
            reader = _reader(place.kind, isinstance(place.holder, dict))
            self._table[1 + ROW * number : ROW * (number + 1)] = [reader, id(place.holder), key]
            self.expect(number, place.read())
        self.first_moved: Callable[[], int] = partial(_scanner(), ctypes.byref(self._table))

    def expect(self, number: int, value: Any) -> None:
        is_length = self._places[number].kind == "length"
        self._table[ROW * (number + 1)] = value if is_length else 0 if value is ABSENT else id(value)
        self.expected[number] = value


@cache
def _reader(kind: str, of_dict: bool) -> int:
    """The address of a function that reads such a place, and takes no reference to what it finds."""
    if kind == "contents":
        return _engine().get_function_address(kind)
    name = f"Py{'Dict' if of_dict else 'List'}_{'Size' if kind == 'length' else 'GetItem'}"
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


@cache
def _scanner() -> Callable[..., int]:
    # Declaring the argument's type would double the cost of a call.
    return ctypes.PYFUNCTYPE(ctypes.c_int)(_engine().get_function_address("scan"))


@cache
def _engine() -> Engine:
    module = Module()
    _contents(module.function("contents", I64, [POINTER, I64]))
    _scan(module.function("scan", I64, [POINTER]))
    return load(module)


def _contents(code: Function) -> None:
    """A cell object is a header and one pointer."""
    code.finish(code.load(I64, code.offset(code.parameters[0], "i8", object.__basicsize__)))


def _scan(code: Function) -> None:
    (table,) = code.parameters
    count = code.load(I64, table)

    def look(number: Index) -> None:
        row = code.offset(table, "i64", code.add(code.scale(number, ROW), 1))
        reader, holder, key, expected = (
            code.load(type, code.offset(row, "i64", word))
            for word, type in enumerate([POINTER, POINTER, I64, I64])
        )
        with code.when(code.compare("ne", code.call(reader, I64, holder, key), expected)):
            code.leave(code.binary("add", as_value(number), 1))

    with code.when(code.compare("sgt", count, 0)):
        code.each((0, count, 1), look)
    code.finish(as_value(0))
