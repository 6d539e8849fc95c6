"""Rules of the layers, by class name.

A rule's keyword-only parameters are named after the constructor's, and the class has one type parameter
for each, in the same order. Its other parameters are those of `__call__`. A layer that wraps one op hands
that op's rule the types of its weights, so mypy and the run time word a refusal alike.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

from shaped.dtypes import FLOATS, DType, f32
from shaped.shapes import rules
from shaped.shapes.dims import Dim, Dims, differ, show
from shaped.shapes.requirements import (
    refusal,
    require_alike,
    require_mask,
    require_rank,
    require_shape,
    require_tensor,
)
from shaped.shapes.types import TensorType
from shaped.shapes.windows import PerAxis, per_axis

Optional: TypeAlias = TensorType | None
Rule: TypeAlias = Callable[..., Any]


def _weight(x: TensorType, *shape: Dim) -> TensorType:
    """A weight of the input's dtype, since a layer can be converted to any float."""
    return TensorType(x.dtype if x.dtype in FLOATS else f32, shape)


def linear(x: TensorType, *, in_features: Dim, out_features: Dim) -> TensorType:
    return rules.linear(x, _weight(x, out_features, in_features))


def embedding(
    x: TensorType, *, num_embeddings: Dim, embedding_dim: Dim, dtype: type[DType] = f32
) -> TensorType:
    return rules.embedding(x, TensorType(dtype, (num_embeddings, embedding_dim)))


def prelu(x: TensorType, *, num_parameters: Dim = 1) -> TensorType:
    return rules.prelu(x, _weight(x, num_parameters))


def flatten(x: TensorType, *, start_axis: Dim = 1, end_axis: Dim = -1) -> TensorType:
    return rules.flatten(x, start_axis, end_axis)


def upsample(
    x: TensorType, *, size: PerAxis | None = None, scale_factor: PerAxis | None = None, mode: str = "nearest"
) -> TensorType:
    return rules.interpolate(x, size, scale_factor, mode)


def _along_axis(op: Rule) -> Rule:
    def rule(x: TensorType, *, axis: Dim = -1) -> Any:
        return op(x, axis)

    return rule


def _convolving(name: str, rank: int) -> Rule:
    def rule(
        x: TensorType,
        *,
        in_channels: Dim,
        out_channels: Dim,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: Dim = 1,
    ) -> Any:
        weight = _weight(
            x, out_channels, in_channels // groups, *per_axis(name, "kernel_size", kernel_size, rank)
        )
        return getattr(rules, name)(x, weight, None, stride, padding, dilation, groups)

    return rule


def _transposing(name: str, rank: int) -> Rule:
    def rule(
        x: TensorType,
        *,
        in_channels: Dim,
        out_channels: Dim,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: Dim = 1,
        dilation: PerAxis = 1,
    ) -> Any:
        weight = _weight(
            x, in_channels, out_channels // groups, *per_axis(name, "kernel_size", kernel_size, rank)
        )
        return getattr(rules, name)(x, weight, None, stride, padding, output_padding, groups, dilation)

    return rule


