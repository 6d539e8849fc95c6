"""Rules of the pools. An input is `(batch, channels, *space)`, or has no batch axis."""

from collections.abc import Callable

from shaped.dtypes import FLOATS, NUMBERS
from shaped.shapes.dims import Dims
from shaped.shapes.requirements import below, refusal, require_rank, require_tensor
from shaped.shapes.types import TensorType
from shaped.shapes.windows import PerAxis, per_axis, span, window_count


def _space(call: str, rank: int, x: TensorType) -> Dims:
    require_rank(call, require_tensor(call, x, FLOATS if "avg" in call else NUMBERS), rank + 1, rank + 2)
    if 0 in x.shape[-rank:]:
        raise refusal(call, "a spatial axis is empty", x)
    return x.shape[-rank:]


def _sliding(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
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


def _averaging(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> TensorType:
        return _sliding(call, rank)(x, kernel_size, stride, padding, 1, ceil_mode)

    return rule


def _adaptive(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType, output_size: PerAxis) -> TensorType:
        _space(call, 2, x)
        return TensorType(x.dtype, (*x.shape[:-2], *per_axis(call, "output_size", output_size, 2)))

    return rule


def _global(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType) -> TensorType:
        _space(call, 2, x)
        return TensorType(x.dtype, x.shape[:-2])

    return rule


max_pool1d = _sliding("max_pool1d", 1)
max_pool2d = _sliding("max_pool2d", 2)
min_pool2d = _sliding("min_pool2d", 2)
avg_pool1d = _averaging("avg_pool1d", 1)
avg_pool2d = _averaging("avg_pool2d", 2)
adaptive_avg_pool2d = _adaptive("adaptive_avg_pool2d")
adaptive_max_pool2d = _adaptive("adaptive_max_pool2d")
global_avg_pool2d = _global("global_avg_pool2d")
global_max_pool2d = _global("global_max_pool2d")
global_min_pool2d = _global("global_min_pool2d")
