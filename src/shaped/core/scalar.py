"""Python floats that stay run-time inputs under `jit`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shaped.core.sizes import Size
from shaped.core.value import AnyTensor


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedFloat, other: object) -> Any:
        tensor: AnyTensor | float
        if isinstance(other, TracedFloat):
            value, tensor, pins = other.value, other.tensor, self.pins + other.pins
        elif isinstance(other, Size):
            return NotImplemented
        elif isinstance(other, int | float):
            value, tensor, pins = other, other, self.pins
        else:
            return NotImplemented
        order = -1 if reflected else 1
        result = function(*(self.value, value)[::order])
        return TracedFloat(result, function(*(self.tensor, tensor)[::order]), tuple(dict.fromkeys(pins)))

    return method


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: TracedFloat, *others: object) -> Any:
        if not all(isinstance(other, int | float | str | TracedFloat) for other in others):
            return NotImplemented
        for pin in self.pins:
            pin()
        return function(self.value, *others)

    return method


class TracedFloat:
    """A float argument or learning rate during a trace.

    Arithmetic on it is compiled. When Python reads its value, as `if rate > 0` or `math.sqrt(rate)` do,
    `pins` tie the compiled code to the values it came from, and another value compiles again.
    """

    __slots__ = ("pins", "tensor", "value")

    def __init__(self, value: float, tensor: AnyTensor, pins: tuple[Callable[[], None], ...]) -> None:
        self.value = value
        self.tensor = tensor
        self.pins = pins

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, float)` hold. Subclassing would let C code read the value unnoticed."""
        return float

    def __neg__(self) -> TracedFloat:
        return TracedFloat(-self.value, -self.tensor, self.pins)

    def __pos__(self) -> TracedFloat:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(float(self), name)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)

    __float__, __int__, __bool__, __hash__ = _reading(float), _reading(int), _reading(bool), _reading(hash)
    __abs__, __round__, __repr__, __format__ = (
        _reading(abs),
        _reading(round),
        _reading(repr),
        _reading(format),
    )
    __divmod__, __rdivmod__ = _reading(divmod), _reading(float.__rdivmod__)
    __floor__, __ceil__, __trunc__ = _reading(math.floor), _reading(math.ceil), _reading(math.trunc)
    __eq__, __ne__ = _reading(operator.eq), _reading(operator.ne)
    __lt__, __le__ = _reading(operator.lt), _reading(operator.le)
    __gt__, __ge__ = _reading(operator.gt), _reading(operator.ge)
