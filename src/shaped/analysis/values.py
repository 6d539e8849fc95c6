"""What the analysis knows of a Python value.

Constants, dims and dtypes stand for themselves. Tuples and slices hold values. In a tuple, a `Run` or a
`Variadic` stands for several items.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, Final, TypeAlias, TypeGuard

from shaped.dtypes import FLOATS, INTEGERS, DType, i64
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Symbolic
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

if TYPE_CHECKING:
    from shaped.analysis.sources import Source

Value: TypeAlias = Any
Items: TypeAlias = tuple[Value, ...]
Assumptions: TypeAlias = "tuple[tuple[Condition, bool], ...]"

serial: Final = itertools.count(1).__next__
"""Numbers objects in the order of their making."""

MISSING: Final[Value] = object()
"""The value of a name or attribute that has none."""


@dataclass(frozen=True, slots=True)
class StaticTensor:
    dtype: StaticDType
    shape: Pattern

    def of_any_float(self) -> StaticTensor:
        return StaticTensor(DTypeVariable("", "", FLOATS), self.shape) if self.dtype in FLOATS else self


UNKNOWN_TENSOR: Final = StaticTensor(ANY_DTYPE, (UNKNOWN_RANK,))


@dataclass(frozen=True, slots=True)
class Unknown:
    """Any value. `size` is its identity, and its dim should it be used as one."""

    size: Dim = DYNAMIC


UNKNOWN: Final = Unknown()


@dataclass(frozen=True, slots=True)
class External(Unknown):
    """Something imported from code that is not followed."""

    path: str = ""


@dataclass(frozen=True, slots=True)
class Array(Unknown):
    """A NumPy array, of which only the shape and the dtype are known."""

    shape: Dims = ()
    dtype: StaticDType = ANY_DTYPE


@dataclass(frozen=True, slots=True)
class Real:
    """A float that is not a constant. `ratio` is its numerator and denominator, where those are dims."""

    ratio: tuple[Dim, Dim] | None = None


REAL: Final = Real()


class Doubt(Enum):
    """Why a condition is not decided."""

    OPTION = "the caller chooses: a flag, or an optional argument"
    CHANCE = "it depends on elements, or on a random draw"
    DATA = "it depends on sizes, or on the course of a run"
    GUESS = "the analysis does not understand it"


@dataclass(frozen=True, eq=False, slots=True)
class Condition:
    """Something that is true on some runs. When it holds, `equation` is zero, `bound` is at most
    zero, and the two `dtypes` are the same.

    `implies` holds what follows from its being false, and from its being true. One that `is_named` is
    the same wherever its test is made.
    """

    doubt: Doubt
    equation: Dim | None = None
    implies: tuple[Assumptions, Assumptions] = ((), ())
    bound: Dim | None = None
    dtypes: tuple[StaticDType, StaticDType] | None = None
    is_named: bool = False

    @property
    def is_understood(self) -> bool:
        """Whether it hides nothing that is known of a shape, as a test of an unknown rank does."""
        return self.is_named or self.doubt in (Doubt.OPTION, Doubt.CHANCE)


@dataclass(frozen=True, eq=False, slots=True)
class Choice:
    """`yes if condition else no`."""

    condition: Condition
    yes: Value
    no: Value


@dataclass(frozen=True, slots=True)
class Run:
    """`count` items, each like `item`. `at` gives the one at an index, where more is known of that."""

    item: Value
    count: Dim = DYNAMIC
    at: Callable[[Dim], Value] | None = field(default=None, compare=False)

    def pick(self, index: Dim) -> Value:
        return self.at(index) if self.at else self.item


class Mutable:
    """An object with state. Its fields change only through `Machine.store`, so that a branch can be undone."""

    def __init__(self, **fields: Value) -> None:
        self.fields: dict[Any, Value] = fields
        self.born = serial()


class ListValue(Mutable):
    """A list, a range or an iterator. Its field is `items`, and a deque also has `is_deque`."""


class DictValue(Mutable):
    """Its field is `entries`: a dict that is never changed in place, a `Run` of values whose keys are not
    known, or `UNKNOWN`. A `defaultdict` also has its `factory`.
    """


class Cell(Mutable):
    """A `Parameter` or a `Buffer`. Its one field is `tensor`."""


class Scope(Mutable):
    """The variables of a module, a class body, a call or a comprehension."""

    def __init__(self, source: Source, parent: Scope | None) -> None:
        super().__init__()
        self.source, self.parent = source, parent
        self.module: Scope = parent.module if parent else self
        self.outer: dict[str, Scope] = {}
        self.rebound: set[str] = set()
        self.is_class = False


class Class(Mutable):
    """A class that is defined in followed code. `bases` holds the names of those that are not."""

    def __init__(self, node: ast.ClassDef, scope: Scope) -> None:
        super().__init__()
        self.node, self.name, self.scope = node, node.name, scope
        self.mro: list[Class] = [self]
        self.bases: set[str] = set()
        self.parameters: list[str] = []
        self.annotations: dict[str, ast.expr] = {}
        self.is_record = False

    def find(self, name: str, after: Class | None = None) -> Value:
        for owner in self.mro[self.mro.index(after) + 1 if after in self.mro else 0 :]:
            if name in owner.fields:
                return owner.fields[name]
        return MISSING

    @property
    def is_protocol(self) -> bool:
        return any("Protocol" in ast.unparse(base) for base in self.node.bases)

    def derives(self, name: str) -> bool:
        """Whether it is or extends the library's class of this name."""
        return any(each.name == name and each.scope.source.is_library for each in self.mro)


