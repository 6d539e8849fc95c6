"""Runs a rule on values that are only partly known, by trying stand-ins and keeping what all trials agree on.

A rule takes shapes of known rank and concrete dtypes. `*Batch` is tried as one axis and as two, a dtype
variable as a dtype that the call does not otherwise use, a `bool` as both, and so on.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, product
from typing import NamedTuple

from shaped import dtypes
from shaped.dtypes import DType
from shaped.errors import DTypeError, ShapeError
from shaped.mypy.values import Either, Opaque, Repeated, StaticTensor, UnknownFloat, is_dim, parts
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Undecided, variable, variables
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic
from shaped.shapes.types import TensorType

# Dtypes that rules never return of their own accord come first, so that a result maps back to its variable.
_STAND_INS = (dtypes.f64, dtypes.i32, dtypes.bf16, dtypes.i16, dtypes.f16, *dtypes.ALL)
_MOST_DTYPE_TRIALS = 128
# A tensor of unknown rank is tried with more axes than real ones have, so that it decides the result's
# rank wherever it can. A rule that refuses so many, like convolution, is tried on every lower rank.
_HIGH_RANK = 9
_FEWEST_ITEMS = 2
_MOST_RESULTS = 256


class Outcome(NamedTuple):
    """A rule's result. It is gradual when its dynamic dims reflect only the checker's ignorance."""

    value: object
    gradual: bool


def probe(rule: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> Outcome:
    """Raises the rule's error if no stand-in avoids it, and `Undecided` if the rule can say nothing."""
    found = list(parts([*args, *kwargs.values()]))
    vague = any(
        isinstance(part, Opaque) or (isinstance(part, Repeated) and not isinstance(part.item, StaticTensor))
        for part in found
    )
    unranked = any(part is UNKNOWN_RANK for part in found)
    varying = any(isinstance(part, Variadic | Either | Repeated | UnknownFloat) for part in found)

    def attempt(variant: int, rank: int) -> Outcome:
        errors: list[Exception] = []
        for count, stand_ins in enumerate(_dtype_trials(found)):
            if count == _MOST_DTYPE_TRIALS:
                raise Undecided
            try:
                return _Trial(variant, rank, stand_ins).run(rule, args, kwargs)
            except DTypeError as error:
                errors.append(error)
        # An error that mentions a gradual dtype is about a stand-in, and another names the true fault.
        raise min(errors, key=lambda error: repr(ANY_DTYPE) in str(error)) if errors else Undecided()

    outcomes: list[Outcome] = []
    errors: list[Exception] = []
    for variant in range(1 + varying):
        try:
            outcomes.append(attempt(variant, _HIGH_RANK + variant))
        except (ShapeError, DTypeError) as error:
            errors.append(error)
    if not errors:
        guessed = unranked or any(isinstance(part, Either) for part in found)
        open_ended = [part for part in found if isinstance(part, Repeated | UnknownFloat)]
        match open_ended:
            case [Repeated(count=count)] if not guessed:
                value = _join(outcomes[0].value, outcomes[-1].value, count - _FEWEST_ITEMS)
            case _:
                value = _join(outcomes[0].value, outcomes[-1].value)
        return Outcome(value, guessed or any(outcome.gradual for outcome in outcomes))
    if unranked and not outcomes:
        for rank in range(_HIGH_RANK):
            try:
                outcomes.append(attempt(0, rank))
            except (ShapeError, DTypeError) as error:
                errors.append(error)
        # Every rank that fits has now been tried, unless there are other unknowns to combine it with.
        if outcomes and sum(isinstance(part, Variadic | Either | Repeated) for part in found) == 1:
            return Outcome(reduce(_join, (outcome.value for outcome in outcomes)), True)
    if outcomes:
        return Outcome(_without_shapes(outcomes[0].value), True)
    if vague or (unranked and not all(isinstance(error, DTypeError) for error in errors)):
        raise Undecided
    raise errors[0]


def _dtype_trials(found: Sequence[object]) -> Iterator[dict[DTypeVariable, Sequence[type[DType]]]]:
    """Stand-ins for the dtype variables: one for each named variable, one for each use of a gradual one."""
    unknown = [part for part in found if isinstance(part, DTypeVariable)]
    used = [part for part in found if isinstance(part, type) and issubclass(part, DType)]
    slots = [*dict.fromkeys(each for each in unknown if each.name), *(e for e in unknown if not e.name)]
    taken: list[type[DType]] = list(used)
    options: list[list[type[DType]]] = []
    for slot in slots:
        by_family: dict[type | None, type[DType]] = {}
        allowed = [dtype for dtype in _STAND_INS if dtype in slot.choices]
        for dtype in [dtype for dtype in allowed if dtype not in taken] or allowed:
            by_family.setdefault(dtype.__base__, dtype)
        if slot.name:
            taken += by_family.values()
        # A gradual dtype equals another only if the rule insists: otherwise the result would claim it.
        agreeing = [] if slot.name else [dtype for dtype in reversed(taken) if dtype in slot.choices]
        options.append(list(dict.fromkeys([*by_family.values(), *agreeing])))
    ends = [tuple(each[end] for each in options) for end in (0, -1)] if all(options) else []
    for choice in chain(ends[:1], ends[1:] if len(slots) > 1 else (), product(*options)):
        trial: dict[DTypeVariable, Sequence[type[DType]]] = {}
        for slot, dtype in zip(slots, choice, strict=True):
            trial[slot] = [*trial.get(slot, ()), dtype]
        yield trial


