"""Ops that are described by a string of axis names."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any, NamedTuple, overload

from shaped.core.signature import Signature
from shaped.core.sizes import same, typical
from shaped.core.value import AnyTensor
from shaped.dtypes import NUMBERS, DType, total_dtype
from shaped.functional.annotations import DT, Narrow, TensorOf, Wide
from shaped.graph.checked import planned
from shaped.ops import reduction, views
from shaped.ops.contraction import contract
from shaped.ops.elementwise import cast
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim
from shaped.shapes.equations import read_equation
from shaped.shapes.patterns import read_pattern
from shaped.shapes.requirements import require_alike, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType


class _Labelled(NamedTuple):
    tensor: AnyTensor
    labels: Sizes


@planned
def _numbered(equation: str, *operands: Signature) -> tuple[list[Sizes], Sizes, Any, type[DType]]:
    """The labels of the operands and of the result as numbers, the size of each label, and the result's dtype."""
    dtype = _einsum_rule(equation, *operands).dtype
    read = read_equation(equation, operands)
    number = list(read.sizes).index
    return (
        [tuple(map(number, each)) for each in read.inputs],
        tuple(map(number, read.output)),
        [*read.sizes.values()],
        dtype,
    )


def _ordered(x: _Labelled, labels: Sizes) -> AnyTensor:
    return (
        x.tensor._snapshot()
        if labels == x.labels
        else views.permute(x.tensor, tuple(map(x.labels.index, labels)))
    )


def _distinct(tensor: AnyTensor, labels: Sizes, sizes: list[int]) -> _Labelled:
    """An operand without the axes that it broadcasts over, and on its diagonal where a label repeats."""
    labels = tuple(
        [
            label
            for label, n in zip(labels, tensor.shape, strict=True)
            if same(n, sizes[label]) or (not same(n, 1) and n == sizes[label])
        ]
    )
    tensor = views.reshape(tensor, tuple([sizes[label] for label in labels]))
    while repeated := [label for label in labels if labels.count(label) > 1]:
        size = sizes[repeated[0]]
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        rest = [axis for axis in range(len(labels)) if axis not in pair]
        moved = views.permute(tensor, (*rest, *pair))
        tensor = views.narrow(
            views.reshape(moved, (*moved.shape[:-2], size**2)), len(rest), range(0, size**2, size + 1)
        )
        labels = (*(labels[axis] for axis in rest), repeated[0])
    return _Labelled(tensor, labels)


def _summed(x: _Labelled, wanted: set[int]) -> _Labelled:
    axes = tuple([axis for axis, label in enumerate(x.labels) if label not in wanted])
    if not axes:
        return x
    return _Labelled(reduction.total(x.tensor, axes), tuple([label for label in x.labels if label in wanted]))


def _needed(terms: list[_Labelled], output: Sizes, *without: int) -> set[int]:
    return set(output).union(*[term.labels for i, term in enumerate(terms) if i not in without])


def _einsum_rule(equation: str, *operands: TensorType) -> TensorType:
    tensors = [require_tensor("einsum", each) for each in operands]
    read = read_equation(equation, tensors)
    dtype = require_alike("einsum", NUMBERS, *tensors)
    only_moves = len(tensors) == 1 and set(read.output) == set(read.sizes)
    return TensorType(dtype if only_moves else total_dtype(dtype), read.shape)


@overload
def einsum(equation: str, *operands: TensorOf[Wide]) -> TensorOf[Wide]: ...
@overload
def einsum(equation: str, *operands: TensorOf[Narrow]) -> TensorOf[Any]: ...
@overload
def einsum(equation: str, *operands: TensorOf[DT]) -> TensorOf[DT]: ...
@shape_rule(_einsum_rule)
def einsum(equation: str, *operands: TensorOf[Any]) -> TensorOf[Any]:
    """Products summed over the labels that the result lacks. The cheapest pair is multiplied first.

    Integers narrower than 64 bits give i64, unless the equation only moves elements.

    >>> a = sh.tensor([[1, 2], [3, 4]])
    >>> sh.einsum("ij,jk->ik", a, a).tolist(), sh.einsum("ii", a).item()
    ([[7, 10], [15, 22]], 5)
    """
    inputs, output, sizes, dtype = _numbered(equation, *operands)
    terms = [_distinct(cast(x, dtype), labels, sizes) for x, labels in zip(operands, inputs, strict=True)]
    terms = [_summed(term, _needed(terms, output, i)) for i, term in enumerate(terms)]

    def products(pair: tuple[int, int]) -> int:
        return math.prod(typical(sizes[label]) for label in {*terms[pair[0]].labels, *terms[pair[1]].labels})

    while len(terms) > 2:
        i, j = min(combinations(range(len(terms)), 2), key=products)
        labels = tuple(sorted(_needed(terms, output, i, j) & {*terms[i].labels, *terms[j].labels}))
        second, first = terms.pop(j), terms.pop(i)
        terms.append(
            _Labelled(contract(first.tensor, second.tensor, first.labels, second.labels, labels), labels)
        )
    if len(terms) == 1:
        return _ordered(terms[0], output)
    return contract(terms[0].tensor, terms[1].tensor, terms[0].labels, terms[1].labels, output)


@planned
def _steps(x: Signature, pattern: str, *sizes: tuple[str, int]) -> Any:
    return read_pattern(require_tensor("rearrange", x), pattern, dict(sizes))


def _rearrange_rule(x: TensorType, pattern: str, /, **sizes: Dim) -> TensorType:
    shape = read_pattern(require_tensor("rearrange", x), pattern, sizes).shape
    return TensorType(x.dtype, shape)


@shape_rule(_rearrange_rule)
def rearrange(x: TensorOf[DT], pattern: str, /, **sizes: int) -> TensorOf[DT]:
    """Axes split, permuted and merged by name, as in einops. `sizes` gives those that a split needs.

    >>> sh.zeros((2, 5, 12)).rearrange("b t (h k) -> b h t k", h=3).shape
    (2, 3, 5, 4)
    """
    steps = _steps(x, pattern, *sizes.items())
    return views.reshape(views.permute(views.reshape(x, steps.split), steps.order), steps.shape)
