"""Keeps one model alike on every rank: equal at the start, and moved by equal gradients."""

import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, count

import numpy as np
from numpy.typing import NDArray

from shaped.autograd.backward import leaf_gradients, unit_seed
from shaped.autograd.gradients import Gradients
from shaped.autograd.graph import ancestry
from shaped.core import ranks
from shaped.core.conversion import adopt, constant
from shaped.core.modes import setting
from shaped.core.value import AnyTensor, Record
from shaped.distributed import exchanges, losses, world
from shaped.distributed.exchanges import all_reduce, row_share
from shaped.dtypes import accumulator, f64, i64
from shaped.functional.generator import default_generator
from shaped.nn.cells import AnyBuffer, AnyParameter, Buffer
from shaped.ops import views

BUCKET_BYTES = 25 << 20

# A parameter's place in this list is its name among the ranks.
_replicated: list[weakref.ref[AnyParameter]] = []


class _Averaged(dict[Record, AnyTensor]):
    """The contents of `Gradients` that are already the same on every rank."""


class _Training:
    """What `ranks.replicas` is from the first optimizer on."""

    mean_over, sum_over = staticmethod(losses.mean_over), staticmethod(losses.sum_over)

    def __init__(self) -> None:
        # In a cell, so that compiled steps count too.
        self.steps: AnyBuffer = Buffer(constant(0, i64))
        self.first_random_state = default_generator.get_state().item()

    def total(self, x: AnyTensor) -> AnyTensor:
        return exchanges.sum(x)

    def backward(self, loss: AnyTensor, retain_graph: bool) -> dict[Record, AnyTensor]:
        seed, walked = unit_seed(loss), {each._record for each in ancestry([loss])}
        if not any(parameter._leaf in walked for each in _replicated if (parameter := each()) is not None):
            return leaf_gradients(loss, seed, retain_graph)
        self.steps.assign(self.steps + 1)
        with setting(losses.numbering, count(1)):
            seed = row_share().to_dtype(seed.dtype).to(seed.device)
            return leaf_gradients(losses.weighed(loss), seed, retain_graph)


def steps_taken() -> int:
    """How often gradients have been taken for the ranks to average."""
    steps: int = ranks.replicas.steps.item() if isinstance(ranks.replicas, _Training) else 0
    return steps


def replicate(parameters: Sequence[AnyParameter]) -> None:
    """Give these parameters rank 0's values, and average their gradients from now on.

    Setting up is then over, and each rank draws its own samples.
    """
    if world.size() == 1:
        return
    world.meet("builds an optimizer", f"for {len(parameters)} parameters")
    if ranks.replicas is None:
        ranks.replicas = _Training()
        default_generator._part_ways(world.rank())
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
    doing = f"averages {len(trained)} gradients (set {hash(tuple(trained)) % 2**32:08x}) in"
    by_leaf = _Averaged(gradients._by_leaf)
    for bucket in _buckets(list(trained.values())):
        wide = accumulator(bucket[0].dtype)
        flat = views.concat(
            [views.reshape(gradients.unrounded(each), (each.size,)).to_dtype(wide) for each in bucket], 0
        )
        total = all_reduce(flat, doing)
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


def same_data(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """Data whose rows the ranks can share out. If each has drawn its own at random, rank 0's stands for all."""
    digest = 0
    for x in tensors:
        digest = zlib.crc32(np.ascontiguousarray(x.numpy()).reshape(-1).view(np.uint8).data, digest)
    doing = f"makes batches of {[x.shape for x in tensors]}"
    if not world.summed(np.array(int(digest != world.from_first(np.array(digest), doing))), doing):
        return list(tensors)
    training = ranks.replicas
    has_drawn = (
        isinstance(training, _Training)
        and training.first_random_state != default_generator.get_state().item()
    )
    if not world.from_first(np.array(has_drawn), doing):
        raise ValueError(
            "cannot share out batches: the ranks hold different data; "
            "give each the same, or pass shard=False if each has its own part"
        )
    return [adopt(world.from_first(x.numpy(), doing), x.device) for x in tensors]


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
    row_share().assign(constant(len(own) * world.size() / len(rows), f64))
    try:
        # A rank that is left without rows must still take its step: it repeats one, which counts for nothing.
        yield own if len(own) else rows[:1]
    finally:
        row_share().assign(constant(1, f64))
