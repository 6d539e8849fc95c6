"""Upsampling and downsampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from shaped.core.device import Device
from shaped.core.signature import Signature
from shaped.core.sizes import divides, same
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, FLOATS, f32, f64, i64
from shaped.functional.annotations import DT, PerAxis, RulePerAxis, TensorOf
from shaped.functional.operands import in_full_precision
from shaped.graph.checked import planned
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.contraction import contract
from shaped.ops.elementwise import cast, keep, plain_number
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic
from shaped.shapes.requirements import (
    Scalar,
    below,
    refusal,
    require_choice,
    require_number,
    require_rank,
    require_tensor,
)
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType
from shaped.shapes.windows import per_axis


class _Grid(NamedTuple):
    """Where the `samples` new elements of an axis lie among its `size` old ones: at `i * step + start`."""

    axis: int
    size: int
    samples: int
    # The step, if a factor fixes it.
    scale: float | None
    # 1 if the first and last elements of both grids coincide.
    inset: int
    is_centred: bool

    @property
    def step(self) -> float:
        if self.scale is not None:
            return self.scale
        return (self.size - self.inset) / (self.samples - self.inset) if self.samples > self.inset else 0

    @property
    def start(self) -> float:
        return self.step / 2 - 0.5 if self.is_centred else 0


@planned
def _grids(
    x: Signature, size: PerAxis | None, factor: Any, mode: str, align_corners: bool, antialias: bool
) -> tuple[_Grid, ...]:
    shape: Any = _interpolate_rule(x, size, factor, mode, align_corners, antialias).shape
    grids = []
    for axis in range(2, len(shape)):
        old, new = x.shape[axis], shape[axis]
        own = factor[axis - 2] if isinstance(factor, Sequence) else factor
        scale = None if own is None or align_corners else 1 / own
        # With a size that is given, equal sizes need no special case.
        shifts = mode == "bicubic" and not antialias and scale not in (None, 1)
        if shifts or (not same(old, new) and (own is None or old != new)):
            grids.append(
                _Grid(axis, old, new, scale, int(align_corners), not align_corners and mode != "nearest")
            )
    return tuple(grids)


def _taken(x: AnyTensor, positions: AnyTensor, axis: int) -> AnyTensor:
    return indexing.gather(
        x, views.reshape(positions, views.resized((1,) * x.ndim, axis, positions.size)), axis
    )


def _work(x: AnyTensor, grids: tuple[_Grid, ...]) -> int:
    work = x.size
    for grid in grids:
        work = work // grid.size * max(grid.size, grid.samples)
    return work


def _repeats(grid: _Grid) -> int | None:
    """How many times over each element is taken, if that is the same for all."""
    if grid.scale is None:
        return grid.samples // grid.size if divides(grid.size, grid.samples) else None
    count = round(1 / grid.scale)
    return count if count and grid.scale == 1 / count and grid.samples == grid.size * count else None


@fused(work=_work)
def _nearest(x: AnyTensor, grids: tuple[_Grid, ...]) -> AnyTensor:
    repeats = {grid.axis: count for grid in grids if (count := _repeats(grid)) is not None}
    if len(repeats) == len(grids):
        pairs = [(size, repeats.get(axis, 1)) for axis, size in enumerate(x.shape)]
        spread = views.reshape(x, tuple(n for size, _ in pairs for n in (size, 1)))
        repeated = views.broadcast(spread, tuple(n for pair in pairs for n in pair))
        return views.reshape(repeated, tuple(size * count for size, count in pairs))
    for grid in grids:
        # PyTorch finds these in f32, and a position that falls on a border must round the same way.
        positions = cast(cast(views.iota(grid.samples, x.device), f32) * grid.step, i64)
        x = _taken(x, positions.minimum(grid.size - 1), grid.axis)
    return x


def _neighbours(grid: _Grid, device: Device) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """The old positions on either side of each new one, and the weight of the second."""
    place = (cast(views.iota(grid.samples, device), f64) * grid.step + grid.start).clamp(0, grid.size - 1)
    left = cast(place, i64)
    return left, (left + 1).minimum(grid.size - 1), place - place.floor()


@fused(work=_work)
@in_full_precision
def _blended_gradient(grad: AnyTensor, grids: tuple[_Grid, ...]) -> AnyTensor:
    """A product with the matrix of weights, which is much faster than scattering."""
    labels = tuple(range(grad.ndim))
    for grid in grids:
        left, right, share = (each[:, None] for each in _neighbours(grid, grad.device))
        old = views.iota(grid.size, grad.device)[None, :]
        weights = cast(keep(left == old, 1 - share) + keep(right == old, share), grad.dtype)
        grad = contract(
            grad, weights, labels, (grid.axis, grad.ndim), views.resized(labels, grid.axis, grad.ndim)
        )
    return grad


@fused(work=_work, derivative=lambda grad, out, x, grids: _blended_gradient(grad, grids))
@in_full_precision
def _blended(x: AnyTensor, grids: tuple[_Grid, ...]) -> AnyTensor:
    for grid in reversed(grids):
        left, right, share = _neighbours(grid, x.device)
        share = views.reshape(cast(share, x.dtype), views.resized((1,) * x.ndim, grid.axis, grid.samples))
        x = _taken(x, left, grid.axis) * (1 - share) + _taken(x, right, grid.axis) * share
    return x


def cubic(distance: AnyTensor, slope: float) -> AnyTensor:
    """Keys' interpolation kernel, with that slope at distance 1."""
    near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return (distance < 1).where(near, keep(distance < 2, far))


