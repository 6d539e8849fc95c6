"""Shuffled, typed batches of tensors, arrays, memory maps and data sets."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple, overload

import numpy as np
from numpy.typing import NDArray

from shaped.collation import Padded, read_rows
from shaped.core import ranks
from shaped.core.conversion import constant
from shaped.core.modes import recording
from shaped.core.value import AnyTensor, Value
from shaped.distributed import replicas, world
from shaped.dtypes import DType, i64
from shaped.functional.creation import tensor
from shaped.functional.generator import default_generator, shared_generator
from shaped.functional.random import randint
from shaped.nn.state import Stateful
from shaped.shapes.requirements import refusal, require_number, require_rank, require_size
from shaped.shapes.types import TensorType
from shaped.tensors import Tensor

__all__ = ["Batches", "Dataset", "Padded", "batches"]

Batch = TypeVar("Batch", covariant=True)
DT1 = TypeVar("DT1", bound=DType)
DT2 = TypeVar("DT2", bound=DType)
DT3 = TypeVar("DT3", bound=DType)
Row1 = TypeVarTuple("Row1")
Row2 = TypeVarTuple("Row2")
Row3 = TypeVarTuple("Row3")


class Dataset(Protocol):
    """Anything with a length whose items are numbered from 0: a list, an array, or PyTorch's `Dataset`."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


