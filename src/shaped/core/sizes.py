"""Sizes that are known only when compiled code runs.

A `Size` passes for an `int` in annotations and in arithmetic. Whatever reads its value, by comparing it or
by converting it, adds a guard to its scope, so code that was written for ints stays right, and at worst
compiles again. The functions here ask without adding one, and take plain ints too.
"""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, ClassVar, Literal, cast

import numpy as np

from shaped.core.size_scope import Definition, SizeScope, evaluate
from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Polynomial

LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OWN_FILES = tuple(os.path.join(LIBRARY, "core", name) for name in ("size", "spans", "traced_size", "scalar"))


def asking_line() -> str:
    """The line that asks about a size, and the user's line that led there if that is another."""
    frame: FrameType | None = sys._getframe(1)
    places: list[str] = []
    while frame:
        path = frame.f_code.co_filename
        is_users = not path.startswith((LIBRARY, "<string>"))
        if is_users or not (places or path.startswith(_OWN_FILES)):
            places.append(f"{os.path.basename(path)}:{frame.f_lineno}")
        frame = None if is_users else frame.f_back
    return f"{places[1]} (in {places[0]})" if places[1:] else "".join(places)


def _arithmetic(
    combine: Callable[[Polynomial, Polynomial], Polynomial], order: int = 1
) -> Callable[..., Any]:
    def method(self: Size, other: Any) -> Any:
        if (operand := self._operand(other)) is None:
            return NotImplemented
        left, right = (self.polynomial, operand)[::order]
        key = (combine, left, right)
        if (found := self.scope.results.get(key)) is None:
            found = self.scope.results[key] = self.of(self.scope, combine(left, right))
        return found

    return method


def _comparison(sign: int, margin: int) -> Callable[..., Any]:
    """Whether `sign * (self - other) >= margin`."""

    def method(self: Size, other: Any) -> Any:
        if isinstance(other, float):
            if not math.isfinite(other):
                return sign * -other > 0
            other = math.ceil(other) if (sign > 0) != bool(margin) else math.floor(other)
        if self._operand(other) is None:
            return NotImplemented
        excess = sign * (self - other) - margin
        if not isinstance(excess, Size):
            return bool(excess >= 0)
        return excess.scope.is_at_least_zero(excess.polynomial, asking_line())

    return method


class Size:
    """A polynomial in the variables of a scope, as the compiler sees it.

    There is one object for each polynomial, and `==` asks whether two are that same one. So it can be false of
    sizes that happen to be equal, and code must be right, if slower, in that case.
    """

    __slots__ = ("polynomial", "scope", "typical")
    # Whether an equality that is found to hold eliminates a variable.
    solves: ClassVar[bool] = False

    def __init__(self, scope: SizeScope, polynomial: Polynomial) -> None:
        self.scope = scope
        self.polynomial = polynomial
        # 0 and 1 would suggest special cases that do not hold in general.
        typical = evaluate(polynomial, scope.typical)
        self.typical = min(typical, -2) if typical < 0 else max(typical, 2)

    @classmethod
    def of(cls, scope: SizeScope, polynomial: Polynomial) -> int:
        """The size with this polynomial, which is a plain int if that is constant."""
        if (constant := algebra.as_constant(polynomial)) is not None:
            return constant
        if polynomial not in scope.interned:
            scope.interned[polynomial] = cls(scope, polynomial)
        return cast(int, scope.interned[polynomial])

    @classmethod
    def new(cls, scope: SizeScope, value: int, typical: int) -> int:
        """A new input of the scope."""
        return cls.of(scope, algebra.of_atom(scope.new_input(value, typical)))

    @property
    def value(self) -> int:
        return evaluate(self.polynomial, self.scope.values)

    @property
    def slot(self) -> int:
        """Its place among the values that are computed for generated code."""
        return self.scope.slots.setdefault(self.polynomial, len(self.scope.slots))

    def _operand(self, other: Any) -> Polynomial | None:
        if isinstance(other, Size) and other.scope is self.scope:
            return other.polynomial
        return algebra.constant(operator.index(other)) if isinstance(other, int | Size | np.integer) else None

    def _is(self, other: Any) -> bool:
        difference = self - other
        if not isinstance(difference, Size):
            return not difference
        return difference.scope.is_zero(difference.polynomial, asking_line(), difference.solves)

    def __bool__(self) -> bool:
        return not self._is(0)

    def __index__(self) -> int:
        self._is(self.value)
        return self.value

    __int__ = __index__

    __add__ = __radd__ = _arithmetic(algebra.add)
    __mul__ = __rmul__ = _arithmetic(algebra.multiply)
    __sub__, __rsub__ = _arithmetic(algebra.subtract), _arithmetic(algebra.subtract, -1)
    _over, _under = _arithmetic(algebra.floor_divide), _arithmetic(algebra.floor_divide, -1)
    __ge__, __gt__ = _comparison(1, 0), _comparison(1, 1)
    __le__, __lt__ = _comparison(-1, 0), _comparison(-1, 1)

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, Size) and other.scope is self.scope:
            return other.__rfloordiv__(self)
        return self._over(other)

    def __rfloordiv__(self, other: Any) -> Any:
        if self._operand(other) is None:
            return NotImplemented
        if not self:
            raise ZeroDivisionError("integer division or modulo by zero")
        # The algebra takes divisors to be positive.
        return self._under(other) if self > 0 else (-self)._under(-other)

    def __mod__(self, other: Any) -> Any:
        return NotImplemented if self._operand(other) is None else self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return NotImplemented if self._operand(other) is None else other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __repr__(self) -> str:
        return algebra.render(self.polynomial)


