"""Follows a tensor through `Sequential` and the other containers, whose type parameters are their layers."""

from mypy import nodes
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import TypeInfo
from mypy.types import AnyType, CallableType, Instance, TupleType, Type, UnpackType, get_proper_type

from shaped.mypy.calls import Call
from shaped.mypy.codes import DTYPE, SHAPE
from shaped.mypy.loosening import without_variables
from shaped.mypy.operations import Rule, apply_rule
from shaped.mypy.queries import is_tensor
from shaped.mypy.translation import ANY
from shaped.mypy.values import UNKNOWN_TENSOR
from shaped.shapes.dims import Undecided
from shaped.shapes.layers import BRANCHES, CHAINS


def construct(container: TypeInfo, call: Call) -> CallableType:
    """Spares mypy the inference of a long `TypeVarTuple`, which visits every layer several times."""
    if not isinstance(call.node, nodes.CallExpr) or set(call.node.arg_kinds) != {nodes.ARG_POS}:
        return call.signature
    made = Instance(container, [call.evaluator.infer(layer) for layer in call.node.args])
    formals = [call.evaluator.context] * len(call.signature.arg_types)
    return call.signature.copy_modified(arg_types=formals, ret_type=made, instance_type=made, variables=[])


def call_chain(container: TypeInfo, call: Call) -> CallableType:
    if not isinstance(call.receiver, Instance) or [len(each) for each in call.actuals] != [1]:
        return call.signature
    unknown = call.translator.write(UNKNOWN_TENSOR)
    first = current = call.evaluator.infer(call.actuals[0][0])
    for position, layer in enumerate(map_instance_to_supertype(call.receiver, container).args):
        repeated = isinstance(layer, UnpackType)
        if isinstance(layer, UnpackType):
            items = get_proper_type(layer.type)
            layer = items.args[0] if isinstance(items, Instance) else ANY
        output = _pass_through(call, layer, current, f"layer {position} of {container.name}")
        if output is None:
            return call.returning(unknown)
        # How often a repeated layer runs is not known, which matters only if it changes the type.
        current = unknown if repeated and output != current else output
    if not is_tensor(get_proper_type(current)):
        return call.returning(current)
    return _combined(call, CHAINS[container.name], [first, current])


def call_branches(container: TypeInfo, call: Call) -> CallableType:
    if not isinstance(call.receiver, Instance) or [len(each) for each in call.actuals] != [1]:
        return call.signature
    branches = map_instance_to_supertype(call.receiver, container).args
    given = get_proper_type(call.evaluator.infer(call.actuals[0][0]))
    inputs = given.items if isinstance(given, TupleType) else [given] * len(branches)
    if len(inputs) != len(branches) or any(isinstance(each, UnpackType) for each in (*branches, *inputs)):
        return call.signature
    outputs: list[Type] = []
    for position, (branch, each) in enumerate(zip(branches, inputs, strict=True)):
        if (output := _pass_through(call, branch, each, f"branch {position} of {container.name}")) is None:
            return call.returning(without_variables(call.signature.ret_type))
        outputs.append(output)
    return _combined(call, BRANCHES[container.name], outputs)


def _combined(call: Call, rule: Rule, tensors: list[Type]) -> CallableType:
    declared = without_variables(call.signature.ret_type)
    try:
        return call.returning(apply_rule(call, rule, list(map(call.translator.read, tensors)), {}, declared))
    except Undecided:
        return call.returning(declared)


def _pass_through(call: Call, layer: Type, given: Type, place: str) -> Type | None:
    """What `layer` returns for `given`, or None once its error has been reported."""
    checker = call.checker.expr_checker
    argument = nodes.TempNode(given, context=call.node)
    checker.type_context.append(None)
    with call.checker.msg.filter_errors(save_filtered_errors=True) as watcher:
        callee = checker.transform_callee_type("layer", layer, [argument], [nodes.ARG_POS], argument)
        output, _ = checker.check_call(callee, [argument], [nodes.ARG_POS], argument)
    checker.type_context.pop()
    for error in watcher.filtered_errors():
        if error.code in (SHAPE, DTYPE):
            call.checker.fail(f"{place}: {error.message}", call.node, code=error.code)
            return None
    # Other errors mean that mypy has joined layers of different types to one that cannot be called.
    if watcher.has_new_errors() or isinstance(get_proper_type(output), AnyType):
        return call.translator.write(UNKNOWN_TENSOR)
    return output