class Batches(Stateful, Generic[Batch]):
    """What `batches` returns. A loop over it runs to the end of an epoch, and `epoch` counts the finished ones.

    After a loop that was left early, the next goes on with the next batch if the batches are shuffled or have
    just been saved or loaded, and otherwise starts a new epoch. A look at one batch uses nothing up, unless
    they are saved next: it may have been the last step of a run.
    """

    def __init__(
        self,
        sources: Sequence[Dataset],
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        shard: bool | None,
        progress: bool,
        pad: float | None = None,
        prefetch: int = 2,
    ) -> None:
        self._count = _row_count(sources)
        require_size("batches", "prefetch", prefetch)
        require_number("batches", pad or 0)
        require_size("batches", "batch_size", batch_size, 1)
        self.epoch = 0
        is_shared = shard is not False and world.size() > 1
        # A DataFrame's subscripts are labels, not rows.
        sources = [np.asarray(each) if hasattr(each, "iloc") else each for each in sources]
        self._sources = _agreed(sources) if is_shared else sources
        self._pad = pad
        self._prefetch = 0 if all(map(_is_in_memory, sources)) else prefetch
        self._batch_size, self._shuffle, self._drop_last = batch_size, shuffle, drop_last
        self._shard, self._progress = shard, progress
        self._seed = int(randint(0, 1 << 32, (), generator=shared_generator).item()) if shuffle else 0
        if is_shared and shuffle:
            self._seed = int(world.from_first(np.array(self._seed), "shuffles with a seed"))
        self._rows_done = 0
        # Whether a checkpoint has this very place, which the next loop must then go on from.
        self._is_saved = False
        self._open_loops = 0
        # How many loops in a row have taken just one batch, and where the last got to if that was given back.
        self._looks = self._looked_to = 0

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._starts(0))

    def __iter__(self) -> Iterator[Batch]:
        outer = self._rows_done if self._open_loops else 0
        if self._open_loops:  # A loop within a loop sees every row.
            self._rows_done = 0
        elif self._rows_done and not (self._shuffle or self._is_saved):
            self.end_epoch()
        elif self._looks > 1 and not self._rows_done:  # `next(iter(batches))` is being used to sample.
            self._seed = int(np.random.RandomState(self._seed).randint(1 << 32, dtype=np.int64))
        epoch, first, was_saved = self.epoch, self._rows_done, self._is_saved
        starts, taken, done = self._starts(first), 0, first
        self._open_loops += 1
        try:
            for batch, done in self._loop(starts):
                self._looked_to = 0
                self.epoch, self._rows_done, self._is_saved = epoch, done, False
                taken += 1
                yield batch
            self.epoch, self._rows_done, self._looks, self._looked_to = epoch + 1, 0, 0, 0
        except GeneratorExit:
            if (self.epoch, self._rows_done) == (epoch, done) and not self._is_saved:
                self._looks = self._looks + 1 if taken == 1 else 0
                if taken == 1 and (self._looks == 1 or not first or not self._shuffle):
                    self._rows_done, self._is_saved = first or outer, was_saved
                    self._looked_to = 0 if outer else done
                elif taken == len(starts):
                    self.end_epoch()
            raise
        finally:
            self._open_loops -= 1

    def end_epoch(self) -> None:
        """Skip the rest of an epoch that was left early."""
        if self._rows_done or self._looked_to:
            self.epoch, self._rows_done, self._looked_to = self.epoch + 1, 0, 0

    def _loop(self, starts: range) -> Iterator[tuple[Batch, int]]:
        count, epoch = self._count, self.epoch
        is_sharded, steps = self._is_sharded(), replicas.steps_taken()
        # Unlike NumPy's newer generators, this one promises the same numbers in every release.
        order = (
            np.random.RandomState([self._seed, epoch]).permutation(count)
            if self._shuffle
            else np.arange(count)
        )
        shared_out = replicas.sharded if is_sharded else nullcontext

        def own_rows(start: int) -> NDArray[np.int64]:
            with shared_out(order[start : start + starts.step]) as own:
                return own

        with closing(self._read(map(own_rows, starts))) as read:
            for start, batch in zip(self._with_bar(starts), read, strict=True):
                with shared_out(rows := order[start : start + starts.step]):
                    yield batch, start + len(rows)
        if is_sharded and self._shard is None and starts and replicas.steps_taken() == steps:
            raise RuntimeError(
                f"cannot end a loop over batches that took no gradient: this rank saw only its part of the rows, "
                f"one of {world.size()}. To see them all, loop under shaped.no_grad() or pass shard=False; "
                "to combine the parts yourself, pass shard=True"
            )

    def _is_sharded(self) -> bool:
        return ranks.replicas is not None and recording.get() if self._shard is None else self._shard

    def _starts(self, first: int) -> range:
        step = self._batch_size * (world.size() if self._is_sharded() else 1)
        return range(first, self._count - (step - 1 if self._drop_last else 0), step)

    def _with_bar(self, starts: range) -> Iterable[int]:
        if not self._progress or world.rank():
            return starts
        from tqdm.auto import tqdm

        return tqdm(
            starts, f"epoch {self.epoch + 1}", len(self), initial=len(self) - len(starts), unit="batch"
        )

    def _read(self, wanted: Iterator[NDArray[np.int64]]) -> Generator[Any, None, None]:
        """The batches of these rows. After the first, a thread reads them ahead, in order."""
        if self._prefetch:
            before = default_generator.get_state().tolist()
            first = [*map(self._take, islice(wanted, 1))]
            # Draws that raced with the loop's own would not repeat, and a checkpoint would be past them.
            draws = default_generator.get_state().tolist() != before
            if first and not draws:
                yield from self._read_ahead(first.pop(), wanted)
            yield from first
        yield from map(self._take, wanted)

    def _read_ahead(self, batch: Any, wanted: Iterator[NDArray[np.int64]]) -> Iterator[Any]:
        reader = ThreadPoolExecutor(1, "shaped-batches")
        ahead: deque[Future[Any]] = deque()
        try:
            while True:
                ahead += [
                    reader.submit(self._take, rows) for rows in islice(wanted, self._prefetch - len(ahead))
                ]
                yield batch
                if not ahead:
                    return
                batch = ahead.popleft().result()
        finally:
            reader.shutdown(cancel_futures=True)

    def _take(self, rows: NDArray[np.int64]) -> Any:
        taken = [read_rows(each, rows, self._pad) for each in self._sources]
        return taken[0] if len(taken) == 1 else tuple(taken)

    # Plain ints, not cells: writing a cell between two compiled steps would slow the second.
    def state_dict(self) -> dict[str, AnyTensor]:
        self._rows_done = self._looked_to or self._rows_done
        self._is_saved, self._looks, self._looked_to = True, 0, 0
        return self._expected()

    def _expected(self) -> dict[str, AnyTensor]:
        place = {"seed": self._seed, "epoch": self.epoch, "rows_done": self._rows_done}
        return {name: constant(number, i64) for name, number in place.items()}

    def _restore(self, matched: Mapping[str, AnyTensor]) -> None:
        self._seed, self.epoch, self._rows_done = (int(matched[name].item()) for name in self._expected())
        self._is_saved, self._looks, self._looked_to = True, 0, 0


def _is_in_memory(source: object) -> bool:
    return isinstance(source, Value) or (type(source) is np.ndarray and source.flags.owndata)


