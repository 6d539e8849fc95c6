"""Works out dynamic sizes, and the guards on them, in the arithmetic of an exported program."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import reduce
from typing import Generic, Literal, TypeVar

from shaped.core.size_scope import SizeScope
from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Atom, Polynomial, Quotient, Variable

T = TypeVar("T")
Operation = Literal["+", "*", "//", "min", "max", "==", "!=", ">="]


def spelled(polynomial: Polynomial, scope: SizeScope, names: Mapping[Variable, str]) -> str:
    """As an expression for people. `names` has the scope's inputs."""

    def named(variable: Variable) -> Polynomial:
        if variable in names:
            return algebra.of_atom(Variable(names[variable]))
        function, operands = scope.definitions[variable]
        texts = [spelled(each, scope, names) for each in operands]
        return algebra.of_atom(Variable(f"{function}({', '.join(texts)})" if texts[1:] else f"({texts[0]})"))

    return algebra.render(algebra.substitute(polynomial, named))


class Formulas(ABC, Generic[T]):
    """Each polynomial is computed once. `inputs` has the scope's own variables."""

    def __init__(self, scope: SizeScope, inputs: Mapping[Variable, T]) -> None:
        self._scope = scope
        self._atoms: dict[Atom, T] = {**inputs}  # type: ignore[dict-item]
        self._known: dict[Polynomial, T] = {}

    @abstractmethod
    def number(self, value: int) -> T: ...

    @abstractmethod
    def combined(self, operation: Operation, left: T, right: T) -> T:
        """`//` rounds down, and its divisor is positive."""

    def value(self, polynomial: Polynomial) -> T:
        if polynomial not in self._known:
            terms = [
                self._folded(
                    "*", [*map(self._atom, atoms), *([self.number(scale)] if scale != 1 or not atoms else [])]
                )
                for atoms, scale in polynomial
            ]
            self._known[polynomial] = self._folded("+", terms or [self.number(0)])
        return self._known[polynomial]

    def holds(self, polynomial: Polynomial, relation: Operation) -> T:
        return self.combined(relation, self.value(polynomial), self.number(0))

    def _folded(self, operation: Operation, values: list[T]) -> T:
        return reduce(lambda left, right: self.combined(operation, left, right), values)

    def _atom(self, atom: Atom) -> T:
        if atom not in self._atoms:
            if isinstance(atom, Quotient):
                # Where a divisor would be less, a guard fails.
                divisor = self.combined("max", self.value(atom.denominator), self.number(1))
                self._atoms[atom] = self.combined("//", self.value(atom.numerator), divisor)
            else:
                function, operands = self._scope.definitions[atom]
                self._atoms[atom] = self._folded(function, [*map(self.value, operands)])
        return self._atoms[atom]
