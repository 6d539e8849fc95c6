"""Takes sizes and dtypes out of mypy's types, so that the analysis alone judges them.

To mypy every tensor is a `Tensor[Any, *tuple[Any, ...]]`, and every size an `int`.
"""

from collections.abc import Callable
from typing import Final

from mypy import errorcodes
from mypy.nodes import Import, MypyFile, PlaceholderNode, TypeInfo, TypeVarExpr, Var
from mypy.plugin import AnalyzeTypeContext, AttributeContext, ClassDefContext, FunctionContext, Plugin
from mypy.typeanal import TypeAnalyser
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    Type,
    TypeOfAny,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnboundType,
    UnionType,
    UnpackType,
    get_proper_type,
    get_proper_types,
)

TENSOR: Final = "shaped.tensors.Tensor"
CONTAINERS: Final = "shaped.nn.containers."

_ANY = AnyType(TypeOfAny.special_form)
_ARITHMETIC = frozenset(f"shaped.markers.{name}" for name in ("Add", "Sub", "Mul", "Div"))
# The annotation that mypy is analysing in its own way, for a hook that then changes the result.
_delegated: list[UnboundType] = []


def is_stub(plugin: Plugin, fullname: str) -> bool:
    package = getattr(plugin, "modules", {}).get(fullname.partition(".")[0])
    return package is not None and bool(package.is_stub)


def for_annotation(plugin: Plugin, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
    """Only names that may have to do with shapes get a hook, since mypy uses the first plugin that has one."""
    if _delegated:
        _delegated.clear()
        return None
    if fullname in _ARITHMETIC:
        return _arithmetic
    if fullname == "shaped.markers.Dyn":
        return _size
    if is_stub(plugin, fullname):
        return None
    symbol = plugin.lookup_fully_qualified(fullname)
    node = symbol.node if symbol else None
    if isinstance(node, TypeInfo):
        return _erased if any(map(_is_hidden, node.defn.type_vars)) else None
    # A local name cannot be looked up.
    return _erased if node is None or isinstance(node, TypeVarExpr | PlaceholderNode) else None


def _arithmetic(context: AnalyzeTypeContext) -> Type:
    assert isinstance(context.api, TypeAnalyser)
    if len(context.api.anal_array(context.type.args)) != 2:
        name = context.type.name
        context.api.fail(
            f"{name} takes two dims, as in {name}[H, L[2]]", context.context, code=errorcodes.TYPE_ARG
        )
    return _size(context)


def _size(context: AnalyzeTypeContext) -> Type:
    assert isinstance(context.api, TypeAnalyser)
    return _ANY if context.api.nesting_level else context.api.named_type("builtins.int", [])


def _is_hidden(variable: TypeVarLikeType) -> bool:
    """Whether it stands for a size, a dtype, or another setting of one of the library's layers."""
    if variable.fullname.startswith("shaped.nn.") and variable.has_default():
        return True
    if not isinstance(variable, TypeVarType):
        return False
    bounds = get_proper_types(variable.values or [variable.upper_bound])
    options = [
        each
        for bound in bounds
        for each in (get_proper_types(bound.items) if isinstance(bound, UnionType) else [bound])
    ]
    names = [each.type.fullname if isinstance(each, Instance) else "" for each in options]
    return all(name == "builtins.int" or name.startswith("shaped.dtypes.") for name in names)


def _erased(context: AnalyzeTypeContext) -> Type:
    analyzer, written = context.api, context.type
    assert isinstance(analyzer, TypeAnalyser)
    symbol = analyzer.lookup_qualified(written.name, written, suppress_errors=True)
    info = symbol.node if symbol else None
    if isinstance(info, TypeInfo) and (info.has_base(TENSOR) or info.fullname.startswith(CONTAINERS)):
        args = analyzer.anal_array(written.args, allow_unpack=True)
        if info.has_base(TENSOR) and args and isinstance(get_proper_type(args[0]), LiteralType):
            analyzer.fail("the dtype comes first, as in Tensor[f32, L[3]]", written, code=errorcodes.TYPE_VAR)
        return Instance(info, [_unknown(each) for each in info.defn.type_vars], written.line, written.column)
    _delegated.append(written)
    try:
        analysed = analyzer.visit_unbound_type_nonoptional(written, isinstance(info, Var))
    finally:
        _delegated.clear()
    if isinstance(analysed, TypeVarType) and _is_hidden(analysed):
        # Elsewhere, a function's variable that is bound to `int` need not be a size. A config's still is.
        if analysed.id.raw_id < 0 and not _imports_library(analyzer.cur_mod_node):
            return analysed
        bound = get_proper_type(analysed.upper_bound)
        return (
            _size(context) if isinstance(bound, Instance) and bound.type.fullname == "builtins.int" else _ANY
        )
    if isinstance(analysed, Instance) and len(analysed.args) == len(analysed.type.defn.type_vars):
        pairs = zip(analysed.type.defn.type_vars, analysed.args, strict=True)
        analysed.args = tuple(_ANY if _is_hidden(variable) else arg for variable, arg in pairs)
    return analysed


def _imports_library(module: MypyFile) -> bool:
    names = [
        name
        for each in module.imports
        for name in (
            [name for name, _ in each.ids] if isinstance(each, Import) else [getattr(each, "id", "")]
        )
    ]
    return any(name.partition(".")[0] == "shaped" for name in names)


def _unknown(variable: TypeVarLikeType) -> Type:
    if isinstance(variable, TypeVarTupleType):
        return UnpackType(variable.tuple_fallback.copy_modified(args=[_ANY]))
    return _ANY


def default_sizes(context: ClassDefContext) -> None:
    """No argument tells mypy a class's sizes now, so it needs a default for each."""
    variables = context.cls.type_vars
    if any(map(_is_hidden, variables)):
        for variable in variables:
            if _is_hidden(variable) or (
                isinstance(variable, TypeVarTupleType) and not variable.has_default()
            ):
                variable.default = _unknown(variable)


def container(context: FunctionContext) -> Type:
    """A `Sequential` is the same to mypy whatever its layers are."""
    made = get_proper_type(context.default_return_type)
    return (
        made.copy_modified(args=list(map(_unknown, made.type.defn.type_vars)))
        if isinstance(made, Instance)
        else made
    )


def shape(context: AttributeContext) -> Type:
    return context.api.named_generic_type(
        "builtins.tuple", [context.api.named_generic_type("builtins.int", [])]
    )


def total(context: FunctionContext) -> Type:
    """typeshed adds `Literal[0]` to the sum of tensors, for the case that there are none."""
    result = get_proper_type(context.default_return_type)
    options = get_proper_types(result.items) if isinstance(result, UnionType) else []
    tensors = [each for each in options if isinstance(each, Instance) and each.type.has_base(TENSOR)]
    return tensors[0] if tensors else result
