"""Compares a call's result with the annotation that it is returned or assigned under.

mypy would reject the same programs, but in terms of `Literal` and `Mul` rather than shapes.
"""

from mypy.subtypes import is_subtype
from mypy.types import Instance, Type, get_proper_type

from shaped.errors import DTypeError, ShapeError
from shaped.mypy import names
from shaped.mypy.translation import Translator
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.solving import Expectation, Solution, Variadic


def conformed(result: Type, annotation: Type, translator: Translator) -> Type:
    """`result`, or `annotation` if they differ only in spelling. Raises if the tensors do not agree."""
    wanted, given = get_proper_type(annotation), get_proper_type(result)
    if not (isinstance(wanted, Instance) and isinstance(given, Instance)):
        return result
    if {wanted.type.fullname, given.type.fullname} != {names.TENSOR} or is_subtype(given, wanted):
        return result
    required, found = translator.read_tensor(wanted), translator.read_tensor(given)
    named = [
        each for each in (required.dtype, found.dtype) if not isinstance(each, DTypeVariable) or each.name
    ]
    if len(set(named)) > 1:
        raise DTypeError(f"the result must be {required.dtype!r}, not {found.dtype!r}")
    Solution(lambda _: False).solve([Expectation("the result", required.shape, found.shape)])
    for size, known in zip(required.shape, found.shape, strict=False):
        if (
            known is DYNAMIC
            and size is not DYNAMIC
            and not (translator.gradual or isinstance(size, Variadic))
        ):
            raise ShapeError(
                f"the result must be {required.shape}, not {found.shape}: "
                "a size is known only at run time; use .checked[...]()"
            )
    return annotation
