"""`eval_shape`: the type of a function's result, from traces on sizes alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from shaped.core.modes import setting, tracer
from shaped.core.scalar import TracedFloat
from shaped.core.signature import signature
from shaped.core.size_scope import SizeScope, evaluate
from shaped.core.sizes import polynomial_of
from shaped.core.traced_size import TracedSize
from shaped.core.value import Record, Value, wrap
from shaped.dtypes import DType, f32
from shaped.errors import DTypeError, ShapeError, TraceError
from shaped.graph.tracing import Trace
from shaped.markers import Add, Div, Mul, Sub
from shaped.shapes import polynomials as algebra
from shaped.shapes.annotations import read_dim, read_dtype, read_pattern
from shaped.shapes.dims import DYNAMIC, substitute, variables
from shaped.shapes.polynomials import Atom, Polynomial, Variable
from shaped.shapes.solving import Variadic
from shaped.tensors import Tensor
from shaped.transforms import trees

# Each trace gives its variables multiples of one of these. Python may branch on a size, or limit it.
UNITS = (32, 2, 480)

_ATTEMPT = "call eval_shape with"
_TENSOR: Any = Tensor
_ALIASES: Any = (Literal, Add, Sub, Mul, Div)
_TYPES = trees.Leaves(
    lambda x: x in (type(_TENSOR[f32]), TypeVar) or trees.ARGUMENTS.holds(x), "eval_shape", False
)


class _Trial(NamedTuple):
    scope: SizeScope
    result: trees.Shape
    leaves: list[Any]


def eval_shape(function: Callable[..., Any], /, *types: Any, **named: Any) -> Any:
    """The type of `function`'s result for arguments of these types. No tensor is computed, and no cell changes.

    A `TypeVar` stands for every size, in a tensor's type or as an int. Any other argument is passed as it is.
    A dim of the result is `int` where it is no one formula of the variables.

    >>> from typing import TypeVar
    >>> from shaped import L, Mul, Tensor, f32
    >>> B = TypeVar("B", bound=int)
    >>> sh.eval_shape(lambda x: x.reshape_like((-1, 2)), Tensor[f32, B, L[6]]) == Tensor[f32, Mul[L[3], B], L[2]]
    True
    """
    given: list[Any] = []
    structure = trees.flatten((types, named), given, _TYPES)
    trials: list[_Trial] = []
    errors: list[Exception] = []
    for unit in UNITS:
        try:
            trials.append(_traced(function, structure, given, unit))
        except (ShapeError, IndexError, AssertionError, ValueError) as error:
            errors.append(error)
        if trials and not trials[0].scope.inputs:
            break
    # A lone success that rests on the value of a variable is chance.
    if not trials or (errors and len(trials) == 1 and _fixes_a_variable(trials[0].scope)):
        raise errors[0]
    if any(each.result != trials[0].result for each in trials):
        raise TraceError("cannot call eval_shape: the structure of the result depends on the sizes")
    by_name = {x.__name__: x for each in given for x in _type_variables(each)}
    leaves = zip(*[each.leaves for each in trials], strict=True)
    return trees.unflatten(trials[0].result, (_type_of(each, trials, by_name) for each in leaves))


def _fixes_a_variable(scope: SizeScope) -> bool:
    return any(algebra.as_constant(each) is not None for each in scope.solved.values())


def _type_variables(hint: Any) -> list[Any]:
    return (
        [hint] if isinstance(hint, TypeVar) else [x for each in get_args(hint) for x in _type_variables(each)]
    )


def _traced(function: Callable[..., Any], structure: trees.Shape, given: Sequence[Any], unit: int) -> _Trial:
    scope, trace, known = SizeScope(), Trace(), dict[Variable, int]()

    def variable(name: Variable) -> int:
        if name not in known:
            value = unit * (len(known) + 1)
            known[name] = TracedSize.of(scope, algebra.of_atom(scope.new_input(value, value, name)))
        return known[name]

    def size(dim: Any) -> Any:
        if isinstance(dim, Variadic):
            raise ShapeError(f"cannot {_ATTEMPT} {dim}: it needs the rank of each tensor")
        if dim == DYNAMIC:
            return variable(Variable("int", str(len(known))))
        for each in sorted(variables(dim)):
            variable(each)
        return substitute(dim, variable)

    def stand_in(hint: Any) -> Any:
        if isinstance(hint, TypeVar):
            return size(read_dim(_ATTEMPT, hint))
        if isinstance(hint, Value):
            return wrap(trace.source(hint._signature), hint._signature, hint._record and Record())
        if get_origin(hint) is not Tensor:
            return hint
        dtype = read_dtype(_ATTEMPT, get_args(hint)[0])
        if not isinstance(dtype, type(DType)):
            raise DTypeError(f"cannot {_ATTEMPT} a dtype of {get_args(hint)[0]}: it needs one dtype")
        own = signature(dtype, tuple(map(size, read_pattern(_ATTEMPT, get_args(hint)[1:]))))
        return wrap(trace.source(own), own)

    args, kwargs = trees.unflatten(structure, map(stand_in, given))
    leaves: list[Any] = []
    try:
        with setting(tracer, trace):
            return _Trial(scope, trees.flatten(function(*args, **kwargs), leaves, trees.RESULTS), leaves)
    finally:
        scope.close()


def _type_of(leaves: Sequence[Any], trials: Sequence[_Trial], by_name: dict[str, Any]) -> Any:
    """That of one leaf of the result, from what it was in each trial."""
    if not isinstance(leaves[0], Value):
        return (
            float
            if type(leaves[0]) is TracedFloat or isinstance(leaves[0], float)
            else _dim(leaves, trials, by_name)
        )
    types = [each._signature for each in leaves]
    if len({(each.dtype, len(each.shape)) for each in types}) > 1:
        raise TraceError("cannot call eval_shape: the dtype or rank of the result depends on the sizes")
    sizes = zip(*[each.shape for each in types], strict=True)
    return _TENSOR[(types[0].dtype, *[_dim(each, trials, by_name) for each in sizes])]


def _dim(sizes: Sequence[int], trials: Sequence[_Trial], by_name: dict[str, Any]) -> Any:
    """A formula that gives the size in every trial. One that Python has read may still equal a variable."""
    inputs = trials[0].scope.inputs
    values = [
        evaluate(polynomial_of(size), each.scope.values) for size, each in zip(sizes, trials, strict=True)
    ]
    for candidate in (*map(polynomial_of, sizes), *map(algebra.of_atom, inputs)):
        used = [each for each in algebra.atoms(candidate) if isinstance(each, Variable)]
        is_named = all(each in inputs and each.name in by_name for each in used)
        if is_named and [evaluate(candidate, each.scope.values) for each in trials] == values:
            return _spelled(candidate, by_name)
    return int


def _spelled(polynomial: Polynomial, by_name: dict[str, Any]) -> Any:
    literal, add, sub, mul, div = _ALIASES

    def factor(atom: Atom) -> Any:
        return (
            by_name[atom.name]
            if isinstance(atom, Variable)
            else div[tuple(_spelled(x, by_name) for x in atom)]
        )

    total: Any = None
    for monomial, coefficient in sorted(polynomial, key=lambda term: term[1] < 0):
        scale = coefficient if total is None else abs(coefficient)
        factors = [*[literal[scale]] * (scale != 1 or not monomial), *map(factor, monomial)]
        term = reduce(lambda x, y: mul[x, y], factors)
        total = term if total is None else (add if coefficient > 0 else sub)[total, term]
    return literal[0] if total is None else total
