"""Types `size ** -0.5` as a float.

typeshed calls it `Any`, since a negative base would give a complex number. That `Any` would swallow the type
of every tensor scaled by it.
"""

from typing import Final

from mypy import nodes
from mypy.types import AnyType, CallableType, get_proper_type

from shaped.mypy import names
from shaped.mypy.calls import Call

METHODS: Final = frozenset({"builtins.float.__pow__", "builtins.float.__rpow__"})


def check_power(call: Call) -> CallableType:
    if isinstance(get_proper_type(call.signature.ret_type), AnyType) and _imports_library(call.checker.tree):
        return call.signature.copy_modified(ret_type=call.translator.instance("builtins.float"))
    return call.signature


def _imports_library(module: nodes.MypyFile) -> bool:
    for statement in module.imports:
        if isinstance(statement, nodes.Import) and any(names.in_library(name) for name, _ in statement.ids):
            return True
        if isinstance(statement, nodes.ImportFrom | nodes.ImportAll) and names.in_library(statement.id):
            return True
    return False
