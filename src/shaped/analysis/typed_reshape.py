"""`x.reshape[...]()` and `x.checked[...]()`, whose subscript holds sizes or types."""

from functools import partial

from shaped.analysis import matching, specs, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot, split
from shaped.analysis.values import (
    UNKNOWN_TENSOR,
    External,
    Form,
    Native,
    Spelled,
    StaticTensor,
    TypeVariable,
    Unknown,
    Value,
    is_dim,
)
from shaped.errors import ShapeError
from shaped.shapes import rules
from shaped.shapes.annotations import require_inferable
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.solving import UNKNOWN_RANK


def with_shape(m: Machine, spelled: Spelled, key: Value) -> Value:
    """`x.reshape[key]`, which is a function of no arguments."""
    m.overrule(m.frame.node, "index")
    entries = (UNKNOWN_RANK,) if type(key) is Unknown else key if isinstance(key, tuple) else (key,)
    solution, reader = matching.solution_of(m, m.frame.bindings), specs.Reader(m, m.frame.scope)
    dims: list[Value] = []
    unseen: list[Value] = []
    for entry in entries:
        if isinstance(entry, Form | External | TypeVariable):
            pattern = reader.shape(entry)
            dims += solution.apply(pattern)
            unseen += (each for each in pattern if not isinstance(each, int))
        else:
            dims.append(entry)
    if spelled.name == "checked":
        result = split(
            m,
            tensors.apply(m, rules.checked, [spelled.tensor, tuple(dims)], {}),
            partial(_kept, m, spelled.tensor),
        )
    else:
        try:
            require_inferable(unseen)
        except ShapeError as error:
            m.fail(error)
            dims = [UNKNOWN_RANK]
        inferred = unseen and dims.count(DYNAMIC) == 1 and -1 not in dims
        result = tensors.operate(
            m, spelled.name, [spelled.tensor, tuple(-1 if inferred and d is DYNAMIC else d for d in dims)]
        )
    return Native(lambda m, args, kwargs: result)


def _kept(m: Machine, before: Value, after: Value) -> Value:
    """A checked tensor keeps what was known of it, and the sizes that are left get symbols."""
    before = snapshot(m, before)
    if not isinstance(after, StaticTensor):
        return after
    known = (
        before.shape
        if isinstance(before, StaticTensor) and len(before.shape) == len(after.shape)
        else after.shape
    )
    sizes = (
        old if new is DYNAMIC and is_dim(old) else new for old, new in zip(known, after.shape, strict=True)
    )
    return StaticTensor(after.dtype, tuple(m.named(each, "int") for each in sizes))


def refuse_parentheses(m: Machine, spelled: Spelled) -> Value:
    """`x.reshape(3, 8)`, as other libraries spell it."""
    name = spelled.name
    other = f" or x.{name}_like((3, 8))" if tensors.rule_of(f"{name}_like") else ""
    m.overrule(m.frame.node, "arg-type")
    m.fail(f"cannot call {name} with sizes: write them as in x.{name}[3, 8](){other}", "call-arg")
    return UNKNOWN_TENSOR
