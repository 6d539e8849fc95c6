"""Convolutions. An input is `(batch, channels, *space)`, or has no batch axis."""

from __future__ import annotations

from typing import Any, Literal

from shaped.core.checked import checked
from shaped.core.value import AnyTensor
from shaped.functional.annotations import DT, PerAxis, TensorOf
from shaped.functional.operands import each_axis
from shaped.ops import convolution, views
from shaped.ops.convolution import Geometry


def _batched(x: AnyTensor, weight: AnyTensor) -> AnyTensor:
    return x if x.ndim == weight.ndim else views.reshape(x, (1, *x.shape))


def _finished(out: AnyTensor, bias: AnyTensor | None, rank: int) -> AnyTensor:
    if bias is not None:
        out = out + views.reshape(bias, bias.shape + (1,) * (out.ndim - 2))
    return views.reshape(out, out.shape[-rank:])


def _convolved(
    x: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None,
    stride: PerAxis,
    padding: Any,
    dilation: PerAxis,
    groups: int,
) -> AnyTensor:
    rank = weight.ndim - 2
    dilations, batch = each_axis(dilation, rank), _batched(x, weight)
    if padding == "same":
        totals = [gap * (size - 1) for gap, size in zip(dilations, weight.shape[2:], strict=True)]
        batch, padding = (
            views.pad(batch, [(0, total % 2) for total in totals]),
            [total // 2 for total in totals],
        )
    geometry = Geometry(
        each_axis(stride, rank), each_axis(0 if padding == "valid" else padding, rank), dilations, groups
    )
    return _finished(convolution.conv(batch, weight, geometry), bias, x.ndim)


def _transposed(
    x: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None,
    stride: PerAxis,
    padding: PerAxis,
    extra: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> AnyTensor:
    rank = weight.ndim - 2
    geometry = Geometry(each_axis(stride, rank), each_axis(padding, rank), each_axis(dilation, rank), groups)
    steps = zip(x.shape[-rank:], weight.shape[2:], each_axis(extra, rank), *geometry[:3], strict=True)
    space = tuple((n - 1) * s - 2 * p + d * (k - 1) + 1 + e for n, k, e, s, p, d in steps)
    return _finished(convolution.conv_transpose(_batched(x, weight), weight, space, geometry), bias, x.ndim)


@checked
def conv1d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Literal["same", "valid"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> TensorOf[DT]:
    """Cross-correlation of `(N, In, L)` with a weight of `(Out, In / groups, K)`.

    A size `n` becomes `(n + 2 * padding - dilation * (k - 1) - 1) // stride + 1`.

    >>> sh.conv1d(sh.ones((8, 3, 10)), sh.ones((5, 3, 3)), stride=2).shape
    (8, 5, 4)
    """
    return _convolved(x, weight, bias, stride, padding, dilation, groups)


@checked
def conv_transpose1d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> TensorOf[DT]:
    """The adjoint of `conv1d`, with a weight of `(In, Out / groups, K)`.

    A size `n` becomes `(n - 1) * stride - 2 * padding + dilation * (k - 1) + 1 + output_padding`.

    >>> sh.conv_transpose1d(sh.ones((8, 3, 10)), sh.ones((3, 5, 2)), stride=2).shape
    (8, 5, 20)
    """
    return _transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)


@checked
def conv2d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Literal["same", "valid"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> TensorOf[DT]:
    """Cross-correlation of `(N, In, H, W)` with a weight of `(Out, In / groups, KH, KW)`.

    A size `n` becomes `(n + 2 * padding - dilation * (k - 1) - 1) // stride + 1`.

    >>> sh.conv2d(sh.ones((8, 3, 10, 10)), sh.ones((5, 3, 3, 3)), stride=2).shape
    (8, 5, 4, 4)
    """
    return _convolved(x, weight, bias, stride, padding, dilation, groups)


@checked
def conv_transpose2d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> TensorOf[DT]:
    """The adjoint of `conv2d`, with a weight of `(In, Out / groups, KH, KW)`.

    A size `n` becomes `(n - 1) * stride - 2 * padding + dilation * (k - 1) + 1 + output_padding`.

    >>> sh.conv_transpose2d(sh.ones((8, 3, 10, 10)), sh.ones((3, 5, 2, 2)), stride=2).shape
    (8, 5, 20, 20)
    """
    return _transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
