"""Runs a rule on values that are only partly known, by trying stand-ins and keeping what all trials agree on.

A rule takes shapes of known rank and concrete dtypes. `*Batch` is tried as one axis and as two, an unknown
rank as each that is likely, a dtype variable as a dtype that the call does not otherwise use, and so on.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product

from shaped import dtypes
from shaped.analysis.joining import widen_shapes
from shaped.analysis.values import Real, Run, StaticTensor, Unknown, Value, is_constant, is_dim
from shaped.dtypes import DType
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Undecided, variable, variables
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic, show_pattern
from shaped.shapes.types import TensorType

# Dtypes that rules never return of their own accord come first, so that a result maps back to its variable.
_STAND_INS = (dtypes.f64, dtypes.i32, dtypes.bf16, dtypes.i16, dtypes.f16, *dtypes.ALL)
_MOST_DTYPE_TRIALS = 128
# The last has more axes than real tensors have, so that it decides the result's rank wherever it can.
_RANKS = (0, 1, 2, 3, 4, 5, 9)
_FEWEST_ITEMS = 2
_MOST_RESULTS = 256
_ABOUT_RANK = re.compile(r"\brank|\baxes\b")
_OPAQUE = object()


class Misuse(Undecided):
    """The arguments are not of the kinds that the rule takes."""


@dataclass(frozen=True)
class Either:
    """An argument that is one of two, such as a `bool` that is not known."""

    first: Value
    second: Value


def rebuilt(like: Value, items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple, with the names of `like` if it has any."""
    made: tuple[Value, ...] = getattr(like, "_make", tuple)(items)
    return made


def parts(value: Value) -> Iterator[Value]:
    """The value and everything inside it."""
    yield value
    inside: Sequence[Value]
    match value:
        case tuple() | list():
            inside = value
        case slice():
            inside = (value.start, value.stop, value.step)
        case StaticTensor():
            yield value.dtype
            yield from value.shape
            return
        case Either():
            inside = (value.first, value.second)
        case Run():
            inside = (value.item,)
        case _:
            return
    for item in inside:
        yield from parts(item)


