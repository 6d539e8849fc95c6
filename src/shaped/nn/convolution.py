"""Convolution layers. An input is `(batch, channels, *space)`, or has no batch axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal

from typing_extensions import TypeVar

from shaped.functional.annotations import DT, PerAxis, TensorOf
from shaped.functional.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from shaped.nn import initial
from shaped.nn.cells import AnyParameter
from shaped.nn.module import Module
from shaped.nn.sizes import (
    Dilation,
    Groups,
    In,
    Kernel,
    Out,
    Padding,
    Stride,
    require_divisible,
    require_sizes,
)
from shaped.shapes.requirements import require_choice
from shaped.shapes.windows import per_axis

OutputPadding = TypeVar("OutputPadding", default=Any)


class _Kernels(Module):
    _rank: ClassVar[int]
    weight: AnyParameter
    bias: AnyParameter | None

    def _build(
        self, inputs: int, outputs: int, kernel_size: PerAxis, groups: int, bias: bool, transposed: bool
    ) -> None:
        require_sizes(self, 1, in_channels=inputs, out_channels=outputs, groups=groups)
        require_divisible(self, groups, "groups", in_channels=inputs, out_channels=outputs)
        kernel: Any = per_axis(type(self).__name__, "kernel_size", kernel_size, self._rank)
        self.in_channels, self.out_channels, self.kernel_size, self.groups = (
            inputs,
            outputs,
            kernel_size,
            groups,
        )
        whole, shared = (inputs, outputs) if transposed else (outputs, inputs)
        shape = (whole, shared // groups, *kernel)
        self.weight = initial.by_fan_in(shape, math.prod(shape[1:]))
        self.bias = initial.by_fan_in((outputs,), math.prod(shape[1:])) if bias else None


class _Conv(_Kernels):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | Literal["same", "valid"] = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    ) -> None:
        modes = ("zeros", "reflect", "replicate", "circular")
        require_choice(type(self).__name__, "padding_mode", padding_mode, *modes)
        self._build(in_channels, out_channels, kernel_size, groups, bias, transposed=False)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode = padding_mode

    def _convolved(self, op: Callable[..., TensorOf[DT]], x: TensorOf[DT]) -> TensorOf[DT]:
        padding: Any = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            name, rank = type(self).__name__, self._rank
            if padding == "same":
                steps = zip(
                    self.weight.shape[2:], per_axis(name, "dilation", self.dilation, rank), strict=True
                )
                totals: Any = [gap * (size - 1) for size, gap in steps]
            else:
                totals = [2 * width for width in per_axis(name, "padding", padding, rank, 0)]
            widths = [width for total in totals[::-1] for width in (total // 2, total - total // 2)]
            x, padding = x.pad(widths, self.padding_mode), 0
        return op(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Kernels):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
    ) -> None:
        self._build(in_channels, out_channels, kernel_size, groups, bias, transposed=True)
        self.stride, self.padding, self.output_padding, self.dilation = (
            stride,
            padding,
            output_padding,
            dilation,
        )


class Conv1d(_Conv, Generic[In, Out, Kernel, Stride, Padding, Dilation, Groups]):
    """`conv1d` of `(N, in_channels, L)` with a learned weight and bias.

    >>> Conv1d(3, 8, 3, stride=2)(sh.ones((5, 3, 9))).shape
    (5, 8, 4)
    """

    _rank = 1

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return self._convolved(conv1d, x)


class Conv2d(_Conv, Generic[In, Out, Kernel, Stride, Padding, Dilation, Groups]):
    """`conv2d` of `(N, in_channels, H, W)` with a learned weight and bias.

    >>> Conv2d(3, 8, 3, padding=1)(sh.ones((5, 3, 9, 9))).shape
    (5, 8, 9, 9)
    """

    _rank = 2

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return self._convolved(conv2d, x)


class ConvTranspose1d(
    _ConvTranspose, Generic[In, Out, Kernel, Stride, Padding, OutputPadding, Groups, Dilation]
):
    """`conv_transpose1d` of `(N, in_channels, L)` with a learned weight and bias.

    >>> ConvTranspose1d(3, 8, 2, stride=2)(sh.ones((5, 3, 4))).shape
    (5, 8, 8)
    """

    _rank = 1

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return conv_transpose1d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
        )


class ConvTranspose2d(
    _ConvTranspose, Generic[In, Out, Kernel, Stride, Padding, OutputPadding, Groups, Dilation]
):
    """`conv_transpose2d` of `(N, in_channels, H, W)` with a learned weight and bias.

    >>> ConvTranspose2d(3, 8, 2, stride=2)(sh.ones((5, 3, 4, 4))).shape
    (5, 8, 8, 8)
    """

    _rank = 2

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return conv_transpose2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
        )
