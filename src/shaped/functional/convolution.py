"""Convolutions. An input is `(batch, channels, *space)`, or has no batch axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, PerAxis, RulePerAxis, TensorOf
from shaped.functional.operands import each_axis
from shaped.graph.checked import checked
from shaped.ops import convolution, views
from shaped.ops.convolution import Geometry
from shaped.shapes.dims import Dim, differ
from shaped.shapes.requirements import (
    below,
    refusal,
    require_alike,
    require_choice,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
)
from shaped.shapes.types import TensorType
from shaped.shapes.windows import per_axis, span, window_count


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


def _channels(
    call: str,
    rank: int,
    x: TensorType,
    weight: TensorType,
    bias: TensorType | None,
    groups: Dim,
    transposed: bool,
) -> Dim:
    """The number of output channels."""
    require_alike(call, FLOATS, x, require_tensor(call, weight), bias)
    require_rank(call, x, rank + 1, rank + 2)
    if len(weight.shape) != rank + 2 or 0 in weight.shape:
        raise refusal(call, f"the weight needs {rank + 2} axes, none of them empty", x, weight)
    whole, shared = weight.shape[0], weight.shape[1] * require_size(call, "groups", groups, 1)
    if differ(whole // groups * groups, whole):
        raise refusal(call, f"the weight's {whole} channels do not divide into {groups} groups", x, weight)
    inputs, outputs = (whole, shared) if transposed else (shared, whole)
    if differ(x.shape[-rank - 1], inputs):
        raise refusal(call, f"the input has {x.shape[-rank - 1]} channels, and the weight takes {inputs}", x)
    return outputs if bias is None else require_shape(call, "the bias", bias, (outputs,), x)[0]


def _convolving(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        weight: TensorType,
        bias: TensorType | None,
        stride: RulePerAxis,
        padding: RulePerAxis | str,
        dilation: RulePerAxis,
        groups: Dim,
    ) -> TensorType:
        lead = (_channels(call, rank, x, weight, bias, groups, False),)
        strides, dilations = (
            per_axis(call, "stride", stride, rank),
            per_axis(call, "dilation", dilation, rank),
        )
        if isinstance(padding, str):
            require_choice(call, "padding", padding, "same", "valid")
        space = x.shape[-rank:]
        if padding != "same":
            paddings = per_axis(call, "padding", 0 if padding == "valid" else padding, rank, 0)
            steps = zip(space, map(span, weight.shape[2:], dilations), strides, paddings, strict=True)
            space = tuple(window_count(call, x, *each) for each in steps)
        elif any(differ(each, 1) for each in strides) or 0 in space:
            raise refusal(call, "padding='same' needs a stride of 1, and no empty spatial axis", x)
        return TensorType(x.dtype, (*x.shape[: -rank - 1], *lead, *space))

    return rule


@checked(_convolving("conv1d", 1))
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


def _transposing(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        weight: TensorType,
        bias: TensorType | None,
        stride: RulePerAxis,
        padding: RulePerAxis,
        output_padding: RulePerAxis,
        groups: Dim,
        dilation: RulePerAxis,
    ) -> TensorType:
        shape = [_channels(call, rank, x, weight, bias, groups, True)]
        for size, kernel, step, cut, extra, gap in zip(
            x.shape[-rank:],
            weight.shape[2:],
            per_axis(call, "stride", stride, rank),
            per_axis(call, "padding", padding, rank, 0),
            per_axis(call, "output_padding", output_padding, rank, 0),
            per_axis(call, "dilation", dilation, rank),
            strict=True,
        ):
            if below(step - 1, extra) and below(gap - 1, extra):
                raise refusal(call, f"output_padding {extra} must be less than the stride or the dilation", x)
            shape.append((size - 1) * step - 2 * cut + span(kernel, gap) + extra)
            if size == 0 or below(shape[-1], 1):
                raise refusal(call, f"nothing is left of an axis of size {size} with padding {cut}", x)
        return TensorType(x.dtype, (*x.shape[: -rank - 1], *shape))

    return rule


@checked(_transposing("conv_transpose1d", 1))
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


@checked(_convolving("conv2d", 2))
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


@checked(_transposing("conv_transpose2d", 2))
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


@checked(_convolving("conv3d", 3))
def conv3d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Literal["same", "valid"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> TensorOf[DT]:
    """Cross-correlation of `(N, In, D, H, W)` with a weight of `(Out, In / groups, KD, KH, KW)`.

    >>> sh.conv3d(sh.ones((8, 3, 4, 10, 10)), sh.ones((5, 3, 3, 3, 3)), stride=2).shape
    (8, 5, 1, 4, 4)
    """
    return _convolved(x, weight, bias, stride, padding, dilation, groups)


@checked(_transposing("conv_transpose3d", 3))
def conv_transpose3d(
    x: TensorOf[DT],
    weight: TensorOf[DT],
    bias: TensorOf[DT] | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> TensorOf[DT]:
    """The adjoint of `conv3d`, with a weight of `(In, Out / groups, KD, KH, KW)`.

    >>> sh.conv_transpose3d(sh.ones((8, 3, 4, 10, 10)), sh.ones((3, 5, 2, 2, 2)), stride=2).shape
    (8, 5, 8, 20, 20)
    """
    return _transposed(x, weight, bias, stride, padding, output_padding, groups, dilation)