class _Trial:
    """One choice of stand-ins, and the way back from a result in terms of them."""

    def __init__(
        self, variant: int, rank: int, stand_ins: dict[DTypeVariable, Sequence[type[DType]]]
    ) -> None:
        self._variant = variant
        self._rank = rank
        self._stand_ins = stand_ins
        self._uses: dict[DTypeVariable, int] = {}
        self._axes: dict[Variadic, Dims] = {}
        self._floats = 0
        self._concrete: set[object] = set()
        self._gradual = False

    def run(
        self, rule: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Outcome:
        given = [each for arg in args for each in self._splice(arg)]
        named = {name: self._fill(value) for name, value in kwargs.items()}
        try:
            result = rule(*given, **named)
        except (ShapeError, DTypeError) as error:
            raise type(error)(self._reword(str(error))) from None
        except Exception as error:
            # Ill-typed arguments, which mypy reports itself, can trip a rule in any way.
            raise Undecided from error
        return Outcome(self._fold(result), self._gradual)

    def _splice(self, value: object) -> Sequence[object]:
        return self._expand(value) if isinstance(value, Variadic) else [self._fill(value)]

    def _expand(self, item: Dim | Variadic) -> Dims:
        if not isinstance(item, Variadic):
            return (item,)
        if item is UNKNOWN_RANK:
            return (DYNAMIC,) * self._rank
        axes = tuple(variable(repr(item), f"{item.scope}[{axis}]") for axis in range(1 + self._variant))
        return self._axes.setdefault(item, axes)

    def _fill(self, value: object) -> object:
        match value:
            case StaticTensor():
                shape = tuple(dim for item in value.shape for dim in self._expand(item))
                return TensorType(self._fill_dtype(value.dtype), shape)
            case DTypeVariable():
                return self._fill_dtype(value)
            case tuple() | list():
                return type(value)(each for item in value for each in self._splice(item))
            case slice():
                return slice(self._fill(value.start), self._fill(value.stop), self._fill(value.step))
            case Either():
                return self._fill(value.second if self._variant else value.first)
            case Repeated():
                return [self._fill(value.item)] * (_FEWEST_ITEMS + self._variant)
            case UnknownFloat():
                self._floats += 1
                return 8.0 * self._floats**2 if self._variant else 1 - 0.75 / self._floats
        return value

    def _fill_dtype(self, dtype: StaticDType) -> type[DType]:
        if not isinstance(dtype, DTypeVariable):
            self._concrete.add(dtype)
            return dtype
        self._uses[dtype] = use = self._uses.get(dtype, -1) + 1
        return self._stand_ins[dtype][use % len(self._stand_ins[dtype])]

    def _fold(self, result: object) -> object:
        if isinstance(result, TensorType):
            return StaticTensor(self._fold_dtype(result.dtype), self._fold_shape(result.shape))
        if isinstance(result, tuple | list):
            if len(result) > _MOST_RESULTS:
                raise Undecided
            return tuple(self._fold(item) for item in result)
        return result

    def _fold_dtype(self, dtype: type[DType]) -> StaticDType:
        for unknown, stand_ins in self._stand_ins.items():
            if dtype in stand_ins and dtype not in self._concrete:
                return unknown
        return dtype

    def _fold_shape(self, shape: Dims) -> Pattern:
        stand_ins = {each for axes in self._axes.values() for axis in axes for each in variables(axis)}
        folded: list[Dim | Variadic] = []
        while shape:
            for variadic, axes in self._axes.items():
                if shape[: len(axes)] == axes:
                    folded.append(variadic)
                    shape = shape[len(axes) :]
                    break
            else:
                lost = bool(stand_ins) and not stand_ins.isdisjoint(variables(shape[0]))
                self._gradual |= lost
                folded.append(DYNAMIC if lost else shape[0])
                shape = shape[1:]
        return tuple(folded)

    def _reword(self, message: str) -> str:
        for unknown, stand_ins in self._stand_ins.items():
            for dtype in stand_ins:
                if dtype not in self._concrete:
                    message = re.sub(rf"\b{dtype!r}\b", repr(unknown), message)
        return message.replace(str((DYNAMIC,) * self._rank), "?") if self._rank >= _HIGH_RANK else message


def _join(first: object, second: object, steps: Dim = DYNAMIC) -> object:
    """What two results share. A size that grew with one more item of a list grows so `steps` times."""
    if first == second:
        return first
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_join, first, second))
    if not (isinstance(first, StaticTensor) and isinstance(second, StaticTensor)):
        raise Undecided
    dtype = first.dtype if first.dtype == second.dtype else ANY_DTYPE
    pairs = list(zip(first.shape, second.shape, strict=False))
    if len(first.shape) != len(second.shape) or not all(
        a == b or (is_dim(a) and is_dim(b)) for a, b in pairs
    ):
        return StaticTensor(dtype, (UNKNOWN_RANK,))
    sizes = (a + (b - a) * steps if a != b and is_dim(a) and is_dim(b) else a for a, b in pairs)
    return StaticTensor(dtype, tuple(sizes))


def _without_shapes(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_without_shapes, value))
    return StaticTensor(value.dtype, (UNKNOWN_RANK,)) if isinstance(value, StaticTensor) else value
