"""Writes a few elements of a cell in place ahead of a check, and takes them back while the check runs.

A failed check must leave state as it was. Without this pass, a decoder that samples from its logits would copy its
whole cache for each token.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shaped.compiler.ir.instructions import Load, Store
from shaped.compiler.ir.kernels import Action, HostCall, LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Step, dense_strides
from shaped.compiler.passes.copies import renamed_action, whole_copy
from shaped.compiler.passes.dead_stores import keeping
from shaped.core.sizes import typical

# Scattering an element four times must cost less than copying all of them twice.
LEAST_RATIO = 16


def undo_around_checks(actions: Sequence[Action]) -> list[Action]:
    """Expects each state buffer to be written once, by a copy after all other work."""
    # Where an action may stop the program, so that cells must hold their old values.
    stops = [at for at, action in enumerate(actions) if action.may_raise or isinstance(action, HostCall)]
    last_check = max((at for at in stops if actions[at].may_raise), default=-1)
    readers, writers = defaultdict[Allocation, list[int]](list), defaultdict[Allocation, list[int]](list)
    for at, action in enumerate(actions):
        for buffer in action.reads:
            readers[buffer].append(at)
        for buffer in action.writes:
            writers[buffer].append(at)
    renamed: dict[Allocation, Allocation] = {}
    before = defaultdict[int, list[Action]](list)
    dropped: set[int] = set()
    for end, action in enumerate(actions):
        new, cell = whole_copy(action) or (None, None)
        if not new or not cell or cell.role != "state" or len(writers[new]) != 2:
            continue
        born, written = writers[new]
        scatter = actions[written]
        if not (
            born <= last_check
            and whole_copy(actions[born]) == (cell, new)
            and isinstance(scatter, LoopKernel)
            and scatter.scatters
            and LEAST_RATIO * typical(scatter.nest.size) <= typical(cell.size)
            and not (scatter.reads - {new}) & {cell, *renamed, *renamed.values()}
        ):
            continue
        need_old = {at for at in (*stops, *readers[cell]) if written < at < end}
        need_new = {at for at in readers[new] if written < at < end}
        # The scatter is repeated later, so what it reads must not be a cell that is written early too.
        feeds_another = any(at in dropped for at in (*readers[cell], *readers[new]))
        if need_old & need_new or feeds_another:
            continue
        renamed[new] = cell
        dropped |= {born, written, end}
        do = scatter.renamed({new: cell})
        save, undo = _save_and_undo(do)
        before[written].append(save)
        is_done = False
        for at in sorted({*need_old, *need_new, max(need_old, default=written) + 1}):
            if is_done == (at in need_old):
                before[at].append(undo if is_done else do)
                is_done = not is_done
    # Later passes tell actions apart by identity.
    return [
        replace(renamed_action(each, renamed)) if renamed else each
        for at, action in enumerate(actions)
        for each in (*before[at], *([] if at in dropped else [action]))
    ]


def _save_and_undo(scatter: LoopKernel) -> tuple[LoopKernel, LoopKernel]:
    """A kernel that gathers the elements that `scatter` overwrites, and one that puts them back."""
    extents, (*steps, store) = scatter.nest
    assert store.buffer and isinstance(store.instruction, Store)
    stride, index, last = store.instruction.index_stride, store.operands[1], len(steps)
    saved = Allocation(store.dtype, scatter.nest.size)
    kept = Step(Load(), store.dtype, buffer=saved, strides=dense_strides(extents, range(len(extents))))
    gather = store._replace(instruction=Load(stride), operands=(index,))
    save = Nest(extents, (*steps, gather, kept._replace(instruction=Store(), operands=(last,))))
    undo = scatter.with_steps(
        (*steps, kept, store._replace(instruction=Store(stride), operands=(last, index)))
    )
    return keeping(LoopKernel(save, lines=scatter.lines), {saved}), keeping(undo, {store.buffer})
