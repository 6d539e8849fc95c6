"""exp, log and their relatives as polynomials, because calls to libm do not vectorise.

Each is within 4 ulps in f32 and f64, subnormals, infinities and NaN included.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from shaped.compiler.codegen.builder import I32, IRValue, Type, constant, vector
from shaped.compiler.codegen.symbol import F32, F64, Symbol
from shaped.ops import error_function

# What ln 2 and pi/2 lose when rounded to f64.
_LN2_REST = 2.3190468138462996e-17
_HALF_PI_REST = 6.123233995736766e-17

# The first bits of ln 2: so few that their product with an exponent is exact.
_LN2_HIGH = {dtype: round(math.log(2) * 2**bits) / 2**bits for dtype, bits in ((F32, 15), (F64, 40))}

# (exp(r) - 1 - r) / r**2 for |r| <= ln(2)/2. The f32 terms interpolate it at Chebyshev nodes.
_EXP_TERMS = {
    F32: (0.5, 0.16666577025597992, 0.041666554662050534, 0.008363173074513711, 0.001392617611993558),
    F64: tuple(1 / math.factorial(n) for n in range(2, 14)),
}
# (exp(r) - 1) / r for |r| <= h = ln(2)/64. Adding h**2/8 to the first term spreads the missing cube's error evenly.
_TABLE_SIZE, _TABLE_TERMS = 32, (1 + (math.log(2) / 64) ** 2 / 8, 0.5)
# The same for |r| <= h = ln(2)/16, where the second term makes up for the missing fourth power.
_EIGHTH_TERMS = (1, 0.5 + (math.log(2) / 16) ** 2 / 29, 1 / 6)
# From here on erf rounds to 1 in f32.
_ERF_SATURATED = 3.98
# By the number of pieces up to there: the distance between their centres, and the degree of their polynomials.
_ERF_PIECES = {_TABLE_SIZE: (33 / 256, 4), 8: (17 / 32, 6)}
# -log(erfc(x)) / x - 1 for 0 <= x <= 4: a minimax fit, weighted by its effect on erf(x).
_ERFC_TERMS = (
    *(0.128379166, 0.636619568, 0.102776304, -0.0191478208, -0.000169511681),
    *(0.00167568715, -0.000637370569, 0.000118863514, -9.38820813e-06),
)
# (2 atanh(s) - 2 s) / s**3 in powers of s**2, for |s| <= 3 - 2 sqrt(2).
_LOG_TERMS = {dtype: tuple(2 / (2 * n + 3) for n in range(count)) for dtype, count in ((F32, 4), (F64, 10))}
# (sin(r) - r) / r**3 in powers of r**2, for |r| <= pi/2, to the precision of f32.
_SINE_TERMS = tuple((-1) ** (n + 1) / math.factorial(2 * n + 3) for n in range(6))
# Beyond this, reducing by a multiple of pi in f64 loses too many bits, and libm takes over.
_LARGEST_REDUCED_ANGLE = 2.0**24


def _multiply_add(*operands: float | Symbol) -> Symbol:
    return next(each for each in operands if isinstance(each, Symbol)).call("multiply_add", *operands)


def _polynomial(x: Symbol, terms: Sequence[float | Symbol]) -> Symbol:
    total = _multiply_add(terms[-1], x, terms[-2])
    for term in reversed(terms[:-2]):
        total = _multiply_add(total, x, term)
    return total


def _integer_dtype(x: Symbol) -> str:
    return f"i{x.dtype.itemsize}"


def _rounder(x: Symbol) -> float:
    """Adding this rounds a small float to an integer, which is then the low bits of the sum."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def _at_most(x: Symbol, limit: float) -> Symbol:
    return x.call("where", x > limit, limit, x)


def _at_least(x: Symbol, limit: float | Symbol) -> Symbol:
    return x.call("where", x < limit, limit, x)


def _reduced(x: Symbol, steps: int = 1) -> tuple[Symbol, Symbol, Symbol]:
    """`n`, in `steps` to a unit, and a small `r` with `exp(x) = 2**n * exp(r)`; and `n`'s steps as low bits."""
    rounded = _multiply_add(x, 1 / math.log(2), _rounder(x) / steps)
    n, high = rounded - _rounder(x) / steps, _LN2_HIGH[x.dtype]
    return n, _multiply_add(n, -(math.log(2) - high + _LN2_REST), _multiply_add(n, -high, x)), rounded


