"""Keeps one model alike on every rank: equal at the start, and moved by equal gradients."""

import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from numpy.typing import NDArray

from shaped.autograd.gradients import Gradients
from shaped.core.conversion import adopt, constant
from shaped.core.device import Array, Device
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor, Record, Value
from shaped.distributed import world
from shaped.dtypes import FLOATS, DType, accumulator, f64
from shaped.nn.cells import AnyBuffer, AnyParameter, Buffer, current
from shaped.ops import views
from shaped.shapes.requirements import require_tensor
from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")

BUCKET_BYTES = 25 << 20

# A parameter's place in this list is its name among the ranks.
_replicated: list[weakref.ref[AnyParameter]] = []


class _Averaged(dict[Record, AnyTensor]):
    """The contents of `Gradients` that are already the same on every rank."""


def _sum_over_ranks(xp: Any, x: Array, device: Device, doing: str) -> Array:
    return device.upload(world.summed(device.download(x), doing))


# Compiled code calls back for it between two native kernels. It can raise, and so runs before cells change.
ALL_REDUCE = Op("all_reduce", lambda x, *_: x, _sum_over_ranks, may_raise=lambda *_: True)


def mean(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The mean of a float tensor over the ranks, which must all call this. It carries no gradient."""
    require_tensor("distributed.mean", x._signature if isinstance(x, Value) else x, FLOATS)
    if world.size() == 1:
        return current(x)
    wide = current(x).to_dtype(accumulator(x.dtype))
    return (apply(ALL_REDUCE, (wide,), x.device, "takes a mean of") / world.size()).to_dtype(x.dtype)


def replicate(parameters: Sequence[AnyParameter]) -> None:
    """Give these parameters rank 0's values, and average their gradients from now on."""
    if world.size() == 1:
        return
    world.meet("builds an optimizer", f"for {len(parameters)} parameters")
    known = {id(each()) for each in _replicated}
    for parameter in parameters:
        parameter.assign(adopt(world.from_first(parameter.numpy(), "has the parameter"), parameter.device))
        if id(parameter) not in known:
            _replicated.append(weakref.ref(parameter))


def averaged(gradients: Gradients) -> Gradients:
    """`gradients` with those of the replicated parameters averaged over the ranks."""
    if world.size() == 1 or isinstance(gradients._by_leaf, _Averaged):
        return gradients
    alive = ((number, each()) for number, each in enumerate(_replicated))
    trained = {number: each for number, each in alive if each is not None and each in gradients}
    doing = f"averages {len(trained)} gradients (set {zlib.crc32(str(list(trained)).encode()):08x}) in"
    by_leaf = _Averaged(gradients._by_leaf)
    for bucket in _buckets(list(trained.values())):
        wide = accumulator(bucket[0].dtype)
        flat = views.concat(
            [views.reshape(gradients.unrounded(each), (each.size,)).to_dtype(wide) for each in bucket], 0
        )
        total = apply(ALL_REDUCE, (flat,), flat.device, doing)
        for each, end in zip(bucket, accumulate(each.size for each in bucket), strict=True):
            part = views.reshape(views.narrow(total, 0, range(end - each.size, end)), each.shape)
            by_leaf[each._leaf] = part * (1 / world.size())
    return Gradients(by_leaf)


def map_averaged(gradients: Gradients, function: Callable[[AnyTensor], AnyTensor]) -> Gradients:
    """`averaged(gradients).map(function)`. `function` is alike on all ranks, which saves an exchange."""
    mapped = averaged(gradients).map(function)
    return mapped if world.size() == 1 else Gradients(_Averaged(mapped._by_leaf))


def _buckets(parameters: Sequence[AnyParameter]) -> Iterator[list[AnyParameter]]:
    filling: dict[object, tuple[list[AnyParameter], int]] = {}
    for parameter in parameters:
        wide = accumulator(parameter.dtype)
        bucket, taken = filling.pop((wide, parameter.device), ([], 0))
        bucket.append(parameter)
        taken += parameter.size * wide.bits // 8
        if taken >= BUCKET_BYTES:
            yield bucket
        else:
            filling[wide, parameter.device] = bucket, taken
    yield from (bucket for bucket, _ in filling.values())


@cache
def loss_weight() -> AnyBuffer:
    """This rank's rows of the present batch, over the mean among the ranks. `backward()` starts from it."""
    return Buffer(constant(1, f64))


@contextmanager
def sharded(rows: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """This rank's part of a batch. Within the block, a loss counts in proportion to that part."""
    if world.size() == 1:
        yield rows
        return
    own = np.array_split(rows, world.size())[world.rank()]
    if len(rows) % world.size() == 0:
        yield own
        return
    loss_weight().assign(constant(len(own) * world.size() / len(rows), f64))
    try:
        # A rank that is left without rows must still take its step: it repeats one, which counts for nothing.
        yield own if len(own) else rows[:1]
    finally:
        loss_weight().assign(constant(1, f64))