def is_dynamic(*sizes: object) -> bool:
    """Whether any of them is a `Size`."""
    for each in sizes:
        if type(each) is not int and isinstance(each, Size):
            break
    else:
        return False
    return True


def typical(size: int) -> int:
    """The value to plan for. It may decide how fast code is, and never what code computes."""
    return size.typical if isinstance(size, Size) else size


def polynomial_of(size: int) -> Polynomial:
    return size.polynomial if isinstance(size, Size) else algebra.constant(size)


def present(size: int) -> int:
    """The value in the call that is being traced or compiled."""
    return size.value if isinstance(size, Size) else size


def same(first: Any, second: Any) -> bool:
    """Whether two sizes, or tuples of them, are equal for all values."""
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if not is_dynamic(first, second):
        return bool(first == second)
    difference = first - second
    return not (difference.scope.resolved(difference.polynomial) if is_dynamic(difference) else difference)


def unify(first: Iterable[int], second: Iterable[int]) -> None:
    """Tell the compiler of sizes that a caller has made equal, or of which the first is a 1 that is broadcast."""
    for size, other in zip(first, second, strict=False):
        if is_dynamic(size, other) and not same(size, 1):
            operator.eq(size, other if present(size) == present(other) else 1)


def at_most(size: int, limit: int) -> bool:
    """Whether `size <= limit` is known for all values."""
    spare = limit - size
    return (
        spare.scope.proves(spare.scope.resolved(spare.polynomial)) if isinstance(spare, Size) else spare >= 0
    )


def divides(divisor: int, size: int) -> bool:
    """Whether `size` is a multiple of `divisor` for all values."""
    if not isinstance(size, Size):
        return not size if isinstance(divisor, Size) else not size % divisor
    key = (divides, size, divisor)
    if key not in size.scope.results:
        exact = algebra.divide_exactly(size.polynomial, polynomial_of(divisor))
        size.scope.results[key] = exact is not None
    return bool(size.scope.results[key])


def growth(size: int) -> tuple[int, int]:
    """A key by which each positive size sorts after its divisors."""
    return (len(size.polynomial[0][0]), abs(size.polynomial[0][1])) if isinstance(size, Size) else (0, size)


def divisors(size: int, most: int) -> list[int]:
    """Divisors of a positive size for all values, in rising order, whose typical value is at most `most`."""
    if not isinstance(size, Size):
        return [each for each in range(1, min(size, most) + 1) if not size % each]
    scale = math.gcd(*[coefficient for _, coefficient in size.polynomial])
    rest, factors = size // scale, {1: None}
    for atom in size.polynomial[0][0]:
        factor = Size.of(size.scope, algebra.of_atom(atom))
        if divides(factor, rest) and at_most(1, factor):
            rest //= factor
            factors |= dict.fromkeys([each * factor for each in factors])
    factors |= dict.fromkeys([each * rest for each in factors])
    found = [number * factor for number in divisors(scale, most) for factor in factors]
    return sorted([each for each in found if typical(each) <= most], key=typical)


def ceil_divide(size: int, divisor: int) -> int:
    """`size / divisor`, rounded up, for a positive divisor."""
    quotient = (size + divisor - 1) // divisor
    # The algebra cannot see that such a quotient is positive if its divisor varies.
    return larger(1, quotient) if is_dynamic(divisor) and at_most(1, size) else quotient


def smaller(*sizes: int) -> int:
    """`min`, taken when the code runs."""
    return _extreme("min", sizes) if is_dynamic(*sizes) else min(sizes)


def larger(*sizes: int) -> int:
    """`max`, taken when the code runs."""
    return _extreme("max", sizes) if is_dynamic(*sizes) else max(sizes)


def named(size: int) -> int:
    """The same value as one variable, which keeps the polynomials that are made of it short."""
    return _defined(size, "max", [size]) if isinstance(size, Size) else size


def _extreme(function: Literal["min", "max"], sizes: Iterable[int]) -> int:
    def beats(first: int, second: int) -> bool:
        return at_most(first, second) if function == "min" else at_most(second, first)

    kept: list[int] = []
    for size in sizes:
        if not any(beats(each, size) for each in kept):
            kept = [each for each in kept if not beats(size, each)] + [size]
    like: Any = next((each for each in kept if isinstance(each, Size)), None)
    return kept[0] if like is None or len(kept) == 1 else _defined(like, function, kept)


def _defined(like: Size, function: Literal["min", "max"], sizes: Iterable[int]) -> int:
    definition = Definition(function, tuple([polynomial_of(each) for each in sizes]))
    if definition not in like.scope.results:
        like.scope.results[definition] = like.of(like.scope, algebra.of_atom(like.scope.define(definition)))
    return cast(int, like.scope.results[definition])
