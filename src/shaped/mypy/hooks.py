"""The table from a name to its hook.

mypy uses only the first plugin that offers a hook for a name, so names that have nothing to do with shapes
get none.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from mypy.checker import TypeChecker
from mypy.nodes import Decorator, FuncBase, MypyFile, SymbolNode, TypeInfo, Var
from mypy.nodes import TypeAlias as Alias
from mypy.plugin import AnalyzeTypeContext, AttributeContext, FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Type

from shaped.mypy import (
    annotations,
    attributes,
    extremes,
    layers,
    members,
    names,
    operations,
    powers,
    signatures,
)
from shaped.mypy.calls import Call
from shaped.mypy.queries import is_size_variable, mentions_arithmetic, mentions_shapes

SignatureHook: TypeAlias = Callable[[FunctionSigContext | MethodSigContext], CallableType]

_STANDARD = sys.stdlib_module_names | {"numpy"}


class Hooks:
    def __init__(self, modules: dict[str, MypyFile]) -> None:
        self._modules = modules
        self._for_library: dict[str, SignatureHook | None] = {}

    def for_annotation(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type]:
        return partial(annotations.analyze, self._modules, fullname)

    def for_attribute(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if fullname == f"{names.TENSOR}.shape":
            return attributes.shape
        node = None if self._is_standard(fullname) else self._look_up(fullname)
        member = node.var if isinstance(node, Decorator) else node
        computed = isinstance(member, Var) and member.type is not None and mentions_arithmetic(member.type)
        return attributes.simplified if computed else None

    def for_function(self, fullname: str) -> SignatureHook | None:
        return self._remembered(fullname, self._find_for_function)

    def for_method(self, fullname: str) -> SignatureHook | None:
        return self._remembered(fullname, self._find_for_method)

    def _remembered(self, fullname: str, find: Callable[[str], SignatureHook | None]) -> SignatureHook | None:
        """Only the library's names: under the daemon, a user's may come to mean something else."""
        if not names.in_library(fullname):
            return find(fullname)
        if fullname not in self._for_library:
            self._for_library[fullname] = find(fullname)
        return self._for_library[fullname]

    def _find_for_function(self, fullname: str) -> SignatureHook | None:
        if self._is_standard(fullname):
            return _hook(extremes.check_extreme) if fullname in extremes.FUNCTIONS else None
        if fullname.startswith(names.OPERATIONS) and (check := operations.find(fullname.rpartition(".")[2])):
            return _hook(check)
        node = self._look_up(fullname)
        if isinstance(node, TypeInfo) and (check := layers.find_constructor(node)):
            return _hook(check)
        return _by_annotations(node, fullname)

    def _find_for_method(self, fullname: str) -> SignatureHook | None:
        if self._is_standard(fullname):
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
            if name == "__call__" and definer.fullname == names.JITTED:  # It has the user's signature.
                return _by_annotations(None, "")
            if name == "__call__" and definer.module_name == names.SPELLED:
                return _hook(operations.refuse_parentheses)
            if name == "__getitem__" and definer.module_name == names.SPELLED:
                return _hook(operations.check_subscripted)
        return _by_annotations(definer.names[name].node, definer.fullname)

    def _is_standard(self, fullname: str) -> bool:
        package = fullname.partition(".")[0]
        return package in _STANDARD and package in self._modules and self._modules[package].is_stub

    def _look_up(self, fullname: str) -> SymbolNode | None:
        if fullname in self._modules:
            return self._modules[fullname]
        parent_name, _, name = fullname.rpartition(".")
        parent = self._look_up(parent_name) if parent_name else None
        symbol = parent.names.get(name) if isinstance(parent, MypyFile | TypeInfo) else None
        return symbol.node if symbol else None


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
        checker = context.api
        assert isinstance(checker, TypeChecker)
        if names.in_library(checker.tree.fullname) or not checker.in_checked_function():
            return context.default_signature
        return check(Call(context))

    return hook
