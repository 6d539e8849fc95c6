"""Frees the graphs of earlier steps, which a running total or a list of losses would keep for ever."""

import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet, ref

from shaped.autograd.graph import leading_to
from shaped.core.escapes import differentiations
from shaped.core.modes import Tracer, tracer
from shaped.core.value import AnyTensor, Barrier, Record

# A graph whose parameters have not changed outlasts this many calls of `backward` on other graphs.
SPARED_CALLS = 4

FREED = Barrier(
    "freed",
    "a graph that backward() walked in an earlier step, and has freed since: detach() a value that is "
    "carried from step to step, or keep the graph with backward(retain_graph=True)",
)

# The traces in which `backward` was called. Each run of their compiled code counts as such a call.
walking_traces: WeakSet[Tracer] = WeakSet()


class _History(threading.local):
    def __init__(self) -> None:
        # For each recent call, newest first, the tensors that no later call has walked, and whether they expire.
        self.walks: list[tuple[list[ref[AnyTensor]], bool]] = []


_history = _History()


def note_walk(order: Sequence[AnyTensor], retain: bool = False, expires: bool = True) -> None:
    """Free what this walk has outdated, and unless `retain`, leave its own graph for later ones to free.

    A graph that `expires` is freed for its age too, and any other only once its parameters have changed.
    """
    if (active := tracer.get()) is not None:
        if expires and not retain:
            walking_traces.add(active)
        return
    if differentiations.get():  # A running `grad` has yet to walk these graphs.
        return
    walks = [([] if retain else list(map(ref, order)), expires)]
    for age, (walk, expiring) in enumerate(_history.walks, 1):
        is_last = age > SPARED_CALLS
        alive = [tensor for each in walk if (tensor := each()) is not None]
        kept = _spared(alive, order, is_last and expiring) if alive else []
        walks.append(([] if is_last else kept, expiring))
    while walks and not walks[-1][0]:
        walks.pop()
    _history.walks = walks


def _spared(earlier: Sequence[Any], order: Sequence[AnyTensor], is_old: bool) -> list[ref[AnyTensor]]:
    """Free the steps that are old, or that read a value which a parameter no longer has. Gives the rest."""
    present = {each._record: each._data for each in order}
    steps = [each for each in earlier if each._record.inputs and each._record not in present]
    leaves = [each for each in earlier if each._record.op is None]
    changed = [each._record for each in leaves if present.get(each._record, each._data) is not each._data]
    outdated = leading_to(changed, earlier) if changed else ()
    for each in steps:
        if is_old or each._record in outdated:
            _free(each._record)
    kept = [each for each in steps if each._record.inputs]
    return list(map(ref, leaves + kept)) if kept else []


def _free(record: Record) -> None:
    record.op, record.inputs, record.params = FREED, (), ()
