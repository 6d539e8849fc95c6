"""Types `min(k, x.shape[0])` as an int. mypy joins `int` and a `TypeVar` bound to it to no more than comparable."""

from typing import Final

from mypy import nodes
from mypy.types import CallableType, get_proper_type

from shaped.mypy.calls import Call
from shaped.mypy.queries import imports_library, is_int, is_size_variable, is_static_size

FUNCTIONS: Final = frozenset({"builtins.min", "builtins.max"})


def check_extreme(call: Call) -> CallableType:
    node = call.node
    if not isinstance(node, nodes.CallExpr) or not imports_library(call.checker.tree):
        return call.signature
    if len(node.args) < 2 or set(node.arg_kinds) != {nodes.ARG_POS}:
        return call.signature
    given = {get_proper_type(call.evaluator.infer(each)) for each in node.args}
    sizes = all(is_int(each) or is_static_size(each) for each in given)
    if sizes and len(given) > 1 and any(map(is_size_variable, given)):
        return call.returning(call.translator.instance("builtins.int"))
    return call.signature
