"""Arithmetic operators, on numbers, sizes, sequences, types and tensors."""

import ast
import operator
from typing import Final

from shaped.analysis import arrays, attributes, calls, constants, containers, specs, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import present, split
from shaped.analysis.sequences import MOST_ITEMS, as_run, items_of, length, spread
from shaped.analysis.values import (
    MISSING,
    REAL,
    UNKNOWN,
    Array,
    Cell,
    Choice,
    Class,
    DictValue,
    External,
    Form,
    Instance,
    ListValue,
    Real,
    Run,
    StaticTensor,
    TypeVariable,
    Unknown,
    Value,
    is_dim,
    leaves,
    new_list,
)
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, product

# Python's name for each operator, and the rule's.
NAMES: Final[dict[type, tuple[str, str]]] = {
    ast.Add: ("add", "add"),
    ast.Sub: ("sub", "sub"),
    ast.Mult: ("mul", "mul"),
    ast.Div: ("truediv", "div"),
    ast.FloorDiv: ("floordiv", "floor_divide"),
    ast.Mod: ("mod", "rem"),
    ast.Pow: ("pow", "pow"),
    ast.MatMult: ("matmul", "matmul"),
    ast.BitAnd: ("and", "bitwise_and"),
    ast.BitOr: ("or", "bitwise_or"),
    ast.BitXor: ("xor", "bitwise_xor"),
    ast.LShift: ("lshift", "bitwise_left_shift"),
    ast.RShift: ("rshift", "bitwise_right_shift"),
}
_LARGEST = 1 << 128
_HIGHEST_POWER = 8


def binary(m: Machine, op: ast.operator, left: Value, right: Value) -> Value:
    name, rule = NAMES[type(op)]
    if name == "or" and any(
        isinstance(each, Form | Class | TypeVariable | type) or each is None for each in (left, right)
    ):
        return Form(specs.UNION, (left, right), m.frame.scope)
    a, b = present(m, left), present(m, right)
    if any(isinstance(each, StaticTensor | Cell) for each in leaves(a) + leaves(b)):
        return tensors.operate(m, rule, [a, b]) if rule else UNKNOWN
    if isinstance(a, Choice) or isinstance(b, Choice):
        return split(m, a, lambda x: split(m, b, lambda y: binary(m, op, x, y)))
    if isinstance(a, Array) or isinstance(b, Array):
        return arrays.combine(m, name, a, b)
    if isinstance(a, External) and isinstance(b, External):
        return Form(specs.UNION, (a, b), m.frame.scope) if name == "or" else UNKNOWN
    for own, other, method in ((a, b, f"__{name}__"), (b, a, f"__r{name}__")):
        if isinstance(own, Instance) and (found := attributes.special(m, own, method)) is not MISSING:
            return calls.call(m, found, [other])
    if isinstance(a, str) and name == "mod":
        made = constants.folded(m, constants.formatted(a, a.__mod__), [b], {})
        return UNKNOWN if made is MISSING else made
    if isinstance(a, tuple | ListValue) or isinstance(b, tuple | ListValue):
        return _on_sequences(m, name, a, b)
    if isinstance(a, DictValue) and name == "or":
        first, second = containers.entries_of(m, a), containers.entries_of(m, b)
        return DictValue(entries=UNKNOWN if first is None or second is None else first | second)
    if isinstance(a, str) and isinstance(b, str) and name == "add":
        return a + b if len(a) < MOST_ITEMS else UNKNOWN
    if isinstance(a, str) and isinstance(b, int) and name == "mul":
        return a * b if len(a) * b <= MOST_ITEMS else UNKNOWN
    return on_numbers(name, m.current(a), m.current(b))


def on_numbers(name: str, a: Value, b: Value) -> Value:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _on_constants(name, a, b)
    if type(a) is Unknown or type(b) is Unknown:
        sizes = [each.size if type(each) is Unknown else each for each in (a, b)]
        size = on_numbers(name, *sizes) if all(map(is_dim, sizes)) else None
        return Unknown(size) if isinstance(size, Symbolic) and size is not DYNAMIC else UNKNOWN
    if not all(isinstance(each, int | float | Symbolic | Real) for each in (a, b)):
        return UNKNOWN
    try:
        if name != "truediv" and isinstance(a, int | Symbolic) and isinstance(b, int | Symbolic):
            return _on_sizes(name, a + 0, b + 0)
        first, second = _ratio(a), _ratio(b)
        if first and second and name in ("mul", "truediv"):
            top, bottom = second if name == "mul" else second[::-1]
            return Real((first[0] * top, first[1] * bottom))
    except ZeroDivisionError:
        return UNKNOWN
    return REAL


def _on_constants(name: str, a: float, b: float) -> Value:
    if name in ("pow", "lshift") and isinstance(a, int) and isinstance(b, int) and b > 128:
        return DYNAMIC
    try:
        result = getattr(operator, f"__{name}__")(a, b)
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN
    if isinstance(result, int):
        return result if abs(result) < _LARGEST else DYNAMIC
    return result if isinstance(result, float) else UNKNOWN


def _on_sizes(name: str, a: Dim, b: Dim) -> Value:
    if name in ("add", "sub", "mul", "floordiv", "mod"):
        return getattr(operator, name)(a, b)
    if name == "pow" and isinstance(b, int):
        return REAL if b < 0 else product([a] * b) if b <= _HIGHEST_POWER else DYNAMIC
    if name in ("lshift", "rshift") and isinstance(b, int) and 0 <= b < 64:
        return a * (1 << b) if name == "lshift" else a // (1 << b)
    return DYNAMIC


def _ratio(value: Value) -> tuple[Dim, Dim] | None:
    if isinstance(value, float):
        return value.as_integer_ratio() if abs(value) < 1024 and (value * 64).is_integer() else None
    return value.ratio if isinstance(value, Real) else (value + 0, 1)


def _on_sequences(m: Machine, name: str, a: Value, b: Value) -> Value:
    sequence, other = (a, b) if isinstance(a, tuple | ListValue) else (b, a)
    items = items_of(m, sequence)
    if name == "add" and isinstance(other, tuple | ListValue | Unknown):
        if isinstance(other, Unknown) and isinstance(sequence, ListValue):
            return UNKNOWN  # It may be an array.
        containers.admit_layers(m, items := items_of(m, a) + items_of(m, b))
    elif name == "mul" and isinstance(other, int | Symbolic):
        if isinstance(other, int) and other * len(items) <= MOST_ITEMS:
            items *= other
        else:
            items = (Run(as_run(spread(items)).item, length(items) * other),)
    else:
        return UNKNOWN
    items = items if len(items) <= 8 * MOST_ITEMS else (Run(as_run(items).item, length(items)),)
    return items if isinstance(sequence, tuple) else new_list(items)


def unary(m: Machine, op: ast.unaryop, value: Value) -> Value:
    value = present(m, value)
    if isinstance(value, Choice):
        return split(m, value, lambda each: unary(m, op, each))
    if isinstance(op, ast.UAdd):
        return value
    if isinstance(value, Array):
        return value
    if isinstance(value, StaticTensor | Cell):
        return tensors.operate(m, "neg" if isinstance(op, ast.USub) else "bitwise_not", [value])
    return on_numbers("mul", -1, value) if isinstance(op, ast.USub) else on_numbers("sub", -1, value)
