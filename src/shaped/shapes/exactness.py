"""Reasoning about polynomials on the assumption that their divisions leave no remainder."""

from functools import lru_cache

from shaped.shapes.polynomials import (
    ONE,
    ZERO,
    Polynomial,
    Quotient,
    Variable,
    add,
    as_atom,
    atoms,
    constant,
    multiply,
    of_atom,
    substitute,
    subtract,
)

_MOST_ASSUMPTIONS = 8
_MOST_TERMS = 256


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
    for _ in range(_MOST_ASSUMPTIONS):
        try:
            if not as_fraction(difference)[0]:
                return True
        except OverflowError:
            return True
        if (simpler := _assume_a_multiple(difference)) is None:
            return False
        difference = simpler
    return False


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
