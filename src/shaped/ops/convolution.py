"""Convolution of any spatial rank, as a contraction over sliding windows.

Inputs are `(batch, channels, *space)`. `stride`, `padding` and `dilation` have one entry per spatial axis.
"""

import math
from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple

from shaped.core.sizes import is_dynamic, present
from shaped.core.spans import counted, length, span, whole
from shaped.core.value import AnyTensor
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.contraction import PRODUCTS_PER_ELEMENT, contract
from shaped.ops.views import Sizes

_BATCH, _GROUP, _IN, _OUT, _SPACE = range(5)
# With larger strides, a transposed convolution adds up patches instead of running one kernel for each phase.
MOST_PHASES = 9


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
        (_BATCH, *space[::2], _GROUP, _OUT),
    )


def _grouped(x: AnyTensor, axis: int, groups: int) -> AnyTensor:
    return views.reshape(x, views.resized(x.shape, axis, groups, x.shape[axis] // groups))


def _ungrouped(x: AnyTensor, axis: int) -> AnyTensor:
    return views.reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _channels_last(x: AnyTensor, groups: int) -> AnyTensor:
    """`(batch, *space, groups, channels)`. Compiled products store their last axis innermost, if they can."""
    return _grouped(views.permute(x, (0, *range(2, x.ndim), 1)), x.ndim - 1, groups)


def _channels_first(x: AnyTensor) -> AnyTensor:
    rank = x.ndim - 3
    return views.permute(_ungrouped(x, rank + 1), (0, rank + 1, *range(1, rank + 1)))


def _patches(x: AnyTensor, kernel: Sizes, geometry: Geometry) -> AnyTensor:
    x = _grouped(views.pad(x, [(width, width) for width in geometry.padding]), 1, geometry.groups)
    for axis, steps in enumerate(zip(kernel, geometry.stride, geometry.dilation, strict=True)):
        x = views.windows(x, 3 + 2 * axis, *steps)
    return x


def _work(x: AnyTensor, weight: AnyTensor, *_: object) -> int:
    outputs, _, *kernel = weight._signature.shape
    patches = x.size * math.prod(kernel)
    return patches + patches * outputs // PRODUCTS_PER_ELEMENT


def _input_gradient(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, weight: AnyTensor, geometry: Geometry
) -> AnyTensor:
    return conv_transpose(grad, weight, x.shape[2:], geometry)


@fused()
def _weight_gradient(x: AnyTensor, grad: AnyTensor, kernel: Sizes, geometry: Geometry) -> AnyTensor:
    patches, weight, out = _labels(len(kernel))
    grouped = contract(
        _patches(x, kernel, geometry), _channels_last(grad, geometry.groups), patches, out, weight
    )
    return _ungrouped(grouped, 0)


@fused(
    work=_work,
    derivative=(
        _input_gradient,
        lambda grad, out, x, weight, geometry: _weight_gradient(x, grad, weight.shape[2:], geometry),
    ),
)
def conv(x: AnyTensor, weight: AnyTensor, geometry: Geometry) -> AnyTensor:
    """Cross-correlation with a weight of `(out channels, in channels / groups, *kernel)`."""
    kernel = weight.shape[2:]
    grouped = contract(
        _patches(x, kernel, geometry), _grouped(weight, 0, geometry.groups), *_labels(len(kernel))
    )
    return _channels_first(grouped)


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
    overlaps = any(size > step for size, step in zip(kernel, stride, strict=True))
    if set(stride) == {1} or (overlaps and math.prod(stride) <= MOST_PHASES):
        return _by_phases(x, weight, space, geometry)
    x = contract(_channels_last(x, groups), weight, out, weights, patches)
    for axis in range(rank):
        x = views.overlap_add(x, 3 + axis, space[axis] + 2 * padding[axis], stride[axis], dilation[axis])
    return _ungrouped(views.pad(x, [(-width, -width) for width in padding]), 1)


class _Phase(NamedTuple):
    """On one axis: results that are a stride apart, the taps that reach them, and the inputs that those read."""

    results: range
    taps: range
    inputs: range
    dilation: int


def _phases(extent: int, size: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    phases, common = [], math.gcd(stride, dilation)
    for start in range(stride if extent >= stride else extent):
        reaching = [tap for tap in range(size) if not (start + padding - tap * dilation) % stride]
        if reaching:
            results, taps = span(start, extent, stride), range(reaching[-1], -1, -stride // common)
            first, apart = (start + padding - taps[0] * dilation) // stride, dilation // common
            phases.append(
                _Phase(results, taps, counted(first, length(results) + apart * (len(taps) - 1)), apart)
            )
    return phases


def _overhang(phases: list[_Phase], size: int) -> int:
    """How far they read beyond the input. With dynamic sizes it is a bound, which holds for odd and even ones."""
    reaches = [phase.inputs.stop - size for phase in phases]
    if not is_dynamic(*reaches):
        return max(reaches)
    bound = max(0, *map(present, reaches)) + 1
    return bound if all(each <= bound for each in reaches) else max(reaches)


def _by_phases(x: AnyTensor, weight: AnyTensor, space: Sizes, geometry: Geometry) -> AnyTensor:
    """A transposed convolution as plain ones with mirrored taps, whose results interleave."""
    rank, shape = len(space), (x.shape[0], weight.shape[0] * weight.shape[2], *space)
    by_axis = [_phases(*each) for each in zip(space, weight.shape[3:], *geometry[:3], strict=True)]
    if not all(by_axis):
        return views.filled(x, 0, shape)
    before = [-min(phase.inputs.start for phase in own) for own in by_axis]
    after = [_overhang(own, n) for own, n in zip(by_axis, x.shape[2:], strict=True)]
    x = views.pad(x, [(max(0, a), max(0, b)) for a, b in zip(before, after, strict=True)])
    weight = views.permute(weight, (0, 2, 1, *range(3, 3 + rank)))

    def part(phases: tuple[_Phase, ...]) -> AnyTensor:
        results, taps, inputs, dilation = zip(*phases, strict=True)
        read = [counted(r.start + max(0, by), length(r)) for r, by in zip(inputs, before, strict=True)]
        plain = Geometry((1,) * rank, (0,) * rank, dilation, geometry.groups)
        patches = _patches(
            views.take_ranges(x, (*map(whole, x.shape[:2]), *read)), tuple(map(len, taps)), plain
        )
        made = contract(
            patches, views.take_ranges(weight, (*map(whole, weight.shape[:3]), *taps)), *_labels(rank)
        )
        return views.place(_channels_first(made), shape, (*map(whole, shape[:2]), *results))

    return reduce(add, map(part, product(*by_axis)))


def _output_shape(like: AnyTensor, x: AnyTensor, weight: AnyTensor, geometry: Geometry) -> Sizes:
    steps = zip(x.shape[2:], weight.shape[2:], *geometry[:3], strict=True)
    return (*like.shape[:2], *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in steps))


def _cropped(x: AnyTensor, shape: Sizes) -> AnyTensor:
    """`x` cut or zero-extended at the far end: output padding beyond the stride adds whole windows."""
    return views.pad(x, [(0, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)])
