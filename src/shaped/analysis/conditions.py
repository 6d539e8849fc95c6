"""Truth and comparisons. Each gives a bool, or a choice of bools."""

import ast
import operator
from collections.abc import Callable
from functools import reduce

from shaped.analysis import arrays, attributes, calls, tensors
from shaped.analysis.joining import same
from shaped.analysis.machine import Machine
from shaped.analysis.paths import fork
from shaped.analysis.sequences import items_of, length, spread
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Array,
    Assumptions,
    Cell,
    Choice,
    Condition,
    DictValue,
    Doubt,
    External,
    Instance,
    ListValue,
    Real,
    StaticTensor,
    Unknown,
    Value,
    is_constant,
    is_dim,
    is_dtype,
    is_key,
    is_several,
    leaves,
    undecided,
)
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, to_polynomial
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.polynomials import as_atom

_ORDERS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}


def select(value: Value, test: Callable[[Value], Value]) -> Value:
    """The choice, with each alternative replaced by the bools that `test` gives."""
    if type(value) is not Choice:
        return test(value)
    yes, no = select(value.yes, test), select(value.no, test)
    return yes if same(yes, no) else Choice(value.condition, yes, no)


def negate(value: Value) -> Value:
    return select(value, operator.not_)


def both(a: Value, b: Value) -> Value:
    return select(a, lambda each: b if each else False) if len(leaves(a)) < 16 else undecided()


def truth(m: Machine, value: Value) -> Value:
    return select(m.resolve(value), lambda each: _truth(m, each))


def _truth(m: Machine, value: Value) -> Value:
    match value:
        case bool() | None | int() | float() | str():
            return bool(value)
        case Symbolic():
            return negate(_equal_sizes(m, value, 0))
        case tuple() | ListValue() | DictValue():
            items = items_of(m, value)
            return not all(map(is_several, items)) or _truth(m, length(items))
        case StaticTensor() | Cell():
            return undecided(Doubt.CHANCE)
        case Real():
            return undecided(Doubt.DATA)
        case Instance():
            for name in ("__bool__", "__len__"):
                if (method := attributes.special(m, value, name)) is not MISSING:
                    return truth(m, calls.call(m, method, []))
        case Unknown() | DTypeVariable():
            return _guess(m, "true", value)
    return True


def _guess(m: Machine, *key: Value) -> Choice:
    anonymous = any(isinstance(each, Real | Array) or each in (UNKNOWN, DYNAMIC) for each in key)
    return undecided() if anonymous else m.condition(key, Doubt.GUESS)


def decide(m: Machine, test: Value, yes: Callable[[], Value], no: Callable[[], Value]) -> Value:
    """`yes() if test else no()`. Each side runs at most once."""
    if type(test) is not bool:
        test = truth(m, test)
    paths = _paths(m, test, ())
    ways = [[path for path, outcome in paths if outcome is side] for side in (False, True)]
    if not ways[0] or not ways[1]:
        return yes() if ways[1] else no()
    if len(paths) == 2:
        [(condition, side)] = ways[1][0]
        return fork(m, condition, yes, no) if side else fork(m, condition, no, yes)
    guessed = any(each.doubt is Doubt.GUESS for path, _ in paths for each, _ in path)
    when_false, when_true = (
        tuple(each for each in way[0] if all(each in other for other in way)) for way in ways
    )
    is_named = all(each.is_understood for path, _ in paths for each, _ in path)
    compound = Condition(
        Doubt.GUESS if guessed else Doubt.DATA, None, (when_false, when_true), is_named=is_named
    )
    return fork(m, m.remembered(tuple(paths), lambda: compound), yes, no)


def _paths(m: Machine, test: Value, taken: Assumptions) -> list[tuple[Assumptions, bool]]:
    test = m.resolve(test)
    if type(test) is not Choice:
        return [(taken, test)]
    sides = [(True, test.yes), (False, test.no)]
    for side, inner in sides:
        if (test.condition, side) in taken:
            return _paths(m, inner, taken)
    return [path for side, inner in sides for path in _paths(m, inner, (*taken, (test.condition, side)))]


def compare(m: Machine, op: ast.cmpop, left: Value, right: Value, tested: bool = True) -> Value:
    """`tested` says that only the result's truth is used."""
    left, right = m.resolve(left), m.resolve(right)
    if isinstance(op, ast.IsNot | ast.NotIn):
        return negate(compare(m, ast.Is() if isinstance(op, ast.IsNot) else ast.In(), left, right))
    if isinstance(op, ast.Is):
        return select(left, lambda a: select(right, lambda b: _identical(m, a, b)))
    if isinstance(op, ast.In):
        return select(left, lambda a: select(right, lambda b: _contains(m, b, a)))
    name, options = _ORDERS[type(op)], leaves(left) + leaves(right)
    if (
        any(isinstance(each, StaticTensor | Cell) for each in options)
        and left is not None
        and right is not None
    ):
        return tensors.operate(m, name, [left, right])
    if Array in (type(left), type(right)) and not tested:
        return arrays.compared(m, left, right)
    if any(type(each) in (Unknown, Array) for each in options) and not tested:
        return UNKNOWN  # It may be a tensor.
    return select(left, lambda a: select(right, lambda b: _ordered(m, name, a, b)))


