"""The native functions that `scan` runs: one for each kind of place, and the loop over its table."""

import ctypes
from collections.abc import Callable

from shaped.compiler.codegen.builder import (
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Index,
    IRModule,
    IRValue,
    as_value,
)
from shaped.jitted.guards.scan import ROW

_WORD = ctypes.sizeof(ctypes.c_void_p)


def generate() -> IRModule:
    module = IRModule()
    for reader in (_cell, _of_own_class, _attribute, _own, _truth, _item, _items, _entries):
        code = module.function(reader.__name__.lstrip("_"), I64, [POINTER, I64])
        code.finish(reader(code, *code.parameters))
    _scan(module.function("scan", I64, [POINTER, POINTER]))
    return module


def _field(code: Function, holder: IRValue, offset: int) -> IRValue:
    return code.load(I64, code.offset(holder, "i8", offset))


def _cell(code: Function, cell: IRValue, _: IRValue) -> IRValue:
    """A cell object is a header and one pointer."""
    return _field(code, cell, object.__basicsize__)


def _of_own_class(code: Function, owner: IRValue, name: IRValue) -> IRValue:
    """An object's header ends with its class."""
    return code.call("_PyType_Lookup", I64, _field(code, owner, object.__basicsize__ - _WORD), name)


def _attribute(code: Function, owner: IRValue, name: IRValue) -> IRValue:
    found = code.call("PyObject_GenericGetAttr", I64, owner, name)
    with code.when(code.compare("eq", found, 0)):
        code.call("PyErr_Clear", VOID)
    code.call("Py_DecRef", VOID, found)
    return found


def _own(code: Function, owner: IRValue, name: IRValue) -> IRValue:
    attributes = code.call("PyObject_GenericGetDict", I64, owner, as_value(0))
    code.call("Py_DecRef", VOID, attributes)
    return code.call("PyDict_GetItemWithError", I64, attributes, name)


def _truth(code: Function, sized: IRValue, _: IRValue) -> IRValue:
    return code.convert("zext", code.compare("ne", code.call("PyObject_Size", I64, sized), 0), I64)


def _item(code: Function, items: IRValue, index: IRValue) -> IRValue:
    size = code.call("PyList_Size", I64, items)
    position = code.select(code.compare("slt", index, 0), code.binary("add", index, size), index)
    inside = code.compare("ult", position, size)
    return code.unless(inside, as_value(0), lambda: code.call("PyList_GetItem", I64, items, position))


def _compared(
    code: Function, expected: IRValue, size: IRValue, item: Callable[[IRValue], IRValue]
) -> IRValue:
    """1 if the tuple `expected` holds `size` objects, and `item(position)` is each in turn."""
    wanted = code.convert("inttoptr", expected, POINTER)
    with code.when(code.compare("ne", size, _field(code, wanted, object.__basicsize__))):
        code.leave(as_value(0))

    def look(position: Index) -> None:
        place = code.offset(code.offset(wanted, "i8", tuple.__basicsize__), "i64", position)
        with code.when(code.compare("ne", item(as_value(position)), code.load(I64, place))):
            code.leave(as_value(0))

    with code.when(code.compare("sgt", size, 0)):
        code.each((0, size, 1), look)
    return as_value(1)


def _items(code: Function, items: IRValue, expected: IRValue) -> IRValue:
    size = code.call("PyList_Size", I64, items)
    return _compared(code, expected, size, lambda position: code.call("PyList_GetItem", I64, items, position))


def _entries(code: Function, mapping: IRValue, expected: IRValue) -> IRValue:
    """The tuple has each key, and then its value."""
    pair = code.reserve("i64", 3)
    value, cursor = code.offset(pair, "i64", 1), code.offset(pair, "i64", 2)
    code.store(as_value(0), cursor)

    def item(position: IRValue) -> IRValue:
        half = code.binary("and", position, 1)
        with code.when(code.compare("eq", half, 0)):
            code.call("PyDict_Next", I32, mapping, cursor, pair, value)
        return code.load(I64, code.offset(pair, "i64", half))

    return _compared(code, expected, code.binary("mul", code.call("PyDict_Size", I64, mapping), 2), item)


def _scan(code: Function) -> None:
    table, _ = code.parameters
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
