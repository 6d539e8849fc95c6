"""The one product primitive, behind matmul, einsum, linear layers, attention and convolution."""

import math
from collections.abc import Callable
from functools import lru_cache

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.core.sizes import same, unify
from shaped.core.value import AnyTensor
from shaped.ops.views import Flags, Inputs, Sizes
from shaped.shapes.types import TensorType

# So many multiply-adds count as one element of work. Products are then compiled from below the 460,800 at which
# OpenBLAS wakes its own threads, which would spin on the cores that ours need long after it has returned.
PRODUCTS_PER_ELEMENT = 14

# By whether the first operand is transposed, then the second.
_MATRIX_PRODUCTS: list[list[Callable[[Array, Array], Array]]] = [
    [lambda a, b: a.dot(b), lambda a, b: a.dot(b.T)],
    [lambda a, b: a.T.dot(b), lambda a, b: a.T.dot(b.T)],
]


def _contracted(a: Signature, b: Signature, left: Sizes, right: Sizes, out: Sizes) -> TensorType:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    unify(a.shape, [sizes[label] for label in left])
    return TensorType(a.dtype, tuple(sizes[label] for label in out))


@lru_cache(maxsize=1024)
def _as_matmul(a_shape: Sizes, b_shape: Sizes, left: Sizes, right: Sizes, out: Sizes) -> Callable[..., Array]:
    sizes = dict(zip(left + right, a_shape + b_shape, strict=True))
    batch = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    inner = [label for label in left if label not in out]
    lead = [sizes[label] for label in batch]
    m, n, k = (math.prod(sizes[label] for label in group) for group in (rows, columns, inner))
    a_axes, b_axes = [*map(left.index, batch + rows + inner)], [*map(right.index, batch + inner + columns)]
    made = batch + rows + columns
    made_shape, out_axes = [sizes[label] for label in made], [*map(made.index, out)]
    # `dot` scales by an operand of one element, and skips the work if that is 0, which loses NaN.
    is_plain = not batch and len(rows) == len(columns) == len(inner) == 1 and 1 not in (m * k, k * n)
    if is_plain and out_axes == [0, 1]:
        return _MATRIX_PRODUCTS[a_axes[0]][b_axes[0]]

    def run(a: Array, b: Array) -> Array:
        result = a.transpose(a_axes).reshape(*lead, m, k) @ b.transpose(b_axes).reshape(*lead, k, n)
        return result.reshape(made_shape).transpose(out_axes)

    return run


def _work(result: Signature, a: Signature, b: Signature, left: Sizes, right: Sizes, out: Sizes) -> int:
    inner = (size for label, size in zip(left, a.shape, strict=True) if label not in out)
    return result.size * math.prod(inner) // PRODUCTS_PER_ELEMENT


def _batch(inputs: Inputs, batched: Flags, left: Sizes, right: Sizes, out: Sizes) -> AnyTensor:
    example = (max((*left, *right), default=0) + 1,)
    return contract(
        inputs[0], inputs[1], example * batched[0] + left, example * batched[1] + right, example + out
    )


CONTRACT = Op(
    "matmul",
    _contracted,
    lambda xp, a, b, *labels: _as_matmul(a.shape, b.shape, *labels)(a, b),
    specialise=lambda xp, a, b, *labels: _as_matmul(a.shape, b.shape, *labels),
    work=_work,
    batch=_batch,
    derivative=(
        lambda grad, out, a, b, left, right, made: contract(grad, b, made, right, left),
        lambda grad, out, a, b, left, right, made: contract(a, grad, left, made, right),
    ),
)


def contract(a: AnyTensor, b: AnyTensor, left: Sizes, right: Sizes, out: Sizes) -> AnyTensor:
    """A two-operand einsum whose axis labels are ints: `(0, 2), (2, 1), (0, 1)` is a matrix product.

    No label repeats within a tuple, each stands in at least two of the three, and equal labels have equal
    sizes. The operands have one numeric dtype.
    """
    return apply(CONTRACT, (a, b), left, right, out)


def _stretches(first: int, second: int) -> bool:
    return not same(first, second) and (same(first, 1) or same(second, 1) or first != second)


def matmul_labels(a_shape: Sizes, b_shape: Sizes) -> tuple[Sizes, Sizes, Sizes, Sizes, Sizes]:
    """Each operand's shape without the batch axes that it broadcasts over, then the three label tuples."""
    rank = max(len(a_shape), len(b_shape), 2) - 2
    row, column, inner = rank, rank + 1, rank + 2
    a = dict(zip((inner, row, *range(rank)[::-1]), a_shape[::-1], strict=False))
    b_labels = (column, inner, *range(rank)[::-1]) if len(b_shape) > 1 else (inner,)
    b = dict(zip(b_labels, b_shape[::-1], strict=False))
    for label in range(rank):
        if label in a and label in b and _stretches(a[label], b[label]):
            del (b if same(b[label], 1) or a[label] != 1 else a)[label]
    out = tuple(label for label in range(inner) if label in a or label in b)
    return tuple(a.values())[::-1], tuple(b.values())[::-1], tuple(a)[::-1], tuple(b)[::-1], out
