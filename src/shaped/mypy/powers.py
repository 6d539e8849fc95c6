"""Types `size ** -0.5` as a float.

typeshed calls it `Any`, since a negative base would give a complex number. That `Any` would swallow the type
of every tensor scaled by it.
"""

from typing import Final

from mypy.types import AnyType, CallableType, get_proper_type

from shaped.mypy.calls import Call
from shaped.mypy.queries import imports_library

METHODS: Final = frozenset({"builtins.float.__pow__", "builtins.float.__rpow__"})


def check_power(call: Call) -> CallableType:
    if isinstance(get_proper_type(call.signature.ret_type), AnyType) and imports_library(call.checker.tree):
        return call.signature.copy_modified(ret_type=call.translator.instance("builtins.float"))
    return call.signature
