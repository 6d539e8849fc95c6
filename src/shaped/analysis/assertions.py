"""`assert_type` and `reveal_type`, where they concern shapes."""

from shaped.analysis import display, layers, matching, specs
from shaped.analysis.machine import Machine
from shaped.analysis.paths import present, snapshot
from shaped.analysis.sequences import spread
from shaped.analysis.specs import Spec
from shaped.analysis.values import (
    Instance,
    Real,
    Run,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
    is_several,
    leaves,
)
from shaped.shapes.dims import DYNAMIC, to_polynomial
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.exactness import equal_when_exact
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic


def reveal_type(m: Machine, value: Value) -> Value:
    shown = snapshot(m, value)
    if m.at_root and (spelled := display.as_type(shown)):
        m.overrule(m.frame.node, "reveal")
        m.fail(f'Revealed type is "{spelled}"', None)
    return value


def assert_type(m: Machine, value: Value, annotation: Value) -> Value:
    spec = specs.read(m, annotation, m.frame.scope)
    if m.at_root and (spec.mentions_tensors or spec.kind == "size" or _mentions_sizes(spec)):
        if not isinstance(snapshot(m, value), Unknown) or spec.mentions_tensors:
            m.overrule(m.frame.node, "assert-type")
        failed = bool(m.findings) and m.findings[-1].site.line >= m.frame.node.lineno
        if not failed and not _holds(m, value, spec):
            found = display.describe(snapshot(m, value)) or "not known"
            m.fail(f"the expression does not have the asserted type: it is {found}", "assert-type")
    elif m.at_root and (spec.kind, type(leaves(value)[0])) in (("float", Real), ("bool", bool)):
        m.overrule(m.frame.node, "assert-type")
    return value


def _mentions_sizes(spec: Spec) -> bool:
    return any(each.kind == "size" for each in spec.parts if isinstance(each, Spec)) or (
        spec.kind == "tuple" and any(isinstance(each, Variadic) for each in spec.parts)
    )


def _holds(m: Machine, value: Value, spec: Spec) -> bool:
    """Whether all that the annotation says is known to be so. `int` and `Any` say nothing of a size."""
    value, parts = snapshot(m, present(m, value)), spec.parts
    match spec.kind:
        case "tensor" if isinstance(value, StaticTensor):
            dtype = m.frame.bindings.get(parts[0], parts[0])
            gradual = isinstance(dtype, DTypeVariable) and not dtype.name
            return (gradual or dtype == value.dtype) and _same_shape(m, value.shape, parts[1])
        case "tensor":
            return isinstance(value, Unknown) and parts[1] == (UNKNOWN_RANK,)
        case "size":
            return _same_shape(m, (value if is_dim(value) else DYNAMIC,), parts)
        case "union":
            return any(_holds(m, value, each) for each in parts if each.parts and each.kind != "constant")
        case "tuple" if isinstance(value, tuple):
            if any(map(is_several, parts)):
                return _same_shape(
                    m, value, tuple(each if is_several(each) else each.parts[0] for each in parts)
                )
            value = spread(value)
            return len(value) == len(parts) and all(
                _holds(m, *pair) for pair in zip(value, parts, strict=True)
            )
        case "list" | "items" if isinstance(value, tuple | list):
            return all(_holds(m, each.item if type(each) is Run else each, parts[0]) for each in value)
        case "instance" if isinstance(value, Instance) and parts[0] in value.cls.mro:
            given = layers.type_arguments(value, parts[0])
            pairs = zip(parts[0].parameters, parts[1:], strict=False)
            return all(_holds(m, given.get(name), wanted) for name, wanted in pairs if wanted.kind == "size")
    return spec.kind not in ("tuple", "list", "items", "instance")


def _same_shape(m: Machine, found: Pattern, wanted: Pattern) -> bool:
    wanted = matching.solution_of(m, m.frame.bindings).apply(wanted)
    if UNKNOWN_RANK in wanted:
        return True
    return len(found) == len(wanted) and all(map(_same_size, found, wanted))


def _same_size(found: Value, wanted: Value) -> bool:
    if wanted is DYNAMIC or found == wanted:
        return True
    if not is_dim(found) or not is_dim(wanted):
        return False
    first, second = to_polynomial(found), to_polynomial(wanted)
    return first is not None and second is not None and equal_when_exact(first, second)
