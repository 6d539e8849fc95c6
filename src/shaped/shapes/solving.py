"""Solves the dim variables of a signature against the shapes of one call.

>>> from shaped.shapes.dims import variable
>>> B, D = variable("B"), variable("D")
>>> solution = Solution()
>>> solution.solve([Expectation("x", (B, 2 * D), (5, 8))])
>>> solution.apply((D, B + 1))
(4, 6)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

from shaped.errors import ShapeError
from shaped.shapes.dims import (
    DYNAMIC,
    Dim,
    differ,
    has_plain,
    merge,
    substitute,
    to_polynomial,
    variable,
    variables,
)
from shaped.shapes.polynomials import Variable, as_atom


@dataclass(frozen=True)
class Variadic:
    """Any number of neighbouring dims, such as `*Batch`."""

    name: str
    scope: str = ""

    def __repr__(self) -> str:
        return f"*{self.name}" if self.name else "..."


UNKNOWN_RANK: Final = Variadic("")
"""Dims of which nothing is known, not even how many there are. They match anything."""

Pattern: TypeAlias = tuple[Dim | Variadic, ...]


def show_pattern(pattern: Pattern) -> str:
    """A shape as people write it, `(*Batch, 3)`, or `?` if its rank is unknown."""
    return "?" if pattern == (UNKNOWN_RANK,) else str(pattern)


class Expectation(NamedTuple):
    """What an annotation asks of one value, which `subject` names in errors. A lone size has no tuples."""

    subject: str
    expected: Pattern | Dim
    actual: Pattern | Dim


class _Equation(NamedTuple):
    expected: Dim
    actual: Dim
    axis: int
    source: Expectation


class Solution:
    """Values for the unknowns: every variable and variadic, or those that `is_unknown` picks."""

    def __init__(self, is_unknown: Callable[[Variable | Variadic], bool] = lambda _: True) -> None:
        self.sizes: dict[Variable, Dim] = {}
        self.variadics: dict[Variadic, Pattern] = {}
        self._is_unknown = is_unknown
        self._unsolved: dict[Dim, Dim] = {}

    def solve(
        self, expectations: Sequence[Expectation], is_loose: Callable[[Dim], bool] = lambda _: False
    ) -> None:
        """Bind what the expectations determine and check the rest, or raise `ShapeError`.

        Call it again to check a result against the bindings that its arguments made. A dim that `is_loose`
        picks passes only for another of its kind.
        """
        equations = [equation for expectation in expectations for equation in self._align(expectation)]
        for equation in equations:
            self._bind(equation)
        while any([self._isolate(equation) for equation in equations]):  # noqa: C419 (each must run)
            pass
        for equation in equations:
            try:
                expected = self._evaluate(equation.expected)
            except ZeroDivisionError:
                raise self._mismatch(equation.source, f"{equation.expected} divides by zero") from None
            if expected is DYNAMIC and equation.expected is not DYNAMIC:
                # `H*K` tells neither H nor K, but is the same size wherever it occurs.
                expected = self._unsolved[equation.expected] = merge(
                    self._unsolved.get(equation.expected, DYNAMIC), equation.actual
                )
            if differ(expected, equation.actual):
                cause = f"axis {equation.axis} is {equation.actual}, not {expected}"
                raise self._mismatch(equation.source, cause)
            if is_loose(equation.actual) and expected is not DYNAMIC and not has_plain(expected):
                cause = f"axis {equation.axis} is known only at run time; use .checked[...]()"
                raise self._mismatch(equation.source, cause)

    def apply(self, pattern: Pattern) -> Pattern:
        """The pattern with its unknowns filled in. Those still unsolved are dynamic."""
        filled: list[Dim | Variadic] = []
        for item in pattern:
            if not isinstance(item, Variadic):
                filled.append(self._evaluate(item))
            else:
                filled += self.variadics.get(item, (UNKNOWN_RANK,)) if self._is_unknown(item) else (item,)
        return tuple(filled)

    def _evaluate(self, dim: Dim) -> Dim:
        return substitute(dim, lambda v: self.sizes.get(v, DYNAMIC) if self._is_unknown(v) else variable(*v))

    def _align(self, expectation: Expectation) -> list[_Equation]:
        _, expected, actual = expectation
        expected = expected if isinstance(expected, tuple) else (expected,)
        actual = actual if isinstance(actual, tuple) else (actual,)
        if UNKNOWN_RANK in actual:
            return self._align_ends(expectation, expected, actual)
        for start, item in enumerate(expected):
            if isinstance(item, Variadic) and (item == UNKNOWN_RANK or self._is_unknown(item)):
                stop = len(actual) - (len(expected) - start - 1)
                if stop < start:
                    raise self._mismatch(expectation, f"it needs at least {len(expected) - 1} axes")
                middle = actual[start:stop]
                if item != UNKNOWN_RANK:
                    bound = self.variadics.setdefault(item, middle)
                    middle = middle if UNKNOWN_RANK in bound else bound
                expected = expected[:start] + middle + expected[start + 1 :]
                break
        if len(expected) != len(actual):
            raise self._mismatch(expectation, "the ranks differ")
        equations = []
        for axis, (wanted, given) in enumerate(zip(expected, actual, strict=True)):
            if not isinstance(wanted, Variadic) and not isinstance(given, Variadic):
                equations.append(_Equation(wanted, given, axis, expectation))
            elif wanted != given:
                raise self._mismatch(expectation, f"{given} is not {wanted}")
        return equations

    def _align_ends(self, expectation: Expectation, expected: Pattern, actual: Pattern) -> list[_Equation]:
        """The axes that are known of a tensor of unknown rank."""
        if len(actual) - 1 > len(expected) and not any(isinstance(item, Variadic) for item in expected):
            raise self._mismatch(expectation, "the ranks differ")
        equations = []
        for axes in (
            range(min(len(expected), len(actual))),
            range(-1, -min(len(expected), len(actual)) - 1, -1),
        ):
            for axis in axes:
                wanted, given = expected[axis], actual[axis]
                if isinstance(wanted, Variadic) or isinstance(given, Variadic):
                    break
                equations.append(_Equation(wanted, given, axis, expectation))
        return equations

    def _bind(self, equation: _Equation) -> None:
        unknown = as_atom(to_polynomial(equation.expected) or ())
        if isinstance(unknown, Variable) and self._is_unknown(unknown):
            known = self.sizes.get(unknown, DYNAMIC)
            if not differ(known, equation.actual):
                self.sizes[unknown] = merge(known, equation.actual)

    def _isolate(self, equation: _Equation) -> bool:
        """Solve `slope * unknown + offset == actual`, if the equation has that form."""
        unsolved = [v for v in variables(equation.expected) if self._is_unknown(v) and v not in self.sizes]
        if len(unsolved) != 1:
            return False
        [unknown] = unsolved

        def at(value: Dim) -> Dim:
            return substitute(
                equation.expected, lambda v: value if v == unknown else self._evaluate(variable(*v))
            )

        try:
            offset, slope, itself = at(0), at(1) - at(0), variable(*unknown)
            if at(itself) != slope * itself + offset:
                return False
            size = (equation.actual - offset) // slope
        except ZeroDivisionError:
            return False
        if isinstance(size, int) and size < 0:
            raise self._mismatch(equation.source, f"{unknown.name} would be {size}")
        self.sizes[unknown] = size
        return True

    def _mismatch(self, expectation: Expectation, cause: str) -> ShapeError:
        subject, expected, actual = expectation
        items = expected if isinstance(expected, tuple) else (expected,)
        mentioned = {v for item in items if not isinstance(item, Variadic) for v in variables(item)}
        bindings = [
            f"{v.name} = {self.sizes[v]}"
            for v in sorted(mentioned)
            if repr(self.sizes.get(v, variable(*v))) != v.name
        ]
        bindings += [
            f"{v.name} = {dims}"
            for v, dims in self.variadics.items()
            if v in items and str(dims) != str((v,))
        ]
        where = f" with {', '.join(bindings)}" if bindings else ""
        because = f": {cause}" if isinstance(expected, tuple) else ""
        return ShapeError(f"{subject} must be {expected}{where}, not {actual}{because}")
