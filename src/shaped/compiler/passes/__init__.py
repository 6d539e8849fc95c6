"""Rewrites of a list of actions. Each keeps the program's results, and takes time in step with its length."""

from collections.abc import Sequence

from shaped.compiler.backend import Backend
from shaped.compiler.ir.kernels import Action
from shaped.compiler.passes.copies import elide_copies
from shaped.compiler.passes.dead_stores import drop_dead_stores
from shaped.compiler.passes.hoisting import hoist_small_work
from shaped.compiler.passes.merging import merge_kernels
from shaped.compiler.passes.splitting import split_reductions
from shaped.compiler.passes.undoing import undo_around_checks


def optimised(actions: Sequence[Action], backend: Backend) -> list[Action]:
    actions = undo_around_checks(hoist_small_work(drop_dead_stores(actions)))
    actions = split_reductions(elide_copies(actions), backend.split_count)
    return drop_dead_stores(merge_kernels(actions, backend.accepts))
