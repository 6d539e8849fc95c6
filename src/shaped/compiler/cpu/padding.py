"""Lets a product skip the terms in which it would multiply by padding.

With a 3x3 kernel, those are a sixth of the work on 8x8 images and a third on 4x4. Zero times infinity is
NaN, so nothing is skipped unless another kernel has found that all weights are finite.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.stages import task_count
from shaped.compiler.cpu.tiling import best_tiling, cycles_of, is_fixed
from shaped.compiler.cpu.winograd.planning import suits_winograd
from shaped.compiler.ir.instructions import Apply, Clip, Load, Position, Reduce, Store
from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation, Border, Move, Nest, Step
from shaped.compiler.passes.splitting import split
from shaped.core.sizes import is_dynamic
from shaped.dtypes import i64
from shaped.functional.arithmetic import SUB


def skipping_padding(actions: Sequence[Action], machine: Machine, threads: int) -> list[Action]:
    """Gives products position steps with a `Clip`. Each check runs as soon as its weights are written."""
    written: dict[Allocation | None, int] = {}
    flags: dict[tuple[Nest, int], Allocation] = {}
    checks: defaultdict[int, list[Action]] = defaultdict(list)
    result = list(actions)
    for position, action in enumerate(actions):
        if isinstance(action, LoopKernel) and (found := _worth_skipping(action, machine)):
            places, weights = found
            (load,), after = weights.steps, written.get(weights.steps[0].buffer, -1)
            if (weights, after) not in flags:
                flags[weights, after] = Allocation(
                    load.dtype, 1, "constant" if _is_constant(load) else "temporary"
                )
                check = _check(weights, flags[weights, after], action.lines)
                parts = (
                    1 if _is_constant(load) else task_count(int(cycles_of(check, machine)), machine, threads)
                )
                checks[after] += split(check, parts)
            flag = Step(
                Load(), load.dtype, buffer=flags[weights, after], strides=(0,) * len(action.nest.extents)
            )
            result[position] = action.with_steps([*action.nest.steps, *places, flag])
        written.update(dict.fromkeys(action.writes, position))
    return checks[-1] + [each for at, action in enumerate(result) for each in (action, *checks[at])]


def _worth_skipping(kernel: LoopKernel, machine: Machine) -> tuple[list[Step], Nest] | None:
    """Position steps for the padded operand of a product, and the other operand in the order of its memory."""
    if suits_winograd(kernel, machine):
        return None
    nest, product = kernel.nest, kernel.product
    operands = [nest.steps[each] for each in product.operands] if product else []
    for padded, other in zip(operands, reversed(operands), strict=True):
        borders = padded.buffer.borders if padded.buffer else ()
        # Checking a temporary would keep all of it in memory.
        is_lasting = other.buffer and other.buffer.role != "temporary" and is_fixed(nest, other)
        if not borders or not is_lasting or not (plain := best_tiling(kernel, machine)):
            continue
        places = [step for border in borders if (step := _place(nest, padded, border))]
        weights = _in_memory_order(Nest(nest.extents, (other,)))
        cycles = cycles_of(kernel.with_steps([*nest.steps, *places]), machine)
        checking = 0 if _is_constant(other) else weights.size * machine.costs.weight_check
        if cycles + checking < plain.cycles * (1 - machine.costs.least_skipped_share):
            return places, weights
    return None


def _is_constant(load: Step) -> bool:
    return load.buffer is not None and load.buffer.role == "constant"


def _in_memory_order(load: Nest) -> Nest:
    (strides,) = load.all_strides
    loops = load.memory_order(loop for loop, stride in enumerate(strides) if stride)
    moves = [Move(load.extents[loop], loop, 1 if strides[loop] > 0 else -1) for loop in loops]
    return load.moved(moves, [(loop, extent - 1) for extent, loop, by in moves if by < 0]).coalesced()


def _place(nest: Nest, load: Step, border: Border) -> Step | None:
    """Where the load is on one axis, counted from the end of the padding; None if that is not affine."""
    period, strides = border.stride * border.extent, load.strides or ()
    if is_dynamic(load.offset, *strides):
        return None
    along = tuple([0 if x % border.stride or not x % period else x // border.stride for x in strides])
    within = [x if x % border.stride else 0 for x in strides]
    first, inner = divmod(load.offset % period, border.stride)

    def last(start: int, steps: Sequence[int]) -> int:
        return start + sum(step * (extent - 1) for step, extent in zip(steps, nest.extents, strict=True))

    if is_dynamic(last(inner, within), last(first, along)):
        return None
    if min(strides) < 0 or last(inner, within) >= border.stride or last(first, along) >= border.extent:
        return None
    if sum(map(bool, along)) != 2:
        return None
    places = first + np.add.outer(
        *[step * np.arange(n) for step, n in zip(along, nest.extents, strict=True) if step]
    )
    share = float(np.mean((border.inside.start <= places) & (places < border.inside.stop)))
    return Step(
        Position(Clip(len(border.inside), share)), i64, offset=first - border.inside.start, strides=along
    )


def _check(weights: Nest, flag: Allocation, lines: tuple[str, ...]) -> LoopKernel:
    """A kernel that stores 0 if all weights are finite, and otherwise NaN."""
    steps = (
        *weights.steps,
        Step(Apply(SUB), flag.dtype, (0, 0)),
        Step(Reduce("add"), flag.dtype, (1,)),
        Step(Store(), flag.dtype, (2,), buffer=flag, strides=(0,) * len(weights.extents)),
    )
    return LoopKernel(Nest(weights.extents, steps), len(weights.extents), lines=lines)
