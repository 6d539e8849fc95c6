"""The table from a name to its hook.

mypy uses only the first plugin that offers a hook for a name, so names that have nothing to do with shapes
get none.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from mypy.nodes import Decorator, FuncBase, MypyFile, SymbolNode, TypeInfo, Var
from mypy.nodes import TypeAlias as Alias
from mypy.plugin import AnalyzeTypeContext, AttributeContext, FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Type

from shaped.mypy import annotations, attributes, layers, members, names, operations, powers, signatures
from shaped.mypy.calls import Call
from shaped.mypy.queries import is_size_variable, mentions_arithmetic, mentions_shapes

SignatureHook: TypeAlias = Callable[[FunctionSigContext | MethodSigContext], CallableType]


class Hooks:
    def __init__(self, modules: dict[str, MypyFile]) -> None:
        self._modules = modules

    def for_annotation(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type]:
        return partial(annotations.analyze, self._modules, fullname)

    def for_attribute(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if fullname == f"{names.TENSOR}.shape":
            return attributes.shape
        node = None if _is_standard(fullname) else self._look_up(fullname)
        member = node.var if isinstance(node, Decorator) else node
        computed = isinstance(member, Var) and member.type is not None and mentions_arithmetic(member.type)
        return attributes.simplified if computed else None

    def for_function(self, fullname: str) -> SignatureHook | None:
        if _is_standard(fullname):
            return None
        if fullname.startswith(names.OPERATIONS) and (check := operations.find(fullname.rpartition(".")[2])):
            return _hook(check)
        node = self._look_up(fullname)
        if isinstance(node, TypeInfo) and (check := layers.find_constructor(node)):
            return _hook(check)
        return _by_annotations(node, fullname)

    def for_method(self, fullname: str) -> SignatureHook | None:
        if _is_standard(fullname):
            return _hook(powers.check_power) if fullname in powers.METHODS else None
        owner_name, _, name = fullname.rpartition(".")
        owner = self._look_up(owner_name)
        if not isinstance(owner, TypeInfo):
            return _by_annotations(None, fullname)
        if (definer := owner.get_containing_type_info(name)) is None:
            return None
        if names.in_library(definer.fullname):
            if check := members.METHODS.get(f"{definer.fullname}.{name}"):
                return _hook(check)
            if owner.has_base(names.TENSOR) and (check := operations.find(name)):
                return _hook(check)
            if name == "__call__" and (check := layers.find_call(owner)):
                return _hook(check)
            if name == "__call__" and definer.module_name == names.SPELLED:
                return _hook(operations.refuse_parentheses)
            if name == "__getitem__" and definer.module_name == names.SPELLED:
                return _hook(operations.check_subscripted)
        return _by_annotations(definer.names[name].node, definer.fullname)

    def _look_up(self, fullname: str) -> SymbolNode | None:
        if fullname in self._modules:
            return self._modules[fullname]
        parent_name, _, name = fullname.rpartition(".")
        parent = self._look_up(parent_name) if parent_name else None
        symbol = parent.names.get(name) if isinstance(parent, MypyFile | TypeInfo) else None
        return symbol.node if symbol else None


def _is_standard(fullname: str) -> bool:
    return fullname.startswith(("builtins.", "typing."))


def _by_annotations(node: SymbolNode | None, fullname: str) -> SignatureHook | None:
    # The library checks its arguments at run time, so a dynamic dim may enter it anywhere.
    check = partial(signatures.check_annotated, admit_dynamic=names.in_library(fullname))
    return _hook(check) if _may_mention_shapes(node) else None


def _may_mention_shapes(node: SymbolNode | None) -> bool:
    """Local names cannot be looked up, and a type may not be inferred yet: then the hook must decide."""
    if isinstance(node, TypeInfo):
        initializer = node.get("__init__")
        generic = any(map(is_size_variable, node.defn.type_vars))
        return generic or (initializer is not None and _may_mention_shapes(initializer.node))
    if isinstance(node, Decorator):
        return _may_mention_shapes(node.func) or _may_mention_shapes(node.var)
    if isinstance(node, FuncBase):
        return node.type is not None and mentions_shapes(node.type)
    if isinstance(node, Var):
        return node.type is None or mentions_shapes(node.type)
    return node is None or isinstance(node, Alias)


def _hook(check: Callable[[Call], CallableType]) -> SignatureHook:
    def hook(context: FunctionSigContext | MethodSigContext) -> CallableType:
        call = Call(context)
        if names.in_library(call.checker.tree.fullname) or not call.checker.in_checked_function():
            return call.signature
        return check(call)

    return hook
