"""Looks inside a running frame of CPython, which shows a hook its variables but not an instruction's operands.

A frame's variables and its operand stack are one array of pointers. Where that lies differs between versions,
so it is found by looking for known objects in a frame of our own.
"""

import ctypes
import sys
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FrameType, FunctionType
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_void_p)
_word_at = ctypes.c_size_t.from_address
# A frame object has a header, a pointer to its caller, and then one to the interpreter's record of it.
_RECORD = object.__basicsize__ + _WORD
# From Python 3.14 a pointer's low bits are a tag, and with both set the word is a small integer.
_TAG = 3


def _pointer(address: int) -> int:
    word = _word_at(address).value
    return 0 if word & _TAG == _TAG else word & ~_TAG


def _offsets(first_variable: object) -> tuple[int, int]:
    record = _pointer(id(sys._getframe()) + _RECORD)
    words = [_pointer(record + _WORD * position) for position in range(16)]
    return _WORD * words.index(id(_offsets)), _WORD * words.index(id(first_variable))


_FUNCTION, _VARIABLES = _offsets(object())


def addresses(frame: FrameType, slots: range) -> list[int]:
    """The `id` of what each slot holds, or 0. The slots are the frame's variables, and then its stack."""
    first = _pointer(id(frame) + _RECORD) + _VARIABLES
    return [_pointer(first + _WORD * slot) for slot in slots]


def objects(frame: FrameType, slots: range) -> list[Any]:
    """What the slots hold, leaving out the empty ones. None may lie above the top of the stack."""
    return [ctypes.cast(each, ctypes.py_object).value for each in addresses(frame, slots) if each]


def arguments(frame: FrameType) -> list[Any]:
    """Those of a frame that has just started, with `*args` and `**kwargs` as one each."""
    code = frame.f_code
    count = (
        code.co_argcount
        + code.co_kwonlyargcount
        + (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
    )
    return [
        each.cell_contents if name in code.co_cellvars else each
        for slot, name in enumerate(code.co_varnames[:count])
        for each in objects(frame, range(slot, slot + 1))
    ]


def function_of(frame: FrameType) -> FunctionType:
    function: FunctionType = ctypes.cast(
        _pointer(_pointer(id(frame) + _RECORD) + _FUNCTION), ctypes.py_object
    ).value
    return function
