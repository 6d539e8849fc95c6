"""The operators that are not simply an op under another name."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import TYPE_CHECKING

import numpy as np

from shaped.core.value import AnyTensor, Value
from shaped.dtypes import boolean
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.products import matmul

if TYPE_CHECKING:
    from shaped.tensors import Tensor

_COMPARABLE = (Value, int, float, Number, np.generic, np.ndarray, list)


def same(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    return x._snapshot()


def reflected_matmul(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]:
    return matmul(other, x)


def reflected(op: Callable[..., AnyTensor]) -> Callable[[Tensor[DT, *Dims], float], Tensor[DT, *Dims]]:
    """The method behind `2 - x`."""
    return lambda x, other: op(other, x)


def equality(op: Callable[..., AnyTensor]) -> Callable[[AnyTensor, object], TensorOf[boolean]]:
    """`==` or `!=`, which leaves `x == None` and the like to Python."""
    return lambda x, other: op(x, other) if isinstance(other, _COMPARABLE) else NotImplemented
