"""Rules of the normalisations."""

from shaped.dtypes import FLOATS, accumulator
from shaped.shapes.dims import Dim, Dims, differ, product, show
from shaped.shapes.requirements import (
    Axes,
    Scalar,
    many_axes,
    refusal,
    require_alike,
    require_fraction,
    require_number,
    require_rank,
    require_shape,
    require_size,
    require_sizes,
    require_tensor,
)
from shaped.shapes.types import TensorType
from shaped.shapes.windows import PerAxis

Optional = TensorType | None


def _require_parameters(
    call: str, x: TensorType, shape: Dims, eps: Scalar | None, **parameters: Optional
) -> None:
    require_alike(call, FLOATS, x, *parameters.values())
    require_number(call, 0 if eps is None else eps)
    for name, each in parameters.items():
        if each is not None:
            require_shape(call, name, each, shape, x)


def _trailing(call: str, x: TensorType, shape: PerAxis) -> Dims:
    sizes = require_sizes(call, shape if isinstance(shape, tuple | list) else (shape,))
    last = require_tensor(call, x).shape[-len(sizes) :]
    if not sizes or len(last) != len(sizes) or any(map(differ, last, sizes)):
        raise refusal(call, f"its last axes must be {show(sizes)}, and there must be at least one", x)
    return sizes


def layer_norm(
    x: TensorType,
    normalized_shape: PerAxis,
    weight: Optional = None,
    bias: Optional = None,
    eps: Scalar = 1e-5,
) -> TensorType:
    _require_parameters(
        "layer_norm", x, _trailing("layer_norm", x, normalized_shape), eps, weight=weight, bias=bias
    )
    return x


def rms_norm(
    x: TensorType, normalized_shape: PerAxis, weight: Optional = None, eps: Scalar | None = None
) -> TensorType:
    _require_parameters("rms_norm", x, _trailing("rms_norm", x, normalized_shape), eps, weight=weight)
    return x


def group_norm(
    x: TensorType, num_groups: Dim, weight: Optional = None, bias: Optional = None, eps: Scalar = 1e-5
) -> TensorType:
    require_rank("group_norm", require_tensor("group_norm", x), 2)
    channels = x.shape[1]
    if differ(channels // require_size("group_norm", "num_groups", num_groups, 1) * num_groups, channels):
        raise refusal("group_norm", f"{channels} channels do not divide into {num_groups} groups", x)
    _require_parameters("group_norm", x, (channels,), eps, weight=weight, bias=bias)
    return x


def batch_norm(
    x: TensorType,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional = None,
    bias: Optional = None,
    training: bool = False,
    momentum: Scalar = 0.1,
    eps: Scalar = 1e-5,
) -> TensorType:
    call = "batch_norm"
    require_rank(call, require_tensor(call, x), 2)
    require_fraction(call, "momentum", momentum)
    _require_parameters(call, x, x.shape[1:2], eps, weight=weight, bias=bias)
    for name, statistic in (("running_mean", running_mean), ("running_var", running_var)):
        if statistic is not None:
            if require_tensor(call, statistic).dtype is not accumulator(x.dtype):
                require_alike(call, FLOATS, x, statistic)
            require_shape(call, name, statistic, x.shape[1:2], x)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise TypeError(
            "cannot call batch_norm without both running statistics, unless training with neither"
        )
    if training and product((x.shape[0], *x.shape[2:])) == 1:
        raise refusal(call, "training needs more than one value for each channel", x)
    return x


def normalize(x: TensorType, p: Scalar = 2.0, axis: Axes = 1, eps: Scalar = 1e-12) -> TensorType:
    many_axes("normalize", require_tensor("normalize", x, FLOATS), axis)
    require_number("normalize", p)
    require_number("normalize", eps)
    if isinstance(p, int | float) and not p > 0:
        raise ValueError(f"cannot call normalize with p={p}: it must be positive")
    return x


def standardize(x: TensorType, axis: Axes = -1, eps: Scalar = 1e-5) -> TensorType:
    many_axes("standardize", require_tensor("standardize", x, FLOATS), axis)
    require_number("standardize", eps)
    return x
