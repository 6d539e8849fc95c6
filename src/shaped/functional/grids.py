"""Grids of coordinates, sampling at them, and trading channels for space."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, i64
from shaped.functional.annotations import DT, TensorOf
from shaped.functional.operands import in_full_precision
from shaped.functional.resampling import cubic
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.elementwise import cast, keep
from shaped.shapes.dims import Dim, differ, merge, product
from shaped.shapes.requirements import (
    refusal,
    require_alike,
    require_choice,
    require_rank,
    require_size,
    require_tensor,
)
from shaped.shapes.types import TensorType


def _meshgrid_rule(*vectors: TensorType, indexing: str) -> tuple[TensorType, ...]:
    require_choice("meshgrid", "indexing", indexing, "ij", "xy")
    if not vectors:
        raise refusal("meshgrid", "there are no tensors")
    for each in vectors:
        require_rank("meshgrid", require_tensor("meshgrid", each), 0, 1)
    sizes = [product(each.shape) for each in vectors]
    shape = (*sizes[1::-1], *sizes[2:]) if indexing == "xy" else tuple(sizes)
    return tuple([TensorType(each.dtype, shape) for each in vectors])


@checked(_meshgrid_rule)
def meshgrid(*vectors: TensorOf[DT], indexing: Literal["ij", "xy"] = "ij") -> tuple[TensorOf[DT], ...]:
    """Each vector repeated over a grid that has an axis for each. `"xy"` swaps the first two axes.

    >>> [each.tolist() for each in sh.meshgrid(sh.arange(2), sh.tensor([5, 6]))]
    [[[0, 0], [1, 1]], [[5, 6], [5, 6]]]
    """
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple([vectors[axis].size for axis in axes])
    lined = [
        views.reshape(x, views.resized((1,) * len(axes), axis, x.size))
        for x, axis in zip(vectors, axes, strict=True)
    ]
    return tuple([views.broadcast(each, shape) for each in lined])


def _grid_sample_rule(x: TensorType, grid: TensorType, mode: str, padding_mode: str) -> TensorType:
    call = "grid_sample"
    require_alike(call, FLOATS, x, require_tensor(call, grid))
    require_choice(call, "mode", mode, "bilinear", "nearest", "bicubic")
    require_choice(call, "padding_mode", padding_mode, "zeros", "border", "reflection")
    require_rank(call, x, 4, 5)
    rank = len(x.shape) - 2
    if len(grid.shape) != rank + 2 or differ(grid.shape[-1], rank) or differ(grid.shape[0], x.shape[0]):
        raise refusal(call, f"the grid must be ({x.shape[0]}, {rank} spatial axes, {rank})", x, grid)
    if 0 in x.shape[2:]:
        raise refusal(call, "a spatial axis is empty", x)
    return TensorType(x.dtype, (merge(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1]))


def _folded(place: AnyTensor, size: int, padding_mode: str, align_corners: bool) -> AnyTensor:
    """A position brought inside its axis, unless what lies outside is zeros."""
    if padding_mode == "zeros":
        return place
    edge, width = (0, size - 1) if align_corners else (-0.5, size)
    if padding_mode == "reflection" and width:
        place = width - ((place - edge).abs() % (2 * width) - width).abs() + edge
    return (place <= 0).where(0, (place >= size - 1).where(size - 1, place))


def _taps(
    coordinate: AnyTensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> list[tuple[AnyTensor, AnyTensor, AnyTensor]]:
    """Along one axis, each neighbour's position, its weight, and whether it exists."""
    place = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if mode == "bicubic":
        spots = [place.detach().floor() + offset for offset in (-1, 0, 1, 2)]
        taps = [
            (_folded(at, size, padding_mode, align_corners), cubic((place - at).abs(), -0.75)) for at in spots
        ]
    else:
        place = _folded(place, size, padding_mode, align_corners)
        left = place.detach().floor()
        linear = [(left, left + 1 - place), (left + 1, place - left)]
        taps = [(place.detach().round(), place.sign() * 0 + 1)] if mode == "nearest" else linear
    return [(cast(at, i64).clamp(0, size - 1), weight, ~((at < 0) | (at > size - 1))) for at, weight in taps]


@fused(work=lambda x, grid, *_: grid.size * x.shape[1])
@in_full_precision
def _sampled(x: AnyTensor, grid: AnyTensor, *options: Any) -> AnyTensor:
    space, points = x.shape[2:], grid.flatten(1, -2)[:, None]
    by_axis = [_taps(points[..., -1 - axis], size, *options) for axis, size in enumerate(space)]
    terms = []
    for corner in itertools.product(*by_axis):
        spots, weights, exists = zip(*corner, strict=True)
        flat = reduce(operator.add, [at * math.prod(space[axis + 1 :]) for axis, at in enumerate(spots)])
        term = indexing.gather(x.flatten(2), flat, 2) * reduce(operator.mul, weights)
        terms.append(keep(reduce(operator.and_, exists), term))
    return views.reshape(reduce(operator.add, terms), (*x.shape[:2], *grid.shape[1:-1]))


@checked(_grid_sample_rule)
def grid_sample(
    x: TensorOf[DT],
    grid: TensorOf[DT],
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> TensorOf[DT]:
    """`(N, C, H, W)` read at the points of a grid of `(N, H2, W2, 2)`, or a volume likewise: `(N, C, H2, W2)`.

    A point is `(x, y)`, from -1 at the left and the top to 1 at the right and the bottom.

    >>> sh.tensor([[[[0.0, 4.0]]]]).grid_sample(sh.tensor([[[[0.25, 0.0]]]])).tolist()
    [[[[3.0]]]]
    """
    return _sampled(x, grid, mode, padding_mode, bool(align_corners))


def _shuffling(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType, factor: Dim) -> TensorType:
        require_rank(call, require_tensor(call, x), 3)
        area = require_size(call, "factor", factor, 1) * factor
        *batch, channels, height, width = x.shape
        spreads = call == "pixel_shuffle"
        for size, divisor in [(channels, area)] if spreads else [(height, factor), (width, factor)]:
            if differ(size // divisor * divisor, size):
                raise refusal(call, f"size {size} does not divide by {divisor}", x)
        if spreads:
            return TensorType(x.dtype, (*batch, channels // area, height * factor, width * factor))
        return TensorType(x.dtype, (*batch, channels * area, height // factor, width // factor))

    return rule


@checked(_shuffling("pixel_shuffle"))
def pixel_shuffle(x: TensorOf[DT], factor: int) -> TensorOf[DT]:
    """`(..., C * r * r, H, W)` as `(..., C, H * r, W * r)`, for a factor `r`.

    >>> sh.arange(4)[:, None, None].pixel_shuffle(2).tolist()
    [[[0, 1], [2, 3]]]
    """
    return x.rearrange("... (c i j) h w -> ... c (h i) (w j)", i=factor, j=factor)


@checked(_shuffling("pixel_unshuffle"))
def pixel_unshuffle(x: TensorOf[DT], factor: int) -> TensorOf[DT]:
    """The inverse of `pixel_shuffle`.

    >>> sh.ones((3, 4, 6)).pixel_unshuffle(2).shape
    (12, 2, 3)
    """
    return x.rearrange("... c (h i) (w j) -> ... (c i j) h w", i=factor, j=factor)
