"""What each entry of a subscript does to the axes of a tensor."""

from dataclasses import dataclass
from typing import Any

from shaped.dtypes import BITS, boolean
from shaped.errors import ShapeError
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Symbolic, differ, show, to_polynomial
from shaped.shapes.requirements import below, known, require_tensor
from shaped.shapes.types import TensorType


class SubscriptError(ShapeError, IndexError):
    """A subscript does not fit the shape. Python's own protocols expect an `IndexError`."""


@dataclass(frozen=True)
class Selection:
    """A subscript as a view, followed by a look-up with its index tensors on some axes of that view."""

    entries: tuple[Any, ...]
    view: Dims
    looked_up: tuple[int, ...]
    index_shape: Dims

    @property
    def position(self) -> int:
        """Where the index's axes go: in place if the axes looked up are neighbours, and otherwise first."""
        axes = self.looked_up
        return axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0

    @property
    def shape(self) -> Dims:
        rest = tuple(size for axis, size in enumerate(self.view) if axis not in self.looked_up)
        return (*rest[: self.position], *self.index_shape, *rest[self.position :])


def select(x: TensorType, key: object) -> Selection:
    """Check a subscript. The entries of the result cover every axis, with no `...` among them."""
    attempt = f"index {show(x.shape)}"
    entries = _expanded(attempt, len(x.shape), key if isinstance(key, tuple) else (key,))
    sizes = iter(x.shape)
    view: list[Dim] = []
    looked_up: list[int] = []
    index_shape: Dims = ()
    for entry in entries:
        if entry is None:
            view.append(1)
        elif isinstance(entry, slice):
            view.append(_slice_length(attempt, entry, next(sizes)))
        elif isinstance(entry, TensorType):
            taken = [next(sizes) for _ in range(_axes_taken(entry))]
            if entry.dtype is boolean and (not taken or any(map(differ, taken, entry.shape))):
                cause = f"the axes there are {show(taken)}" if taken else "a mask needs an axis"
                raise SubscriptError(f"cannot {attempt} with a mask of {show(entry.shape)}: {cause}")
            looked_up += range(len(view), len(view) + len(taken))
            view += taken
            shape = (DYNAMIC,) if entry.dtype is boolean else entry.shape
            index_shape = broadcast_freely(
                f"{attempt} with {show(index_shape)} and {show(shape)}", index_shape, shape
            )
        else:
            size = next(sizes)
            if below(size - 1, entry) or below(entry, -size):
                raise SubscriptError(f"cannot {attempt}: index {entry} is out of range for size {size}")
    return Selection(entries, tuple(view), tuple(looked_up), index_shape)


def _axes_taken(entry: object) -> int:
    if isinstance(entry, TensorType) and entry.dtype is boolean:
        return len(entry.shape)
    return 0 if entry is None or entry is ... else 1


def _expanded(attempt: str, rank: int, key: tuple[object, ...]) -> tuple[Any, ...]:
    entries = list(key)
    for entry in entries:
        if isinstance(entry, TensorType):
            require_tensor("an index", entry, BITS)
        elif isinstance(entry, bool) or not (
            isinstance(entry, int | Symbolic | slice) or entry is None or entry is ...
        ):
            raise TypeError(
                f"cannot {attempt} with {type(entry).__name__}: "
                "an index is an int, a slice, None, ..., or a tensor of integers or booleans"
            )
    spare = rank - sum(map(_axes_taken, entries))
    if spare < 0:
        raise SubscriptError(f"cannot {attempt} on {rank - spare} axes: it has {rank}")
    if entries.count(...) > 1:
        raise SubscriptError(f"cannot {attempt} with more than one ...")
    at = entries.index(...) if ... in entries else len(entries)
    return (*entries[:at], *[slice(None)] * spare, *entries[at + 1 :])


def _slice_length(attempt: str, entry: slice, size: Dim) -> Dim:
    parts = (entry.start, entry.stop, entry.step)
    for part in parts:
        if part is not None and not isinstance(part, int | Symbolic):
            raise TypeError(
                f"cannot {attempt} with a slice bound that is not an int; for a tensor, use item()"
            )
    if entry.step == 0:
        raise SubscriptError(f"cannot {attempt} with a step of 0")
    if not any(isinstance(part, Symbolic) for part in (size, *parts)):
        return slice_positions(known(size), entry)[1]
    if size == DYNAMIC or isinstance(entry.step, Symbolic):
        return DYNAMIC
    # Symbolic bounds are taken to lie inside the axis, as in `positions[:T]`. The run time clamps them.
    step = entry.step or 1
    first, last = (0, size) if step > 0 else (size - 1, -1)
    start = first if entry.start is None else _from_front(entry.start, size)
    stop = last if entry.stop is None else _from_front(entry.stop, size)
    extent: Dim = stop - start if step > 0 else start - stop
    if isinstance(size, Symbolic) and isinstance(extent + size, int):
        return DYNAMIC  # As in `[-3:2]`, which is empty on a long axis and not on a short one.
    length: Dim = (extent + abs(step) - 1) // abs(step)
    return 0 if below(length, 0) else length


def slice_positions(size: int, entry: slice) -> tuple[int, int, int]:
    """The start, count and step of `range(size)[entry]`, by arithmetic that a dynamic size can follow."""
    step = 1 if entry.step is None else int(entry.step)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        bound = bound + size if bound < 0 else bound
        return last if bound > last else first if bound < first else bound

    start, stop = (first, last) if step > 0 else (last, first)
    start, stop = clamped(entry.start, start), clamped(entry.stop, stop)
    count = (stop - start + step - (1 if step > 0 else -1)) // step
    return start, 0 if count < 0 else count, step


def _from_front(bound: Dim, size: Dim) -> Dim:
    terms = to_polynomial(bound)
    return size + bound if terms and all(coefficient < 0 for _, coefficient in terms) else bound
