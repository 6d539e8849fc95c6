"""Matrix products."""

from __future__ import annotations

from shaped.core.checked import checked
from shaped.functional.annotations import DT, TensorOf
from shaped.ops import contraction


@checked
def matmul(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]:
    """`x @ other`: `(..., M, K)` by `(..., K, N)` gives `(..., M, N)`. Vectors and batches follow NumPy.

    >>> (sh.tensor([[1, 2], [3, 4]]) @ sh.tensor([10, 1])).tolist()
    [12, 34]
    """
    return contraction.matmul(x, other)


@checked
def linear(x: TensorOf[DT], weight: TensorOf[DT], bias: TensorOf[DT] | None = None) -> TensorOf[DT]:
    """`x @ weight.T + bias`: `(..., In)` with a weight of `(Out, In)` gives `(..., Out)`.

    >>> sh.linear(sh.ones((5, 3)), sh.ones((2, 3)), sh.ones((2,))).shape
    (5, 2)
    """
    rank = x.ndim
    labels = tuple(range(rank))
    product = contraction.contract(x, weight, labels, (rank, rank - 1), (*labels[:-1], rank))
    return product if bias is None else product + bias
