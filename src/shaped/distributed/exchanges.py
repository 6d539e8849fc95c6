"""Sums over the ranks, as ops that compile and have gradients."""

from functools import cache
from typing import Any, TypeVar, TypeVarTuple

from shaped.core.conversion import constant
from shaped.core.device import Array, Device
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor, Value
from shaped.distributed import world
from shaped.dtypes import FLOATS, NUMBERS, DType, accumulator, f64
from shaped.nn.cells import AnyBuffer, Buffer
from shaped.shapes.requirements import require_tensor
from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")


def _sum_over_ranks(xp: Any, x: Array, device: Device, doing: str) -> Array:
    return device.upload(world.summed(device.download(x), doing))


def _shared_gradient(grad: AnyTensor, out: AnyTensor, x: AnyTensor, device: Device, doing: str) -> AnyTensor:
    return all_reduce(grad, f"takes the gradient of a call that {doing}")


# Compiled code calls back for it between two native kernels. It can raise, and so runs before cells change.
ALL_REDUCE = Op(
    "all_reduce", lambda x, *_: x, _sum_over_ranks, derivative=_shared_gradient, may_raise=lambda *_: True
)


def all_reduce(x: AnyTensor, doing: str) -> AnyTensor:
    """The sum over the ranks, which must all be `doing` the same."""
    return apply(ALL_REDUCE, (x,), x.device, doing)


@cache
def row_share() -> AnyBuffer:
    """This rank's rows of the present batch, over the mean among the ranks."""
    return Buffer(constant(1, f64))


def sum(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The sum of a tensor over the ranks, which must all call this. Gradients flow through it.

    >>> sum(sh.tensor(3)).item()
    3
    """
    require_tensor("distributed.sum", x._signature if isinstance(x, Value) else x, NUMBERS)
    if world.size() == 1:
        return x._snapshot()
    # A rank that has no row of the present batch only repeats another's.
    own = (row_share() > 0).to(x.device).where(x.to_dtype(accumulator(x.dtype)), 0)
    return all_reduce(own, "takes a sum of").to_dtype(x.dtype)


def mean(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The mean of a float tensor over the ranks, which must all call this. Gradients flow through it."""
    require_tensor("distributed.mean", x._signature if isinstance(x, Value) else x, FLOATS)
    if world.size() == 1:
        return x._snapshot()
    total = all_reduce(x.to_dtype(accumulator(x.dtype)), "takes a mean of")
    return (total * (1 / world.size())).to_dtype(x.dtype)
