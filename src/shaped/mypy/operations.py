"""Checks a call of a public op, in any of its spellings, with the op's rule."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Final, TypeAlias

from mypy import errorcodes, nodes
from mypy.types import CallableType, Instance, Type, UnionType, get_proper_type

from shaped.errors import DTypeError, ShapeError
from shaped.mypy.calls import Call
from shaped.mypy.loosening import without_variables
from shaped.mypy.probing import probe
from shaped.mypy.queries import is_tensor
from shaped.mypy.signatures import specialize
from shaped.mypy.subscripts import read_subscript
from shaped.mypy.translation import ANY
from shaped.mypy.values import UNKNOWN_TENSOR, StaticTensor
from shaped.shapes import rules
from shaped.shapes.annotations import require_inferable
from shaped.shapes.dims import Undecided

Rule: TypeAlias = Callable[..., object]

_OPERATORS: Final = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "rem",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "invert": "bitwise_not",
    "getitem": "index",
}


def _rule(name: str) -> Rule | None:
    found = getattr(rules, name, None)
    return found if callable(found) else None


@cache
def find(name: str) -> Callable[[Call], CallableType] | None:
    """The check for a function or method of this name: `add`, `try_add`, `__add__` or `__radd__`."""
    if not name.startswith("__"):
        rule = _rule(name.removeprefix("try_"))
        return rule and partial(_check, rule, trying=name.startswith("try_"))
    name = name.strip("_")
    if rule := _rule(_OPERATORS.get(name, name)):
        return partial(_check, rule)
    rule = _rule(_OPERATORS.get(name[1:], name[1:])) if name.startswith("r") else None
    return rule and partial(_check, rule, reflected=True)


def _check(rule: Rule, call: Call, *, trying: bool = False, reflected: bool = False) -> CallableType:
    try:
        args, kwargs = call.arguments()
        if call.receiver is not None:
            if not is_tensor(call.receiver):
                raise Undecided  # `Tensor.add(x, y)`
            if reflected and isinstance(call.node, nodes.OpExpr) and not isinstance(args[0], StaticTensor):
                args[0] = call.evaluator.value(call.node.left)  # mypy passes on only its type.
            args.insert(len(args) if reflected else 0, call.translator.read(call.receiver))
        return call.returning(apply_rule(call, rule, args, kwargs, call.signature.ret_type, trying=trying))
    except Undecided:
        return specialize(call, admit_dynamic=True, silent=True)


def check_subscripted(call: Call) -> CallableType:
    """`x.reshape[...]` and its kin, whose result is a function of no arguments."""
    node, finish = call.node, get_proper_type(call.signature.ret_type)
    member = node.base if isinstance(node, nodes.IndexExpr) else None
    if not (isinstance(member, nodes.MemberExpr) and isinstance(finish, CallableType)):
        return call.signature
    assert isinstance(node, nodes.IndexExpr)
    rule = _rule(member.name.removeprefix("try_"))
    tensor = call.translator.read(call.evaluator.type_of(member.expr))
    if rule is None or not isinstance(tensor, StaticTensor):
        return call.signature
    try:
        target, unseen = read_subscript(node.index, call)
        if rule is rules.reshape:
            require_inferable(unseen)
        result = apply_rule(call, rule, [tensor, target], {}, finish.ret_type, trying="try_" in member.name)
    except ShapeError as error:
        call.report(error)
        result = without_variables(finish.ret_type)
    except Undecided:
        result = without_variables(finish.ret_type)
    finish = finish.copy_modified(ret_type=call.spelled(result), variables=[])
    return call.signature.copy_modified(arg_types=[ANY], ret_type=finish, variables=[])


def refuse_parentheses(call: Call) -> CallableType:
    """`x.reshape(3, 8)`, as other libraries spell it."""
    callee = call.node.callee if isinstance(call.node, nodes.CallExpr) else None
    name = callee.name if isinstance(callee, nodes.MemberExpr) else "reshape"
    other = f" or x.{name}_like((3, 8))" if _rule(f"{name.removeprefix('try_')}_like") else ""
    message = f"cannot call {name} with sizes: write them as in x.{name}[3, 8](){other}"
    call.checker.fail(message, call.node, code=errorcodes.CALL_ARG)
    gradual = call.translator.write(UNKNOWN_TENSOR)
    formals = [ANY] * len(call.signature.arg_types)
    return call.signature.copy_modified(arg_types=formals, ret_type=gradual)


def apply_rule(
    call: Call,
    rule: Rule,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    declared: Type,
    *,
    trying: bool = False,
) -> Type:
    """The type of the rule's result. After an error, which is reported, it is `declared` made gradual."""
    try:
        outcome = probe(rule, args, kwargs)
    except (ShapeError, DTypeError) as error:
        if not (trying and isinstance(error, ShapeError)):
            call.report(error)
        return without_variables(declared)
    if outcome.value is None:
        return declared  # The result is not a tensor, so the rule only checks.
    call.translator.gradual |= outcome.gradual
    result = call.translator.write(outcome.value)
    options = get_proper_type(declared)
    if trying and isinstance(options, UnionType):
        members = map(get_proper_type, options.items)
        return UnionType([result if isinstance(m, Instance) and is_tensor(m) else m for m in members])
    return result
