"""Cuts a long reduction with few results into independent parts, and a second kernel that combines them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from shaped.compiler.ir.instructions import Apply, Load, Reduce, Store
from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation, Body, Move, Nest, Step, dense_strides
from shaped.dtypes import f32, f64
from shaped.ops.elementwise import CAST


def split_reductions(actions: Sequence[Action], count: Callable[[LoopKernel], int]) -> list[Action]:
    """Expects each reducing kernel to have one reduction, followed only by steps on its result."""
    result: list[Action] = []
    for action in actions:
        reduces = isinstance(action, LoopKernel) and action.reduced and not action.is_ordered
        result += split(action, count(action)) if isinstance(action, LoopKernel) and reduces else [action]
    return result


def split(kernel: LoopKernel, wanted: int) -> list[LoopKernel]:
    """About `wanted` parts of the first reduced loop."""
    nest, kept = kernel.nest, kernel.kept
    extent = nest.extents[kept]
    parts = min(wanted, extent)
    if parts < 2:
        return [kernel]
    # Equal parts need one kernel. Failing that, a second one takes what is left over.
    nearby = [*range(parts, parts // 2, -1), *range(parts + 1, 2 * parts)]
    parts = next((even for even in nearby if not extent % even), parts)
    length, rest = divmod(extent, parts)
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