def _taps(grid: _Grid, is_cubic: bool, antialias: bool, device: Device) -> tuple[AnyTensor, AnyTensor]:
    """The old positions that each new one is made of, and their weights, both `(samples, taps)`."""
    stretch = max(1, grid.step) if antialias else 1
    reach, start = stretch * (2 if is_cubic else 1), grid.step / 2 - 0.5 if antialias else grid.start
    place = cast(views.iota(grid.samples, device), f64)[:, None] * grid.step + start
    old = cast((place - reach).floor(), i64) + 1 + views.iota(math.ceil(2 * reach), device)[None, :]
    distance = (cast(old, f64) - place).abs() / stretch
    weights = cubic(distance, -0.5 if antialias else -0.75) if is_cubic else (1 - distance).relu()
    if antialias:
        weights = keep((old >= 0) & (old < grid.size), weights)
        weights = weights / weights.sum(1, True)
    return old.clamp(0, grid.size - 1), weights


@fused(work=lambda x, grids, *_: 4 * _work(x, grids))
@in_full_precision
def _filtered(x: AnyTensor, grids: tuple[_Grid, ...], is_cubic: bool, antialias: bool) -> AnyTensor:
    for grid in reversed(grids):
        old, weights = _taps(grid, is_cubic, antialias, x.device)
        taken = _taken(x, old, grid.axis).unflatten(grid.axis, old.shape)
        weights = views.reshape(cast(weights, x.dtype), views.resized((1,) * x.ndim, grid.axis, *old.shape))
        x = (taken * weights).sum(grid.axis + 1)
    return x


_RANKS = {"nearest": (3, 5), "linear": (3, 3), "bilinear": (4, 4), "bicubic": (4, 4), "trilinear": (5, 5)}


def _scaled(size: Dim, factor: Scalar) -> Dim:
    require_number("interpolate", factor)
    if isinstance(factor, Symbolic):
        return size * factor
    if not 0 < factor < math.inf:
        raise refusal("interpolate", f"scale_factor must be positive and finite, not {factor}")
    numerator, denominator = factor.as_integer_ratio()
    if isinstance(size, int) and denominator > 1024:
        return math.floor(size * factor)
    return size * numerator // denominator if denominator <= 1024 else DYNAMIC


def _interpolate_rule(
    x: TensorType,
    size: RulePerAxis | None,
    scale_factor: Scalar | Sequence[Scalar] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> TensorType:
    call = "interpolate"
    require_choice(call, "mode", mode, *_RANKS)
    require_rank(
        f"{mode} {call}", require_tensor(call, x, ALL if mode == "nearest" else FLOATS), *_RANKS[mode]
    )
    if align_corners and mode == "nearest":
        raise ValueError("cannot call interpolate with align_corners and mode='nearest'")
    if antialias:
        require_choice("antialiased interpolate", "mode", mode, "bilinear", "bicubic")
    rank = len(x.shape) - 2
    if size is not None and scale_factor is None:
        space = per_axis(call, "size", size, rank)
    elif size is None and scale_factor is not None:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        if len(factors) != rank:
            raise refusal(call, f"scale_factor must be one number or {rank}, not {scale_factor}", x)
        space = tuple(map(_scaled, x.shape[2:], factors))
    else:
        raise TypeError("cannot call interpolate without exactly one of size and scale_factor")
    if any(below(each, 1) for each in x.shape[2:] + space):
        raise refusal(call, "a spatial axis is empty, or would become so", x)
    return TensorType(x.dtype, (*x.shape[:2], *space))


@shape_rule(_interpolate_rule)
def interpolate(
    x: TensorOf[DT],
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal["nearest", "linear", "bilinear", "bicubic", "trilinear"] = "nearest",
    align_corners: bool = False,
    *,
    antialias: bool = False,
) -> TensorOf[DT]:
    """`(N, C, *space)` resized to `size`, or by `scale_factor`.

    With `antialias`, shrinking averages over all the elements that it covers, as Pillow does.

    >>> x = sh.tensor([[[0.0, 4.0]]])
    >>> x.interpolate(scale_factor=2).tolist(), x.interpolate(4, mode="linear").tolist()
    ([[[0.0, 0.0, 4.0, 4.0]]], [[[0.0, 1.0, 3.0, 4.0]]])
    """
    # The result's shape depends on the factor, so under `jit` it cannot stay a run-time input.
    factor: Any = scale_factor
    if factor is not None:
        factor = (
            [plain_number(each) for each in factor]
            if isinstance(factor, tuple | list)
            else plain_number(factor)
        )
    grids = _grids(x, size, factor, mode, align_corners, antialias)
    if grids and (antialias or mode == "bicubic"):
        return _filtered(x, grids, mode == "bicubic", bool(antialias))
    return (_nearest if mode == "nearest" else _blended)(x, grids) if grids else x._snapshot()