def _split_exponential(x: Symbol) -> tuple[Symbol, Symbol]:
    """`n` and `q` with `exp(x) = 2**n * (1 + q)`."""
    n, r, _ = _reduced(x)
    return n, _multiply_add(r * r, _polynomial(r, _EXP_TERMS[x.dtype]), r)


def _power_of_two(n: Symbol) -> Symbol:
    """`2**n` for a whole `n` in the range of normal numbers."""
    limits = np.finfo(n.dtype)
    return ((n + (_rounder(n) + limits.maxexp - 1)).view(_integer_dtype(n)) << limits.nmant).view(n.dtype)


def _overflow_point(x: Symbol) -> float:
    return (np.finfo(x.dtype).maxexp + 0.25) * math.log(2)


def _table_size(x: Symbol) -> int:
    """How many entries one instruction picks from: two registers of f32 with AVX-512, and one with AVX2."""
    features = x.lanes.code.module.features if x.dtype == F32 else ()
    return _TABLE_SIZE if "+avx512f" in features else 8 if "+avx2" in features else 0


def _looked_up(table: Sequence[float], steps: Symbol) -> Symbol:
    """The entries at the low bits of `steps`."""
    code, entries = steps.lanes.code, [constant(Type("float"), float(np.float32(x))) for x in table]
    low, *high = [code.pack(entries[first : first + 16]) for first in range(0, len(table), 16)]
    name = "llvm.x86.avx512.vpermi2var.ps.512" if high else "llvm.x86.avx2.permps"

    def look_up(bits: IRValue) -> IRValue:
        return code.call(name, low.type, low, code.convert("bitcast", bits, bits.type.of("i32")), *high)

    return steps.like(code.by_register(low.type.width, look_up, steps.value))


def _exp_by_table(x: Symbol, vanishes: Symbol) -> Symbol:
    """Between 32 powers of 2, a parabola is exact enough."""
    code = x.lanes.code
    n, r, steps = _reduced(x, _TABLE_SIZE)

    def scale(a: IRValue, b: IRValue, kept: IRValue) -> IRValue:
        """`a * 2**floor(b)` where `kept`, and else 0."""
        masking = constant(a.type, 0), code.convert("bitcast", kept, Type("i16"))
        usual_rounding = constant(I32, 4)
        return code.call("llvm.x86.avx512.mask.scalef.ps.512", a.type, a, b, *masking, usual_rounding)

    power = _looked_up([2 ** (j / _TABLE_SIZE) for j in range(_TABLE_SIZE)], steps)
    fraction = _multiply_add(power * r, _polynomial(r, _TABLE_TERMS), power)
    return x.like(code.by_register(16, scale, fraction.value, n.value, (~vanishes).value))


def _power_in_eighths(steps: Symbol) -> Symbol:
    """With AVX2, the bits of `2**(steps / 8)`. The table makes up for the low bits that the shift brings along."""
    code = steps.lanes.code
    table = vector("i32", [np.float32(2 ** (j / 8)).view(np.int32).item() - (j << 20) for j in range(8)])
    look_up = partial(code.call, "llvm.x86.avx2.permd", table.type, table)
    return (steps << 20) + steps.like(code.by_register(8, look_up, steps.value))


def _exp_by_bits(x: Symbol, factor: Symbol | None = None) -> Symbol:
    """`exp(x) / factor`, which must be a normal number. The factor is a power of 2."""
    limits, integer = np.finfo(x.dtype), _integer_dtype(x)
    in_eighths, one = _table_size(x) == 8, (limits.maxexp - 1) << limits.nmant
    _, r, rounded = _reduced(x, 8 if in_eighths else 1)
    steps = rounded.view(integer)
    bits = _power_in_eighths(steps) if in_eighths else (steps << limits.nmant) + one
    power = (bits if factor is None else bits - (factor.view(integer) - one)).view(x.dtype)
    slope = _polynomial(r, _EIGHTH_TERMS if in_eighths else (1, *_EXP_TERMS[x.dtype]))
    return _multiply_add(power * r, slope, power)


