"""Dims: plain ints at run time, and in the checker also symbolic or dynamic sizes.

>>> D, H = variable("D"), variable("H")
>>> (3 * D) // 3, H * (D // H), differ(H * (D // H), D), differ(D, H)
(D, H*(D//H), False, True)
"""

import operator
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import lru_cache, reduce
from typing import Final, TypeAlias, final

from shaped.shapes import polynomials
from shaped.shapes.exactness import equal_when_exact, is_plain, may_be_equal
from shaped.shapes.polynomials import Polynomial, Variable

LARGEST_EXPRESSION: Final = 64
"""A dim that mentions variables and divisions more often than this becomes dynamic."""

assumed: Final[ContextVar[list[object] | None]] = ContextVar("assumed", default=None)
"""Collects the pairs of dims that `differ` let pass without a proof."""


class Undecided(Exception):
    """A rule needs the value of something symbolic, such as an axis. The checker's result is gradual."""


@final
class Symbolic:
    """A size that is not a constant: a polynomial over dim variables, or `DYNAMIC`."""

    __slots__ = ("polynomial",)

    def __init__(self, polynomial: Polynomial | None) -> None:
        self.polynomial = polynomial

    def __add__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.add, self, other)

    def __sub__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.subtract, self, other)

    def __rsub__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.subtract, other, self)

    def __mul__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.multiply, self, other)

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.floor_divide, self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return _combine(polynomials.floor_divide, other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - other * (self // other)

    def __rmod__(self, other: "Dim") -> "Dim":
        return other - self * (other // self)

    def __neg__(self) -> "Dim":
        return 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.polynomial == other.polynomial

    def __hash__(self) -> int:
        return hash(self.polynomial)

    def __repr__(self) -> str:
        return "int" if self.polynomial is None else polynomials.render(self.polynomial)


Dim: TypeAlias = int | Symbolic
Dims: TypeAlias = tuple[Dim, ...]

DYNAMIC: Final = Symbolic(None)
"""A size known only at run time. It absorbs arithmetic, and differs from nothing."""


def variable(name: str, scope: str = "") -> Symbolic:
    """A dim variable. Two are the same when both name and scope are."""
    return Symbolic(polynomials.of_atom(Variable(name, scope)))


def to_polynomial(dim: Dim) -> Polynomial | None:
    """The dim's polynomial, or None if it is dynamic."""
    return dim.polynomial if isinstance(dim, Symbolic) else polynomials.constant(dim)


def from_polynomial(polynomial: Polynomial) -> Dim:
    if (value := polynomials.as_constant(polynomial)) is not None:
        return value
    return DYNAMIC if _complexity(polynomial) > LARGEST_EXPRESSION else Symbolic(polynomial)


def _complexity(polynomial: Polynomial) -> int:
    return sum(1 for _ in polynomials.atoms(polynomial))


def _combine(operation: Callable[[Polynomial, Polynomial], Polynomial], left: Dim, right: Dim) -> Dim:
    if not (isinstance(left, int | Symbolic) and isinstance(right, int | Symbolic)):
        raise Undecided(f"{left!r} and {right!r} are not both sizes")
    first, second = to_polynomial(left), to_polynomial(right)
    return DYNAMIC if first is None or second is None else _operate(operation, first, second)


@lru_cache(maxsize=4096)
def _operate(
    operation: Callable[[Polynomial, Polynomial], Polynomial], left: Polynomial, right: Polynomial
) -> Dim:
    return from_polynomial(operation(left, right))


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dims that must be equal are an error.

    They are not if either is dynamic, if they are equal whenever their divisions are exact, or if some
    values of the plain `int`s in them make them equal.
    """
    if a == b:
        return False
    if not (isinstance(a, Symbolic) or isinstance(b, Symbolic)):
        return True
    first, second = to_polynomial(a), to_polynomial(b)
    if first is not None and second is not None:
        if equal_when_exact(first, second):
            return False
        if not may_be_equal(first, second):
            return True
    if (pairs := assumed.get()) is not None:
        pairs.append((a, b))
    return False


@lru_cache(maxsize=4096)
def has_plain(dim: Dim) -> bool:
    """Whether the dim mentions the symbol of a plain `int`, which may equal any other."""
    return any(map(is_plain, variables(dim)))


def merge(a: Dim, b: Dim) -> Dim:
    """The better known of two dims that must be equal."""
    if not isinstance(a, Symbolic):
        return a
    if not isinstance(b, Symbolic) or a.polynomial is None:
        return b
    if b.polynomial is not None and has_plain(a) != has_plain(b):
        return b if has_plain(a) else a
    return b if b.polynomial is not None and _complexity(b.polynomial) < _complexity(a.polynomial) else a


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements in a shape."""
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def show(dims: Iterable[Dim]) -> str:
    """A shape as people write it: `(B, 3)`, `(N,)` or `()`."""
    return str(tuple(dims))


@lru_cache(maxsize=4096)
def variables(dim: Dim) -> frozenset[Variable]:
    """The variables that a dim mentions."""
    found = polynomials.atoms(to_polynomial(dim) or polynomials.ZERO)
    return frozenset(atom for atom in found if isinstance(atom, Variable))


def substitute(dim: Dim, value_of: Callable[[Variable], Dim]) -> Dim:
    """The dim with each variable replaced by its value."""
    if not isinstance(dim, Symbolic) or dim.polynomial is None:
        return dim
    alone = polynomials.as_atom(dim.polynomial)
    return value_of(alone) if isinstance(alone, Variable) else _evaluate(dim.polynomial, value_of)


def _evaluate(polynomial: Polynomial, value_of: Callable[[Variable], Dim]) -> Dim:
    def value(atom: polynomials.Atom) -> Dim:
        if isinstance(atom, Variable):
            return value_of(atom)
        return _evaluate(atom.numerator, value_of) // _evaluate(atom.denominator, value_of)

    total: Dim = 0
    for monomial, coefficient in polynomial:
        total += reduce(operator.mul, map(value, monomial), coefficient)
    return total
