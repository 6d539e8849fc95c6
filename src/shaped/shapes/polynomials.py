"""Integer polynomials over variables and floor quotients, kept in a normal form.

A polynomial is a sorted tuple of (monomial, coefficient) and a monomial a sorted tuple of atoms, so
equal polynomials are equal tuples. Variables stand for sizes, and divisors are taken to be positive.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from math import gcd
from typing import NamedTuple, TypeAlias


class Variable(NamedTuple):
    """A named size. `scope` tells apart two variables of one name."""

    name: str
    scope: str = ""


class Quotient(NamedTuple):
    """`numerator // denominator`, where no more can be cancelled."""

    numerator: "Polynomial"
    denominator: "Polynomial"


Atom: TypeAlias = Variable | Quotient
Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = tuple[tuple[Monomial, int], ...]

ZERO: Polynomial = ()
ONE: Polynomial = (((), 1),)


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ZERO


def of_atom(atom: Atom) -> Polynomial:
    return (((atom,), 1),)


def as_constant(polynomial: Polynomial) -> int | None:
    if not polynomial:
        return 0
    return None if polynomial[0][0] else polynomial[0][1]


def as_atom(polynomial: Polynomial) -> Atom | None:
    if len(polynomial) == 1 and len(polynomial[0][0]) == 1 and polynomial[0][1] == 1:
        return polynomial[0][0][0]
    return None


def _atom_order(atom: Atom) -> tuple[bool, tuple[str, ...]]:
    return (False, atom) if isinstance(atom, Variable) else (True, (repr(atom),))


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=_atom_order))


def collect(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    """Sum like terms, highest degree first."""
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = (term for term in totals.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (-len(term[0]), [_atom_order(atom) for atom in term[0]])))


def add(left: Polynomial, right: Polynomial) -> Polynomial:
    return collect(left + right)


def negate(polynomial: Polynomial) -> Polynomial:
    return tuple((monomial, -coefficient) for monomial, coefficient in polynomial)


def subtract(left: Polynomial, right: Polynomial) -> Polynomial:
    return collect(left + negate(right))


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return collect((_monomial(a + b), x * y) for a, x in left for b, y in right)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def divide_exactly(numerator: Polynomial, denominator: Polynomial) -> Polynomial | None:
    """The polynomial that gives `numerator` when multiplied by `denominator`, if there is one."""
    lead, scale = denominator[0]
    quotient = ZERO
    while numerator:
        monomial, coefficient = numerator[0]
        rest = _without(monomial, lead)
        if rest is None or coefficient % scale:
            return None
        step = ((rest, coefficient // scale),)
        quotient = add(quotient, step)
        numerator = subtract(numerator, multiply(step, denominator))
    return quotient


def _cancel(numerator: Polynomial, denominator: Polynomial) -> tuple[Polynomial, Polynomial]:
    terms = numerator + denominator
    shared: Monomial = ()
    for atom in denominator[0][0]:
        if all(_without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared = (*shared, atom)
    # (2*H + 1) // 4 is H // 2: under a constant divisor the constant term need not share the factor.
    fixed = as_constant(denominator) is not None
    scale = gcd(*(c for monomial, c in numerator if monomial or not fixed), *(c for _, c in denominator))

    def reduce(polynomial: Polynomial) -> Polynomial:
        return collect((_without(monomial, shared) or (), c // scale) for monomial, c in polynomial)

    return reduce(numerator), reduce(denominator)


def floor_divide(numerator: Polynomial, denominator: Polynomial) -> Polynomial:
    if not denominator:
        raise ZeroDivisionError("a size is divided by zero")
    if denominator[0][1] < 0:
        return floor_divide(negate(numerator), negate(denominator))
    if (exact := divide_exactly(numerator, denominator)) is not None:
        return exact
    if len(denominator) == 1:
        lead, scale = denominator[0]
        whole = collect(
            (rest, coefficient // scale)
            for monomial, coefficient in numerator
            if (rest := _without(monomial, lead)) is not None
        )
        if whole:
            remainder = subtract(numerator, multiply(whole, denominator))
            return add(whole, floor_divide(remainder, denominator))
    if as_constant(numerator) is not None and as_constant(denominator) is not None:
        return ZERO
    if (cancelled := _cancel(numerator, denominator)) != (numerator, denominator):
        return floor_divide(*cancelled)
    for term in numerator if all(coefficient > 0 for _, coefficient in denominator) else ():
        # For d > 0, (a // b + c) // d is (a + b*c) // (b*d), so that strided layers do not nest.
        if isinstance(inner := as_atom((term,)), Quotient):
            others = multiply(subtract(numerator, (term,)), inner.denominator)
            if not any(isinstance(atom, Quotient) for atom in atoms(others)):
                return floor_divide(add(inner.numerator, others), multiply(inner.denominator, denominator))
    return of_atom(Quotient(numerator, denominator))


def atoms(polynomial: Polynomial) -> Iterator[Atom]:
    """Every occurrence of an atom, those inside a quotient before it."""
    for monomial, _ in polynomial:
        for atom in monomial:
            if isinstance(atom, Quotient):
                yield from atoms(atom.numerator)
                yield from atoms(atom.denominator)
            yield atom


def substitute(polynomial: Polynomial, value_of: Callable[[Variable], Polynomial]) -> Polynomial:
    total = ZERO
    for monomial, coefficient in polynomial:
        term = constant(coefficient)
        for atom in monomial:
            if isinstance(atom, Variable):
                term = multiply(term, value_of(atom))
            else:
                term = multiply(term, floor_divide(*(substitute(part, value_of) for part in atom)))
        total = add(total, term)
    return total


@lru_cache(maxsize=4096)
def render(polynomial: Polynomial) -> str:
    """Python's spelling, with added terms before subtracted ones: `2*H*(D//H) - 1`."""
    text = ""
    for monomial, coefficient in sorted(polynomial, key=lambda term: term[1] < 0):
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        alone = len(factors) + len(monomial) == 1 and (bool(text) or coefficient > 0)
        factors += [_render_atom(atom, alone) for atom in monomial]
        sign = ("" if coefficient > 0 else "-") if not text else (" + " if coefficient > 0 else " - ")
        text += sign + "*".join(factors)
    return text or "0"


def _render_atom(atom: Atom, alone: bool) -> str:
    if isinstance(atom, Variable):
        return atom.name
    simple = (as_constant(part) is not None or isinstance(as_atom(part), Variable) for part in atom)
    text = "//".join(
        render(part) if bare else f"({render(part)})" for part, bare in zip(atom, simple, strict=True)
    )
    return text if alone else f"({text})"
