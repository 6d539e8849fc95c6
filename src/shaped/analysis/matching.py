"""Holds values to their annotations, and solves the annotations' variables."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

from shaped.analysis import assuming, layers
from shaped.analysis.machine import RUN_TIME, Machine
from shaped.analysis.paths import mapped, present, read_cell, split
from shaped.analysis.reports import Finding
from shaped.analysis.specs import Spec
from shaped.analysis.values import (
    Cell,
    Choice,
    Instance,
    ListValue,
    Run,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
    is_dtype,
    is_several,
)
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, variables
from shaped.shapes.dtype_solving import DTypeExpectation, DTypeVariable, StaticDType, solve_dtypes
from shaped.shapes.polynomials import Variable
from shaped.shapes.solving import UNKNOWN_RANK, Expectation, Pattern, Solution, Variadic, show_pattern

Bindings: TypeAlias = dict[Any, Value]
"""The values of an annotation's `Variable`s, `Variadic`s and `DTypeVariable`s."""

_MOST_ITEMS = 64
_KINDS = {"tensor": StaticTensor | Cell, "size": int | Symbolic, "tuple": tuple, "instance": Instance}


class Claim(NamedTuple):
    subject: str
    spec: Spec
    value: Value


def solution_of(m: Machine, bindings: Bindings) -> Solution:
    solution = Solution(lambda unknown: not unknown.scope)
    for key, value in bindings.items():
        if isinstance(key, Variable):
            solution.sizes[key] = m.current(value) if is_dim(value) else DYNAMIC
        elif isinstance(key, Variadic) and isinstance(value, tuple):
            solution.variadics[key] = tuple(UNKNOWN_RANK if type(v) is Run else m.current(v) for v in value)
    return solution


def conform(m: Machine, claims: Sequence[Claim], bindings: Bindings) -> bool:
    """Add what the claims determine to `bindings`. If they cannot hold, report it and return False."""
    gathered = _Gathered(m, bindings)
    for claim in claims:
        gathered.add(*claim)
    try:
        gathered.solve()
    except (ShapeError, DTypeError) as error:
        m.fail(error)
        return False
    gathered.note_lost()
    count = len(m.findings)
    for subject, spec, value in gathered.choices:
        split(m, value, lambda each: conform(m, [Claim(subject, spec, each)], dict(bindings)))  # noqa: B023
        if len(m.findings) > count:
            return False
    return True


class _Gathered:
    def __init__(self, m: Machine, bindings: Bindings) -> None:
        self._m, self._bindings = m, bindings
        self._shapes: list[Expectation] = []
        self._dtypes: list[DTypeExpectation] = []
        self.choices: list[Claim] = []

    def solve(self) -> None:
        if self._dtypes:
            self._bindings.update(solve_dtypes(self._dtypes, lambda unknown: not unknown.scope))
        if self._shapes:
            solution = solution_of(self._m, self._bindings)
            solution.solve(self._shapes, _is_loose)
            self._bindings.update([*solution.sizes.items(), *solution.variadics.items()])

    def note_lost(self) -> None:
        """An annotation that says more than is known of a shape is taken on trust."""
        m = self._m
        for subject, wanted, given in self._shapes if m.at_root else ():
            if (
                isinstance(wanted, tuple)
                and isinstance(given, tuple)
                and subject
                and _says_more(wanted, given)
            ):
                site, shapes = m.site(), f"{show_pattern(wanted)}: all that is known is {show_pattern(given)}"
                message = f"cannot prove that {subject} has shape {shapes}; use checked[...]() to check it as it runs"
                m.report.unproved.setdefault(site, Finding((site,), message, "unproved"))

    def add(self, subject: str, spec: Spec, value: Value) -> None:
        m, kind, parts = self._m, spec.kind, spec.parts
        if not parts:
            return
        value = present(m, value)
        value = read_cell(m, value) if isinstance(value, Cell) else value
        if isinstance(value, Choice):
            self.choices.append(Claim(subject, spec, value))
        elif kind == "union":
            self._add_one_of(subject, parts, value)
        elif kind == "tensor" and isinstance(value, StaticTensor):
            value = m.current_tensor(value)
            self._add_dtype(subject, parts[0], value.dtype)
            self._shapes.append(Expectation(subject, parts[1], value.shape))
        elif kind == "size" and parts[0] is not DYNAMIC and (is_dim(value) or type(value) is Unknown):
            self._shapes.append(Expectation(subject, parts[0], m.current(getattr(value, "size", value))))
        elif kind == "dtype" and is_dtype(value):
            self._add_dtype(subject, parts[0], value)
        elif kind == "tuple" and isinstance(value, tuple):
            self._add_tuple(subject, parts, value)
        elif kind in ("list", "items") and isinstance(value, tuple | ListValue):
            items = value if isinstance(value, tuple) else present(m, value.fields["items"])
            for position, item in enumerate(items[:_MOST_ITEMS] if isinstance(items, tuple) else ()):
                self.add(f"item {position} of {subject}", parts[0], item.item if type(item) is Run else item)
        elif kind == "instance" and isinstance(value, Instance) and parts[0] in value.cls.mro:
            given = layers.type_arguments(value, parts[0])
            for name, wanted in zip(parts[0].parameters, parts[1:], strict=False):
                # A distribution's type arguments are those of one tensor.
                self.add(
                    subject if wanted.kind == "tensor" else f"{name} of {subject}", wanted, given.get(name)
                )

    def _add_dtype(self, subject: str, wanted: StaticDType, given: StaticDType) -> None:
        wanted = self._bindings.get(wanted, wanted)
        if is_dtype(wanted):
            self._dtypes.append(DTypeExpectation(subject, self._m.current_dtype(wanted), given))

    def _add_tuple(self, subject: str, parts: tuple[Any, ...], value: tuple[Value, ...]) -> None:
        sizes = all(isinstance(each, Variadic) or each.kind == "size" for each in parts)
        if sizes and all(is_dim(each) or isinstance(each, Variadic) for each in value):
            wanted = tuple(each if isinstance(each, Variadic) else each.parts[0] for each in parts)
            if any(each is not DYNAMIC for each in wanted):
                self._shapes.append(Expectation(subject, wanted, tuple(map(self._m.current, value))))
        elif len(parts) == len(value) and not any(map(is_several, parts + value)):
            for position, (wanted_item, item) in enumerate(zip(parts, value, strict=True)):
                self.add(f"item {position} of {subject}", wanted_item, item)

    def _add_one_of(self, subject: str, options: tuple[Spec, ...], value: Value) -> None:
        if any(each.kind == "any" for each in options):
            return
        fitting = [each for each in options if isinstance(value, _KINDS.get(each.kind, ListValue | tuple))]
        for option in fitting[:-1]:
            with suppress(ShapeError, DTypeError):
                trial = _Gathered(self._m, dict(self._bindings))
                trial.add(subject, option, value)
                trial.solve()
                return self.add(subject, option, value)
        if fitting:
            self.add(subject, fitting[-1], value)


