"""The types of `x.shape`, and of attributes whose sizes are computed."""

from mypy.checker import TypeChecker
from mypy.plugin import AttributeContext
from mypy.types import AnyType, Instance, TupleType, Type, UnionType, UnpackType, get_proper_type

from shaped.mypy import names
from shaped.mypy.queries import is_tensor
from shaped.mypy.translation import ANY, Translator
from shaped.shapes.solving import UNKNOWN_RANK


def shape(context: AttributeContext) -> Type:
    """The dims as a tuple. One that is not known is `int | Any`: gradual, yet no `Any` to return."""
    checker, tensor = context.api, context.type
    assert isinstance(checker, TypeChecker)
    if names.in_library(checker.tree.fullname) or not (isinstance(tensor, Instance) and is_tensor(tensor)):
        return context.default_attr_type
    translator = Translator(checker.modules)
    integer = translator.instance("builtins.int")
    unknown = UnionType([integer, ANY])
    if UNKNOWN_RANK in translator.read_tensor(tensor).shape:
        return translator.instance("builtins.tuple", unknown)
    dims = translator.as_tensor(tensor).args[1:]
    items = [unknown if isinstance(get_proper_type(dim), AnyType) else dim for dim in dims]
    variadic = any(isinstance(item, UnpackType) for item in items)
    return TupleType(items, translator.instance("builtins.tuple", ANY if variadic else integer))


def simplified(context: AttributeContext) -> Type:
    """An attribute's arithmetic worked out for this instance: `L[32]`, not `Mul[L[4], L[8]]`."""
    assert isinstance(context.api, TypeChecker)
    if context.is_lvalue:
        return context.default_attr_type
    return Translator(context.api.modules).simplify(context.default_attr_type)
