"""Each pass on kernels written by hand."""

import numpy as np
import pytest

import shaped as sh
from shaped.compiler.ir.instructions import Apply, Load, Reduce, Store
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Step
from shaped.compiler.memory import ALIGNMENT, plan_arena, plan_owned_arena
from shaped.compiler.passes.copies import elide_copies
from shaped.compiler.passes.dead_stores import drop_dead_stores
from shaped.compiler.passes.hoisting import hoist_small_work
from shaped.compiler.passes.merging import merge_kernels
from shaped.compiler.passes.splitting import split_reductions
from shaped.functional.unary import NEG


def buffers(*roles, size=8):
    return [Allocation(sh.f32, size, role) for role in roles]


def kernel(source, target, *, negate=True, backwards=False, may_raise=False):
    place = {"offset": source.size - 1, "strides": (-1,)} if backwards else {"strides": (1,)}
    steps = [Step(Load(), sh.f32, buffer=source, **place), *[Step(Apply(NEG), sh.f32, (0,))] * negate]
    store = Step(Store(), sh.f32, (len(steps) - 1,), buffer=target, strides=(1,))
    return LoopKernel(Nest((source.size,), (*steps, store)), may_raise=may_raise)


def flows(actions):
    return [(action.reads, action.writes) for action in actions]


def merged(*actions):
    return merge_kernels(actions, lambda *_: True)


def test_unread_temporaries_go_and_checks_stay():
    x, unread, between, out = buffers("input", "temporary", "temporary", "output")
    check, wanted = kernel(x, Allocation(sh.f32, 8), may_raise=True), kernel(x, out)
    kept = drop_dead_stores([kernel(x, between), kernel(between, unread), check, wanted])
    assert flows(kept) == flows([check, wanted])


def test_a_chain_merges_and_passes_values_in_registers():
    x, between, out = buffers("input", "temporary", "output")
    assert flows(drop_dead_stores(merged(kernel(x, between), kernel(between, out)))) == [({x}, {out})]


def test_a_reader_in_another_order_does_not_merge():
    x, between, out = buffers("input", "temporary", "output")
    assert len(merged(kernel(x, between), kernel(between, out, backwards=True))) == 2


def test_a_merge_never_moves_an_update_before_a_check():
    x, between, state, unread = buffers("input", "temporary", "state", "temporary")
    check = kernel(between, unread, may_raise=True)
    *_, last = result = merged(kernel(x, between), check, kernel(between, state))
    assert last.writes == {state} and check in result


def test_an_update_happens_in_place():
    state, new = buffers("state", "temporary")
    assert flows(elide_copies([kernel(state, new), kernel(new, state, negate=False)])) == [({state}, {state})]


def test_an_update_keeps_its_copy_if_the_old_value_is_still_needed():
    state, new, out = buffers("state", "temporary", "output")
    copy = kernel(new, state, negate=False)
    for before in (
        [kernel(state, new, backwards=True)],
        [kernel(state, new), kernel(state, out)],
        [kernel(state, new), kernel(new, out, may_raise=True)],
    ):
        assert elide_copies([*before, copy]) == [*before, copy]


def test_checks_run_as_early_as_their_inputs_allow():
    x, first, second, unread = buffers("input", "temporary", "temporary", "temporary")
    made, other, check = kernel(x, first), kernel(x, second), kernel(first, unread, may_raise=True)
    assert hoist_small_work([made, other, check]) == [made, check, other]


@pytest.mark.parametrize(("size", "moves"), [(32, True), (16, False)])
def test_a_small_part_of_a_stack_is_copied_as_soon_as_it_exists(size, moves):
    x, first, second = buffers("input", "temporary", "temporary")
    made, other, copy = (
        kernel(x, first),
        kernel(x, second),
        kernel(first, Allocation(sh.f32, size), negate=False),
    )
    assert hoist_small_work([made, other, copy]) == ([made, copy, other] if moves else [made, other, copy])


def test_the_parts_of_a_split_sum_cover_each_term_once():
    x, out = Allocation(sh.f32, 103, "input"), Allocation(sh.f32, 1, "output")
    steps = (
        Step(Load(), sh.f32, buffer=x, strides=(1,)),
        Step(Reduce("add"), sh.f32, (0,)),
        Step(Store(), sh.f32, (1,), buffer=out, strides=(0,)),
    )
    *parts, total = split_reductions([LoopKernel(Nest((103,), steps), 1)], lambda _: 4)
    read = [
        load.offset + np.dot(point, load.strides)
        for part in parts
        for load in part.accesses(x)
        for point in np.ndindex(part.nest.extents)
    ]
    assert sorted(read) == list(range(103))
    assert (total.nest.extents, total.writes) == ((5,), {out})


@pytest.mark.parametrize("plan", [plan_arena, plan_owned_arena])
@pytest.mark.parametrize("sizes", [range(1, 999), (500, 100, 500, 500)])
def test_buffers_share_memory_only_when_never_alive_together(plan, sizes):
    random = np.random.default_rng(0)
    spans = {Allocation(sh.u8, int(random.choice(sizes))): (at, at + random.integers(4)) for at in range(200)}
    offsets, size = plan([[x for x, span in spans.items() if stage in span] for stage in range(204)])
    for stage in range(204):
        alive = sorted((offsets[x], x.bytes) for x, (first, last) in spans.items() if first <= stage <= last)
        assert all(
            start + length <= following
            for (start, length), (following, _) in zip(alive, [*alive[1:], (size, 0)], strict=False)
        )
    assert not any(offset % ALIGNMENT for offset in offsets.values())
    assert size < 8000


@pytest.mark.parametrize(("smaller", "wanted"), [(128, 1024 + 128), (512, 1024)])
def test_threads_reuse_a_place_for_another_size_only_if_that_saves_much(smaller, wanted):
    first, second, third = (Allocation(sh.u8, size) for size in (1024, smaller, 1024))
    offsets, size = plan_owned_arena([[first], [second], [third]])
    assert (size, offsets[first]) == (wanted, offsets[third])
