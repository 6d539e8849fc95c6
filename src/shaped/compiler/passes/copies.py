"""Computes values straight into the cell or output that they would be copied to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from shaped.compiler.ir.kernels import Action, LoopKernel, View, same_place
from shaped.compiler.ir.nests import Allocation


def elide_copies(actions: Sequence[Action]) -> list[Action]:
    """Expects each state or output buffer to be written once, by a copy after all other work."""
    touches: defaultdict[Allocation, list[int]] = defaultdict(list)
    for position, action in enumerate(actions):
        for buffer in action.reads | action.writes:
            touches[buffer].append(position)
    last_check = max((position for position, action in enumerate(actions) if action.may_raise), default=-1)
    renamed: dict[Allocation, Allocation] = {}
    for action in actions:
        source, target = whole_copy(action) or (None, None)
        if (
            not source
            or not target
            or source.role != "temporary"
            or target.role == "temporary"
            or source in renamed
        ):
            continue
        born, *_ = touches[source]
        *old_uses, _ = touches[target]
        first = actions[born]
        if target.role == "state" and born <= last_check:
            continue
        in_place = born in old_uses and isinstance(first, LoopKernel) and first.replaces(target, source)
        if all(use < born or (use == born and in_place) for use in old_uses):
            renamed[source] = target
    rewritten = [renamed_action(action, renamed) for action in actions]
    return [action for action in rewritten if len(set(whole_copy(action) or ())) != 1]


def whole_copy(action: Action) -> tuple[Allocation, Allocation] | None:
    if not isinstance(action, LoopKernel) or not action.is_copy:
        return None
    load, store = action.nest.steps
    assert load.buffer and store.buffer
    whole = load.buffer.size == store.buffer.size == action.nest.size
    return (load.buffer, store.buffer) if whole and same_place(load, store) else None


def renamed_action(action: Action, renamed: dict[Allocation, Allocation]) -> Action:
    def view(old: View) -> View:
        return old._replace(buffer=renamed.get(old.buffer, old.buffer))

    if isinstance(action, LoopKernel):
        return action.renamed(renamed)
    return replace(action, inputs=tuple(map(view, action.inputs)), outputs=tuple(map(view, action.outputs)))
