"""NumPy's elementwise functions on symbols, with NumPy's results: no fast-math, no undefined behaviour."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shaped.compiler.codegen import transcendental
from shaped.compiler.codegen.builder import BIT, IRValue, constant
from shaped.compiler.codegen.symbol import BOOL, F32, F64, Symbol, Unsupported, is_half
from shaped.core.sizes import present


def _promoted(operands: Sequence[Any], floats: bool = False) -> list[Symbol]:
    """The operands as symbols of their common dtype."""
    lanes = next(each.lanes for each in operands if isinstance(each, Symbol))
    if any(isinstance(each, np.ndarray) and each.ndim for each in operands):
        raise Unsupported("an array among the operands")
    # A dynamic size promotes as the Python int that it stands for.
    dtype = np.result_type(*[each.dtype if isinstance(each, Symbol) else present(each) for each in operands])
    if floats and dtype.kind in "iub":
        dtype = F64
    return [
        each.astype(dtype) if isinstance(each, Symbol) else lanes.constant(each, dtype) for each in operands
    ]


def _uniform(function: Callable[..., Symbol], floats: bool = False) -> Callable[..., Symbol]:
    """Give `function` symbols of one dtype, and f32 in place of f16 or bf16."""

    def call(*operands: Any) -> Symbol:
        symbols = _promoted(operands, floats)
        dtype = symbols[0].dtype
        if not is_half(dtype):
            return function(*symbols)
        result = function(*[symbol.astype(F32) for symbol in symbols])
        return result if result.dtype == BOOL else result.astype(dtype)

    return call


def _instruction(**by_kind: str) -> Callable[[Symbol, Symbol], Symbol]:
    """One LLVM instruction, chosen by NumPy's letter for the kind of dtype."""

    def function(x: Symbol, y: Symbol) -> Symbol:
        if x.dtype.kind not in by_kind:
            raise Unsupported(f"{by_kind} on {x.dtype}")
        code, name, first = x.lanes.code, by_kind[x.dtype.kind], x.value
        if name in ("fdiv", "frem") and first.type.width > 1:
            # Where LLVM 22 can see that both vectors are 0, it takes the result for 0 as well.
            first = code.intrinsic("arithmetic.fence", first)
        return x.like(code.binary(name, first, y.value))

    return function


def _comparison(floats: str, signed: str, unsigned: str) -> Callable[[Symbol, Symbol], Symbol]:
    def function(x: Symbol, y: Symbol) -> Symbol:
        predicate = {"f": floats, "i": signed}.get(x.dtype.kind, unsigned)
        return Symbol(x.lanes, x.lanes.code.compare(predicate, x.value, y.value), BOOL)

    return function


def _intrinsic(name: str) -> Callable[..., Symbol]:
    return lambda *xs: xs[0].like(xs[0].lanes.code.intrinsic(name, *[x.value for x in xs]))


def _rounding(name: str) -> Callable[[Symbol], Symbol]:
    return lambda x: _intrinsic(name)(x) if x.dtype.kind == "f" else x


def _where(condition: Any, yes: Any, no: Any) -> Symbol:
    if not isinstance(condition, Symbol):
        return _promoted([yes, no])[0 if condition else 1]
    if not isinstance(yes, Symbol) and not isinstance(no, Symbol):
        yes = condition.lanes.constant(yes, np.result_type(yes, no))
    yes, no = _promoted([yes, no])
    return Symbol(
        condition.lanes, yes.lanes.code.select(condition.astype(BOOL).value, yes.value, no.value), yes.dtype
    )


def _negative(x: Symbol) -> Symbol:
    return x.like(x.lanes.code.negate(x.value)) if x.dtype.kind == "f" else 0 - x


def _absolute(x: Symbol) -> Symbol:
    if x.dtype.kind == "i":
        return x.like(x.lanes.code.intrinsic("abs", x.value, constant(BIT, 0)))
    return _intrinsic("fabs")(x) if x.dtype.kind == "f" else x


def _sign(x: Symbol) -> Symbol:
    sign = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return _where(x != x, x, sign) if x.dtype.kind == "f" else sign


def _extreme(comparison: str) -> Callable[[Symbol, Symbol], Symbol]:
    def function(x: Symbol, y: Symbol) -> Symbol:
        # The first choice is one instruction on x86, and keeps a NaN in x.
        chosen = _where(x.call(comparison, y, x), y, x)
        return _where(y != y, y, chosen) if x.dtype.kind == "f" else chosen

    return function


def _safe_divisor(y: Symbol) -> Symbol:
    """Dividing by 0 traps, and so does dividing the least integer by -1."""
    return _where((y == 0) | (y == -1) if y.dtype.kind == "i" else y == 0, 1, y)


