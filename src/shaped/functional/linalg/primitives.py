"""What the factorisations share: their checks, and the choice between LAPACK and generated code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Derivative, Op
from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.operands import in_full_precision
from shaped.ops import views
from shaped.ops.assertion import located
from shaped.ops.hosted import on_host, scipy
from shaped.ops.views import Flags, Inputs
from shaped.shapes.dims import Dim, differ, merge
from shaped.shapes.requirements import refusal, require_rank, require_tensor
from shaped.shapes.types import TensorType

# Up to this size a factorisation is written out element by element, and so runs in vectors across the batch.
LARGEST_UNROLLED = 8
# Up to this size NumPy's loop over a batch is quicker than Python's, though it computes f32 in f64.
LARGEST_BATCHED = 32


class LinAlgError(ValueError):
    """A matrix is singular, not positive definite or not finite, and the op needs otherwise."""

    __module__ = "shaped.linalg"


def require_matrices(call: str, x: TensorType, square: bool = True) -> Dim:
    """The number of rows of the float matrices in the last two axes."""
    require_rank(call, require_tensor(call, x, FLOATS), 2)
    rows, columns = x.shape[-2:]
    if square and differ(rows, columns):
        raise refusal(call, f"it needs square matrices, not {rows} by {columns}", x)
    return merge(rows, columns) if square else rows


def each_matrix(
    batched: Callable[..., Array], single: Callable[..., Array], fault: str, *arrays: Array
) -> Array:
    """A function of matrices, over a batch. If NumPy's `batched` form fails, `single` finds out where."""
    if max(arrays[0].shape[-2:]) <= LARGEST_BATCHED or not all(each.size for each in arrays):
        try:
            return batched(*arrays)
        except np.linalg.LinAlgError:
            single = batched
    batch, results = arrays[0].shape[:-2], []
    for position in np.ndindex(batch):
        try:
            results.append(single(*[each[position] for each in arrays]))
        except np.linalg.LinAlgError:
            raise LinAlgError(located(fault, position)) from None
    return np.stack(results).reshape(*batch, *results[0].shape) if batch else results[0]


def lapack(name: str, *arrays: Array, **options: Any) -> list[Array]:
    """The results of a LAPACK routine, which must not report a failure."""
    *results, failure = scipy("linalg").get_lapack_funcs(name, arrays)(*arrays, **options)
    if failure:
        raise np.linalg.LinAlgError
    return list(results)


def matrix_op(
    name: str,
    rule: Callable[..., TensorType],
    kernel: Callable[..., Array],
    derivative: Derivative,
    unrolled: Callable[..., AnyTensor] | None = None,
) -> Callable[..., AnyTensor]:
    """A primitive of stacks of matrices with equal batch axes, as a function of `(inputs, *params)`.

    `unrolled` is the same in other ops, which the compiler takes for small matrices of a constant size.
    """

    def batch(inputs: Inputs, batched: Flags, *params: Any) -> AnyTensor:
        return call(tuple(views.all_batched(inputs, batched)), *params)

    def work(result: Signature, x: Signature, *_: object) -> int:
        return 4 * x.size

    common: Any = {"derivative": derivative, "batch": batch, "may_raise": lambda *_: True}
    large = Op(name, rule, on_host(kernel), **common)
    small = unrolled and Op(
        f"small_{name}", rule, large.kernel, expansion=in_full_precision(unrolled), work=work, **common
    )

    def call(inputs: tuple[AnyTensor, ...], *params: Any) -> AnyTensor:
        size = inputs[0]._signature.shape[-1]
        is_small = not is_dynamic(size) and 0 < size <= LARGEST_UNROLLED
        return apply(small if small and is_small else large, inputs, *params)

    return call


def entries(x: AnyTensor) -> list[list[AnyTensor]]:
    """Each element of the matrices, as a tensor with their batch axes."""
    return [list(row.unbind(-1)) for row in x.unbind(-2)]


def stacked(parts: Sequence[AnyTensor], back: int = 0) -> AnyTensor:
    """Along a new axis, which has `back` axes after it."""
    axis = parts[0].ndim - back
    return views.concat([each.unsqueeze(axis) for each in parts], axis)