class Instance(Mutable):
    """An object of a followed class. One that is `assumed` was made from an annotation."""

    def __init__(self, cls: Class) -> None:
        super().__init__()
        self.cls = cls
        self.assumed = False


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]
    owner: Class | None = None
    wrapped: Value = None

    @property
    def name(self) -> str:
        own = getattr(self.node, "name", "lambda")
        if self.owner is None:
            return own
        return self.owner.name if own in ("__call__", "__init__") else f"{self.owner.name}.{own}"


@dataclass(frozen=True)
class Partial:
    """A function with its first arguments: a bound method, or what `functools.partial` makes."""

    function: Value
    args: Items
    kwargs: tuple[tuple[str, Value], ...] = ()


@dataclass(frozen=True)
class Native:
    """A function that the analysis implements. It takes the machine, the arguments and the keywords."""

    run: Callable[..., Value]


@dataclass(frozen=True)
class Descriptor:
    """A function under `property`, `staticmethod` or `classmethod`."""

    kind: str
    function: Value
    setter: Value = None


@dataclass(frozen=True)
class Spelled:
    """`x.reshape` or its kin, before the subscript."""

    name: str
    tensor: Value


@dataclass(frozen=True)
class Super:
    owner: Class
    receiver: Value


@dataclass(frozen=True)
class Form:
    """A type with arguments, such as `Tensor[f32, B]`. Strings among them are read in `scope`."""

    origin: Value
    args: Items
    scope: Scope | None = field(default=None, compare=False)


@dataclass(frozen=True)
class TypeVariable:
    """A `TypeVar`, a `TypeVarTuple` or a `NewType`."""

    name: str
    bounds: Items = ()
    variadic: bool = False


def is_dim(value: Value) -> TypeGuard[Dim]:
    return isinstance(value, int | Symbolic) and not isinstance(value, bool)


def is_dtype(value: Value) -> bool:
    return isinstance(value, DTypeVariable) or (isinstance(value, type) and issubclass(value, DType))


def is_several(item: Value) -> bool:
    """Whether an item of a tuple stands for any number of them."""
    return isinstance(item, Run | Variadic)


def is_constant(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return value is None or value is ... or isinstance(value, int | float | str | bytes | type)


def is_key(value: Value) -> bool:
    """Whether it is known which entry of a dict the value picks."""
    return is_constant(value) or is_layer(value)


def is_enum(cls: Class) -> bool:
    return any(base.startswith("enum.") for base in cls.bases)


def is_layer(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.derives("Module")


def array_or_scalar(shape: Dims, dtype: StaticDType) -> Value:
    """One of NumPy's integers may be used as a size, and so is no array here."""
    if shape or not (isinstance(dtype, type) and dtype in INTEGERS):
        return Array(shape=shape, dtype=dtype)
    return DYNAMIC if dtype is i64 else UNKNOWN


def leaves(value: Value) -> list[Value]:
    return [*leaves(value.yes), *leaves(value.no)] if type(value) is Choice else [value]


def undecided(doubt: Doubt = Doubt.GUESS) -> Choice:
    """A bool that is not known."""
    return Choice(Condition(doubt), True, False)


def new_list(items: Items = ()) -> ListValue:
    return ListValue(items=items)
