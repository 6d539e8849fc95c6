"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any, cast

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, TensorOf
from shaped.functional.attention_bands import Attention, attended
from shaped.functional.generator import Generator, next_key
from shaped.functional.operands import in_full_precision
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.shapes.broadcasting import broadcast_freely, require_stretch
from shaped.shapes.dims import differ, show
from shaped.shapes.requirements import (
    Scalar,
    refusal,
    require_alike,
    require_fraction,
    require_mask,
    require_number,
    require_rank,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType


def _work(query: AnyTensor, key: AnyTensor, value: AnyTensor, *_: object) -> int:
    scores: int = math.prod(query.shape[:-1]) * key.shape[-2]
    return scores + query.size + key.size + value.size


@fused(work=_work)
@in_full_precision
def _attended(
    query: AnyTensor,
    key: AnyTensor,
    value: AnyTensor,
    mask: AnyTensor | None,
    noise: AnyTensor | None,
    dropout_p: float,
    causal: bool,
    scale: float,
) -> AnyTensor:
    int(query.shape[-1])  # A head's width belongs to the model. Reading it makes it a constant of the code.
    matrices = None
    if noise is not None:
        batch = broadcast_freely(_CALL, query.shape[:-2], key.shape[:-2])
        shape = cast(tuple[int, ...], (*batch, 1, 1))
        matrices = views.reshape(views.iota(math.prod(shape), query.device), shape)
    return attended(Attention(query, key, value, mask, matrices, noise, dropout_p, causal, scale))


_CALL = "scaled_dot_product_attention"


def _shared_heads(query: TensorType, x: TensorType) -> TensorType:
    heads, own = query.shape[-3], x.shape[-3]
    if own == 0 or differ(heads // own * own, heads):
        raise refusal(_CALL, f"{heads} query heads cannot share {own} heads evenly", query, x)
    return with_axis(x, len(x.shape) - 3, heads)


def _scaled_dot_product_attention_rule(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    attn_mask: TensorType | None,
    dropout_p: Scalar,
    scale: Scalar | None,
    enable_gqa: bool,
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


@checked(_scaled_dot_product_attention_rule)
def scaled_dot_product_attention(
    query: TensorOf[DT],
    key: TensorOf[DT],
    value: TensorOf[DT],
    attn_mask: TensorOf[Any] | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    generator: Generator | None = None,
) -> TensorOf[DT]:
    """`softmax(query @ key.T * scale + mask) @ value`.

    Shapes `(..., L, E)`, `(..., S, E)` and `(..., S, V)` give `(..., L, V)`, and `scale` defaults to
    `1 / sqrt(E)`. A boolean mask is true where a query may attend, and a float one is added.
    `is_causal` lets query `i` see keys up to `i`. A query that sees no key gives zeros. With `enable_gqa`,
    neighbouring query heads, on axis -3, share one head of the keys and values. From 1,024 queries and keys
    on, memory grows linearly with their number, in the backward pass too.

    >>> x = sh.tensor([[2.0], [4.0]])
    >>> sh.scaled_dot_product_attention(x * 0, x, x, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    noise = next_key(generator, query.device, mask=True) if dropout_p else None
    factor = 1 / math.sqrt(max(1, query.shape[-1])) if scale is None else float(scale)
    return _attended(query, key, value, attn_mask, noise, float(dropout_p), bool(is_causal), factor)
