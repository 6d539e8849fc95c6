"""What an annotation asks of a value."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from shaped.core.value import Value
from shaped.dtypes import DType
from shaped.errors import ShapeError
from shaped.shapes.dims import Dim
from shaped.shapes.dtype_solving import DTypeExpectation, StaticDType, solve_dtypes
from shaped.shapes.solving import Expectation, Pattern, Solution

Demand: TypeAlias = Expectation | DTypeExpectation


def satisfy(*stages: Sequence[Demand]) -> Solution:
    """Raise unless all demands can hold. An earlier stage binds variables first, and so is not blamed."""
    solve_dtypes(each for stage in stages for each in stage if isinstance(each, DTypeExpectation))
    solution = Solution()
    earlier: list[Expectation] = []
    for stage in stages:
        bound = len(solution.sizes)
        solution.solve(expectations := [each for each in stage if isinstance(each, Expectation)])
        if earlier and len(solution.sizes) > bound:
            solution.solve(earlier)  # It may have bound a variable that an earlier stage only divided.
        earlier += expectations
    return solution


@dataclass(frozen=True)
class Form(ABC):
    kind: type[Any]

    @abstractmethod
    def key(self, value: Any) -> object:
        """All that decides the verdict on `value`: hashable, and quick to find."""

    @abstractmethod
    def _demands(self, subject: str, value: Any) -> Iterator[Demand]: ...

    def admits(self, value: object) -> bool:
        return isinstance(value, self.kind)

    def demands(self, subject: str, value: Any) -> Iterator[Demand]:
        """What must hold of the sizes and dtypes in `value`. Raises `TypeError` if it is of another class."""
        if not self.admits(value):
            raise TypeError(f"{subject} must be {self.kind.__name__}, not {type(value).__name__}")
        return self._demands(subject, value)


@dataclass(frozen=True)
class TensorForm(Form):
    dtype: StaticDType
    shape: Pattern

    def key(self, value: Any) -> object:
        return value._signature if isinstance(value, self.kind) else type(value)

    def _demands(self, subject: str, value: Value) -> Iterator[Demand]:
        yield DTypeExpectation(subject, self.dtype, value._signature.dtype)
        yield Expectation(subject, self.shape, value._signature.shape)


def _is_size(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, Iterable | type)


def _integer(value: Any) -> int:
    """A size that `jit` takes at run time passes for an int, and stays as it is."""
    return value if isinstance(value, int) and not isinstance(value, bool) else operator.index(value)


def _size_key(value: Any) -> object:
    return _integer(value) if type(value) is int or _is_size(value) else type(value)


@dataclass(frozen=True)
class SizeForm(Form):
    size: Dim

    def admits(self, value: object) -> bool:
        return _is_size(value)

    def key(self, value: Any) -> object:
        return _size_key(value)

    def _demands(self, subject: str, value: Any) -> Iterator[Demand]:
        yield Expectation(subject, self.size, _integer(value))


@dataclass(frozen=True)
class ShapeForm(Form):
    """A tuple of sizes."""

    shape: Pattern

    def key(self, value: Any) -> object:
        return tuple(map(_size_key, value)) if isinstance(value, tuple) else type(value)

    def _demands(self, subject: str, value: tuple[Any, ...]) -> Iterator[Demand]:
        if not all(map(_is_size, value)):
            raise TypeError(f"{subject} must be a tuple of integers")
        yield Expectation(subject, self.shape, tuple(map(_integer, value)))


@dataclass(frozen=True)
class DTypeForm(Form):
    dtype: StaticDType

    def key(self, value: Any) -> object:
        return (value,) if isinstance(value, self.kind) else type(value)

    def _demands(self, subject: str, value: type[DType]) -> Iterator[Demand]:
        yield DTypeExpectation(subject, self.dtype, value)


@dataclass(frozen=True)
class _Composite(Form):
    @abstractmethod
    def _parts(self, value: Any) -> Iterable[tuple[object, Form, object]]:
        """The name, form and value of each part that is checked."""

    def key(self, value: Any) -> object:
        if not isinstance(value, self.kind):
            return type(value)
        return tuple([(name, form.key(part)) for name, form, part in self._parts(value)])

    def _demands(self, subject: str, value: Any) -> Iterator[Demand]:
        for name, form, part in self._parts(value):
            yield from form.demands(f"item {name!r} of {subject}", part)


@dataclass(frozen=True)
class ItemsForm(_Composite):
    """A collection whose items, or a mapping whose values, all have one form."""

    item: Form

    def _parts(self, value: Any) -> Iterable[tuple[object, Form, object]]:
        named = value.items() if isinstance(value, Mapping) else enumerate(value)
        return [(name, self.item, part) for name, part in named]


@dataclass(frozen=True)
class TupleForm(_Composite):
    items: tuple[Form | None, ...]

    def key(self, value: Any) -> object:
        return super().key(value), isinstance(value, tuple) and len(value)

    def _parts(self, value: Any) -> Iterable[tuple[object, Form, object]]:
        return [
            (at, form, part) for at, (form, part) in enumerate(zip(self.items, value, strict=False)) if form
        ]

    def _demands(self, subject: str, value: Any) -> Iterator[Demand]:
        if len(value) != len(self.items):
            raise TypeError(f"{subject} must have {len(self.items)} items, not {len(value)}")
        return super()._demands(subject, value)


@dataclass(frozen=True)
class FieldsForm(_Composite):
    """An object with annotated attributes, such as a dataclass."""

    fields: tuple[tuple[str, Form], ...]

    def _parts(self, value: Any) -> Iterable[tuple[object, Form, object]]:
        return [(name, form, getattr(value, name)) for name, form in self.fields if hasattr(value, name)]


@dataclass(frozen=True)
class UnionForm(Form):
    """One of `options`, or an instance of one of `others`, of which nothing is asked."""

    options: tuple[Form, ...]
    others: tuple[type, ...]

    def key(self, value: Any) -> object:
        return type(value), *[option.key(value) for option in self.options]

    def _demands(self, subject: str, value: Any) -> Iterator[Demand]:
        if isinstance(value, self.others):
            return
        fitting: list[list[Demand]] = []
        errors: list[Exception] = []
        for option in [each for each in self.options if each.admits(value)] or self.options:
            try:
                satisfy(demands := list(option.demands(subject, value)))
                fitting.append(demands)
            except (ShapeError, TypeError) as error:
                errors.append(error)
        if not fitting:
            raise errors[0]
        if len(fitting) == 1:  # Otherwise it is not known which variables the value binds.
            yield from fitting[0]
