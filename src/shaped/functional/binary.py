"""Elementwise ops of two operands that the caller chooses or writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import ALL
from shaped.errors import DTypeError
from shaped.functional import arithmetic
from shaped.functional.annotations import DT, Operand, RuleOperand, TensorOf
from shaped.functional.operands import as_tensor
from shaped.graph.checked import checked
from shaped.ops.elementwise import plain_number
from shaped.shapes.broadcasting import combine
from shaped.shapes.requirements import require_choice, require_fit, require_tensor
from shaped.shapes.types import TensorType

_NAMES = (
    "add",
    "sub",
    "mul",
    "div",
    "floor_divide",
    "rem",
    "fmod",
    "pow",
    "minimum",
    "maximum",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
)


def _apply_binary_rule(x: TensorType, other: RuleOperand) -> TensorType:
    return combine("apply_binary", ALL, require_tensor("apply_binary", x), other)


@checked(_apply_binary_rule)
def apply_binary(
    x: TensorOf[DT], other: Operand[DT], op: str | Callable[[AnyTensor, AnyTensor], AnyTensor]
) -> TensorOf[DT]:
    """An arithmetic op chosen by name, or an elementwise function of two tensors. It has a gradient.

    >>> x = sh.tensor([3.0, 5.0])
    >>> x.apply_binary(2, "rem").tolist(), x.apply_binary(x, lambda a, b: a * b + 1).tolist()
    ([1.0, 1.0], [10.0, 26.0])
    """
    if not callable(op):
        require_choice("apply_binary", "op", op, *_NAMES)
    function: Callable[..., AnyTensor] = op if callable(op) else getattr(arithmetic, op)
    second = as_tensor("apply_binary", other, x._signature)
    result, wanted = function(x, second), _apply_binary_rule(x._signature, second._signature)
    if not isinstance(result, Value) or (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
        given = f"{result.dtype} {result.shape}" if isinstance(result, Value) else type(result).__name__
        raise DTypeError(f"cannot call apply_binary: its op gave {given}, not {wanted.dtype} {wanted.shape}")
    return result._snapshot()


def _each_pair(xp: Any, x: Array, y: Array, function: Callable[[Any, Any], float], dtype: Any) -> Array:
    x, y = xp.broadcast_arrays(x, y)
    results = [plain_number(each) for each in map(function, x.ravel().tolist(), y.ravel().tolist())]
    for result in results:
        require_fit("apply_binaryf", result, dtype)
    return xp.asarray(results, x.dtype).reshape(x.shape)


_EACH_PAIR = Op(
    "apply_binaryf",
    lambda x, y, function, dtype: _apply_binaryf_rule(x, y),
    _each_pair,
    may_raise=lambda *_: True,
)


def _apply_binaryf_rule(x: TensorType, other: RuleOperand) -> TensorType:
    return combine("apply_binaryf", ALL, require_tensor("apply_binaryf", x), other)


@checked(_apply_binaryf_rule)
def apply_binaryf(x: TensorOf[DT], other: Operand[DT], function: Callable[[Any, Any], float]) -> TensorOf[DT]:
    """A Python function of two numbers, called for each pair of elements. It is slow, and has no gradient.

    >>> import math
    >>> sh.tensor([12, 10]).apply_binaryf(8, math.gcd).tolist()
    [4, 2]
    """
    if not callable(function):
        raise TypeError(f"cannot call apply_binaryf with {type(function).__name__}: it needs a function")
    return apply(_EACH_PAIR, (x, as_tensor("apply_binaryf", other, x._signature)), function, x.dtype)
