"""The rule of attention."""

from shaped.dtypes import FLOATS, boolean
from shaped.errors import DTypeError
from shaped.shapes.broadcasting import broadcast_freely, require_stretch
from shaped.shapes.dims import differ, show
from shaped.shapes.requirements import (
    Scalar,
    refusal,
    require_alike,
    require_fraction,
    require_number,
    require_rank,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType

_CALL = "scaled_dot_product_attention"


def require_mask(call: str, query: TensorType, mask: TensorType, conversion: str) -> None:
    """Refuse a mask that is neither boolean nor a bias. A tokenizer's mask, as a float, would hide nothing."""
    if require_tensor(call, mask).dtype not in (boolean, query.dtype):
        raise DTypeError(
            f"cannot apply {call} to {query.dtype} with a mask of {mask.dtype}: pass `{conversion}` for a mask "
            f"that is 1 where a query may attend; only a bias to add to the scores should be {query.dtype}"
        )


def _shared_heads(query: TensorType, x: TensorType) -> TensorType:
    heads, own = query.shape[-3], x.shape[-3]
    if own == 0 or differ(heads // own * own, heads):
        raise refusal(_CALL, f"{heads} query heads cannot share {own} heads evenly", query, x)
    return with_axis(x, len(x.shape) - 3, heads)


def scaled_dot_product_attention(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    attn_mask: TensorType | None = None,
    dropout_p: Scalar = 0.0,
    is_causal: bool = False,
    *,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
    generator: object = None,
) -> TensorType:
    for each in (query, key, value):
        require_rank(_CALL, require_tensor(_CALL, each), 3 if enable_gqa else 2)
    dtype = require_alike(_CALL, FLOATS, query, key, value)
    require_fraction(_CALL, "dropout_p", dropout_p)
    require_number(_CALL, 1 if scale is None else scale)
    if differ(query.shape[-1], key.shape[-1]):
        raise refusal(_CALL, f"queries have width {query.shape[-1]}, and keys {key.shape[-1]}", query, key)
    if differ(key.shape[-2], value.shape[-2]):
        raise refusal(_CALL, f"there are {key.shape[-2]} keys and {value.shape[-2]} values", key, value)
    attempt = f"apply {_CALL} to {show(query.shape)}, {show(key.shape)} and {show(value.shape)}"
    if enable_gqa:
        key, value = _shared_heads(query, key), _shared_heads(query, value)
    batch = broadcast_freely(attempt, query.shape[:-2], key.shape[:-2])
    if attn_mask is not None:
        require_mask(_CALL, query, attn_mask, "mask != 0")
        require_stretch(_CALL, "the mask", attn_mask, (*batch, query.shape[-2], key.shape[-2]), query)
    return TensorType(
        dtype, (*broadcast_freely(attempt, batch, value.shape[:-2]), query.shape[-2], value.shape[-1])
    )
