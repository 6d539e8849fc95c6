"""Runs the kernel of an elementwise op on symbols that write ONNX nodes, so that each op is defined once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shaped.core.device import numpy_dtype
from shaped.dtypes import accumulator
from shaped.export.to_onnx.builder import Builder, carrier
from shaped.graph.nodes import Node

_BOOLEAN = np.dtype(bool)
_LOGICAL = {"BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor", "BitwiseNot": "Not"}
# Ops of f32 that ONNX has whole.
_WHOLE = {"relu": "Relu", "sigmoid": "Sigmoid", "erf": "Erf"}
_FUNCTIONS = {
    **{
        name: name.title()
        for name in ("abs", "sign", "floor", "ceil", "sqrt", "exp", "log", "sin", "cos", "tan")
    },
    **{name: name.title() for name in ("tanh", "sinh", "cosh")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "rint": "Round",
    "maximum": "Max",
    "minimum": "Min",
    "divide": "Div",
    "power": "Pow",
}


def _operator(kind: str, order: int = 1) -> Callable[..., Any]:
    return lambda *operands: _applied(kind, *operands[::order])


def _comparison(kind: str) -> Callable[..., Any]:
    return lambda *operands: _applied(kind, *operands, result=_BOOLEAN)


class Symbol:
    """An array of `dtype`, carried by the ONNX value `name`."""

    __array_ufunc__ = None

    def __init__(self, out: Builder, name: str, dtype: DTypeLike) -> None:
        self.out, self.name, self.dtype = out, name, np.dtype(dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Symbol:
        if np.dtype(dtype) == self.dtype:
            return self
        return Symbol(self.out, self.out.rounded(self.name, carrier(self.dtype), dtype), dtype)

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on its elements")

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __rshift__(self, count: Any) -> Any:
        if self.dtype.kind == "u":
            return _shifted(self, count, "RIGHT")
        # Shifts are of unsigned numbers, and the bits of a negative one are those of a positive one, inverted.
        flip = -(self < 0).astype(self.dtype)
        return _shifted(self ^ flip, count, "RIGHT") ^ flip

    def __lshift__(self, count: Any) -> Any:
        return _shifted(self, count, "LEFT")

    def __abs__(self) -> Symbol:
        return _applied("Abs", self)

    def __pow__(self, exponent: Any) -> Any:
        return _Namespace().power(*_alike(self, exponent))

    def __neg__(self) -> Any:
        return _applied("Neg", self) if self.dtype.kind == "f" else 0 - self

    __add__, __radd__, __mul__, __rmul__ = (
        _operator("Add"),
        _operator("Add"),
        _operator("Mul"),
        _operator("Mul"),
    )
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", -1)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", -1)
    __and__, __or__, __xor__ = _operator("BitwiseAnd"), _operator("BitwiseOr"), _operator("BitwiseXor")
    __rand__, __ror__, __rxor__, __invert__ = __and__, __or__, __xor__, _operator("BitwiseNot")
    __eq__, __lt__, __gt__ = _comparison("Equal"), _comparison("Less"), _comparison("Greater")
    __le__, __ge__ = _comparison("LessOrEqual"), _comparison("GreaterOrEqual")


def _alike(*operands: Any) -> list[Symbol]:
    """Numbers take the dtype of the symbols beside them."""
    like = next(each for each in operands if isinstance(each, Symbol))
    return [
        each.astype(like.dtype)
        if isinstance(each, Symbol)
        else Symbol(like.out, like.out.constant(each, like.dtype), like.dtype)
        for each in operands
    ]


def _applied(kind: str, *operands: Any, result: np.dtype[Any] | None = None, **attributes: Any) -> Symbol:
    symbols = _alike(*operands)
    out, dtype = symbols[0].out, symbols[0].dtype
    if dtype == _BOOLEAN and kind not in _LOGICAL:
        return _applied(kind, *[each.astype(np.int32) for each in symbols], result=result).astype(dtype)
    made = out.op(
        _LOGICAL[kind] if dtype == _BOOLEAN else kind, *[each.name for each in symbols], **attributes
    )
    return (
        Symbol(out, made, result) if result else Symbol(out, out.rounded(made, carrier(dtype), dtype), dtype)
    )


def _shifted(x: Symbol, count: Any, direction: str) -> Symbol:
    wide, by = _alike(x.astype(np.uint64), count)
    moved = _applied("BitShift", wide, by, direction=direction)
    return _Namespace().where((by & ~np.uint64(63)) == 0, moved, 0).astype(x.dtype)


class _Namespace:
    """The part of NumPy that kernels use. ONNX cannot raise their errors."""

    def __getattr__(self, name: str) -> Any:
        if name in _FUNCTIONS:
            return partial(_applied, _FUNCTIONS[name])
        return np.dtype(name).type

    def any(self, _: Symbol) -> bool:
        return False

    def where(self, condition: Symbol, x: Any, y: Any) -> Symbol:
        x, y = _alike(x, y)
        through = {"bool": np.int32, "uint64": np.int64}.get(x.dtype.name, x.dtype)
        chosen = x.out.op("Where", condition.name, x.astype(through).name, y.astype(through).name)
        return Symbol(x.out, chosen, through).astype(x.dtype)

    def power(self, x: Symbol, y: Symbol) -> Symbol:
        """Runtimes raise integers by way of floats, which do not wrap."""
        if x.dtype.kind == "f":
            return _applied("Pow", x, y)
        result: Symbol = x * 0 + 1
        for bit in range(8 * x.dtype.itemsize - (x.dtype.kind == "i")):
            result, x = self.where((y & 1 << bit) != 0, result * x, result), x * x
        return result

    def copysign(self, x: Symbol, y: Symbol) -> Symbol:
        x, y = _alike(x, y)
        return self.where((y < 0) | (1 / y < 0), -self.abs(x), self.abs(x))

    def square(self, x: Symbol) -> Any:
        return x * x

    def isinf(self, x: Symbol) -> Any:
        return self.abs(x) == np.inf

    def isfinite(self, x: Symbol) -> Any:
        return self.abs(x) < np.inf

    def isnan(self, x: Symbol) -> Any:
        return x != x

    def trunc(self, x: Symbol) -> Symbol:
        return self.where(x < 0, self.ceil(x), self.floor(x))

    def log1p(self, x: Symbol) -> Symbol:
        """The quotient undoes the rounding of `1 + x`."""
        near = 1 + x
        return self.where((near == 1) | (x == np.inf), x, self.log(near) * (x / (near - 1)))

    def expm1(self, x: Symbol) -> Symbol:
        near = self.exp(x)
        corrected = self.where(near == 1, x, (near - 1) * x / self.log(near))
        return self.where(self.abs(x) < 1, corrected, near - 1)

    def fmod(self, x: Symbol, y: Symbol) -> Symbol:
        return _applied("Mod", x, y, fmod=1) if x.dtype.kind == "f" else x - x / y * y

    def remainder(self, x: Symbol, y: Symbol) -> Symbol:
        if x.dtype.kind != "f":
            return _applied("Mod", x, y)
        rest = self.fmod(x, y)
        return self.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)

    def floor_divide(self, x: Symbol, y: Symbol) -> Any:
        if x.dtype.kind != "f":
            return x / y - (self.fmod(x, y) != self.remainder(x, y)).astype(x.dtype)
        return self.where(y == 0, x / y, self.rint((x - self.remainder(x, y)) / y))


def elementwise(out: Builder, node: Node, inputs: Sequence[str]) -> str | None:
    """None if the kernel needs something that ONNX lacks."""
    assert node.op is not None
    op, dtype = node.op, numpy_dtype(node.signature.dtype)
    symbols = [
        Symbol(out, name, numpy_dtype(accumulator(x.signature.dtype) if op.widens else x.signature.dtype))
        for name, x in zip(inputs, node.inputs, strict=True)
    ]
    if op.name in _WHOLE and not op.foreign and symbols[0].dtype == np.float32:
        return _applied(_WHOLE[op.name], *symbols).astype(dtype).name
    try:
        made = op.kernel(_Namespace(), *symbols, *node.params)
    except (AttributeError, TypeError):
        return None
    return made.astype(dtype).name if isinstance(made, Symbol) else None
