"""Pools. An input is `(batch, channels, *space)`, or has no batch axis. Ties share the gradient equally."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic, same
from shaped.core.spans import whole
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, NUMBERS, value_range
from shaped.functional.annotations import DT, PerAxis, RulePerAxis, RuleShape, TensorOf
from shaped.functional.operands import each_axis, in_full_precision
from shaped.functional.reduction import average
from shaped.graph.checked import checked, planned
from shaped.graph.composite import fused
from shaped.ops import indexing, reduction, views
from shaped.ops.elementwise import cast, keep
from shaped.ops.views import Sizes
from shaped.shapes import rules
from shaped.shapes.requirements import below, refusal, require_rank, require_tensor
from shaped.shapes.types import TensorType
from shaped.shapes.windows import per_axis, span, window_count


class _Slide(NamedTuple):
    """The windows of one axis. `overhang` is how far the last one reaches beyond the padding."""

    size: int
    stride: int
    dilation: int
    padding: int
    overhang: int


@planned
def _slides(
    call: str,
    x: Signature,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> tuple[_Slide, ...]:
    rank = int(call[-2])
    dilated = () if call.startswith("avg") else (dilation,)
    counts = getattr(rules, call)(x, kernel, stride, padding, *dilated, ceil_mode).shape[-rank:]
    settings = [
        each_axis(each, rank) for each in (kernel, kernel if stride is None else stride, dilation, padding)
    ]
    return tuple(
        _Slide(k, s, d, p, max(0, (count - 1) * s + d * (k - 1) + 1 - n - 2 * p))
        for n, count, k, s, d, p in zip(x.shape[-rank:], counts, *settings, strict=True)
    )


def _windows(x: AnyTensor, slides: tuple[_Slide, ...], fill: float) -> tuple[AnyTensor, Sizes]:
    """`x` with each spatial axis as `(count, size)`, and which axes lie within a window."""
    first = x.ndim - len(slides)
    x = views.pad(x, [(slide.padding, slide.padding + slide.overhang) for slide in slides], fill)
    # With what no window reaches cut off first, the gradient is padded once and not for each axis.
    reaches = [span(slide.size, slide.dilation) for slide in slides]
    ends = [
        (n - r) // s.stride * s.stride + r for n, r, s in zip(x.shape[first:], reaches, slides, strict=True)
    ]
    if not same(reached := (*x.shape[:first], *ends), x.shape):
        x = views.take_ranges(x, tuple(map(whole, reached)))
    for axis, slide in enumerate(slides):
        x = views.windows(x, first + 2 * axis, slide.size, slide.stride, slide.dilation)
    return x, tuple(range(first + 1, x.ndim, 2))


@fused()
def _greatest(x: AnyTensor, slides: tuple[_Slide, ...]) -> AnyTensor:
    return reduction.maximum(*_windows(x, slides, value_range(x.dtype)[0]))


@fused()
def _least(x: AnyTensor, slides: tuple[_Slide, ...]) -> AnyTensor:
    return reduction.minimum(*_windows(x, slides, value_range(x.dtype)[1]))


@fused()
@in_full_precision
def _averaged(x: AnyTensor, slides: tuple[_Slide, ...], count_padding: bool) -> AnyTensor:
    total = reduction.total(*_windows(x, slides, 0))
    if not any(slide.overhang or (slide.padding and not count_padding) for slide in slides):
        return total / math.prod(slide.size for slide in slides)
    space = x.shape[-len(slides) :]
    if count_padding:
        space = tuple(n + 2 * slide.padding for n, slide in zip(space, slides, strict=True))
        slides = tuple(slide._replace(padding=0) for slide in slides)
    return total / reduction.total(*_windows(views.filled(x, 1, space), slides, 0))


def _binned(x: AnyTensor, axis: int, count: int, greatest: bool) -> AnyTensor:
    """One axis pooled into bins, of which bin `i` runs from `floor(i*n/count)` to `ceil((i+1)*n/count)`."""
    size = x.shape[axis]
    longest, tail = -(-size // count) + 1, (1,) * (x.ndim - axis - 1)
    which = views.reshape(views.iota(count, x.device), (count, 1, *tail))
    start, end = which * size // count, (which * size + (size + count - 1)) // count
    positions = start + views.reshape(views.iota(longest, x.device), (1, longest, *tail))
    index = views.reshape(positions.minimum(end - 1), views.resized((1,) * x.ndim, axis, positions.size))
    bins = views.reshape(indexing.gather(x, index, axis), views.resized(x.shape, axis, count, longest))
    if greatest:
        return reduction.maximum((positions < end).where(bins, value_range(x.dtype)[0]), (axis + 1,))
    return reduction.total(keep(positions < end, bins) / cast(end - start, x.dtype), (axis + 1,))


@fused()
@in_full_precision
def _adapted(x: AnyTensor, counts: Sizes, greatest: bool) -> AnyTensor:
    first = x.ndim - len(counts)
    pairs = list(zip(x.shape[first:], counts, strict=True))
    if any(is_dynamic(size % count) or size % count for size, count in pairs):
        for axis, count in enumerate(counts, first):
            x = _binned(x, axis, count, greatest)
        return x
    bins = views.reshape(x, (*x.shape[:first], *[n for size, count in pairs for n in (count, size // count)]))
    return (reduction.maximum if greatest else average)(bins, tuple(range(first + 1, bins.ndim, 2)), False)


def _space(call: str, rank: int, x: TensorType) -> RuleShape:
    require_rank(call, require_tensor(call, x, FLOATS if "avg" in call else NUMBERS), rank + 1, rank + 2)
    if 0 in x.shape[-rank:]:
        raise refusal(call, "a spatial axis is empty", x)
    return x.shape[-rank:]


def _sliding(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        kernel_size: RulePerAxis,
        stride: RulePerAxis | None,
        padding: RulePerAxis,
        dilation: RulePerAxis,
        ceil_mode: bool,
    ) -> TensorType:
        counts = []
        for size, kernel, step, margin, gap in zip(
            _space(call, rank, x),
            per_axis(call, "kernel_size", kernel_size, rank),
            per_axis(call, "stride", kernel_size if stride is None else stride, rank),
            per_axis(call, "padding", padding, rank, 0),
            per_axis(call, "dilation", dilation, rank),
            strict=True,
        ):
            if below(kernel, 2 * margin):
                raise refusal(call, f"padding {margin} is more than half of the kernel size {kernel}", x)
            counts.append(window_count(call, x, size, span(kernel, gap), step, margin, ceil_mode))
        return TensorType(x.dtype, (*x.shape[:-rank], *counts))

    return rule


@checked(_sliding("max_pool1d", 1))
def max_pool1d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorOf[DT]:
    """The greatest element of each window. The stride is the kernel size unless it is given.

    >>> sh.tensor([[1.0, 2.0, 3.0, 4.0]]).max_pool1d(2).tolist()
    [[2.0, 4.0]]
    """
    return _greatest(x, _slides("max_pool1d", x, kernel_size, stride, padding, dilation, ceil_mode))


@checked(_sliding("max_pool2d", 2))
def max_pool2d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorOf[DT]:
    """The greatest element of each window. The stride is the kernel size unless it is given.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).max_pool2d(2).tolist()
    [[[4.0]]]
    """
    return _greatest(x, _slides("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode))


@checked(_sliding("max_pool3d", 3))
def max_pool3d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorOf[DT]:
    """`max_pool2d` for `(N, C, D, H, W)`.

    >>> sh.ones((8, 3, 4, 4, 6)).max_pool3d(2).shape
    (8, 3, 2, 2, 3)
    """
    return _greatest(x, _slides("max_pool3d", x, kernel_size, stride, padding, dilation, ceil_mode))


@checked(_sliding("min_pool2d", 2))
def min_pool2d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> TensorOf[DT]:
    """The least element of each window. The stride is the kernel size unless it is given.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).min_pool2d(2).tolist()
    [[[1.0]]]
    """
    return _least(x, _slides("min_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode))


def _averaging(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        kernel_size: RulePerAxis,
        stride: RulePerAxis | None,
        padding: RulePerAxis,
        ceil_mode: bool,
    ) -> TensorType:
        return _sliding(call, rank)(x, kernel_size, stride, padding, 1, ceil_mode)

    return rule


@checked(_averaging("avg_pool1d", 1))
def avg_pool1d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TensorOf[DT]:
    """The mean of each window. The stride is the kernel size unless it is given.

    >>> sh.tensor([[1.0, 2.0, 3.0, 4.0]]).avg_pool1d(2).tolist()
    [[1.5, 3.5]]
    """
    slides = _slides("avg_pool1d", x, kernel_size, stride, padding, 1, ceil_mode)
    return _averaged(x, slides, bool(count_include_pad))


@checked(_averaging("avg_pool2d", 2))
def avg_pool2d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TensorOf[DT]:
    """The mean of each window. The stride is the kernel size unless it is given.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).avg_pool2d(2).tolist()
    [[[2.5]]]
    """
    slides = _slides("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    return _averaged(x, slides, bool(count_include_pad))


@checked(_averaging("avg_pool3d", 3))
def avg_pool3d(
    x: TensorOf[DT],
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TensorOf[DT]:
    """`avg_pool2d` for `(N, C, D, H, W)`.

    >>> sh.ones((8, 3, 4, 4, 6)).avg_pool3d(2).shape
    (8, 3, 2, 2, 3)
    """
    slides = _slides("avg_pool3d", x, kernel_size, stride, padding, 1, ceil_mode)
    return _averaged(x, slides, bool(count_include_pad))


def _adaptive(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(x: TensorType, output_size: RulePerAxis) -> TensorType:
        _space(call, rank, x)
        return TensorType(x.dtype, (*x.shape[:-rank], *per_axis(call, "output_size", output_size, rank)))

    return rule


@checked(_adaptive("adaptive_avg_pool2d", 2))
def adaptive_avg_pool2d(x: TensorOf[DT], output_size: PerAxis) -> TensorOf[DT]:
    """The mean of each window, with windows chosen to give `output_size`.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).adaptive_avg_pool2d((1, 2)).tolist()
    [[[2.0, 3.0]]]
    """
    return _adapted(x, each_axis(output_size, 2), False)


@checked(_adaptive("adaptive_avg_pool3d", 3))
def adaptive_avg_pool3d(x: TensorOf[DT], output_size: PerAxis) -> TensorOf[DT]:
    """`adaptive_avg_pool2d` for `(N, C, D, H, W)`.

    >>> sh.ones((8, 3, 4, 4, 6)).adaptive_avg_pool3d((2, 2, 3)).shape
    (8, 3, 2, 2, 3)
    """
    return _adapted(x, each_axis(output_size, 3), False)


@checked(_adaptive("adaptive_max_pool2d", 2))
def adaptive_max_pool2d(x: TensorOf[DT], output_size: PerAxis) -> TensorOf[DT]:
    """The greatest element of each window, with windows chosen to give `output_size`.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).adaptive_max_pool2d((1, 2)).tolist()
    [[[3.0, 4.0]]]
    """
    return _adapted(x, each_axis(output_size, 2), True)


@checked(_adaptive("adaptive_max_pool3d", 3))
def adaptive_max_pool3d(x: TensorOf[DT], output_size: PerAxis) -> TensorOf[DT]:
    """`adaptive_max_pool2d` for `(N, C, D, H, W)`.

    >>> sh.ones((8, 3, 4, 4, 6)).adaptive_max_pool3d((2, 2, 3)).shape
    (8, 3, 2, 2, 3)
    """
    return _adapted(x, each_axis(output_size, 3), True)


def _global(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType) -> TensorType:
        _space(call, 2, x)
        return TensorType(x.dtype, x.shape[:-2])

    return rule


@checked(_global("global_avg_pool2d"))
def global_avg_pool2d(x: TensorOf[DT]) -> TensorOf[DT]:
    """The mean of each channel: `(N, C, H, W)` gives `(N, C)`.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).global_avg_pool2d().tolist()
    [2.5]
    """
    return x.mean((-2, -1))


@checked(_global("global_max_pool2d"))
def global_max_pool2d(x: TensorOf[DT]) -> TensorOf[DT]:
    """The greatest element of each channel: `(N, C, H, W)` gives `(N, C)`.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).global_max_pool2d().tolist()
    [4.0]
    """
    return x.max((-2, -1))


@checked(_global("global_min_pool2d"))
def global_min_pool2d(x: TensorOf[DT]) -> TensorOf[DT]:
    """The least element of each channel: `(N, C, H, W)` gives `(N, C)`.

    >>> sh.tensor([[[1.0, 2.0], [3.0, 4.0]]]).global_min_pool2d().tolist()
    [1.0]
    """
    return x.min((-2, -1))
