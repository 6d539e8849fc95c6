"""The sizes of a traced graph, on their way from a call's arguments to the compiler's own variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shaped.core.size_formulas import formulas_of, formulas_source
from shaped.core.size_scope import SizeScope, evaluate
from shaped.core.sizes import Size, polynomial_of
from shaped.graph.resizing import with_sizes
from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Polynomial, Variable

# The code for a size is planned for the next of these times a power of two, so that other processes find it.
PLANNED_UNIT = 3


class Renaming:
    """Gives the sizes of a trace as the compiler's, whose variables are those that no equality has eliminated."""

    def __init__(self, traced: SizeScope) -> None:
        self._traced, self.scope = traced, SizeScope()
        # The trace's variable behind each input of `scope`.
        self.variables: dict[Variable, Polynomial] = {}
        self._known: dict[Polynomial, int] = {}

    def __call__(self, value: Any) -> Any:
        return with_sizes(value, self._renamed)

    def _renamed(self, size: Size) -> int:
        if size.scope is not self._traced:
            return int(size)
        if size.polynomial not in self._known:
            resolved = self._traced.resolved(size.polynomial)
            self._known[size.polynomial] = Size.of(self.scope, algebra.substitute(resolved, self._variable))
        return self._known[size.polynomial]

    def _variable(self, variable: Variable) -> Polynomial:
        if variable not in self.variables:
            typical = PLANNED_UNIT << ((self._traced.typical[variable] - 1) // PLANNED_UNIT).bit_length()
            self.variables[variable] = algebra.of_atom(
                self.scope.new_input(self._traced.values[variable], typical)
            )
        return self.variables[variable]


class Evaluated(NamedTuple):
    inputs: Sequence[int]
    reported: tuple[int, ...]


class Translation:
    """From the values of a trace's inputs to those of the compiler's, and of some sizes that are to be `reported`."""

    def __init__(self, scope: SizeScope, variables: Sequence[Variable], reported: Sequence[int]) -> None:
        wanted = [*map(algebra.of_atom, variables), *map(polynomial_of, reported)]
        self._count, self._causes = len(variables), scope.causes()
        if scope.inputs:
            self._formulas = formulas_of(formulas_source(scope, wanted))
        else:
            constants = tuple([evaluate(each, {}) for each in wanted])
            self._formulas = lambda _: constants

    def __call__(self, values: Sequence[int]) -> Evaluated | str:
        """Or else the guard that they fail, in words."""
        found = self._formulas(values)
        if isinstance(found, int):
            return self._causes[found]
        return Evaluated(found[: self._count], found[self._count :])
