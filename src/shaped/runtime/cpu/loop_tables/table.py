"""A table under construction: steps on arrays that stay at their addresses."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from shaped.core.device import Array
from shaped.core.op import Kernel
from shaped.runtime.cpu.linking import Engine, provide
from shaped.runtime.cpu.loop_tables.layout import MOST_OPERANDS, Header, Step
from shaped.runtime.cpu.native_functions import METH_FASTCALL, for_ever, native_function
from shaped.runtime.cpu.stored import fixed_code

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loop(NamedTuple):
    """The first words of a step, and the object that they point into."""

    function: int
    context: int = 0
    data: int = 0
    owner: object = None


@cache
def _engine() -> Engine:
    provide(ctypes.pythonapi, "PyObject_CallNoArgs", "PyObject_Vectorcall", "Py_DecRef")
    return for_ever(fixed_code("shaped.runtime.cpu.loop_tables.routines"))


@cache
def own_loop(name: str) -> Loop:
    return Loop(_engine().get_function_address(name))


@cache
def numpy_loop(ufunc: Any, dtypes: tuple[np.dtype[Any], ...]) -> Loop:
    """NumPy names the capsule after its layout, so one that has changed raises."""
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
    ufunc._get_strided_loop(capsule)
    words = (ctypes.c_int64 * 3).from_address(_capsule_pointer(capsule, b"numpy_1.24_ufunc_call_info"))
    return Loop(words[0], words[1], words[2], capsule)


def at_addresses(loop: Loop) -> Loop:
    """A loop over addresses and values, which applies a binary one in place at each address in turn."""
    step = np.array(_step(loop, 1, [], [], 1, []), np.int64)
    return Loop(own_loop("update").function, address(step), 0, (step, loop))


def address(array: Array) -> int:
    return int(array.ctypes.data)


def addresses(array: Array) -> Array:
    """That of each element."""
    found = np.array(address(array), np.int64)
    for size, stride in zip(array.shape, array.strides, strict=True):
        found = found[..., None] + np.arange(size, dtype=np.int64) * stride
    return found


def span(array: Array) -> tuple[int, int]:
    """The offset of its lowest byte from its first element, and the number of bytes from there on."""
    low, high = byte_bounds(array)
    return low - address(array), high - low


def copier(array: Array) -> Callable[[], Array]:
    """A function that copies an array's present elements, with the same strides."""
    if array.flags.c_contiguous or array.copy("K").strides == array.strides:
        return array.copy if array.flags.c_contiguous else partial(array.copy, "K")
    offset, size = span(array)
    memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address(array) + offset))
    return lambda: np.ndarray(array.shape, array.dtype, memory.copy(), -offset, array.strides)


def _step(
    loop: Loop, count: int, pointers: list[int], strides: list[int], repeats: int, advances: Sequence[int]
) -> list[int]:
    operands = [
        x for each in (pointers, strides, advances) for x in (*each, *[0] * (MOST_OPERANDS - len(each)))
    ]
    return [*loop[:3], repeats, count, *operands]


class Table:
    """Its `arguments` are buffers with the layout of the examples. Calls with any other go to the fallback."""

    def __init__(self, examples: Sequence[Array]) -> None:
        self.arguments = [copier(each)() for each in examples]
        self.steps: list[tuple[list[int], object]] = []
        # Arrays that steps may refer to by address alone.
        self.buffers = list(self.arguments)

    def add(
        self, loop: Loop, operands: Sequence[Array], repeats: int = 1, advances: Sequence[int] = ()
    ) -> None:
        """A loop over vectors of one length."""
        pointers, strides = [*map(address, operands)], [each.strides[0] for each in operands]
        if repeats and (count := len(operands[0])):
            self.steps.append((_step(loop, count, pointers, strides, repeats, advances), (loop, operands)))

    def add_call(self, function: Callable[[], object]) -> None:
        loop = Loop(own_loop("call_python").function, id(function))
        self.steps.append((_step(loop, 1, [], [], 1, []), function))

    def only_calls_python(self) -> bool:
        return all(words[Step.LOOP] == own_loop("call_python").function for words, _ in self.steps)

    def as_kernel(self, finish: Callable[[], Array], fallback: Kernel) -> Kernel:
        rows: list[int] = []
        for each in self.arguments:
            pairs = [(axis, stride) for axis, stride in enumerate(each.strides) if each.shape[axis] > 1]
            offset, size = span(each)
            rows += [address(each) + offset, offset, size, len(pairs), *[x for pair in pairs for x in pair]]
        steps = [word for words, _ in self.steps for word in words]
        first, memmove = Header.ARGUMENTS + len(rows), ctypes.cast(ctypes.memmove, ctypes.c_void_p).value
        header = [0, id(finish), id(fallback), id(np.ndarray), memmove, first, first + len(steps)]
        kept = (finish, fallback, self.buffers, [owner for _, owner in self.steps])
        words = np.array([*header, *rows, *steps], np.int64)
        return native_function(own_loop("run_table").function, METH_FASTCALL, (words, *kept))
