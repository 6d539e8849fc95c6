"""The size variables of one trace or program, their present values, and what has been assumed of them.

Every question about a size is answered for the present values. Unless the answer is the same for all
values, it is recorded as a guard, which later values must pass.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Atom, Polynomial, Quotient, Variable


class Guard(NamedTuple):
    """`polynomial relation 0`."""

    polynomial: Polynomial
    relation: Literal["==", "!=", ">="]


class Definition(NamedTuple):
    """A variable that stands for the least or the greatest of some polynomials."""

    function: Literal["min", "max"]
    operands: tuple[Polynomial, ...]

    def value(self, values: Mapping[Variable, int]) -> int:
        return (min if self.function == "min" else max)([evaluate(each, values) for each in self.operands])


class Assumed(NamedTuple):
    """A copy of those fields of a scope."""

    guards: Mapping[Guard, str]
    solved: Mapping[Variable, Polynomial]
    least: Mapping[Atom, int]


def evaluate(polynomial: Polynomial, values: Mapping[Variable, int]) -> int:
    def of(atom: Atom) -> int:
        if isinstance(atom, Variable):
            return values[atom]
        return evaluate(atom.numerator, values) // (evaluate(atom.denominator, values) or 1)

    return sum([coefficient * math.prod(map(of, monomial)) for monomial, coefficient in polynomial])


class SizeScope:
    """Each of its `inputs` is at least 1. Heuristics plan for `typical` values, and guards hold for `values`."""

    def __init__(self) -> None:
        self.inputs: list[Variable] = []
        self.values: dict[Variable, int] = {}
        self.typical: dict[Variable, int] = {}
        self.definitions: dict[Variable, Definition] = {}
        # Each guard, with the place that asked.
        self.guards: dict[Guard, str] = {}
        # What equalities have shown variables to be, in terms of others that are still free.
        self.solved: dict[Variable, Polynomial] = {}
        self.least: dict[Atom, int] = {}
        # For `Size`: its objects, the results of its arithmetic, and the ones that generated code reads.
        self.interned: dict[Polynomial, Any] = {}
        self.results: dict[tuple[Any, ...], Any] = {}
        self.slots: dict[Polynomial, int] = {}
        # Once it is closed, a size that has outlived its trace is no more than its value.
        self.is_open = True
        self.has_names = False
        self._lock = threading.RLock()

    def fresh(self) -> SizeScope:
        """One with the same inputs, of which nothing is assumed."""
        scope = SizeScope()
        for variable in self.inputs:
            scope.new_input(self.values[variable], self.typical[variable])
        return scope

    def causes(self) -> tuple[str, ...]:
        """For each guard, what its failure means."""
        verbs = {"==": "needs the value of", "!=": "compares", ">=": "compares"}
        return tuple([f"{place} {verbs[guard.relation]} a size" for guard, place in self.guards.items()])

    def close(self) -> Assumed:
        self.is_open = False
        return Assumed(dict(self.guards), dict(self.solved), dict(self.least))

    @contextmanager
    def reopened(self, assumed: Assumed, inputs: Sequence[int]) -> Iterator[None]:
        """Go on from where `close` left off, with other values that pass the guards so far."""
        with self._lock:
            self.guards, self.solved, self.least = (
                dict(assumed.guards),
                dict(assumed.solved),
                dict(assumed.least),
            )
            self.values.update(zip(self.inputs, inputs, strict=True))
            for variable, definition in self.definitions.items():
                self.values[variable] = definition.value(self.values)
            self.is_open = True
            try:
                yield
            finally:
                self.is_open = False

    def new_input(self, value: int, typical: int, name: Variable | None = None) -> Variable:
        """With a `name`, errors show that in place of the value."""
        self.has_names |= name is not None
        self.inputs.append(variable := self._new(value, typical, 1, name))
        return variable

    def _new(self, value: int, typical: int, least: int | None, name: Variable | None = None) -> Variable:
        variable = name or Variable(f"n{len(self.values)}")
        self.values[variable], self.typical[variable] = value, typical
        if least is not None:
            self.least[variable] = least
        return variable

    def define(self, definition: Definition) -> Variable:
        choose = min if definition.function == "min" else max
        value, typical = definition.value(self.values), definition.value(self.typical)
        bounds = [self.lower_bound(each) for each in definition.operands]
        least = choose([-math.inf if bound is None else bound for bound in bounds])
        variable = self._new(value, typical, None if least == -math.inf else int(least))
        self.definitions[variable] = definition
        return variable

    def resolved(self, polynomial: Polynomial) -> Polynomial:
        """In terms of the variables that are still free."""
        if not self.solved or self.solved.keys().isdisjoint(algebra.atoms(polynomial)):
            return polynomial
        return algebra.substitute(polynomial, lambda x: self.solved.get(x, algebra.of_atom(x)))

    def lower_bound(self, polynomial: Polynomial) -> int | None:
        """Its value where each atom is least, if it grows with every atom from there on."""
        shifted = algebra.ZERO
        for monomial, coefficient in polynomial:
            term = algebra.constant(coefficient)
            for atom in monomial:
                if (least := self._least_of(atom)) is None:
                    return None
                term = algebra.multiply(term, algebra.add(algebra.of_atom(atom), algebra.constant(least)))
            shifted = algebra.add(shifted, term)
        if any(monomial and coefficient < 0 for monomial, coefficient in shifted):
            return None
        return dict(shifted).get((), 0)

    def _least_of(self, atom: Atom) -> int | None:
        if atom in self.least or isinstance(atom, Variable):
            return self.least.get(atom)
        above, divisor = self.lower_bound(atom.numerator), algebra.as_constant(atom.denominator)
        if above is None or divisor:
            return above // divisor if above is not None and divisor else None
        return 0 if above >= 0 and self.proves(atom.denominator, 1) else None

    def proves(self, polynomial: Polynomial, least: int = 0) -> bool:
        """Whether it is at least `least` for all values that pass the guards so far."""
        bound = self.lower_bound(polynomial)
        if bound is not None and bound >= least:
            return True
        return Guard(algebra.subtract(polynomial, algebra.constant(least)), ">=") in self.guards

    def is_at_least_zero(self, polynomial: Polynomial, place: str) -> bool:
        holds = evaluate(polynomial, self.values) >= 0
        fact = self.resolved(polynomial if holds else algebra.subtract(algebra.constant(-1), polynomial))
        if not self.proves(fact):
            self.guards[Guard(fact, ">=")] = place
            terms = [(monomial, coefficient) for monomial, coefficient in fact if monomial]
            if len(terms) == 1 and len(terms[0][0]) == 1 and terms[0][1] > 0:
                self.least[terms[0][0][0]] = -(dict(fact).get((), 0) // terms[0][1])
        return holds

    def is_zero(self, polynomial: Polynomial, place: str, solve: bool) -> bool:
        """With `solve`, a polynomial that is 0 now resolves to 0 from now on."""
        value, polynomial = evaluate(polynomial, self.values), self.resolved(polynomial)
        if value:
            positive = polynomial if value > 0 else algebra.negate(polynomial)
            if self.proves(positive):
                self.is_at_least_zero(algebra.subtract(positive, algebra.ONE), place)
            elif not self.proves(positive, 1):
                self.guards.setdefault(Guard(positive, "!="), place)
        elif polynomial and not solve:
            self.guards.setdefault(Guard(polynomial, "=="), place)
        else:
            while polynomial := self.resolved(polynomial):
                self._eliminate(*self._solution(polynomial), place)
        return not value

    def _solution(self, zero: Polynomial) -> tuple[Variable, Polynomial]:
        """A variable, and what to take it for, that holds at present and brings `zero` nearer to 0."""
        atoms = list(algebra.atoms(zero))
        scale = math.gcd(*[coefficient for _, coefficient in zero])
        for monomial, coefficient in reversed(zero):
            alone = monomial[0] if len(monomial) == 1 and abs(coefficient) == scale else None
            if isinstance(alone, Variable) and atoms.count(alone) == 1:
                return alone, tuple([(m, -c // coefficient) for m, c in zero if m != monomial])
        # As in `2 * (n // 2) == n`: `n` becomes `2 * k`, plus its present remainder.
        for atom in atoms:
            if isinstance(atom, Quotient) and (divisor := algebra.as_constant(atom.denominator)):
                inner = next(x for x in algebra.atoms(atom.numerator) if isinstance(x, Variable))
                whole, rest = divmod(self.values[inner], divisor)
                if whole > 0:
                    part = self._new(whole, max(1, self.typical[inner] // divisor), None)
                    quotient = algebra.floor_divide(algebra.of_atom(inner), algebra.constant(divisor))
                    self.definitions[part] = Definition("max", (quotient,))
                    return inner, algebra.collect([((part,), divisor), ((), rest)])
        variable = next(x for x in atoms if isinstance(x, Variable))
        return variable, algebra.constant(self.values[variable])

    def _eliminate(self, variable: Variable, solution: Polynomial, place: str) -> None:
        self.guards[Guard(algebra.subtract(algebra.of_atom(variable), solution), "==")] = place
        self.solved[variable] = solution
        self.solved = {each: self.resolved(value) for each, value in self.solved.items()}
        for atom in algebra.atoms(solution):
            if isinstance(atom, Variable) and atom not in self.least:
                self.is_at_least_zero(algebra.subtract(algebra.of_atom(atom), algebra.ONE), place)
