"""Questions about mypy's types and modules."""

from collections.abc import Iterator

from mypy import nodes
from mypy.types import (
    CallableType,
    Instance,
    LiteralType,
    Overloaded,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeType,
    TypeVarLikeType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shaped.mypy import names


def walk(root: Type) -> Iterator[ProperType]:
    """The type and every type inside it."""
    pending = [root]
    aliases: set[object] = set()
    while pending:
        current = pending.pop()
        if isinstance(current, TypeAliasType) and current.is_recursive:
            if current.alias in aliases:
                continue
            aliases.add(current.alias)
        proper = get_proper_type(current)
        yield proper
        if isinstance(proper, Instance):
            pending += proper.args
        elif isinstance(proper, TupleType | UnionType | Overloaded):
            pending += proper.items
        elif isinstance(proper, CallableType):
            pending += [*proper.arg_types, proper.ret_type]
        elif isinstance(proper, UnpackType):
            pending.append(proper.type)
        elif isinstance(proper, TypeType):
            pending.append(proper.item)


def is_int(proper: ProperType) -> bool:
    return isinstance(proper, Instance) and proper.type.fullname == "builtins.int"


def is_tensor(proper: ProperType) -> bool:
    return isinstance(proper, Instance) and proper.type.has_base(names.TENSOR)


def is_arithmetic(proper: ProperType) -> bool:
    return isinstance(proper, Instance) and proper.type.module_name == names.ARITHMETIC


def is_size_variable(proper: ProperType) -> bool:
    """Whether it is a `TypeVar` bound to `int`."""
    return isinstance(proper, TypeVarType) and is_int(get_proper_type(proper.upper_bound))


def is_static_size(proper: ProperType) -> bool:
    """Whether it is a dim other than plain `int`."""
    if isinstance(proper, LiteralType):
        return is_int(proper.fallback)
    return is_size_variable(proper) or is_arithmetic(proper)


def has_size_parameters(proper: ProperType) -> bool:
    """Whether it is a class generic in sizes, like `Linear[In, Out]`."""
    return isinstance(proper, Instance) and any(map(is_size_variable, proper.type.defn.type_vars))


def mentions_shapes(root: Type) -> bool:
    return any(
        is_size_variable(each) or is_tensor(each) or is_arithmetic(each) or has_size_parameters(each)
        for each in walk(root)
    )


def mentions_arithmetic(root: Type) -> bool:
    return any(map(is_arithmetic, walk(root)))


def variables_in(root: Type) -> list[TypeVarLikeType]:
    return [each for each in walk(root) if isinstance(each, TypeVarLikeType)]


def imports_library(module: nodes.MypyFile) -> bool:
    for statement in module.imports:
        if isinstance(statement, nodes.Import) and any(names.in_library(name) for name, _ in statement.ids):
            return True
        if isinstance(statement, nodes.ImportFrom | nodes.ImportAll) and names.in_library(statement.id):
            return True
    return False
