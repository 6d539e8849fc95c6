"""Methods whose result follows from the receiver's type alone, in a way that no annotation can say."""

from collections.abc import Callable
from contextlib import suppress

from mypy import errorcodes
from mypy.maptype import map_instance_to_supertype
from mypy.types import CallableType, Instance, UnpackType

from shaped.dtypes import DType
from shaped.mypy import names
from shaped.mypy.calls import Call
from shaped.mypy.operations import apply_rule
from shaped.mypy.translation import ANY
from shaped.mypy.values import UNKNOWN_TENSOR, StaticTensor
from shaped.shapes import rules
from shaped.shapes.dims import DYNAMIC, Undecided

_NUMBERS = {
    "float": "builtins.float",
    "signed": "builtins.int",
    "unsigned": "builtins.int",
    "boolean": "builtins.bool",
}


def _item(call: Call) -> CallableType:
    tensor = call.receiver and call.translator.read(call.receiver)
    if not isinstance(tensor, StaticTensor):
        return call.signature
    with suppress(Undecided):
        apply_rule(call, rules.item, [tensor], {}, ANY)
    choices: tuple[type[DType], ...] = (
        (tensor.dtype,) if isinstance(tensor.dtype, type) else tensor.dtype.choices
    )
    numbers = {_NUMBERS[dtype.kind] for dtype in choices}
    number = call.translator.instance(numbers.pop()) if len(numbers) == 1 else ANY
    return call.signature.copy_modified(ret_type=number)


def _rows(call: Call) -> CallableType:
    tensor = call.receiver and call.translator.read(call.receiver)
    try:
        row = apply_rule(call, rules.index, [tensor, DYNAMIC], {}, call.translator.write(UNKNOWN_TENSOR))
    except Undecided:
        return call.signature
    return call.signature.copy_modified(ret_type=call.translator.instance("typing.Iterator", row))


def _layer(call: Call) -> CallableType:
    if not isinstance(call.receiver, Instance) or [len(each) for each in call.actuals] != [1]:
        return call.signature
    layers = map_instance_to_supertype(call.receiver, call.translator.info(names.CONTAINER)).args
    position = call.evaluator.argument(call.actuals[0][0])
    countable = not any(isinstance(layer, UnpackType) for layer in layers)
    if countable and type(position) is int and -len(layers) <= position < len(layers):
        return call.signature.copy_modified(ret_type=layers[position])
    return call.signature


def _any_module(call: Call) -> CallableType:
    """A call of a module that defines no `__call__`: right only if its class is not known."""
    if isinstance(call.receiver, Instance) and call.receiver.type.has_readable_member("forward"):
        message = f"cannot call {call.receiver.type.name}: it has a forward method; name it __call__"
        call.checker.fail(message, call.node, code=errorcodes.OPERATOR)
    return call.signature.copy_modified(ret_type=call.translator.write(UNKNOWN_TENSOR))


METHODS: dict[str, Callable[[Call], CallableType]] = {
    f"{names.TENSOR}.item": _item,
    f"{names.TENSOR}.__iter__": _rows,
    f"{names.CONTAINER}.__getitem__": _layer,
    f"{names.MODULE}.__call__": _any_module,
}
