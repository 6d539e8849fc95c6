"""Follows both sides of what is not decided, and joins their results."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Final

from shaped.analysis.joining import choose, flatten, same
from shaped.analysis.machine import Changes, Dead, Fork, Machine
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Array,
    Cell,
    Choice,
    Condition,
    Doubt,
    Instance,
    ListValue,
    Run,
    StaticTensor,
    Unknown,
    Value,
    leaves,
    serial,
)
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, substitute, variable, variables
from shaped.shapes.exactness import equal_when_exact, is_plain
from shaped.shapes.requirements import below

_MOST_SPLITS: Final = 4
_DEEPEST = 8


class Jump(Enum):
    """How a statement ends, unless it returns. `NEXT` goes on to the one after it."""

    NEXT = 0
    BREAK = 1
    CONTINUE = 2


@dataclass(frozen=True, eq=False)
class Returned:
    value: Value


@dataclass(frozen=True)
class Bound:
    """The fact that a size is at most 0."""

    size: Dim


def assume(m: Machine, condition: Condition, truth: bool) -> None:
    if (known := m.facts.fields.get(condition)) is not None:
        if known is not truth:
            raise Dead
        return
    m.store(m.facts, condition, truth)
    for implied in condition.implies[truth]:
        assume(m, *implied)
    if truth and condition.dtypes:
        m.store(m.facts, *condition.dtypes)
    equation = condition.equation if truth else None
    if condition.bound is not None:
        # What is at most 0, and not at most -1, is 0.
        m.store(m.facts, Bound(condition.bound), truth)
        edge = condition.bound - (not truth)
        if m.facts.fields.get(Bound(edge)) and m.facts.fields.get(Bound(edge + 1)) is False:
            equation = edge
    if isinstance(zero := m.current(equation), Symbolic) and zero.polynomial:
        _solve(m, zero)


def _solve(m: Machine, zero: Symbolic) -> None:
    """Rewrite one variable of an equation in terms of the others: the newest, and a plain one first."""
    candidates = sorted(variables(zero), key=lambda v: (is_plain(v), v.scope), reverse=True)
    for unknown in candidates:
        try:
            rest = substitute(zero, lambda v: 0 if v == unknown else variable(*v))  # noqa: B023
        except ZeroDivisionError:
            continue
        for sign in (1, -1):
            if zero - rest == sign * variable(*unknown):
                m.store(m.facts, unknown, DYNAMIC if below(-sign * rest, 1) else -sign * rest)
                return
    rigid = [each for each in candidates if not is_plain(each)]
    if rigid and not equal_when_exact(zero.polynomial or (), ()):
        m.store(m.facts, rigid[0], DYNAMIC)


def fork(
    m: Machine,
    condition: Condition,
    yes: Callable[[], Value],
    no: Callable[[], Value],
    doubt: Doubt | None = None,
) -> Value:
    """Run both sides. If one raises, the path goes on as the other."""
    if (known := m.facts.fields.get(condition)) is not None:
        return yes() if known else no()
    mark, start = len(m.trail), serial()
    sides: list[tuple[Value, Changes]] = []
    for truth, side in ((True, yes), (False, no)):
        try:
            with m.within(doubt or condition.doubt, (condition, truth)):
                assume(m, condition, truth)
                sides.append((side(), m.changes(mark)))
        except Dead:
            pass
        finally:
            m.undo(mark)
    if not sides:
        raise Dead
    if len(sides) == 1:
        for (target, key), value in sides[0][1].items():
            m.store(target, key, value)
        return sides[0][0]
    (first, stored), (second, other) = sides
    for place in stored | other:
        target, key = place
        before = target.fields.get(key, MISSING)
        a, b = stored.get(place, before), other.get(place, before)
        if target is m.facts:
            joined = a if same(a, b) else before
        elif target.born > start and not (place in stored and place in other):
            joined = a if place in stored else b
        elif (a is MISSING or b is MISSING) and not isinstance(target, Instance):
            joined = a if b is MISSING else b
        else:
            joined = _join(m, condition, a, b)
        m.store(target, key, joined)
    return _join(m, condition, first, second)


def _join(m: Machine, condition: Condition, yes: Value, no: Value) -> Value:
    if isinstance(yes, Returned) and isinstance(no, Returned):
        return Returned(_join(m, condition, yes.value, no.value))
    if isinstance(leaves(yes)[0], Jump | Returned):
        return yes if yes is no else Choice(condition, yes, no)
    if (condition.equation or condition.dtypes) and type(yes) is type(no) is StaticTensor:
        # What was computed while two sizes were known to be equal may only be spelled differently.
        mark = len(m.trail)
        assume(m, condition, True)
        alike = m.current_tensor(yes) == m.current_tensor(no)
        m.undo(mark)
        if alike:
            return no
    return choose(condition, yes, no)


def branch(m: Machine, value: Value, then: Callable[[Value], Value]) -> Value:
    """Go on with each alternative, as the code's own `if` does."""
    value = m.resolve(value)
    if type(value) is not Choice:
        return then(value)
    return fork(m, value.condition, lambda: branch(m, value.yes, then), lambda: branch(m, value.no, then))


