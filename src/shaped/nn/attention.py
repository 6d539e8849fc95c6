"""Attention with several heads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias

from typing_extensions import TypeVar

from shaped.core.value import AnyTensor
from shaped.dtypes import boolean
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.attention import scaled_dot_product_attention
from shaped.functional.creation import full, zeros
from shaped.functional.products import linear
from shaped.functional.random import dropout
from shaped.nn import initial
from shaped.nn.linear import Linear
from shaped.nn.module import Module
from shaped.nn.sizes import BatchFirst, Heads, Width, check_call, require_divisible, require_sizes
from shaped.shapes.requirements import require_fraction
from shaped.tensors import Tensor

KeyWidth = TypeVar("KeyWidth", default=Any)
ValueWidth = TypeVar("ValueWidth", default=Any)
Mask: TypeAlias = AnyTensor | None


class MultiheadAttention(Module, Generic[Width, Heads, KeyWidth, ValueWidth, BatchFirst]):
    """Queries `(L, N, E)` attend to keys and values `(S, N, E)`; with `batch_first`, `N` comes first.

    It returns the output and, if `need_weights`, the attention weights `(N, L, S)`. As in PyTorch's layer, a
    boolean mask is true where attention is *not* allowed, and a float one is added to the scores.
    A query that sees no key attends to nothing, and gives no NaN.

    >>> x = sh.ones((2, 5, 8))
    >>> output, weights = MultiheadAttention(8, 4, batch_first=True)(x, x, x, is_causal=True)
    >>> output.shape, weights.shape
    ((2, 5, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
    ) -> None:
        self.kdim, self.vdim = (embed_dim if each is None else each for each in (kdim, vdim))
        require_sizes(self, 1, embed_dim=embed_dim, num_heads=num_heads, kdim=self.kdim, vdim=self.vdim)
        require_divisible(self, num_heads, "heads", embed_dim=embed_dim)
        require_fraction("MultiheadAttention", "dropout", dropout)
        self.embed_dim, self.num_heads, self.dropout, self.batch_first = (
            embed_dim,
            num_heads,
            dropout,
            batch_first,
        )
        if self.kdim == self.vdim == embed_dim:
            self.in_proj_weight = initial.xavier(3 * embed_dim, embed_dim)
        else:
            self.q_proj_weight = initial.xavier(embed_dim, embed_dim)
            self.k_proj_weight = initial.xavier(embed_dim, self.kdim)
            self.v_proj_weight = initial.xavier(embed_dim, self.vdim)
        self.in_proj_bias = initial.all_of(0, (3 * embed_dim,)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False)
        self.out_proj.bias = initial.all_of(0, (embed_dim,)) if bias else None

    def __call__(
        self,
        query: Tensor[DT, *Dims],
        key: TensorOf[DT],
        value: TensorOf[DT],
        key_padding_mask: Mask = None,
        need_weights: bool = True,
        attn_mask: Mask = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor[DT, *Dims], Any]:
        check_call("MultiheadAttention", self, query, key, value, key_padding_mask, need_weights, attn_mask)
        q, k, v = (self._heads(each) for each in self._projected(query, key, value))
        mask = _merged(q, attn_mask, key_padding_mask)
        weights: AnyTensor | None = None
        if need_weights:
            weights = dropout(_weights(q, k, mask, is_causal), self.dropout, self.training)
            mixed = weights @ v
            weights = weights.mean(-3) if average_attn_weights else weights
        else:
            mixed = scaled_dot_product_attention(
                q, k, v, mask, self.dropout if self.training else 0.0, is_causal
            )
        output: AnyTensor = self.out_proj(self._batch_first(mixed.transpose(-3, -2).flatten(-2)))
        return output, weights

    def _projected(self, query: AnyTensor, key: AnyTensor, value: AnyTensor) -> Sequence[AnyTensor]:
        packed = self.kdim == self.vdim == self.embed_dim
        if packed and query is key is value:
            return linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        weights = (
            self.in_proj_weight.chunk(3)
            if packed
            else (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        )
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def _batch_first(self, x: AnyTensor) -> AnyTensor:
        """From the caller's layout to `(N, L, E)`, or back."""
        return x if self.batch_first or x.ndim == 2 else x.transpose(0, 1)

    def _heads(self, x: AnyTensor) -> AnyTensor:
        sizes = (self.num_heads, self.embed_dim // self.num_heads)
        return self._batch_first(x).unflatten(-1, sizes).transpose(-3, -2)


def _merged(q: AnyTensor, attn_mask: Mask, key_padding_mask: Mask) -> Mask:
    """Both masks as one that is added to scores of `(N, heads, L, S)`."""
    masks = []
    if attn_mask is not None:
        masks.append(attn_mask.unflatten(0, q.shape[:-2]) if attn_mask.ndim == 3 else attn_mask)
    if key_padding_mask is not None:
        masks.append(key_padding_mask[..., None, None, :])
    nothing = zeros((), q.dtype, device=q.device)
    added = [each.where(-math.inf, nothing) if each.dtype is boolean else each for each in masks]
    if len(added) == 2:
        return added[0].reshape_like((1,) * (q.ndim - added[0].ndim) + added[0].shape) + added[1]
    return added[0] if added else None


def _weights(q: AnyTensor, k: AnyTensor, mask: Mask, is_causal: bool) -> AnyTensor:
    scores = q @ k.transpose() / math.sqrt(q.shape[-1])
    if is_causal:
        scores += full(scores.shape[-2:], -math.inf, q.dtype, device=q.device).triu(1)
    return (scores if mask is None else scores + mask).softmax(-1)
