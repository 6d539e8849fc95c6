"""Tensors' attributes and operations. Each operation is checked by the rule that checks it at run time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from shaped import dtypes
from shaped.analysis import arguments, arrays, calls, matching, specs
from shaped.analysis.machine import RUN_TIME, Dead, Machine
from shaped.analysis.outcomes import Outcome, Rule, is_lost, outcome
from shaped.analysis.paths import mapped, snapshot, split_all
from shaped.analysis.probing import Misuse, parts
from shaped.analysis.values import (
    REAL,
    UNKNOWN,
    UNKNOWN_TENSOR,
    Doubt,
    External,
    Items,
    Native,
    Run,
    Spelled,
    StaticTensor,
    Value,
    is_dim,
    is_dtype,
    new_list,
    undecided,
)
from shaped.errors import DTypeError, ShapeError
from shaped.shapes import rules
from shaped.shapes.dims import DYNAMIC, Undecided, product
from shaped.shapes.dtype_solving import ANY_DTYPE, DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Variadic

OWN_METHODS = frozenset({"broadcast_like", "checked", "reshape_like"})
"""What has one of these is a tensor, since the arrays of other libraries do not."""

_CUTS = ("split", "chunk", "unbind")


def rule_of(name: str) -> Rule | None:
    name = name.removeprefix("try_")
    found: Rule | None = getattr(rules, name) if name in rules.__all__ else None
    return found


def attribute(m: Machine, value: Value, name: str) -> Value:
    if name.removeprefix("try_") in ("reshape", "checked"):
        return Spelled(name, value)
    if name in ("shape", "dtype", "ndim", "size"):
        return mapped(value, lambda each: _property(snapshot(m, each), name))
    if name in _METHODS:
        return Native(
            lambda m, args, kwargs: calls.call_native(m, partial(_METHODS[name], m, value), args, kwargs)
        )
    if rule_of(name):
        return Native(lambda m, args, kwargs: operate(m, name, [value, *args], kwargs))
    return UNKNOWN


def _property(tensor: Value, name: str) -> Value:
    if not isinstance(tensor, StaticTensor):
        return UNKNOWN
    if name in ("shape", "dtype"):
        return getattr(tensor, name)
    sizes = [each for each in tensor.shape if not isinstance(each, Variadic)]
    return DYNAMIC if len(sizes) < len(tensor.shape) else len(sizes) if name == "ndim" else product(sizes)


def _element(tensor: Value) -> Value:
    dtype = getattr(tensor, "dtype", None)
    choices = set(dtype.choices if isinstance(dtype, DTypeVariable) else [dtype])
    if choices <= {*dtypes.FLOATS}:
        return REAL
    return (
        DYNAMIC
        if choices <= {*dtypes.INTEGERS}
        else undecided(Doubt.CHANCE)
        if dtype is dtypes.boolean
        else UNKNOWN
    )


def item(m: Machine, tensor: Value) -> Value:
    apply(m, rules.item, [tensor], {})
    return _element(snapshot(m, tensor))


def _to_list(m: Machine, tensor: Value) -> Value:
    tensor = snapshot(m, tensor)
    if not isinstance(tensor, StaticTensor) or not all(map(is_dim, tensor.shape)):
        return UNKNOWN
    made = UNKNOWN if tensor.dtype is dtypes.boolean else _element(tensor)
    for size in tensor.shape[::-1]:
        made = new_list((Run(made, size),))  # type: ignore[arg-type]
    return made


def _assign(m: Machine, cell: Value, value: Value) -> None:
    def check(pair: Items) -> None:
        if isinstance(held := pair[0], StaticTensor):
            wanted = specs.Spec("tensor", (held.dtype, held.shape, False))
            matching.conform(m, [matching.Claim('argument "value" of "assign"', wanted, pair[1])], {})

    split_all(m, (cell, value), check)


def _backward(m: Machine, loss: Value, *args: Value, **kwargs: Value) -> Value:
    apply(m, rules.backward, [loss], {})
    return External(path="shaped.Gradients")


_METHODS: dict[str, Callable[..., Value]] = {
    "item": item,
    "numpy": lambda m, tensor: arrays.of_tensor(snapshot(m, tensor)),
    "tolist": _to_list,
    "assign": _assign,
    "backward": _backward,
}


def operate(m: Machine, name: str, args: Sequence[Value], kwargs: dict[str, Value] | None = None) -> Value:
    """Call the op of this name."""
    rule, kwargs = rule_of(name), kwargs or {}
    if rule is None:
        return UNKNOWN
    if name in _METHODS and args:
        return calls.call_native(m, partial(_METHODS[name], m), list(args), kwargs)
    if name == "tensor" and args:
        args = [arrays.for_rule(m, args[0]), *args[1:]]
    if name.startswith("try_"):
        with m.quiet():
            return apply(m, rule, args, kwargs)
    result = apply(m, rule, args, kwargs, name)
    if name in _CUTS:
        m.cache["cut"] = result
    return result


def apply(m: Machine, rule: Rule, args: Sequence[Value], kwargs: dict[str, Value], name: str = "") -> Value:
    depth = len(m.forks)

    def attempt(values: Items) -> Value:
        m.last_operation = m.steps = m.steps + 8
        # A list that looks empty may have been filled through a name that was not followed.
        if calls.MORE in kwargs or (name in ("concat", "stack") and values[:1] == ([],)):
            result, error, proved = Outcome(None, Undecided(), False)
        else:
            result, error, proved = outcome(m, rule, values, tuple(kwargs))
        if isinstance(error, ShapeError | DTypeError):
            m.fail(error)
            result = UNKNOWN_TENSOR if arguments.gives_tensor(rule) else UNKNOWN
        elif error:
            if isinstance(error, Misuse) and len(m.forks) > depth and None in values:
                raise Dead
            given, named = values[: len(args)], dict(zip(kwargs, values[len(args) :], strict=True))
            result = _pieces(name, given, named) if name in _CUTS else UNKNOWN
            if name not in _CUTS and arguments.gives_tensor(rule):
                result = StaticTensor(_dtype_of(m, rule, given, values), (UNKNOWN_RANK,))
        if m.record and not m.muted:
            proved, site = proved and not (error and any(map(is_lost, parts(result)))), m.site()
            m.report.proved[site] = proved or m.report.proved.get(site, False)
        return (
            _with_run_time_sizes(m, name, values, result)
            if name in ("index", "nonzero", "dynamic")
            else result
        )

    return split_all(m, (*args, *kwargs.values()), attempt)


def _dtype_of(m: Machine, rule: Rule, args: Items, values: Items) -> StaticDType:
    """The dtype of a result whose shape cannot be told: the one asked for, or that of the plainest call."""
    for asked in filter(is_dtype, values):
        return cast(StaticDType, asked)
    if args and isinstance(first := args[0], StaticTensor):
        result, error, _ = outcome(m, rule, (StaticTensor(first.dtype, (1, 1)),))
        if error is None:
            return cast(StaticDType, result.dtype)
        keeps = rule.__module__.endswith(("layout", "reshaping")) or rule is rules.index
        if keeps and isinstance(error, Misuse):
            return first.dtype
    return ANY_DTYPE


def _pieces(name: str, args: Items, kwargs: dict[str, Value]) -> Value:
    """What a cut gives when the number of its pieces is not a constant."""
    tensor, rest = args[0] if args else None, args[1 + (name != "unbind") :]
    axis = kwargs.get("axis", rest[0] if rest else 0)
    if not isinstance(tensor, StaticTensor):
        return (Run(UNKNOWN_TENSOR),)
    shape = tensor.shape
    if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return (Run(StaticTensor(tensor.dtype, (UNKNOWN_RANK,))),)
    passed, at = shape[: axis + 1] if axis >= 0 else shape[axis:], axis % len(shape)
    if not all(map(is_dim, passed)) or not is_dim(size := shape[at]):
        return (Run(StaticTensor(tensor.dtype, (UNKNOWN_RANK,))),)
    if name == "unbind":
        return (Run(StaticTensor(tensor.dtype, shape[:at] + shape[at + 1 :]), size),)
    return (Run(StaticTensor(tensor.dtype, (*shape[:at], DYNAMIC, *shape[at + 1 :]))),)


def _with_run_time_sizes(m: Machine, name: str, values: Items, result: Value) -> Value:
    """Give a symbol to each size that depends on elements, or that the code asks to forget."""
    if not isinstance(result, StaticTensor) or DYNAMIC not in result.shape:
        return result
    given = list(parts(values))
    if any(map(is_lost, given)) or (name == "index" and dtypes.boolean not in parts(values[1:])):
        return result
    return StaticTensor(
        result.dtype, tuple(m.symbol("int", RUN_TIME) if d is DYNAMIC else d for d in result.shape)
    )


def note_unchecked(m: Machine, method: str) -> Value:
    """Count a call on an unknown value as a tensor operation, if no common class has such a method."""
    common = any(hasattr(each, method) for each in (str, list, dict, set)) or method in (
        "to",
        "backward",
        "log",
    )
    if rule_of(method) and not common and not m.muted and not m.frame.scope.source.is_library:
        m.report.proved.setdefault(m.site(), False)
        return UNKNOWN if method == "item" else UNKNOWN_TENSOR
    return UNKNOWN
