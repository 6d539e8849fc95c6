"""Whether two polynomials are equal when their divisions leave no remainder, and whether they can be."""

from functools import lru_cache
from math import gcd, lcm
from typing import Final

from shaped.shapes.polynomials import (
    ONE,
    ZERO,
    Polynomial,
    Quotient,
    Variable,
    add,
    as_atom,
    as_constant,
    atoms,
    constant,
    divide_exactly,
    multiply,
    of_atom,
    substitute,
    subtract,
)

PLAIN: Final = "?"
"""Starts the scope of a variable that stands for a plain `int`, and not for a `TypeVar`."""

_MOST_ASSUMPTIONS = 8
_MOST_TERMS = 256


def is_plain(variable: Variable) -> bool:
    return variable.scope.startswith(PLAIN)


def as_fraction(polynomial: Polynomial) -> tuple[Polynomial, Polynomial]:
    """The polynomial with every `//` read as `/`, as a numerator and a denominator.

    Raises OverflowError when the fraction grows too large to be worth comparing.
    """
    numerator, denominator = ZERO, ONE
    for monomial, coefficient in polynomial:
        above, below = constant(coefficient), ONE
        for atom in monomial:
            if isinstance(atom, Variable):
                above = multiply(above, of_atom(atom))
            else:
                top, bottom = as_fraction(atom.numerator), as_fraction(atom.denominator)
                above = _multiply(above, _multiply(top[0], bottom[1]))
                below = _multiply(below, _multiply(top[1], bottom[0]))
        numerator = add(_multiply(numerator, below), _multiply(above, denominator))
        denominator = _multiply(denominator, below)
    return numerator, denominator


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _MOST_TERMS:
        raise OverflowError
    return multiply(left, right)


@lru_cache(maxsize=4096)
def equal_when_exact(left: Polynomial, right: Polynomial) -> bool:
    """Whether the two agree once divisions are exact: `H*(D//H)` and `D`, or `(H + 1)//2` and `H//2`."""
    difference = subtract(left, right)
    if _vanishes_when_odd(difference):
        return True
    for _ in range(_MOST_ASSUMPTIONS):
        try:
            if not as_fraction(difference)[0]:
                return True
        except OverflowError:
            return True
        if (simpler := _assume_a_multiple(difference)) is None:
            break
        difference = simpler
    return _vanishes_on_multiples(difference)


def _vanishes_when_odd(polynomial: Polynomial) -> bool:
    """`2*(K//2) + 1 - K` is 0 for every odd K, such as the size of a kernel that is padded by `K // 2`."""
    outer = {atom for monomial, _ in polynomial for atom in monomial}
    odd = {v for v in outer if isinstance(v, Variable) and Quotient(of_atom(v), constant(2)) in outer}

    def value(v: Variable) -> Polynomial:
        return add(multiply(constant(2), of_atom(v)), ONE) if v in odd else of_atom(v)

    return bool(odd) and not substitute(polynomial, value)


def _vanishes_on_multiples(polynomial: Polynomial) -> bool:
    """`2*((K + 1)//2) - K` is 0 for every even K."""
    divisors = [as_constant(atom.denominator) for atom in atoms(polynomial) if isinstance(atom, Quotient)]
    factor = constant(lcm(*filter(None, divisors)))
    return bool(divisors) and not substitute(polynomial, lambda v: multiply(factor, of_atom(v)))


@lru_cache(maxsize=4096)
def may_be_equal(left: Polynomial, right: Polynomial) -> bool:
    """Whether some plain `int`s make them equal. A factor of both is taken not to be 0."""
    difference = subtract(left, right)
    if not any(isinstance(atom, Variable) and is_plain(atom) for atom in atoms(difference)):
        return False
    if any(isinstance(atom, Quotient) for atom in atoms(difference)):
        try:
            exact = as_fraction(difference)[0]
        except OverflowError:
            return True
        # Rounding may close any gap but one that grows with the sizes, as between `w//2` and `w`.
        return len(exact) != 1 or not exact[0][0]
    for atom in difference[0][0]:
        difference = divide_exactly(difference, of_atom(atom)) or difference
    free = [c for monomial, c in difference if any(isinstance(a, Variable) and is_plain(a) for a in monomial)]
    if not free:
        return False
    if len(free) < len(difference) and len({coefficient > 0 for _, coefficient in difference}) == 1:
        return False
    offset = 0 if difference[-1][0] else difference[-1][1]
    return offset % gcd(*(c for monomial, c in difference if monomial)) == 0


def _assume_a_multiple(polynomial: Polynomial) -> Polynomial | None:
    """Where `D // H` occurs, let D be a multiple of H throughout."""
    for atom in atoms(polynomial):
        if isinstance(atom, Quotient):
            dividend = as_atom(atom.numerator)
            if isinstance(dividend, Variable) and dividend not in atoms(atom.denominator):
                multiple = multiply(atom.numerator, atom.denominator)
                break
    else:
        return None
    try:
        return substitute(polynomial, lambda v: multiple if v == dividend else of_atom(v))
    except ZeroDivisionError:
        return None
