"""The equations of `einsum`."""

import string
from collections.abc import Sequence
from dataclasses import dataclass

from shaped.shapes.dims import Dim, Dims, differ, merge
from shaped.shapes.requirements import kind_of, refusal
from shaped.shapes.types import TensorType

LONGEST_EQUATION = 512
MOST_OPERANDS = 16

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Equation:
    """A label for each axis of the operands and the result. Those of `...` are `.0`, `.1` from its end."""

    inputs: tuple[Labels, ...]
    output: Labels
    sizes: dict[str, Dim]

    @property
    def shape(self) -> Dims:
        return tuple(self.sizes[label] for label in self.output)


def read_equation(equation: object, operands: Sequence[TensorType]) -> Equation:
    """Parse an equation and check it against its operands."""
    if not isinstance(equation, str):
        raise TypeError(
            f"cannot call einsum with {kind_of(equation)} first: it takes the equation, then tensors"
        )
    if len(equation) > LONGEST_EQUATION or len(operands) > MOST_OPERANDS:
        raise refusal("einsum", f"the limits are {LONGEST_EQUATION} characters and {MOST_OPERANDS} operands")
    call = f"einsum {equation!r}"
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise refusal(call, f"it names {len(terms)} operands, and got {len(operands)}", *operands)
    inputs = []
    sizes: dict[str, Dim] = {}
    for term, x in zip(terms, operands, strict=True):
        labels = _labels(call, term, len(x.shape) - len(term.replace("...", "")))
        if len(labels) != len(x.shape):
            raise refusal(call, f"{term!r} does not fit rank {len(x.shape)}", *operands)
        for label, size in zip(labels, x.shape, strict=True):
            earlier = sizes.get(label, size)
            if label[0] == "." and 1 in (earlier, size):
                sizes[label] = size if earlier == 1 else earlier
            elif differ(earlier, size):
                name = "an axis of ..." if label[0] == "." else label
                raise refusal(call, f"{name} is both {earlier} and {size}", *operands)
            else:
                sizes[label] = merge(earlier, size)
        inputs.append(labels)
    if not arrow:
        right = "..." + "".join(
            sorted(label for label in sizes if left.count(label) == 1 and label[0] != ".")
        )
    output = _labels(call, right, sum(label[0] == "." for label in sizes))
    for label in output:
        if label not in sizes or output.count(label) > 1:
            cause = "twice" if label in sizes else "and no operand has it"
            raise refusal(call, f"the result has {label} {cause}", *operands)
    return Equation(tuple(inputs), output, sizes)


def _labels(call: str, term: str, dotted: int) -> Labels:
    before, dots, after = term.partition("...")
    for character in before + after:
        if character not in string.ascii_letters:
            raise refusal(call, f"{character!r} in {term!r} is not a letter, or part of one ...")
    return (*before, *(f".{back}" for back in range(dotted if dots else 0)[::-1]), *after)
