"""Shows shapes to people."""

from functools import reduce

from shaped.analysis.probing import parts
from shaped.analysis.values import Run, StaticTensor, Value, is_dim
from shaped.shapes.dims import DYNAMIC, Symbolic, has_plain
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.polynomials import Atom, Monomial, Polynomial, Variable
from shaped.shapes.solving import UNKNOWN_RANK, Variadic, show_pattern

_MOST_SHOWN = 3


def describe(value: Value) -> str:
    """`f32 (B, 3*D)`, and for a tuple the same of each tensor in it."""
    if isinstance(value, StaticTensor):
        return f"{value.dtype!r} {show_pattern(value.shape)}"
    if isinstance(value, Run):
        return f"{value.count} of {shown}" if (shown := describe(value.item)) else ""
    if isinstance(value, tuple | list):
        return ", ".join(filter(None, (describe(each) for each in value if not is_dim(each))))
    return str(value) if is_dim(value) else ""


def is_lost(value: Value) -> bool:
    """Whether a tensor in it has an unknown rank, or a size with not even a symbol."""
    tensors = (each for each in parts(value) if isinstance(each, StaticTensor))
    return any(UNKNOWN_RANK in each.shape or DYNAMIC in each.shape for each in tensors)


def summarise(seen: list[tuple[bool, Value]]) -> tuple[str, bool]:
    """What to show for an expression, and whether its shape was lost.

    The shapes that hold for every caller are preferred to those of particular calls.
    """
    own, called = ([value for at_root, value in seen if at_root is wanted] for wanted in (True, False))
    known = own if own and not any(map(is_lost, own)) else [each for each in called if not is_lost(each)]
    shown = list(dict.fromkeys(map(describe, known or own or called)))
    return " or ".join(shown[:_MOST_SHOWN] + ["..."] * (len(shown) > _MOST_SHOWN)), not known


def as_type(value: Value) -> str:
    """A tensor or a size as mypy spells its type, or "" for any other value."""
    if isinstance(value, StaticTensor):
        dtype = (
            (value.dtype.name or "Any")
            if isinstance(value.dtype, DTypeVariable)
            else f"shaped.dtypes.{value.dtype}"
        )
        return f"shaped.tensors.Tensor[{', '.join([dtype, *map(as_type, value.shape)])}]"
    if isinstance(value, Variadic):
        return f"*{value.name or 'tuple[Any, ...]'}"
    if isinstance(value, Symbolic):
        return "int" if value.polynomial is None or has_plain(value) else _sum(value.polynomial)
    if isinstance(value, tuple) and value and all(items := list(map(as_type, value))):
        return f"tuple[{', '.join(items)}]"
    return f"Literal[{value}]" if is_dim(value) else ""


def _sum(polynomial: Polynomial) -> str:
    total = ""
    for monomial, coefficient in sorted(polynomial, key=lambda term: term[1] < 0):
        term = _product(monomial, abs(coefficient))
        if total or coefficient < 0:
            term = f"{'Add' if coefficient > 0 else 'Sub'}[{total or as_type(0)}, {term}]"
        total = term
    return total or as_type(0)


def _product(monomial: Monomial, coefficient: int) -> str:
    factors = [as_type(coefficient)] * (coefficient != 1 or not monomial) + list(map(_factor, monomial))
    return reduce("Mul[{}, {}]".format, factors)


def _factor(atom: Atom) -> str:
    return atom.name if isinstance(atom, Variable) else "Div[{}, {}]".format(*map(_sum, atom))