def probe(rule: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """Raises the rule's error if no stand-in avoids it, and `Undecided` if the rule can say nothing."""
    found = list(parts([*args, *kwargs.values()]))
    kinds = set(map(type, found))
    if kinds.isdisjoint((Variadic, Either, Run, Real, DTypeVariable, Unknown)):
        return _Trial(0, (), {}).run(rule, args, kwargs)
    unranked = sum(part is UNKNOWN_RANK for part in found)
    varying = any(
        isinstance(part, Variadic | Either | Run | Real) and part is not UNKNOWN_RANK for part in found
    )
    dtype_trials = list(zip(range(_MOST_DTYPE_TRIALS + 1), _dtype_trials(found), strict=False))

    def attempt(variant: int, ranks: Sequence[int]) -> Value:
        errors: list[Exception] = []
        for position, (_, stand_ins) in enumerate(dtype_trials):
            try:
                return _Trial(variant, ranks, stand_ins).run(rule, args, kwargs)
            except DTypeError as error:
                errors.append(error)
                continue
            finally:
                if len(errors) == position:
                    dtype_trials.insert(0, dtype_trials.pop(position))
        if not 0 < len(errors) <= _MOST_DTYPE_TRIALS:
            raise Undecided
        # An error that mentions a gradual dtype is about a stand-in, and another names the true fault.
        raise min(errors, key=lambda error: repr(ANY_DTYPE) in str(error))

    outcomes: list[Value] = []
    failures: list[Exception] = []
    for variant in range(1 + varying):
        results, errors = [], []
        for ranks in product(_RANKS, repeat=min(unranked, 2)):
            try:
                results.append(attempt(variant, ranks))
            except (ShapeError, DTypeError) as error:
                errors.append(error)
        if results:
            outcomes.append(reduce(_join, results))
        else:
            failures.append(min(errors[::-1], key=lambda error: bool(_ABOUT_RANK.search(str(error)))))
    if not failures:
        match [part for part in found if isinstance(part, Run | Real | Either)]:
            case [Run(count=count)] if not unranked:
                return _join(outcomes[0], outcomes[-1], count - _FEWEST_ITEMS)
        return _join(outcomes[0], outcomes[-1]) if unranked <= 2 else _without_shapes(outcomes[0])
    if outcomes:
        return _without_shapes(outcomes[0])
    vague = any(isinstance(part, Run) and is_dim(part.item) for part in found)
    if vague or (unranked > 2 and isinstance(failures[0], ShapeError)):
        raise Undecided
    raise failures[0]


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
        self, variant: int, ranks: Sequence[int], stand_ins: dict[DTypeVariable, Sequence[type[DType]]]
    ) -> None:
        self._variant = variant
        self._ranks = list(ranks)
        self._spellings: dict[Dims, Pattern] = {}
        self._stand_ins = stand_ins
        self._uses: dict[DTypeVariable, int] = {}
        self._axes: dict[Variadic, Dims] = {}
        self._floats = 0
        self._concrete: set[object] = set()

    def run(self, rule: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]) -> Value:
        given = [each for arg in args for each in self._splice(arg)]
        named = {name: self._fill(value) for name, value in kwargs.items()}
        try:
            result = rule(*given, **named)
        except (ShapeError, DTypeError) as error:
            if repr(_OPAQUE) in str(error) or (self._floats and "must be an integer" in str(error)):
                raise Undecided from None
            raise type(error)(self._reword(str(error))) from None
        except Undecided:
            raise
        except Exception as error:
            # Ill-typed arguments, which mypy reports itself, can trip a rule in any way.
            raise Misuse from error
        return self._fold(result)

    def _splice(self, value: object) -> Sequence[object]:
        if isinstance(value, Run):
            return [self._fill(value.item) for _ in range(_FEWEST_ITEMS + self._variant)]
        return self._expand(value) if isinstance(value, Variadic) else [self._fill(value)]

    def _expand(self, item: Dim | Variadic) -> Dims:
        if not isinstance(item, Variadic):
            return (item,)
        if item is UNKNOWN_RANK:
            return (DYNAMIC,) * (self._ranks.pop() if len(self._ranks) > 1 else self._ranks[0])
        axes = tuple(variable(repr(item), f"{item.scope}[{axis}]") for axis in range(1 + self._variant))
        return self._axes.setdefault(item, axes)

    def _fill(self, value: object) -> object:
        match value:
            case StaticTensor():
                shape = tuple(dim for item in value.shape for dim in self._expand(item))
                if UNKNOWN_RANK in value.shape:
                    self._spellings[shape] = value.shape
                return TensorType(self._fill_dtype(value.dtype), shape)
            case DTypeVariable():
                return self._fill_dtype(value)
            case tuple() | list():
                return type(value)(each for item in value for each in self._splice(item))
            case slice():
                return slice(self._fill(value.start), self._fill(value.stop), self._fill(value.step))
            case Either():
                return self._fill(value.second if self._variant else value.first)
            case Real():
                self._floats += 1
                return 8.0 * self._floats**2 if self._variant else 1 - 0.75 / self._floats
        return value if is_constant(value) or is_dim(value) else _OPAQUE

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
            return rebuilt(result, map(self._fold, result))
        return result

    def _fold_dtype(self, dtype: type[DType]) -> StaticDType:
        for unknown, stand_ins in self._stand_ins.items():
            if dtype in stand_ins and dtype not in self._concrete:
                return unknown
        return dtype

    def _fold_shape(self, shape: Dims) -> Pattern:
        if not self._axes:
            return shape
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
                folded.append(DYNAMIC if lost else shape[0])
                shape = shape[1:]
        return tuple(folded)

    def _reword(self, message: str) -> str:
        for unknown, stand_ins in self._stand_ins.items():
            for dtype in stand_ins:
                if dtype not in self._concrete:
                    message = re.sub(rf"\b{dtype!r}\b", repr(unknown), message)
        for filled, written in self._spellings.items():
            message = message.replace(str(filled), show_pattern(written))
        return message


def _join(first: object, second: object, steps: Dim = DYNAMIC) -> object:
    """What two results share. A size that grew with one more item of a list grows so `steps` times."""
    if first == second:
        return first
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return rebuilt(first, map(_join, first, second))
    if not (isinstance(first, StaticTensor) and isinstance(second, StaticTensor)):
        raise Undecided
    dtype = first.dtype if first.dtype == second.dtype else ANY_DTYPE
    pairs = list(zip(first.shape, second.shape, strict=False))
    if len(first.shape) != len(second.shape) or not all(
        a == b or (is_dim(a) and is_dim(b)) for a, b in pairs
    ):
        return StaticTensor(dtype, widen_shapes(first.shape, second.shape))
    sizes = (a + (b - a) * steps if a != b and is_dim(a) and is_dim(b) else a for a, b in pairs)
    return StaticTensor(dtype, tuple(sizes))


def _without_shapes(value: object) -> object:
    if isinstance(value, tuple):
        return rebuilt(value, map(_without_shapes, value))
    return StaticTensor(value.dtype, (UNKNOWN_RANK,)) if isinstance(value, StaticTensor) else value