def exp(x: Symbol) -> Symbol:
    limits = np.finfo(x.dtype)
    # Masked scores are -inf. Skipping them avoids underflow, which some CPUs handle a hundred times slower.
    lowest = (limits.minexp - limits.nmant - 1.25) * math.log(2)
    if _table_size(x) == _TABLE_SIZE:
        return _exp_by_table(_at_most(x, _overflow_point(x)), x < lowest)

    def near_the_limits() -> Symbol:
        """The power alone can lie beyond the normal numbers, so a factor of it comes last."""
        factor = x.call("where", x < 0, x.lanes.constant(2.0 ** (-limits.maxexp // 2), x.dtype), 2)
        return _exp_by_bits(_at_most(_at_least(x, lowest), _overflow_point(x)), factor) * factor

    def far_out() -> Symbol:
        kept, result = (x.call("where", x < lowest, 0, each) for each in (x, usual))
        exact = partial(x.call, "where", abs(kept) > moderate)
        return _revised_if(_any_beyond(kept, moderate), result, lambda: exact(near_the_limits(), result))

    # Up to this size, the terms of the result are normal numbers too.
    moderate = int((-limits.minexp - 16) * math.log(2))
    usual = _exp_by_bits(_at_least(x, -moderate))
    return _revised_if(_any_beyond(x, moderate), usual, far_out)


def expm1(x: Symbol) -> Symbol:
    n, q = _split_exponential(_at_least(_at_most(x, _overflow_point(x)), -64))
    # Half of the result is built first: 2**n itself overflows before the result does.
    half = _power_of_two(n - 1)
    return x.call("where", n == 0, x.call("copysign", q, x), _multiply_add(half, q, half - 0.5) * 2)


def tanh(x: Symbol) -> Symbol:
    n, q = _split_exponential(_at_most(abs(x) * 2, 40))
    scale = _power_of_two(n)
    grown = _multiply_add(scale, q, scale - 1)
    return x.call("copysign", grown / (grown + 2), x)


@cache
def _erf_terms(count: int) -> list[list[float]]:
    """For each power of `r`, its factors in `erf(j * spacing + r)`, fitted at Chebyshev nodes."""
    spacing, degree = _ERF_PIECES[count]
    nodes = np.cos((np.arange(16) + 0.5) * math.pi / 16) * spacing / 2
    pieces = []
    for centre in np.arange(count) * spacing:
        rests = nodes if centre else (nodes + spacing / 2) / 2
        # The first piece is fitted for its relative error, and `r` itself will be its constant term.
        middle, weights = float(np.float32(math.erf(centre))), np.ones_like(rests) if centre else 1 / rests
        powers = np.vander(rests, degree + 1, True)[:, 1:] * weights[:, None]
        rises = [math.erf(centre + r) - (middle or r) for r in rests] * weights
        pieces.append([middle, *np.linalg.lstsq(powers, rises, None)[0]])
    return [list(terms) for terms in zip(*pieces, strict=True)]


def erf(xp: Any, x: Symbol) -> Symbol:
    """In f32, a polynomial for each piece where tables are quick, and elsewhere `expm1` of one polynomial."""
    if x.dtype != F32:
        plain: Symbol = error_function.erf(xp, x)
        return plain
    size = _at_most(abs(x), _ERF_SATURATED)
    if count := _table_size(x):
        spacing, _ = _ERF_PIECES[count]
        steps = _multiply_add(size, 1 / spacing, _rounder(x))
        r = _multiply_add(steps - _rounder(x), -spacing, size)
        middle, *factors = [_looked_up(terms, steps) for terms in _erf_terms(count)]
        start = _at_least(middle, _at_most(size, spacing))
        return x.call("copysign", _polynomial(r, [start, *factors]), x)
    n, q = _split_exponential(_multiply_add(-size, _polynomial(size, _ERFC_TERMS), -size))
    scale = _power_of_two(n)
    return x.call("copysign", _multiply_add(-scale, q, 1 - scale), x)


def log(x: Symbol) -> Symbol:
    limits = np.finfo(x.dtype)
    subnormal = x < float(limits.smallest_normal)
    bits = x.call("where", subnormal, x * 2.0**64, x).view(_integer_dtype(x))
    # x = 2**exponent * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = (bits - np.array(math.sqrt(0.5), x.dtype).view(bits.dtype).item()) >> limits.nmant
    f = (bits - (exponent << limits.nmant)).view(x.dtype) - 1
    n = exponent.astype(np.int32).astype(x.dtype)
    n = x.call("where", subnormal, n - 64, n)
    s = f / (f + 2)
    square = s * s
    rest = _multiply_add(s, _multiply_add(square, _polynomial(square, _LOG_TERMS[x.dtype]), -f), f)
    result = _multiply_add(n, math.log(2), rest)
    special = x.call("where", x == 0, -math.inf, x.call("where", x < 0, math.nan, x))
    return x.call("where", (x > 0) & (x < math.inf), result, special)


def log1p(x: Symbol) -> Symbol:
    whole = x + 1
    plain = log(whole)
    corrected = x.call("where", abs(plain) < math.inf, plain + (x - (whole - 1)) / whole, plain)
    return x.call("where", x == 0, x, corrected)


def _library(name: str, *xs: Symbol) -> IRValue:
    return xs[0].lanes.code.intrinsic(name, *[x.value for x in xs])


def _any_beyond(x: Symbol, limit: float) -> IRValue:
    """Whether a lane is NaN, or larger in size than `limit`. Registers are combined before they are compared."""
    code, bits = x.lanes.code, abs(x).view(_integer_dtype(x)).value
    while (half := bits.type.width // 2) >= 8 and not bits.type.width % 2:
        bits = code.intrinsic("smax", *[code.shuffle(bits, range(at, at + half)) for at in (0, half)])
    return code.any(code.compare("sgt", bits, np.array(limit, x.dtype).view(_integer_dtype(x)).item()))


def _revised_if(rare: IRValue, usual: Symbol, revised: Callable[[], Symbol]) -> Symbol:
    (value,) = usual.lanes.code.updated(rare, [usual.value], lambda: [revised().value], is_rare=True)
    return usual.like(value)


def except_where(rare: Symbol, usual: Symbol, exact: Callable[[], IRValue]) -> Symbol:
    """`usual`, with a slow answer in the rare lanes."""
    is_needed = usual.lanes.code.any(rare.value)
    return _revised_if(is_needed, usual, lambda: usual.call("where", rare, usual.like(exact()), usual))


def _sine(name: str, quarter_turns: int) -> Callable[[Symbol], Symbol]:
    def function(x: Symbol) -> Symbol:
        if x.dtype == F64:
            return x.like(_library(name, x))
        wide = x.astype(F64)
        shifted = _multiply_add(wide, 1 / math.pi, quarter_turns / 2) + _rounder(wide)
        steps = (shifted - _rounder(wide)) * 2 - quarter_turns
        r = x.call("fma", steps, -_HALF_PI_REST, x.call("fma", steps, -math.pi / 2, wide)).astype(F32)
        square = r * r
        sine = r * _multiply_add(square, _polynomial(square, _SINE_TERMS), 1)
        sine = (sine.view(np.int32) ^ (shifted.view(np.int64).astype(np.int32) << 31)).view(F32)
        return except_where(abs(x) > _LARGEST_REDUCED_ANGLE, sine, partial(_library, name, x))

    return function


def power(x: Symbol, y: Symbol) -> Symbol:
    if x.dtype == F64:
        return x.like(_library("pow", x, y))
    magnitude = exp(log(abs(x).astype(F64)) * y.astype(F64)).astype(F32)
    odd = x.call("floor", y * 0.5) != y * 0.5
    usual = x.call("where", odd & (x.view(np.int32) < 0), -magnitude, magnitude)
    rare = (magnitude != magnitude) | ((x.view(np.int32) < 0) & (x.call("floor", y) != y))
    return except_where(rare, usual, partial(_library, "pow", x, y))


FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    "exp": exp,
    "expm1": expm1,
    "tanh": tanh,
    "log": log,
    "log1p": log1p,
    "sin": _sine("sin", 0),
    "cos": _sine("cos", 1),
}
