"""Dynamic sizes as traced Python code sees them: `x.shape[0]`, or an int argument that varies."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from shaped.core.device import CPU, Device, numpy_dtype
from shaped.core.dispatch import apply
from shaped.core.modes import tracer
from shaped.core.op import Op
from shaped.core.scalar import TracedFloat
from shaped.core.signature import signature
from shaped.core.sizes import LIBRARY, Size
from shaped.core.value import AnyTensor, wrap
from shaped.dtypes import DType, f64, i64
from shaped.shapes.types import TensorType

# Their tables are caches, in which it does no harm that equal sizes have different keys.
_CACHES = (
    *[os.path.join(LIBRARY, "core", name) for name in ("dispatch", "checked", "size")],
    *[os.path.join(LIBRARY, package, "") for package in ("graph", "contracts")],
)

# A size as a rank-0 tensor. Its input only says on which device the result belongs.
SIZE = Op(
    "size",
    lambda x, size, dtype: TensorType(dtype, ()),
    lambda xp, x, size, dtype: xp.asarray(operator.index(size)).astype(numpy_dtype(dtype)),
    sized=(0,),
)


def _reading(function: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    def method(self: TracedSize, *others: Any) -> Any:
        if not all(isinstance(other, int | float | str | np.generic) for other in others):
            return NotImplemented
        return function(*(int(self), *others)[::order])

    return method


def _or_float(name: str, function: Callable[[Any, Any], Any], order: int = 1) -> Callable[..., Any]:
    """The integer operation of that name, if there is one, or else arithmetic on floats."""
    exact = getattr(Size, name, lambda *_: NotImplemented)

    def method(self: TracedSize, other: Any) -> Any:
        if not self.scope.is_open:
            return function(*(self.value, other)[::order])
        if (result := exact(self, other)) is not NotImplemented:
            return result
        if isinstance(other, int | float):
            other = other.as_float() if isinstance(other, TracedSize) else other
            return function(*(self.as_float(), other)[::order])
        # A tensor has its own reflected operator. A list or an array needs the value.
        return NotImplemented if hasattr(other, "_signature") else function(*(int(self), other)[::order])

    return method


class TracedSize(Size):
    """It behaves as its int does. `==` adds a guard, and makes equal sizes one for the compiler."""

    __slots__ = ()
    solves = True
    # NumPy's scalars then leave arithmetic to the methods here.
    __array_priority__ = 1000

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, int)` hold. Subclassing would let C code read the value unnoticed."""
        return int

    def as_tensor(self, dtype: type[DType], device: Device = CPU) -> AnyTensor:
        if tracer.get() is None or not self.scope.is_open:
            array = np.array(int(self)).astype(numpy_dtype(dtype))
            return wrap(device.upload(array), signature(dtype, (), device))
        anchor = wrap(device.upload(np.zeros((), np.int64)), signature(i64, (), device))
        return apply(SIZE, (anchor,), self, dtype)

    def as_float(self) -> float | TracedFloat:
        if tracer.get() is None or not self.scope.is_open:
            return float(self)
        return TracedFloat(float(self.value), self.as_tensor(f64), (self._pin,))

    def _pin(self) -> None:
        int(self)

    def __eq__(self, other: object) -> Any:
        if self._operand(other) is not None:
            return self._is(other)
        if isinstance(other, float | np.floating | np.ndarray):
            return int(self) == other
        return NotImplemented

    def __hash__(self) -> int:
        """A table that misses never compares its keys, so hashing has to read the value."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename == "<string>":  # The generated `__hash__` of a dataclass.
            frame = frame.f_back
        return id(self) >> 4 if frame and frame.f_code.co_filename.startswith(_CACHES) else hash(int(self))

    def __repr__(self) -> str:
        return self._text("")

    def __format__(self, style: str) -> str:
        return self._text(style)

    def _text(self, style: str) -> str:
        """The library words its errors before it knows that it has one, and an error is traced again with ints."""
        if not sys._getframe(2).f_code.co_filename.startswith(LIBRARY):
            return format(int(self), style)
        return Size.__repr__(self) if self.scope.has_names else format(self.value, style)

    def __pow__(self, other: Any, modulus: int | None = None) -> Any:
        if modulus is not None or (isinstance(other, int) and not 0 <= other <= 8):
            return pow(int(self), other, modulus)
        if isinstance(other, int):
            return math.prod([self] * other)
        return self.as_float() ** other if isinstance(other, float) else NotImplemented

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __getattr__(self, name: str) -> Any:
        if not hasattr(0, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(int(self), name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (int(self),)

    def __deepcopy__(self, memo: object = None) -> TracedSize:
        return self

    __copy__ = __deepcopy__
    __floor__ = __ceil__ = __trunc__ = Size.__pos__

    __add__, __radd__ = _or_float("__add__", operator.add), _or_float("__radd__", operator.add, -1)
    __sub__, __rsub__ = _or_float("__sub__", operator.sub), _or_float("__rsub__", operator.sub, -1)
    __mul__, __rmul__ = _or_float("__mul__", operator.mul), _or_float("__rmul__", operator.mul, -1)
    __mod__, __rmod__ = _or_float("__mod__", operator.mod), _or_float("__rmod__", operator.mod, -1)
    __truediv__ = _or_float("__truediv__", operator.truediv)
    __rtruediv__ = _or_float("__rtruediv__", operator.truediv, -1)
    __floordiv__ = _or_float("__floordiv__", operator.floordiv)
    __rfloordiv__ = _or_float("__rfloordiv__", operator.floordiv, -1)

    def __rpow__(self, other: Any) -> Any:
        if isinstance(other, float):
            return other ** self.as_float()
        return NotImplemented if hasattr(other, "_signature") else other ** int(self)

    __float__ = _reading(float)
    __invert__ = _reading(operator.invert)
    __and__ = __rand__ = _reading(operator.and_)
    __or__ = __ror__ = _reading(operator.or_)
    __xor__ = __rxor__ = _reading(operator.xor)
    __lshift__, __rlshift__ = _reading(operator.lshift), _reading(operator.lshift, -1)
    __rshift__, __rrshift__ = _reading(operator.rshift), _reading(operator.rshift, -1)