def split(m: Machine, value: Value, then: Callable[[Value], Value]) -> Value:
    """Use each alternative of a value."""
    value = m.resolve(value)
    if type(value) is not Choice:
        return then(value)
    return _cases(m, value.condition, lambda: split(m, value, then))


def _cases(m: Machine, condition: Condition, attempt: Callable[[], Value]) -> Value:
    """Try one operation both ways.

    Its error stands if neither way works, if one option of the caller's is enough to cause it, or if taking
    one of the function's own branches is. Any other alternative may be ruled out by something that the
    analysis does not see.
    """
    start, failed = len(m.findings), []

    def side() -> Value:
        before = len(m.findings)
        result = attempt()
        failed.append(len(m.findings) > before)
        if failed[-1]:
            decisions = {each.decision for each in m.forks}
            if any(decisions <= each for frame in m.frames for each in frame.branches):
                m.certain.update(m.findings[before:])
        return result

    try:
        return fork(m, condition, side, side, Doubt.DATA)
    except Dead:
        return UNKNOWN
    finally:
        if not all(failed) and (condition.doubt is not Doubt.OPTION or m.forks):
            m.findings[start:] = [each for each in m.findings[start:] if each in m.certain]


def spelled_out(m: Machine, side: Callable[[], Value]) -> Callable[[], Value]:
    """A branch that has code of its own, and so is meant to be taken. An `else` that is left out may never be.

    In a callee or a loop, a test of sizes or settings may hold only for other arguments, or in another turn.
    """
    outer = len(m.forks)

    def run() -> Value:
        match m.forks[outer:]:
            case [Fork(doubt, depth, (Condition(is_understood=True), _))]:
                if doubt is Doubt.CHANCE or (depth == 1 and (doubt is Doubt.OPTION or not m.looping)):
                    m.frame.branches.append({each.decision for each in m.forks})
        return side()

    return run


class _Open(Exception):
    def __init__(self, condition: Condition) -> None:
        self.condition = condition


def split_all(m: Machine, value: Value, then: Callable[[Value], Value], splits: int = 0) -> Value:
    """Use each alternative of a nested value, with lists and cells read, and dims brought up to date."""
    try:
        plain = _settled(m, value, splits >= _MOST_SPLITS, 0)
    except _Open as found:
        condition = found.condition
    else:
        return then(plain)
    return _cases(m, condition, lambda: split_all(m, value, then, splits + 1))


def snapshot(m: Machine, value: Value) -> Value:
    """A nested value as `split_all` gives it, with what its alternatives share in place of each."""
    return _settled(m, value, True, 0)


def _settled(m: Machine, value: Value, merge: bool, depth: int) -> Value:
    kind = type(value)
    if kind is StaticTensor:
        return m.current_tensor(value)
    if kind is Symbolic:
        return m.current(value)
    if depth > _DEEPEST:
        return UNKNOWN
    if isinstance(value, tuple | list):
        return (list if kind is list else tuple)([_settled(m, item, merge, depth + 1) for item in value])
    if kind is Choice:
        if type(value := m.resolve(value)) is Choice and not merge:
            raise _Open(value.condition)
        return _settled(m, flatten(value), merge, depth)
    if kind is Cell:
        return _settled(m, read_cell(m, value), merge, depth)
    if kind is ListValue:
        items = _settled(m, value.fields["items"], merge, depth + 1)
        return list(items) if isinstance(items, tuple) else UNKNOWN
    if kind is slice:
        return slice(*_settled(m, (value.start, value.stop, value.step), merge, depth))
    if kind is Array:
        return Array(shape=tuple(map(m.current, value.shape)), dtype=value.dtype)
    if kind is Run:
        return Run(_settled(m, value.item, merge, depth + 1), m.current(value.count), value.at)
    return Unknown(m.current(value.size)) if kind is Unknown else value


def read_cell(m: Machine, cell: Cell) -> Value:
    """A cell that is older than the checked function may have been converted, if the code names other floats."""
    tensor = cell.fields["tensor"]
    if cell.born < m.epoch and m.source.mixes_floats and (cell, "tensor") not in m.facts.fields:
        return mapped(tensor, lambda each: each.of_any_float() if isinstance(each, StaticTensor) else each)
    return tensor


def mapped(value: Value, change: Callable[[Value], Value]) -> Value:
    """Change each alternative, where that needs no state."""
    if type(value) is Choice:
        return choose(value.condition, mapped(value.yes, change), mapped(value.no, change))
    return change(value)


def present(m: Machine, value: Value) -> Value:
    """The alternatives other than None, for a use that None would not survive."""
    value = m.resolve(value)
    if type(value) is not Choice:
        return value
    yes, no = present(m, value.yes), present(m, value.no)
    return no if yes is None else yes if no is None else choose(value.condition, yes, no)


def as_size(m: Machine, value: Value) -> Dim:
    """The dim of a value that is used as an integer."""
    value = snapshot(m, value)
    return (
        value.size if isinstance(value, Unknown) else value if isinstance(value, int | Symbolic) else DYNAMIC
    )
