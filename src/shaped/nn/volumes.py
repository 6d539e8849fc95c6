"""Layers for volumes and video. An input is `(batch, channels, depth, height, width)`."""

from __future__ import annotations

from typing import Generic

from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.convolution import conv3d, conv_transpose3d
from shaped.functional.pooling import adaptive_avg_pool3d, adaptive_max_pool3d, avg_pool3d, max_pool3d
from shaped.nn.convolution import OutputPadding, _Conv, _ConvTranspose
from shaped.nn.normalization import _BatchNorm
from shaped.nn.pooling import CeilMode, _AdaptivePool, _AveragePool, _ExtremePool
from shaped.nn.sizes import Dilation, Groups, In, Kernel, Out, Padding, Size, Stride, Width
from shaped.tensors import Tensor


class Conv3d(_Conv, Generic[In, Out, Kernel, Stride, Padding, Dilation, Groups]):
    """`conv3d` of `(N, in_channels, D, H, W)` with a learned weight and bias.

    >>> Conv3d(3, 8, 3, padding=1)(sh.ones((5, 3, 4, 9, 9))).shape
    (5, 8, 4, 9, 9)
    """

    _rank = 3

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return self._convolved(conv3d, x)


class ConvTranspose3d(
    _ConvTranspose, Generic[In, Out, Kernel, Stride, Padding, OutputPadding, Groups, Dilation]
):
    """`conv_transpose3d` of `(N, in_channels, D, H, W)` with a learned weight and bias.

    >>> ConvTranspose3d(3, 8, 2, stride=2)(sh.ones((5, 3, 1, 4, 4))).shape
    (5, 8, 2, 8, 8)
    """

    _rank = 3

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        settings = (self.stride, self.padding, self.output_padding, self.groups, self.dilation)
        return conv_transpose3d(x, self.weight, self.bias, *settings)


class MaxPool3d(_ExtremePool, Generic[Kernel, Stride, Padding, Dilation, CeilMode]):
    """The greatest element of each window of `(N, C, D, H, W)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return max_pool3d(x, *self._settings)


class AvgPool3d(_AveragePool, Generic[Kernel, Stride, Padding, CeilMode]):
    """The mean of each window of `(N, C, D, H, W)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return avg_pool3d(x, *self._settings)


class AdaptiveAvgPool3d(_AdaptivePool, Generic[Size]):
    """Means over windows that are chosen to give `(N, C, *output_size)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return adaptive_avg_pool3d(x, self.output_size)


class AdaptiveMaxPool3d(_AdaptivePool, Generic[Size]):
    """Maxima over windows that are chosen to give `(N, C, *output_size)`."""

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return adaptive_max_pool3d(x, self.output_size)


class BatchNorm3d(_BatchNorm, Generic[Width]):
    """`BatchNorm1d` for `(N, C, D, H, W)`."""

    _rule = "BatchNorm3d"

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return self._normalized(x)
