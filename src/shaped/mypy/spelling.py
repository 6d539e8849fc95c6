"""Spells a result's dims as the surrounding annotations do.

mypy compares a returned or assigned type with its annotation by structure, and offers no hook there. So
`H*(D//H)` is written `D` where `D` is expected, and `Config(64)` is a `Config[int]` where one is wanted.
"""

from collections.abc import Sequence

from mypy.types import Instance, LiteralType, ProperType, TupleType, Type, UnionType, get_proper_type

from shaped.mypy.queries import (
    has_size_parameters,
    is_arithmetic,
    is_int,
    is_size_variable,
    is_static_size,
    is_tensor,
    mentions_arithmetic,
    walk,
)
from shaped.mypy.translation import Translator
from shaped.shapes.dims import DYNAMIC, differ


def respell(result: Type, expected: Sequence[Type | None], translator: Translator) -> Type:
    """`expected` starts with the type that this very expression should have, if there is one."""
    spellings = [
        arg
        for annotation in expected
        if annotation is not None
        for each in walk(annotation)
        if isinstance(each, Instance) and not is_arithmetic(each)
        for arg in map(get_proper_type, each.args)
        if is_arithmetic(arg) or is_size_variable(arg)
    ]
    # Only arithmetic has several spellings.
    if any(map(is_arithmetic, spellings)) or (spellings and mentions_arithmetic(result)):
        result = _with_spellings(get_proper_type(result), spellings, translator)
    return result if expected[0] is None else _widened(get_proper_type(result), expected[0])


def _with_spellings(result: ProperType, spellings: list[ProperType], translator: Translator) -> ProperType:
    def inside(items: Sequence[Type]) -> list[Type]:
        return [_with_spellings(get_proper_type(item), spellings, translator) for item in items]

    if is_static_size(result):
        if result in spellings:
            return result
        size = translator.read_dim(result)
        rivals = [each for each in spellings if is_arithmetic(each) or is_arithmetic(result)]
        sizes = [(translator.read_dim(each), each) for each in rivals]
        equal = [each for other, each in sizes if other == size]
        if not equal and not isinstance(result, LiteralType):
            equal = [
                each for other, each in sizes if DYNAMIC not in (size, other) and not differ(size, other)
            ]
        return equal[0] if equal else result
    if isinstance(result, Instance) and result.args:
        return result.copy_modified(args=inside(result.args))
    if isinstance(result, TupleType):
        return result.copy_modified(items=inside(result.items))
    return UnionType(inside(result.items)) if isinstance(result, UnionType) else result


def _widened(result: ProperType, expected: Type) -> ProperType:
    if not isinstance(result, Instance) or is_tensor(result) or not has_size_parameters(result):
        return result
    wanted = get_proper_type(expected)
    for each in map(get_proper_type, wanted.items if isinstance(wanted, UnionType) else [wanted]):
        if isinstance(each, Instance) and each.type is result.type and len(each.args) == len(result.args):
            pairs = zip(map(get_proper_type, result.args), map(get_proper_type, each.args), strict=True)
            return result.copy_modified(args=[b if is_static_size(a) and is_int(b) else a for a, b in pairs])
    return result
