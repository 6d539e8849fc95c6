"""Pooling layers. An input is `(batch, channels, *space)`, or has no batch axis."""

from __future__ import annotations

from typing import Any, Generic

from typing_extensions import TypeVar

from shaped.functional.annotations import DT, PerAxis, TensorOf
from shaped.functional.pooling import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    global_avg_pool2d,
    global_max_pool2d,
    global_min_pool2d,
    max_pool1d,
    max_pool2d,
    min_pool2d,
)
from shaped.nn.module import Module
from shaped.nn.sizes import Dilation, Kernel, Padding, Size, Stride

CeilMode = TypeVar("CeilMode", default=Any)


class _ExtremePool(Module):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> None:
        self._settings = (kernel_size, stride, padding, dilation, ceil_mode)


class _AveragePool(Module):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self._settings = (kernel_size, stride, padding, ceil_mode, count_include_pad)


class _AdaptivePool(Module):
    def __init__(self, output_size: PerAxis) -> None:
        self.output_size = output_size


class MaxPool1d(_ExtremePool, Generic[Kernel, Stride, Padding, Dilation, CeilMode]):
    """The greatest element of each window of `(N, C, L)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return max_pool1d(x, *self._settings)


class MaxPool2d(_ExtremePool, Generic[Kernel, Stride, Padding, Dilation, CeilMode]):
    """The greatest element of each window of `(N, C, H, W)`. The stride defaults to the kernel size.

    >>> MaxPool2d(2)(sh.ones((5, 3, 8, 9))).shape
    (5, 3, 4, 4)
    """

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return max_pool2d(x, *self._settings)


class MinPool2d(_ExtremePool, Generic[Kernel, Stride, Padding, Dilation, CeilMode]):
    """The least element of each window of `(N, C, H, W)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return min_pool2d(x, *self._settings)


class AvgPool1d(_AveragePool, Generic[Kernel, Stride, Padding, CeilMode]):
    """The mean of each window of `(N, C, L)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return avg_pool1d(x, *self._settings)


class AvgPool2d(_AveragePool, Generic[Kernel, Stride, Padding, CeilMode]):
    """The mean of each window of `(N, C, H, W)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return avg_pool2d(x, *self._settings)


class AdaptiveAvgPool2d(_AdaptivePool, Generic[Size]):
    """Means over windows that are chosen to give `(N, C, *output_size)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return adaptive_avg_pool2d(x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool, Generic[Size]):
    """Maxima over windows that are chosen to give `(N, C, *output_size)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return adaptive_max_pool2d(x, self.output_size)


class GlobalAvgPool2d(Module):
    """The mean of each channel: `(N, C, H, W)` gives `(N, C)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return global_avg_pool2d(x)


class GlobalMaxPool2d(Module):
    """The greatest element of each channel: `(N, C, H, W)` gives `(N, C)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return global_max_pool2d(x)


class GlobalMinPool2d(Module):
    """The least element of each channel: `(N, C, H, W)` gives `(N, C)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return global_min_pool2d(x)
