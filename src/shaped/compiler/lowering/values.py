"""Lazy values, and the kernels that put them in memory when something needs them there."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from shaped.compiler.ir.instructions import Load, Number, Store
from shaped.compiler.ir.kernels import Action, LoopKernel, View
from shaped.compiler.ir.nests import Allocation, Border, Move, Nest, Sizes, Step, cuts, dense_strides, load
from shaped.compiler.lowering import views
from shaped.core.device import numpy_dtype
from shaped.core.sizes import at_most, is_dynamic, typical
from shaped.core.spans import bounds, counted, length, lengths, whole
from shaped.dtypes import DType
from shaped.ops.views import Ranges


def number(value: Any, dtype: type[DType], size: int) -> Nest:
    with np.errstate(over="ignore"):
        return Nest((size,), (Step(Number(np.array(value, numpy_dtype(dtype)).tobytes()), dtype),))


def loaded(view: View) -> Nest:
    step = Step(Load(), view.buffer.dtype, buffer=view.buffer, offset=view.offset, strides=view.strides)
    return Nest(view.shape, (step,))


def dense_view(dtype: type[DType], shape: Sizes, order: Sequence[int] | None = None) -> View:
    """A new buffer with its axes in `order`, outermost first; row-major by default."""
    return View(Allocation(dtype, math.prod(shape)), shape, dense_strides(shape, order or range(len(shape))))


def axis_order(nest: Nest, shape: Sizes) -> list[int] | None:
    """The order of axes in which the value is cheapest to store."""
    if (found := views.by_axis(nest, shape)) is None:
        return None
    aligned, loops = found
    innermost = aligned.moved([own[-1] if own else Move(1, by=0) for own in loops])
    return innermost.memory_order(range(len(shape)))


class Patches(NamedTuple):
    """A padded or concatenated value: disjoint boxes, which may be such values too, and `fill` around them."""

    shape: Sizes
    dtype: type[DType]
    boxes: tuple[tuple[Ranges, Nest | Patches], ...]
    fill: float = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        return 1 + max((value.depth for _, value in self.boxes if isinstance(value, Patches)), default=0)

    def order(self) -> list[int] | None:
        """The order of axes that suits the largest box."""
        if not self.boxes:
            return None
        ranges, largest = max(self.boxes, key=lambda box: typical(box[1].size))
        return largest.order() if isinstance(largest, Patches) else axis_order(largest, lengths(ranges))

    def writes(self, place: Ranges) -> Iterator[tuple[Ranges, Nest]]:
        """What to store where, in order, to put the value at `place` in a larger one."""
        fills = [(box, number(self.fill, self.dtype, math.prod(lengths(box)))) for box in self.uncovered()]
        # A box that comes first can merge into the kernel that computes it.
        overlaps = any(nest.size == self.size for _, nest in fills)
        for ranges, value in (*fills, *self.boxes) if overlaps else (*self.boxes, *fills):
            moved = tuple(map(_part_of, place, ranges))
            yield from value.writes(moved) if isinstance(value, Patches) else [(moved, value)]

    def plus(self, other: Patches) -> Patches | None:
        """The sum, if no element comes from both: as for the gradients of several slices of one tensor."""
        if self.fill or other.fill or self.shape != other.shape:
            return None
        if not all(_disjoint(mine, theirs) for mine, _ in self.boxes for theirs, _ in other.boxes):
            return None
        return self._replace(boxes=self.boxes + other.boxes)

    def uncovered(self) -> Iterator[Ranges]:
        """Boxes that hold at least every element of `fill`."""
        axes = tuple(map(whole, self.shape))
        if sum(nest.size for _, nest in self.boxes) == self.size:
            return
        if len(self.boxes) != 1 or not all(map(_has_known_borders, self.boxes[0][0], self.shape)):
            yield axes
            return
        inside = self.boxes[0][0]
        for axis, (taken, size) in enumerate(zip(inside, self.shape, strict=True)):
            borders = [whole(taken.start), counted(taken.stop, size - taken.stop)]
            if length(borders[0]) == length(borders[1]) == 1 and not is_dynamic(size):
                borders = [range(0, size, size - 1)]
            yield from ((*inside[:axis], border, *axes[axis + 1 :]) for border in borders if border)


def _has_known_borders(taken: range, size: int) -> bool:
    """Whether what lies before and after is in one piece each, and is empty either always or never."""
    return taken.step == 1 and all(
        not is_dynamic(x) or at_most(1, x) for x in (taken.start, size - taken.stop)
    )


def _part_of(outer: range, positions: range) -> range:
    return counted(outer.start + positions.start * outer.step, length(positions), outer.step * positions.step)


def _disjoint(first: Ranges, second: Ranges) -> bool:
    def apart(a: range, b: range) -> bool:
        shift = (a.start - b.start) % math.gcd(a.step, b.step)
        (a_least, a_most), (b_least, b_most) = bounds(a), bounds(b)
        return at_most(1, shift) or at_most(a_most + 1, b_least) or at_most(b_most + 1, a_least)

    return any(map(apart, first, second))


class Emitter:
    """Collects the actions of a program. `line` is the source line that new kernels are put down to."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.line = ""
        self._copies: dict[tuple[Any, ...], Nest] = {}

    def once(self, copy: Callable[..., Nest], value: Nest, *params: Any) -> Nest:
        """`copy(self, value, *params)` of a load. All users of a buffer that is reused share one copy."""
        source, key = value.steps[0].buffer, (copy, value, *params)
        made = self._copies.get(key) or copy(self, value, *params)
        if source and source.is_reused and made.steps[0].buffer:
            self._copies[key] = made
            made.steps[0].buffer.is_reused = True
        return made

    def kernel(self, nest: Nest, reduced: int = 0, may_raise: bool = False) -> None:
        if nest.size:
            self.actions.append(
                LoopKernel(nest, reduced, may_raise, (self.line,) if self.line else ()).tidied()
            )

    def stored(self, nest: Nest, order: Sequence[int], reduced: int = 0, may_raise: bool = False) -> Nest:
        """The value in a new buffer, with its kept loops in `order`."""
        kept = len(order)
        buffer = Allocation(nest.steps[-1].dtype, math.prod(nest.extents[:kept]))
        strides = dense_strides(nest.extents, order)
        store = Step(Store(), buffer.dtype, (len(nest.steps) - 1,), buffer=buffer, strides=strides)
        self.kernel(Nest(nest.extents, (*nest.steps, store)), reduced, may_raise)
        return load(buffer, nest.extents[:kept], strides[:kept])

    def in_memory(self, nest: Nest, may_raise: bool = False) -> Nest:
        if nest.is_load:
            return nest
        nest = nest.coalesced()
        return self.stored(nest, nest.memory_order(range(len(nest.extents))), may_raise=may_raise)

    def row_major(self, nest: Nest) -> Nest:
        """A copy that every view can be taken of."""
        return self.stored(nest, range(len(nest.extents)))

    def copied(self, nest: Nest, shape: Sizes) -> View:
        """A copy with one stride for each axis."""
        view = dense_view(nest.steps[-1].dtype, shape, axis_order(nest, shape) if nest.size else None)
        self.write(nest, loaded(view))
        return view

    def as_array(self, nest: Nest, shape: Sizes) -> View:
        return (views.as_array(nest, shape) if nest.size else None) or self.copied(nest, shape)

    def viewed(self, view: Callable[..., Nest | None], nest: Nest, shape: Sizes, *params: Any) -> Nest:
        """One of `lowering.views`, of a copy if the value's own loops do not allow it."""
        result = view(nest, shape, *params) or view(loaded(self.copied(nest, shape)), shape, *params)
        assert result is not None
        return result

    def combined(self, nests: Sequence[Nest], shape: Sizes, last: Step, borders: Sequence[int] = ()) -> Nest:
        """Values of one shape as the operands of the step `last`."""
        found = views.together(nests, borders)
        if found is None:
            found = views.together([self._plain(nest, shape) for nest in nests], borders)
        assert found is not None
        extents, body, operands = found
        if body.add(last := last._replace(operands=tuple(operands))) != len(body.steps) - 1:
            return Nest(extents, (*body.steps, last))
        return Nest(extents, body.steps)

    def _plain(self, nest: Nest, shape: Sizes) -> Nest:
        """The value with loops that have borders only where its axes do. Broadcast axes are not copied."""
        if set(cuts(nest.coalesced().extents)) <= set(cuts(shape)):
            return nest
        if (found := views.by_axis(nest, shape)) is None:
            return self.row_major(nest)
        aligned, loops = found
        varies = [any(strides[move.loop] for strides in aligned.all_strides for move in own) for own in loops]
        core = tuple([size if varying else 1 for size, varying in zip(shape, varies, strict=True)])
        distinct = aligned.moved([move for own in compress(loops, varies) for move in own])
        return self.viewed(views.broadcast, loaded(self.copied(distinct, core)), core, shape)

    def write(self, nest: Nest, target: Nest) -> None:
        """Store a value at the places that the load `target` reads."""
        if not nest.size:
            return
        place = target._replace(steps=(target.steps[0]._replace(instruction=Store()),))
        found = views.together([nest, place]) or views.together([self.row_major(nest), place])
        assert found is not None
        extents, body, (value, _) = found
        *steps, store = body.steps
        self.kernel(Nest(extents, (*steps, store._replace(operands=(value,)))))

    def assembled(self, patches: Patches) -> Nest:
        shape = patches.shape
        view = dense_view(patches.dtype, shape, patches.order())
        if len(patches.boxes) == 1 and not patches.fill:
            axes = map(Border, view.strides, shape, patches.boxes[0][0])
            fixed = [x for x in axes if not is_dynamic(x.stride, x.extent, x.inside.start, length(x.inside))]
            view.buffer.borders = tuple([x for x in fixed if x.inside.step == 1 and len(x.inside) < x.extent])
        target = loaded(view)
        for ranges, nest in patches.writes(tuple(map(whole, shape))):
            self.write(nest, self.viewed(views.sliced, target, shape, ranges))
        return target