def _identical(m: Machine, a: Value, b: Value) -> Value:
    if isinstance(a, Array) and b is None:
        return False
    if is_dtype(a) and is_dtype(b):
        return _equal(m, a, b)
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return _guess(m, "is", a, b) if not (isinstance(a, External) and a == b) else True
    if a is None or b is None or isinstance(a, bool) or isinstance(b, bool):
        return a is b
    return (
        a is b
        if isinstance(a, Instance | ListValue | DictValue | type) or (a is b and is_constant(a))
        else undecided()
    )


def _contains(m: Machine, container: Value, item: Value) -> Value:
    if isinstance(container, str) and isinstance(item, str):
        return item in container
    items = spread(items_of(m, container)) if isinstance(container, tuple | ListValue | DictValue) else None
    if items is None or any(map(is_several, items)):
        return undecided()
    return negate(reduce(both, (negate(equal(m, item, each)) for each in items), True))


def equal(m: Machine, left: Value, right: Value) -> Value:
    return select(m.resolve(left), lambda a: select(m.resolve(right), lambda b: _equal(m, a, b)))


def is_sizes(value: Value) -> bool:
    return (
        all(map(is_sizes, value)) and bool(value)
        if isinstance(value, tuple)
        else isinstance(value, int) and is_dim(value)
    )


def _equal(m: Machine, a: Value, b: Value) -> Value:
    if is_constant(a) and is_constant(b):
        m.compared = (a, b) if is_sizes(a) and is_sizes(b) else m.compared
        return bool(a == b)
    if is_dim(a) and is_dim(b):
        return _equal_sizes(m, a, b)
    if type(a) is type(b) and isinstance(a, tuple | ListValue):
        first, second = spread(items_of(m, a)), spread(items_of(m, b))
        if any(map(is_several, first + second)):
            return undecided()
        return len(first) == len(second) and reduce(
            both, (equal(m, x, y) for x, y in zip(first, second, strict=True)), True
        )
    if isinstance(a, Instance) and isinstance(b, Instance) and a.cls.bases == {"enum.Enum"}:
        return a is b
    if is_dtype(a) and is_dtype(b):
        pair = sorted((a, b), key=lambda each: (isinstance(each, type), repr(each)))
        if not all(getattr(each, "name", True) for each in pair):
            return undecided()
        return a == b or m.condition(("same", *pair), Doubt.GUESS, dtypes=tuple(pair))
    if is_key(a) and is_key(b):
        return a is b
    if isinstance(a, Real) or isinstance(b, Real):
        return a is not None and b is not None and undecided(Doubt.DATA)
    if (a is None or b is None) and not (isinstance(a, Unknown) or isinstance(b, Unknown)):
        return False
    return _guess(m, "equal", a, b) if all(map(_has_identity, (a, b))) else undecided()


def _has_identity(value: Value) -> bool:
    return (
        isinstance(value, Unknown | Symbolic) or is_constant(value) or (is_dtype(value) and bool(value.name))
    )


def _equal_sizes(m: Machine, a: Dim, b: Dim) -> Value:
    gap = m.current(a) - m.current(b)
    if isinstance(gap, int):
        return gap == 0
    terms = to_polynomial(gap)
    if terms is None:
        return undecided()
    # `2 * width == width` only for a width of 0, but `n + extra == n` is worth asking.
    if len(terms) == 1 and all(len(to_polynomial(each) or ()) == 1 for each in (a, b)):
        return False
    gap = gap if terms[0][1] > 0 else -gap
    return m.condition(("zero", gap), Doubt.DATA, equation=gap)


def _ordered(m: Machine, name: str, a: Value, b: Value) -> Value:
    if name in ("eq", "ne"):
        return _equal(m, a, b) if name == "eq" else negate(_equal(m, a, b))
    if is_constant(a) and is_constant(b):
        m.compared = (a, b) if is_sizes(a) and is_sizes(b) else m.compared
        try:
            return bool(getattr(operator, name)(a, b))
        except TypeError:
            return undecided()
    if not (is_dim(a) and is_dim(b)):
        if isinstance(a, Real) or isinstance(b, Real):
            # `rate > 0` turns a layer on or off, as a flag does.
            of_sizes = any(getattr(each, "ratio", None) for each in (a, b))
            return undecided(
                Doubt.OPTION if (name, b) == ("gt", 0) else Doubt.DATA if of_sizes else Doubt.CHANCE
            )
        return _guess(m, name, a, b) if all(map(_has_identity, (a, b))) else undecided()
    gap = m.current(a) - m.current(b)
    excess = {"gt": gap, "ge": gap + 1, "lt": -gap, "le": 1 - gap}[name]
    return _positive(m, excess)


def _positive(m: Machine, excess: Dim) -> Value:
    terms = to_polynomial(excess)
    if isinstance(excess, int) or not terms:
        return excess > 0 if isinstance(excess, int) else undecided()
    if terms[0][1] < 0:
        return negate(_positive(m, 1 - excess))
    # A size that is not above 1 is taken to be 1.
    single = as_atom(to_polynomial(excess + 1) or ()) is not None
    return negate(
        m.condition(("at most 0", excess), Doubt.DATA, equation=excess if single else None, bound=excess)
    )