def _extreme_pooling(op: Rule) -> Rule:
    def rule(
        x: TensorType,
        *,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> Any:
        return op(x, kernel_size, stride, padding, dilation, ceil_mode)

    return rule


def _average_pooling(op: Rule) -> Rule:
    def rule(
        x: TensorType,
        *,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
    ) -> Any:
        return op(x, kernel_size, stride, padding, ceil_mode)

    return rule


def _adaptive_pooling(op: Rule) -> Rule:
    def rule(x: TensorType, *, output_size: PerAxis) -> Any:
        return op(x, output_size)

    return rule


def _batch_normalizing(name: str, *ranks: int) -> Rule:
    def rule(x: TensorType, *, num_features: Dim) -> TensorType:
        require_rank(name, require_tensor(name, x, FLOATS), *ranks)
        _require_width(name, x, 1, num_features)
        return x

    return rule


def _normalizing(op: Rule) -> Rule:
    def rule(x: TensorType, *, normalized_shape: PerAxis) -> Any:
        return op(x, normalized_shape)

    return rule


def group_norm(x: TensorType, *, num_groups: Dim, num_channels: Dim) -> TensorType:
    require_rank("GroupNorm", require_tensor("GroupNorm", x, FLOATS), 2)
    _require_width("GroupNorm", x, 1, num_channels)
    return rules.group_norm(x, num_groups)


def _require_width(call: str, x: TensorType, axis: int, width: Dim) -> None:
    if differ(x.shape[axis], width):
        raise refusal(call, f"axis {axis} has size {x.shape[axis]}, and the layer takes {width}", x)


def _sequence(call: str, x: TensorType, width: Dim, batch_first: bool) -> tuple[Dims, Dim]:
    """The batch axis of a sequence, if it has one, and its length."""
    require_rank(call, require_tensor(call, x, FLOATS), 2, 3)
    _require_width(call, x, -1, width)
    return (x.shape[:-2], x.shape[-2]) if batch_first else (x.shape[1:-1], x.shape[0])


def multihead_attention(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    key_padding_mask: Optional = None,
    need_weights: bool = True,
    attn_mask: Optional = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    embed_dim: Dim,
    num_heads: Dim,
    kdim: Dim | None = None,
    vdim: Dim | None = None,
    batch_first: bool = False,
) -> tuple[TensorType, Optional]:
    call = "MultiheadAttention"
    batch, queries = _sequence(call, query, embed_dim, batch_first)
    key_batch, keys = _sequence(call, key, embed_dim if kdim is None else kdim, batch_first)
    _sequence(call, value, embed_dim if vdim is None else vdim, batch_first)
    require_alike(call, FLOATS, query, key, value)
    if len(batch) != len(key_batch) or any(map(differ, batch, key_batch)):
        advice = "" if batch_first else "; pass batch_first=True if the batch axis is first"
        raise refusal(call, f"the batches {show(batch)} and {show(key_batch)} differ{advice}", query, key)
    require_shape(call, "value", value, (*key.shape[:-1], value.shape[-1]), key)
    for mask in (key_padding_mask, attn_mask):
        if mask is not None:
            require_mask(call, query, mask, "mask == 0")
    if key_padding_mask is not None:
        require_shape(call, "key_padding_mask", key_padding_mask, (*batch, keys), query)
    if attn_mask is not None:
        stacked = (num_heads * (batch[0] if batch else 1),) if len(attn_mask.shape) == 3 else ()
        require_shape(call, "attn_mask", attn_mask, (*stacked, queries, keys), query)
    heads = () if average_attn_weights else (num_heads,)
    return query, TensorType(query.dtype, (*batch, *heads, queries, keys)) if need_weights else None


def _attending(
    x: TensorType,
    memory: TensorType,
    padding: Optional,
    mask: Optional,
    width: Dim,
    heads: Dim,
    batch_first: bool,
) -> TensorType:
    return multihead_attention(
        x, memory, memory, padding, False, mask, embed_dim=width, num_heads=heads, batch_first=batch_first
    )[0]


def encoder_layer(
    src: TensorType,
    src_mask: Optional = None,
    src_key_padding_mask: Optional = None,
    is_causal: bool = False,
    *,
    d_model: Dim,
    nhead: Dim,
    batch_first: bool = False,
) -> TensorType:
    return _attending(src, src, src_key_padding_mask, src_mask, d_model, nhead, batch_first)


def decoder_layer(
    tgt: TensorType,
    memory: TensorType,
    tgt_mask: Optional = None,
    memory_mask: Optional = None,
    tgt_key_padding_mask: Optional = None,
    memory_key_padding_mask: Optional = None,
    tgt_is_causal: bool = False,
    *,
    d_model: Dim,
    nhead: Dim,
    batch_first: bool = False,
) -> TensorType:
    _attending(tgt, tgt, tgt_key_padding_mask, tgt_mask, d_model, nhead, batch_first)
    return _attending(tgt, memory, memory_key_padding_mask, memory_mask, d_model, nhead, batch_first)


def transformer(
    src: TensorType,
    tgt: TensorType,
    src_mask: Optional = None,
    tgt_mask: Optional = None,
    memory_mask: Optional = None,
    src_key_padding_mask: Optional = None,
    tgt_key_padding_mask: Optional = None,
    memory_key_padding_mask: Optional = None,
    src_is_causal: bool = False,
    tgt_is_causal: bool = False,
    *,
    d_model: Dim = 512,
    nhead: Dim = 8,
    batch_first: bool = False,
) -> TensorType:
    memory = _attending(src, src, src_key_padding_mask, src_mask, d_model, nhead, batch_first)
    masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
    return decoder_layer(tgt, memory, *masks, d_model=d_model, nhead=nhead, batch_first=batch_first)


def _carried(call: str, x: TensorType, hx: object, shape: Dims) -> Any:
    """The state that a recurrent layer returns, which is also the one it takes: a pair for an LSTM."""
    paired = call.startswith("LSTM")
    if hx is not None:
        if paired and not (isinstance(hx, tuple) and len(hx) == 2):
            raise TypeError(f"cannot call {call} with this hx: it must be a pair (hidden, cell)")
        for each in hx if paired and isinstance(hx, tuple) else (hx,):
            require_alike(call, FLOATS, x, require_tensor(call, each))
            require_shape(call, "hx", require_tensor(call, each), shape, x)
    state = TensorType(x.dtype, shape)
    return (state, state) if paired else state


def _stepping(call: str) -> Rule:
    def rule(x: TensorType, hx: object = None, *, input_size: Dim, hidden_size: Dim) -> Any:
        require_rank(call, require_tensor(call, x, FLOATS), 1, 2)
        _require_width(call, x, -1, input_size)
        return _carried(call, x, hx, (*x.shape[:-1], hidden_size))

    return rule


def _recurring(call: str) -> Rule:
    def rule(
        x: TensorType,
        hx: object = None,
        *,
        input_size: Dim,
        hidden_size: Dim,
        num_layers: Dim = 1,
        batch_first: bool = False,
        bidirectional: bool = False,
    ) -> tuple[TensorType, Any]:
        batch, length = _sequence(call, x, input_size, batch_first)
        if length == 0:
            raise refusal(call, "the sequence is empty", x)
        directions = 2 if bidirectional else 1
        output = TensorType(x.dtype, (*x.shape[:-1], directions * hidden_size))
        return output, _carried(call, x, hx, (directions * num_layers, *batch, hidden_size))

    return rule


LAYERS: dict[str, Rule] = {
    "Linear": linear,
    "Embedding": embedding,
    "PReLU": prelu,
    "Softmax": _along_axis(rules.softmax),
    "LogSoftmax": _along_axis(rules.log_softmax),
    "Flatten": flatten,
    "Upsample": upsample,
    "Conv1d": _convolving("conv1d", 1),
    "Conv2d": _convolving("conv2d", 2),
    "ConvTranspose1d": _transposing("conv_transpose1d", 1),
    "ConvTranspose2d": _transposing("conv_transpose2d", 2),
    "Conv3d": _convolving("conv3d", 3),
    "ConvTranspose3d": _transposing("conv_transpose3d", 3),
    "MaxPool3d": _extreme_pooling(rules.max_pool3d),
    "AvgPool3d": _average_pooling(rules.avg_pool3d),
    "AdaptiveAvgPool3d": _adaptive_pooling(rules.adaptive_avg_pool3d),
    "AdaptiveMaxPool3d": _adaptive_pooling(rules.adaptive_max_pool3d),
    "BatchNorm3d": _batch_normalizing("BatchNorm3d", 5, 5),
    "MaxPool1d": _extreme_pooling(rules.max_pool1d),
    "MaxPool2d": _extreme_pooling(rules.max_pool2d),
    "MinPool2d": _extreme_pooling(rules.min_pool2d),
    "AvgPool1d": _average_pooling(rules.avg_pool1d),
    "AvgPool2d": _average_pooling(rules.avg_pool2d),
    "AdaptiveAvgPool2d": _adaptive_pooling(rules.adaptive_avg_pool2d),
    "AdaptiveMaxPool2d": _adaptive_pooling(rules.adaptive_max_pool2d),
    "GlobalAvgPool2d": rules.global_avg_pool2d,
    "GlobalMaxPool2d": rules.global_max_pool2d,
    "GlobalMinPool2d": rules.global_min_pool2d,
    "BatchNorm1d": _batch_normalizing("BatchNorm1d", 2, 3),
    "BatchNorm2d": _batch_normalizing("BatchNorm2d", 4, 4),
    "LayerNorm": _normalizing(rules.layer_norm),
    "RMSNorm": _normalizing(rules.rms_norm),
    "GroupNorm": group_norm,
    "MultiheadAttention": multihead_attention,
    "TransformerEncoderLayer": encoder_layer,
    "TransformerDecoderLayer": decoder_layer,
    "Transformer": transformer,
    "LSTMCell": _stepping("LSTMCell"),
    "GRUCell": _stepping("GRUCell"),
    "LSTM": _recurring("LSTM"),
    "GRU": _recurring("GRU"),
}

# What a container makes of its input and of its last layer's output.
CHAINS: dict[str, Callable[[TensorType, TensorType], TensorType]] = {
    "Sequential": lambda x, output: output,
    "Residual": rules.add,
}

# What a container makes of the outputs of its branches.
BRANCHES: dict[str, Callable[..., TensorType | tuple[TensorType, ...]]] = {
    "SplitInto": lambda *outputs: outputs,
    "AddInto": lambda *outputs: reduce(rules.add, outputs),
}
