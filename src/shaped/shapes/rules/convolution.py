"""Rules of the convolutions. An input is `(batch, channels, *space)`, or has no batch axis."""

from collections.abc import Callable

from shaped.dtypes import FLOATS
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
from shaped.shapes.windows import PerAxis, per_axis, span, window_count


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
        bias: TensorType | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: Dim = 1,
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


def _transposing(call: str, rank: int) -> Callable[..., TensorType]:
    def rule(
        x: TensorType,
        weight: TensorType,
        bias: TensorType | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: Dim = 1,
        dilation: PerAxis = 1,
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


conv1d = _convolving("conv1d", 1)
conv2d = _convolving("conv2d", 2)
conv_transpose1d = _transposing("conv_transpose1d", 1)
conv_transpose2d = _transposing("conv_transpose2d", 2)