def _says_more(wanted: Pattern, given: Pattern) -> bool:
    if UNKNOWN_RANK in given and not any(isinstance(each, Variadic) for each in wanted):
        return True
    for end in (1, -1):
        is_lost = False
        for a, b in zip_longest(wanted[::end], given[::end], fillvalue=UNKNOWN_RANK):
            is_lost |= b is UNKNOWN_RANK
            if isinstance(a, Variadic):
                break
            if a is not DYNAMIC and (is_lost or b is DYNAMIC):
                return True
    return False


def _is_loose(dim: Dim) -> bool:
    return isinstance(dim, Symbolic) and any(each.scope.startswith(RUN_TIME) for each in variables(dim))


def refine(m: Machine, value: Value, spec: Spec, bindings: Bindings, name: str) -> Value:
    """The value, with what was not known of it taken from an annotation that it conforms to."""
    if spec.kind == "any":
        return value
    if isinstance(value, Unknown):
        if spec.kind == "size" and spec.parts[0] is DYNAMIC and value.size is not DYNAMIC:
            return value.size
        return assuming.Assumer(m, bindings).value(spec, name)
    if isinstance(value, Choice):
        return mapped(value, lambda each: refine(m, each, spec, bindings, name))
    if spec.kind == "union":
        tensors = [each for each in spec.parts if each.kind == "tensor"]
        return refine(m, value, tensors[0], bindings, name) if len(tensors) == 1 else value
    if spec.kind == "tensor" and isinstance(value, StaticTensor):
        gradual = isinstance(value.dtype, DTypeVariable) and not value.dtype.name
        dtype = bindings.get(spec.parts[0], spec.parts[0]) if gradual else value.dtype
        if not is_dtype(dtype) or (isinstance(dtype, DTypeVariable) and not dtype.scope):
            dtype = value.dtype
        return StaticTensor(dtype, _refined_shape(m, value.shape, spec.parts[1], bindings))
    if spec.kind == "tuple" and isinstance(value, tuple) and len(value) == len(spec.parts):
        pairs = zip(value, spec.parts, strict=True)
        if not any(map(is_several, value + spec.parts)):
            return tuple(refine(m, item, wanted, bindings, name) for item, wanted in pairs)
    return value


def _refined_shape(m: Machine, shape: Pattern, wanted: Pattern, bindings: Bindings) -> Pattern:
    if all(isinstance(each, int) for each in shape) or wanted == (UNKNOWN_RANK,):
        return shape
    shape = tuple(map(m.current, shape))
    try:
        promised = solution_of(m, bindings).apply(wanted)
    except ZeroDivisionError:
        return shape
    if UNKNOWN_RANK in shape:
        if UNKNOWN_RANK in promised and len(promised) < len(shape):
            return shape
        known = shape[shape.index(UNKNOWN_RANK) + 1 :][-len(promised) :] if promised else ()
        shape = (*promised[: len(promised) - len(known)], *known)
    if len(shape) != len(promised):
        return shape
    # A symbol stays, for nothing but the annotation would say that it has the promised value.
    return tuple(b if a is DYNAMIC and is_dim(b) else a for a, b in zip(shape, promised, strict=True))
