"""Convolution of any spatial rank, as a contraction over sliding windows.

Inputs are `(batch, channels, *space)`. `stride`, `padding` and `dilation` have one entry per spatial axis.
"""

import math
from typing import NamedTuple

from shaped.core.composite import fused
from shaped.core.value import AnyTensor
from shaped.ops import views
from shaped.ops.contraction import PRODUCTS_PER_ELEMENT, contract
from shaped.ops.views import Sizes

_BATCH, _GROUP, _IN, _OUT, _SPACE = range(5)


class Geometry(NamedTuple):
    """How a kernel slides over its input."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int


def _labels(rank: int) -> tuple[Sizes, Sizes, Sizes]:
    """Contraction labels of the windows, the weight and the output."""
    space = range(_SPACE, _SPACE + 2 * rank)
    return (
        (_BATCH, _GROUP, _IN, *space),
        (_GROUP, _OUT, _IN, *space[1::2]),
        (_BATCH, _GROUP, _OUT, *space[::2]),
    )


def _grouped(x: AnyTensor, axis: int, groups: int) -> AnyTensor:
    return views.reshape(x, views.resized(x.shape, axis, groups, x.shape[axis] // groups))


def _ungrouped(x: AnyTensor, axis: int) -> AnyTensor:
    return views.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _patches(x: AnyTensor, kernel: Sizes, geometry: Geometry) -> AnyTensor:
    x = _grouped(views.pad(x, [(width, width) for width in geometry.padding]), 1, geometry.groups)
    for axis, steps in enumerate(zip(kernel, geometry.stride, geometry.dilation, strict=True)):
        x = views.windows(x, 3 + 2 * axis, *steps)
    return x


def _work(x: AnyTensor, weight: AnyTensor, *_: object) -> int:
    patches = x.size * math.prod(weight.shape[2:])
    return patches + patches * weight.shape[0] // PRODUCTS_PER_ELEMENT


@fused()
def _weight_gradient(x: AnyTensor, grad: AnyTensor, kernel: Sizes, geometry: Geometry) -> AnyTensor:
    patches, weight, out = _labels(len(kernel))
    grouped = contract(
        _patches(x, kernel, geometry), _grouped(grad, 1, geometry.groups), patches, out, weight
    )
    return _ungrouped(grouped, 0)


@fused(
    work=_work,
    derivative=(
        lambda grad, out, x, weight, geometry: conv_transpose(grad, weight, x.shape[2:], geometry),
        lambda grad, out, x, weight, geometry: _weight_gradient(x, grad, weight.shape[2:], geometry),
    ),
)
def conv(x: AnyTensor, weight: AnyTensor, geometry: Geometry) -> AnyTensor:
    """Cross-correlation with a weight of `(out channels, in channels / groups, *kernel)`."""
    kernel = weight.shape[2:]
    grouped = contract(
        _patches(x, kernel, geometry), _grouped(weight, 0, geometry.groups), *_labels(len(kernel))
    )
    return _ungrouped(grouped, 1)


@fused(
    work=_work,
    derivative=(
        lambda grad, out, x, weight, space, geometry: _cropped(conv(grad, weight, geometry), x.shape),
        lambda grad, out, x, weight, space, geometry: _weight_gradient(
            grad, _cropped(x, _output_shape(x, grad, weight, geometry)), weight.shape[2:], geometry
        ),
    ),
)
def conv_transpose(x: AnyTensor, weight: AnyTensor, space: Sizes, geometry: Geometry) -> AnyTensor:
    """The adjoint of `conv`, with a weight of `(in channels, out channels / groups, *kernel)`.

    `space` is the spatial shape of the result, output padding included.
    """
    stride, padding, dilation, groups = geometry
    kernel, rank = weight.shape[2:], len(space)
    patches, weights, out = _labels(rank)
    weight = _grouped(weight, 0, groups)
    if set(stride) == {1}:
        # With unit strides the adjoint is a convolution with the mirrored kernel, and builds no patches.
        before = [d * (k - 1) - p for k, p, d in zip(kernel, padding, dilation, strict=True)]
        after = [n + p - m for n, p, m in zip(space, padding, x.shape[2:], strict=True)]
        x = views.pad(x, list(zip(before, after, strict=True)))
        mirror = tuple(range(n)[:: -1 if axis > 2 else 1] for axis, n in enumerate(weight.shape))
        mirrored = views.permute(views.take_ranges(weight, mirror), (0, 2, 1, *range(3, 3 + rank)))
        x = _patches(x, kernel, geometry._replace(padding=(0,) * rank))
        return _ungrouped(contract(x, mirrored, patches, weights, out), 1)
    x = contract(_grouped(x, 1, groups), weight, out, weights, patches)
    for axis in range(rank):
        x = views.overlap_add(x, 3 + axis, space[axis] + 2 * padding[axis], stride[axis], dilation[axis])
    return _ungrouped(views.pad(x, [(-width, -width) for width in padding]), 1)


def _output_shape(like: AnyTensor, x: AnyTensor, weight: AnyTensor, geometry: Geometry) -> Sizes:
    steps = zip(x.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
    return (*like.shape[:2], *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in steps))


def _cropped(x: AnyTensor, shape: Sizes) -> AnyTensor:
    """`x` cut or zero-extended at the far end: output padding beyond the stride adds whole windows."""
    return views.pad(x, [(0, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)])
