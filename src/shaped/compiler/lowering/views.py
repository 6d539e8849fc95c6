"""Views as changes of loops. Each gives None if no affine access can express it."""

from collections.abc import Sequence

from shaped.compiler.ir.kernels import View
from shaped.compiler.ir.nests import Body, Move, Nest, Sizes, cuts
from shaped.core.sizes import divides
from shaped.core.spans import length
from shaped.ops.views import Ranges


def by_axis(nest: Nest, shape: Sizes) -> tuple[Nest, list[list[Move]]] | None:
    """The nest with its loops cut at the borders of the axes of `shape`, and the loops of each axis."""
    borders = cuts(shape)
    aligned = nest.coalesced().cut(borders)
    if aligned is None:
        return None
    starts = [*map(cuts(aligned.extents).index, borders)]
    return aligned, [aligned.moves(range(starts[axis], starts[axis + 1])) for axis in range(len(shape))]


def arranged(nest: Nest, shape: Sizes, axes: Sequence[int | None], sizes: Sizes) -> Nest | None:
    """Permute and broadcast: axis `i` of the result, of `sizes[i]`, is `axes[i]`, or a repetition if None."""
    if (found := by_axis(nest, shape)) is None:
        return None
    aligned, loops = found
    moves = []
    for axis, size in zip(axes, sizes, strict=True):
        moves += [Move(size, by=0)] if axis is None or shape[axis] == 1 else loops[axis]
    return aligned.moved(moves)


def broadcast(nest: Nest, shape: Sizes, target: Sizes) -> Nest | None:
    if cuts(shape)[0] == cuts(target)[0]:
        return nest
    return arranged(nest, shape, [None] * (len(target) - len(shape)) + [*range(len(shape))], target)


def permuted(nest: Nest, shape: Sizes, axes: Sizes) -> Nest | None:
    return arranged(nest, shape, axes, tuple([shape[axis] for axis in axes]))


def sliced(nest: Nest, shape: Sizes, ranges: Ranges) -> Nest | None:
    if (found := by_axis(nest, shape)) is None:
        return None
    aligned, loops = found
    moves: list[Move] = []
    origin = []
    for own, taken, size in zip(loops, ranges, shape, strict=True):
        inner = cuts([move.extent for move in own])[1:]
        start, count = taken.start, length(taken)
        for move, unit in zip(own, inner, strict=True):
            index, start = divmod(start, unit)
            origin.append((move.loop, index))
        if count == 1:
            continue
        if len(own) == 1:
            moves.append(Move(count, own[0].loop, taken.step))
        elif count == size:
            moves += [move._replace(by=taken.step) for move in own]
        elif own and taken.step == 1 and divides(inner[0], taken.start) and divides(inner[0], count):
            moves += [Move(count // inner[0], own[0].loop), *own[1:]]
        elif not own:
            moves.append(Move(count, by=0))
        else:
            return None
    return aligned.moved(moves, origin)


def windowed(nest: Nest, shape: Sizes, axis: int, size: int, stride: int, dilation: int) -> Nest | None:
    if (found := by_axis(nest, shape)) is None or len(found[1][axis]) > 1:
        return None
    aligned, loops = found
    count = (shape[axis] - dilation * (size - 1) - 1) // stride + 1
    loops[axis] = [
        new for old in loops[axis] for new in (Move(count, old.loop, stride), Move(size, old.loop, dilation))
    ]
    return aligned.moved([move for own in loops for move in own])


def as_array(nest: Nest, shape: Sizes) -> View | None:
    """A plain load with one stride for each axis."""
    found = by_axis(nest, shape) if nest.is_load else None
    if found is None or any(len(own) > 1 for own in found[1]):
        return None
    (step,) = found[0].steps
    assert step.buffer and step.strides is not None
    return View(
        step.buffer, shape, tuple([step.strides[own[0].loop] if own else 0 for own in found[1]]), step.offset
    )


def together(nests: Sequence[Nest], borders: Sequence[int] = ()) -> tuple[Sizes, Body, list[int]] | None:
    """Values of one size under common loops, also cut at `borders`: the extents, the body, and each value."""
    coalesced = [nest.coalesced() for nest in nests]
    marks = {*borders, *[mark for nest in coalesced for mark in cuts(nest.extents)]}
    body, results = Body(), []
    for nest in coalesced:
        if (aligned := nest.cut(marks)) is None:
            return None
        results.append(body.extend(aligned.steps))
        extents = aligned.extents
    return extents, body, results
