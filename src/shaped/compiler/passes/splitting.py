"""Cuts a long reduction with few results into independent parts, and a second kernel that combines them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from shaped.compiler.ir.instructions import Apply, Load, Reduce, Store
from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation, Body, Move, Nest, Step, dense_strides
from shaped.core.sizes import divisors, is_dynamic, larger, smaller, typical
from shaped.dtypes import f32, f64
from shaped.ops.elementwise import CAST

# A short dynamic loop gets a part for each turn, if that makes at most this many times the parts that are wanted.
MOST_EXCESS = 8


def split_reductions(actions: Sequence[Action], count: Callable[[LoopKernel], int]) -> list[Action]:
    """Expects each reducing kernel to have one reduction, followed only by steps on its result."""
    result: list[Action] = []
    for action in actions:
        reduces = isinstance(action, LoopKernel) and action.reduced and not action.is_ordered
        result += split(action, count(action)) if isinstance(action, LoopKernel) and reduces else [action]
    return result


def _division(extent: int, wanted: int) -> tuple[int, int, int]:
    """The number of equal parts, their length, and what is left over for a second kernel."""
    near = min(typical(wanted), typical(extent))
    even = [each for each in divisors(extent, 2 * near - 1) if typical(each) > near // 2]
    if even:
        parts = min(even, key=lambda each: (typical(each) > near, abs(typical(each) - near)))
        return parts, extent // parts, 0
    if not is_dynamic(extent):
        return near, *divmod(extent, near)
    if typical(extent) <= MOST_EXCESS * near:
        return extent, 1, 0
    if extent < 2:
        return 1, extent, 0
    # No kernel may be empty, so something is always left over.
    parts = larger(1, smaller(wanted, extent - 1))
    length = larger(1, (extent - 1) // parts)
    return parts, length, larger(1, extent - parts * length)


def split(kernel: LoopKernel, wanted: int) -> list[LoopKernel]:
    """About `wanted` parts of the first reduced loop."""
    nest, kept = kernel.nest, kernel.kept
    extent = nest.extents[kept]
    if min(typical(wanted), typical(extent)) < 2:
        return [kernel]
    parts, length, rest = _division(extent, wanted)
    end = next(position for position, step in enumerate(nest.steps) if step.kind in ("reduce", "product"))
    reduction, results = nest.steps[end], math.prod(nest.extents[:kept])
    partials = Allocation(reduction.dtype, (parts + bool(rest)) * results)
    layout = dense_strides(nest.extents[:kept], range(kept))

    def partial(first: int, count: int, turns: int) -> LoopKernel:
        inner = [Move(turns, kept), *nest.moves(range(kept + 1, len(nest.extents)))]
        moves = [Move(count, kept, turns), *nest.moves(range(kept)), *inner]
        part = Nest(nest.extents, nest.steps[: end + 1]).moved(moves, [(kept, first * length)])
        strides = (results, *layout, *[0] * len(inner))
        store = Step(
            Store(), reduction.dtype, (end,), buffer=partials, offset=first * results, strides=strides
        )
        return replace(kernel, nest=Nest(part.extents, (*part.steps, store))).tidied()

    outer = nest.moved([*nest.moves(range(kept)), Move(parts + bool(rest), by=0)])
    body, combiner = Body(), reduction.instruction if reduction.kind == "reduce" else Reduce("add")
    last = body.add(Step(Load(), reduction.dtype, buffer=partials, strides=(*layout, results)))
    if reduction.dtype is f32 and reduction.instruction == Reduce("add"):
        # The parts are few, so adding them without further rounding costs nothing.
        last = body.add(Step(Apply(CAST, (f64,)), f64, (last,)))
        last = body.add(Step(combiner, f64, (last,)))
        last = body.add(Step(Apply(CAST, (f32,)), f32, (last,)))
    else:
        last = body.add(Step(combiner, reduction.dtype, (last,)))
    renumbered = [last] * (end + 1)
    for step in outer.steps[end + 1 :]:
        renumbered.append(body.add(step, renumbered))
    total = replace(kernel, nest=Nest(outer.extents, body.steps), reduced=1).tidied()
    return [partial(0, parts, length), *([partial(parts, 1, rest)] if rest else []), total]
