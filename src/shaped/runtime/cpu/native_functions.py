"""Native code as Python's built-in functions, which cost far less to call than those of ctypes."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# CPython's flags for a function of no argument, of one, and of an array of them.
METH_NOARGS, METH_O, METH_FASTCALL = 0x4, 0x8, 0x80

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def for_ever(held: T) -> T:
    """Native code may be called, or freed, while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
    return held


@cache
def _definition(address: int, convention: int) -> int:
    """The address of a `PyMethodDef`, which must outlive its functions."""
    name = for_ever(ctypes.create_string_buffer(b"native"))
    return ctypes.addressof(for_ever((ctypes.c_int64 * 4)(ctypes.addressof(name), address, convention, 0)))


def native_function(address: int, convention: int, own: object) -> Callable[..., Any]:
    """The `PyCFunction` at `address`, with `own` as its `self`."""
    made: Callable[..., Any] = _new_function(_definition(address, convention), own, None)
    return made