def _agreed(sources: Sequence[Any]) -> list[Any]:
    """The same data on every rank. Of what is not in memory, only the lengths are compared."""
    held = {at: tensor(each) for at, each in enumerate(sources) if _is_in_memory(each)}
    held = dict(zip(held, replicas.same_data([*held.values()]), strict=True))
    if len(held) < len(sources):
        world.from_first(np.array(0), f"makes batches of {len(sources[0])} rows")
    return [held.get(at, each) for at, each in enumerate(sources)]


def _type_of(source: Any) -> TensorType:
    if isinstance(source, Value):
        return source._signature
    if isinstance(source, np.ndarray):
        return TensorType(i64, source.shape)
    if isinstance(source, str | Mapping) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(
            f"cannot call batches on {type(source).__name__}: it needs a tensor, an array, "
            "or a data set with a length whose items are numbered from 0"
        )
    return TensorType(i64, (len(source),))


def _row_count(sources: Sequence[Dataset]) -> int:
    if not sources:
        raise TypeError("cannot call batches without a tensor, an array or a data set")
    types = [*map(_type_of, sources)]
    for each in types:
        require_rank("batches", each, 1)
        if each.shape[0] != types[0].shape[0]:
            raise refusal("batches", "they must have the same number of rows", types[0], each)
    return len(sources[0])


@overload
def batches(
    first: Tensor[DT1, Any, *Row1],
    /,
    *,
    batch_size: int,
    shuffle: bool = ...,
    drop_last: bool = ...,
    shard: bool | None = ...,
    progress: bool = ...,
) -> Batches[Tensor[DT1, int, *Row1]]: ...
@overload
def batches(
    first: Tensor[DT1, Any, *Row1],
    second: Tensor[DT2, Any, *Row2],
    /,
    *,
    batch_size: int,
    shuffle: bool = ...,
    drop_last: bool = ...,
    shard: bool | None = ...,
    progress: bool = ...,
) -> Batches[tuple[Tensor[DT1, int, *Row1], Tensor[DT2, int, *Row2]]]: ...
@overload
def batches(
    first: Tensor[DT1, Any, *Row1],
    second: Tensor[DT2, Any, *Row2],
    third: Tensor[DT3, Any, *Row3],
    /,
    *,
    batch_size: int,
    shuffle: bool = ...,
    drop_last: bool = ...,
    shard: bool | None = ...,
    progress: bool = ...,
) -> Batches[tuple[Tensor[DT1, int, *Row1], Tensor[DT2, int, *Row2], Tensor[DT3, int, *Row3]]]: ...
@overload
def batches(
    first: AnyTensor,
    second: AnyTensor,
    third: AnyTensor,
    fourth: AnyTensor,
    /,
    *more: AnyTensor,
    batch_size: int,
    shuffle: bool = ...,
    drop_last: bool = ...,
    shard: bool | None = ...,
    progress: bool = ...,
) -> Batches[tuple[AnyTensor, ...]]: ...
@overload
def batches(
    *sources: Dataset,
    batch_size: int,
    shuffle: bool = ...,
    drop_last: bool = ...,
    shard: bool | None = ...,
    progress: bool = ...,
    pad: float | None = ...,
    prefetch: int = ...,
) -> Batches[Any]: ...
def batches(
    *sources: Any,
    batch_size: int,
    shuffle: bool = True,
    drop_last: bool = False,
    shard: bool | None = None,
    progress: bool = False,
    pad: float | None = None,
    prefetch: int = 2,
) -> Batches[Any]:
    """The same rows of each source, `batch_size` at a time: a tuple of batches, or for one source a batch.

    A source is a tensor, an array, a memory map or a `Dataset`. A data set's items are stacked, within their
    tuples and dicts. With `pad`, each part that has an axis is filled with that value to the batch's longest,
    and comes as `Padded`. A thread reads `prefetch` batches ahead, of what is not a tensor or an array in memory.

    With `shuffle`, each epoch has a new order, which follows from `shaped.seed`. `progress` draws a bar.
    Under MPI each rank gets `batch_size` rows of its own in a loop that trains, or as `shard` says.

    >>> for x, y in batches(sh.zeros((5, 3)), sh.arange(5), batch_size=3, shuffle=False):
    ...     print(x.shape, y.tolist())
    (3, 3) [0, 1, 2]
    (2, 3) [3, 4]
    """
    return Batches(sources, batch_size, shuffle, drop_last, shard, progress, pad, prefetch)
