"""The rule of `interpolate`."""

import math
from collections.abc import Sequence

from shaped.dtypes import ALL, FLOATS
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
from shaped.shapes.types import TensorType
from shaped.shapes.windows import PerAxis, per_axis

_RANKS = {"nearest": (3, 5), "linear": (3, 3), "bilinear": (4, 4), "trilinear": (5, 5)}


def _scaled(size: Dim, factor: Scalar) -> Dim:
    require_number("interpolate", factor)
    if isinstance(factor, Symbolic):
        return size * factor
    if not 0 < factor < math.inf:
        raise refusal("interpolate", f"scale_factor must be positive and finite, not {factor}")
    if isinstance(size, int):
        return math.floor(size * factor)
    numerator, denominator = factor.as_integer_ratio()
    return size * numerator // denominator if denominator <= 1024 else DYNAMIC


def interpolate(
    x: TensorType,
    size: PerAxis | None = None,
    scale_factor: Scalar | Sequence[Scalar] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> TensorType:
    call = "interpolate"
    require_choice(call, "mode", mode, *_RANKS)
    require_rank(
        f"{mode} {call}", require_tensor(call, x, ALL if mode == "nearest" else FLOATS), *_RANKS[mode]
    )
    if align_corners and mode == "nearest":
        raise ValueError("cannot call interpolate with align_corners and mode='nearest'")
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