def _fmod(x: Symbol, y: Symbol) -> Symbol:
    instruction = _instruction(f="frem", i="srem", u="urem")
    if x.dtype.kind != "f":
        return instruction(x, _safe_divisor(y))
    # While floats hold every whole number, the quotient is right or 1 too many, and what is left is exact.
    quotient = x.call("trunc", abs(x) / abs(y))
    rest = x.call("fma", -quotient, abs(y), abs(x))
    usual = x.call("copysign", _where(rest < 0, rest + abs(y), rest), x)
    rare = ~(quotient < 2.0 ** np.finfo(x.dtype).nmant) | (rest != rest)
    return transcendental.except_where(rare, usual, lambda: instruction(x, y).value)


def _overshoots(rest: Symbol, y: Symbol) -> Symbol:
    """Whether truncating division, which left `rest`, rounded up where Python rounds down."""
    return ((rest < 0) ^ (y < 0)) & rest.call("not_equal", rest, 0)


def _remainder(x: Symbol, y: Symbol) -> Symbol:
    rest = _fmod(x, y)
    rest = _where(_overshoots(rest, y), rest + y, rest)
    return _where(rest == 0, x.call("copysign", 0.0, y), rest) if x.dtype.kind == "f" else rest


def _floor_divide(x: Symbol, y: Symbol) -> Symbol:
    rest = _fmod(x, y)
    correction = _overshoots(rest, y).astype(x.dtype)
    if x.dtype.kind == "f":
        quotient = (x - rest) / y - correction
        floor = x.call("floor", quotient)
        floor = _where(quotient - floor > 0.5, floor + 1, floor)
        return _where(y == 0, x / y, _where(quotient == 0, x.call("copysign", 0.0, x / y), floor))
    quotient = _where(y == 0, 0, _instruction(i="sdiv", u="udiv")(x, _safe_divisor(y)) - correction)
    return _where(y == -1, -x, quotient) if x.dtype.kind == "i" else quotient


def _power(x: Symbol, y: Symbol) -> Symbol:
    if x.dtype.kind == "f":
        return transcendental.power(x, y)
    code = x.lanes.code

    def square_and_multiply(carried: list[IRValue]) -> tuple[list[IRValue], IRValue]:
        result, base, exponent = map(x.like, carried)
        rest = x.like(code.binary("lshr", exponent.value, 1))
        following = [_where((exponent & 1) != 0, result * base, result), base * base, rest]
        return [each.value for each in following], code.any((rest != 0).value)

    return x.like(code.repeat([x.lanes.constant(1, x.dtype).value, x.value, y.value], square_and_multiply)[0])


def _shift(**by_kind: str) -> Callable[[Symbol, Symbol], Symbol]:
    def function(x: Symbol, y: Symbol) -> Symbol:
        bits = 8 * x.dtype.itemsize
        within = y.view(f"u{x.dtype.itemsize}") < bits
        if by_kind[x.dtype.kind] == "ashr":
            return _instruction(**by_kind)(x, _where(within, y, bits - 1))
        return _where(within, _instruction(**by_kind)(x, y), 0)

    return function


def _logical(name: str) -> Callable[..., Symbol]:
    return lambda *xs: xs[0].call(name, *[x.astype(BOOL) for x in xs])


_SAME_DTYPE: dict[str, Callable[..., Symbol]] = {
    "add": _instruction(f="fadd", i="add", u="add", b="or"),
    "subtract": _instruction(f="fsub", i="sub", u="sub"),
    "multiply": _instruction(f="fmul", i="mul", u="mul", b="and"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "power": _power,
    "negative": _negative,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "absolute": _absolute,
    "sign": _sign,
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "trunc": _rounding("trunc"),
    "maximum": _extreme("greater"),
    "minimum": _extreme("less"),
    "clip": lambda x, low, high: x.call("minimum", x.call("maximum", x, low), high),
    "equal": _comparison("oeq", "eq", "eq"),
    "not_equal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
    "bitwise_and": _instruction(i="and", u="and", b="and"),
    "bitwise_or": _instruction(i="or", u="or", b="or"),
    "bitwise_xor": _instruction(i="xor", u="xor", b="xor"),
    "invert": lambda x: x.like(x.lanes.code.binary("xor", x.value, -1)),
    "left_shift": _shift(i="shl", u="shl"),
    "right_shift": _shift(i="ashr", u="lshr"),
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
}
_FLOATS: dict[str, Callable[..., Symbol]] = {
    "divide": _instruction(f="fdiv"),
    "sqrt": _intrinsic("sqrt"),
    "rint": _intrinsic("rint"),
    "copysign": _intrinsic("copysign"),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    # Not NumPy's: a * b + c with one rounding; and with two, on a processor where one would take a call.
    "fma": _intrinsic("fma"),
    "multiply_add": _intrinsic("fmuladd"),
    **transcendental.FUNCTIONS,
}
FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    "where": _where,
    **{name: _uniform(function) for name, function in _SAME_DTYPE.items()},
    **{name: _uniform(function, floats=True) for name, function in _FLOATS.items()},
}
