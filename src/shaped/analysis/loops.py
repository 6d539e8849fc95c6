"""Loops. A short one is unrolled. Any other runs twice exactly, and then on what its turns have in common."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Final, TypeAlias

from shaped.analysis import assignment, conditions, expressions, statements
from shaped.analysis.joining import any_item, choose, same, shared_start, widen
from shaped.analysis.machine import Changes, Dead, Machine
from shaped.analysis.paths import Jump, Returned, present, split
from shaped.analysis.sequences import items_of, length
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    UNKNOWN_TENSOR,
    Choice,
    Condition,
    Doubt,
    Items,
    ListValue,
    Mutable,
    Run,
    Scope,
    StaticTensor,
    Value,
    is_layer,
    leaves,
    serial,
)
from shaped.shapes.dims import DYNAMIC, Dim
from shaped.shapes.solving import Variadic

Body: TypeAlias = Callable[[Value], Value]

MOST_TURNS: Final = 128
MOST_UNROLLED_STEPS: Final = 30_000
_MOST_WIDENINGS = 3


def run_for(m: Machine, node: ast.For) -> Value:
    def body(item: Value) -> Value:
        assignment.assign(m, node.target, item)
        return statements.run(m, node.body)

    source = expressions.evaluate(m, node.iter)
    return _finished(m, node, iterate(m, source, body, getattr(node.target, "id", "index")))


def run_while(m: Machine, node: ast.While) -> Value:
    def body(_: Value) -> Value:
        test = expressions.test(m, node.test)
        return conditions.decide(m, test, lambda: statements.run(m, node.body), lambda: Jump.BREAK)

    with _looping(m):
        start, ended = m.steps, Jump.NEXT
        for _ in range(MOST_TURNS):
            ended = _replaced(body(None), Jump.CONTINUE)
            if ended is not Jump.NEXT or m.steps - start > MOST_UNROLLED_STEPS // 4:
                break
        ended = statements.go_on(m, ended, lambda: _summarise(m, Run(None), body, "turn"))
    for statement in node.orelse:
        assignment.forget_targets(m, statement)
    return _replaced(ended, Jump.BREAK)


def _finished(m: Machine, node: ast.For, ended: Value) -> Value:
    return _replaced(statements.go_on(m, ended, lambda: statements.run(m, node.orelse)), Jump.BREAK)


def _replaced(ended: Value, jump: Jump) -> Value:
    if type(ended) is not Choice:
        return Jump.NEXT if ended is jump else ended
    yes, no = _replaced(ended.yes, jump), _replaced(ended.no, jump)
    return yes if yes is no else Choice(ended.condition, yes, no)


@contextmanager
def _looping(m: Machine) -> Iterator[None]:
    """How a loop ends says which of its branches was the last, so none of them counts after it."""
    m.looping += 1
    branches = len(m.frame.branches)
    try:
        yield
    finally:
        del m.frame.branches[branches:]
        m.looping -= 1


def iterate(m: Machine, source: Value, body: Body, name: str = "index") -> Value:
    """Run `body` on each item. The result says how the loop ends, which may be by `break`."""
    source = present(m, source)
    if isinstance(source, ListValue):
        source = source.fields["items"]
    with _looping(m):
        ended = split(m, source, lambda each: _over(m, items_of(m, each), 0, body, name))
    return Jump.NEXT if ended is UNKNOWN else ended


def _over(m: Machine, items: Items, start: int, body: Body, name: str) -> Value:
    settled = MISSING
    for position in range(start, len(items)):
        item = Run(DYNAMIC) if type(items[position]) is Variadic else items[position]
        # One more of the same layer would change nothing either. The last sets the loop's variables.
        if settled is not MISSING and position < len(items) - 1 and _covers(settled, item):
            continue
        mark, born = len(m.trail), serial()
        ended = _unroll(m, item, body, name) if type(item) is Run else _replaced(body(item), Jump.CONTINUE)
        if ended is not Jump.NEXT:
            return statements.go_on(m, ended, partial(_over, m, items, position + 1, body, name))
        has_layer = any(map(is_layer, item if isinstance(item, tuple) else (item,)))
        settled = item if has_layer and _changed_nothing(m, mark, born) else MISSING
    return Jump.NEXT


def _covers(a: Value, b: Value) -> bool:
    return a is not MISSING and same(widen(a, b), a)


def _changed_nothing(m: Machine, mark: int, born: int) -> bool:
    """Whether a turn has only given variables values like those that they had."""
    older = [(*place, old) for place, old in _initial(m, mark).items() if place[0].born < born]
    return all(
        target is m.facts
        or (
            isinstance(target, Scope)
            and _covers(old, new := target.fields.get(key, MISSING))
            and _covers(new, old)
        )
        for target, key, old in older
    )


def _unroll(m: Machine, run: Run, body: Body, name: str) -> Value:
    count, start, done, ended = m.current(run.count), m.steps, 0, Jump.NEXT
    if isinstance(count, int) and count <= MOST_TURNS:
        while ended is Jump.NEXT and done < count and m.steps - start < MOST_UNROLLED_STEPS:
            ended, done = _replaced(body(run.pick(done)), Jump.CONTINUE), done + 1
        if done >= count:
            return ended
    rest = Run(run.item, count - done, lambda index: run.pick(index + done))
    return statements.go_on(m, ended, lambda: _summarise(m, rest, body, name))


def _summarise(m: Machine, run: Run, body: Body, name: str) -> Value:
    mark, born, exits = len(m.trail), serial(), list[Value]()
    first_symbol = len(m.symbols)
    # What one turn has made and a later one has changed, as a list in a `defaultdict` is.
    carried: set[Mutable] = set()

    def state() -> Changes:
        changes = m.changes(mark).items()
        return {k: v for k, v in changes if (k[0].born < born or k[0] in carried) and k[0] is not m.facts}

    def turn(index: Dim | None) -> bool:
        """Whether the loop can go on after it."""
        before, symbols, start = len(m.trail), len(m.symbols), serial()
        try:
            ended = leaves(body(run.pick(m.symbol(name) if index is None else index)))
        except Dead:
            m.undo(before)
            return False
        finally:
            m.retired.update(m.symbols[symbols:])
        # What one turn has learned or assumed does not hold for the next.
        for target, key, old in m.trail[before:][::-1]:
            if target is m.facts and not isinstance(key, tuple):
                m.store(target, key, old)
            elif born < target.born < start:
                carried.add(target)
        exits.extend(each for each in ended if each not in (Jump.NEXT, Jump.CONTINUE))
        return any(each in (Jump.NEXT, Jump.CONTINUE) for each in ended)

    goes_on = turn(0)
    if goes_on and run.count != 1:
        with m.within(Doubt.DATA):
            _later_turns(m, run, mark, state, turn, exits)
    del m.symbols[first_symbol:]
    if not isinstance(run.count, int):
        _allow_no_turn(m, mark, state())
    ended: Value = Jump.NEXT
    if any(each is Jump.BREAK for each in exits):
        ended = Choice(Condition(Doubt.DATA), Jump.BREAK, ended)
    if results := [each.value for each in exits if isinstance(each, Returned)]:
        ended = Choice(Condition(Doubt.DATA), Returned(reduce(widen, results)), ended)
    return ended


def _initial(m: Machine, mark: int) -> Changes:
    return {(target, key): old for target, key, old in m.trail[mark:][::-1]}


def _later_turns(
    m: Machine,
    run: Run,
    mark: int,
    state: Callable[[], Changes],
    turn: Callable[[Dim | None], bool],
    exits: list[Value],
) -> None:
    general = first = state()
    turn(1)
    after, growth = state(), dict[ListValue, set[Dim]]()
    for widening in range(_MOST_WIDENINGS + 1):
        # Two turns that end alike settle it, unless a later one has another item or a longer list.
        alike = run.at is None and not any(isinstance(target, ListValue) for target, _ in after)
        initial, stable = _initial(m, mark), widening > 0 or alike
        last = widening == _MOST_WIDENINGS or m.exhausted
        merged: Changes = {}
        for place, value in after.items():
            before = general.get(place, initial[place])
            if isinstance(place[0], ListValue):
                steps = growth.setdefault(
                    place[0], {_growth(initial[place], first.get(place, initial[place]))}
                )
                steps.add(_growth(before, value))
                merged[place] = _grown(m, initial[place], before, value, DYNAMIC)
                stable &= same(merged[place], _grown(m, initial[place], before, before, DYNAMIC))
            else:
                merged[place] = widen(before, value)
                if not same(merged[place], before):
                    stable = False
                    lost = UNKNOWN_TENSOR if isinstance(merged[place], StaticTensor) else UNKNOWN
                    merged[place] = lost if last else merged[place]
        done = stable or last
        for place, value in merged.items():
            if isinstance(place[0], ListValue):
                total = (
                    m.symbol("length")
                    if not done
                    else _final_length(initial[place], growth[place[0]], run, exits)
                )
                value = merged[place] = _grown(m, initial[place], value, value, total)
            m.store(*place, value)
        # A branch on the index may be one that no late turn takes, so only the first two turns report.
        with m.quiet():
            if done or not turn(None):
                return
        general, after = merged, state()


def _growth(before: Value, after: Value) -> Dim:
    return (
        length(after) - length(before) if isinstance(before, tuple) and isinstance(after, tuple) else DYNAMIC
    )


def _final_length(initial: Value, growth: set[Dim], run: Run, exits: list[Value]) -> Dim:
    if len(growth) > 1 or exits or not isinstance(initial, tuple):
        return DYNAMIC
    [step] = growth
    return length(initial) + step * run.count if step != 0 else length(initial)


def _grown(m: Machine, initial: Value, before: Value, after: Value, total: Dim) -> Items:
    """A list as the items that it has kept throughout, and then a run of the others."""
    lists = [items_of(m, each) for each in (initial, before, after)]
    kept = min(shared_start(lists[0], each) for each in lists)
    rest = tuple(item for each in lists for item in each[kept:])
    return (*lists[0][:kept], Run(any_item(rest), total - length(lists[0][:kept]))) if rest else lists[0]


def _allow_no_turn(m: Machine, mark: int, final: Changes) -> None:
    """A placeholder such as None or 0 is taken to be replaced, since nothing could use it."""
    initial, skipped = _initial(m, mark), Condition(Doubt.DATA)
    for place, value in final.items():
        before = initial[place]
        placeholder = before is MISSING or (
            (before is None or isinstance(before, int | float)) and not isinstance(value, int | float)
        )
        if not placeholder and not isinstance(place[0], ListValue):
            m.store(*place, choose(skipped, before, value))
