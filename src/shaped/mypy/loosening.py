"""Makes parameter types gradual once the plugin has checked them, so that mypy does not report them again."""

from mypy.erasetype import erase_type, erase_typevars
from mypy.types import (
    Instance,
    LiteralType,
    TupleType,
    Type,
    TypeAliasType,
    TypeTranslator,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from shaped.mypy.queries import has_size_parameters, is_arithmetic, is_int, is_static_size, is_tensor
from shaped.mypy.translation import ANY


def without_variables(formal: Type) -> Type:
    """The type with every tensor and type variable made gradual."""
    return erase_typevars(formal.accept(_GradualTensors()))


def without_sizes(formal: Type) -> Type:
    """The type with every tensor and size made gradual."""
    return formal.accept(_GradualSizes())


class _GradualTensors(TypeTranslator):
    def visit_instance(self, t: Instance, /) -> Type:
        return erase_type(t) if is_tensor(t) else super().visit_instance(t)

    def visit_type_alias_type(self, t: TypeAliasType, /) -> Type:
        return t if t.is_recursive else get_proper_type(t).accept(self)


class _GradualSizes(_GradualTensors):
    def visit_instance(self, t: Instance, /) -> Type:
        if is_arithmetic(t):
            return ANY
        if has_size_parameters(t) and not is_tensor(t):
            # `Config[int]` takes a `Config[L[64]]`, which invariance alone would refuse.
            args = map(get_proper_type, t.args)
            t = t.copy_modified(args=[ANY if is_int(arg) else arg for arg in args])
        return super().visit_instance(t)

    def visit_type_var(self, t: TypeVarType, /) -> Type:
        return ANY if is_static_size(t) else t

    def visit_literal_type(self, t: LiteralType, /) -> Type:
        return ANY if is_static_size(t) else t

    def visit_tuple_type(self, t: TupleType, /) -> Type:
        return ANY if any(isinstance(item, UnpackType) for item in t.items) else super().visit_tuple_type(t)
