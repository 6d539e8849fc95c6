"""The encoder and decoder of "Attention Is All You Need". Layouts and masks are `MultiheadAttention`'s."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeAlias

from shaped.core.value import AnyTensor
from shaped.functional.activation import gelu, relu
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.nn import initial
from shaped.nn.activations import Dropout
from shaped.nn.attention import Mask, MultiheadAttention
from shaped.nn.containers import Layer
from shaped.nn.linear import Linear
from shaped.nn.module import Module
from shaped.nn.normalization import LayerNorm
from shaped.nn.sizes import BatchFirst, Heads, Width, check_call, require_sizes
from shaped.shapes.requirements import require_choice
from shaped.tensors import Tensor

Activation: TypeAlias = Literal["relu", "gelu"] | Layer

_ACTIVATIONS: dict[str, Layer] = {"relu": relu, "gelu": gelu}


class _Block(Module):
    _decodes = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        if isinstance(activation, str):
            require_choice(type(self).__name__, "activation", activation, *_ACTIVATIONS)
        self.d_model, self.nhead, self.batch_first, self.norm_first = d_model, nhead, batch_first, norm_first
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        if self._decodes:
            self.multihead_attn = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        if self._decodes:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.dropout = Dropout(dropout)
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _added(self, x: AnyTensor, norm: LayerNorm, branch: Callable[[AnyTensor], AnyTensor]) -> AnyTensor:
        return x + self.dropout(branch(norm(x))) if self.norm_first else norm(x + self.dropout(branch(x)))

    def _self_attended(self, x: AnyTensor, mask: Mask, padding: Mask, causal: bool) -> AnyTensor:
        return self._added(
            x, self.norm1, lambda y: self.self_attn(y, y, y, padding, False, mask, is_causal=causal)[0]
        )

    def _feed_forward(self, x: AnyTensor) -> AnyTensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block, Generic[Width, Heads, BatchFirst]):
    """Self-attention, then a feed-forward network, each with a residual connection and a `LayerNorm`.

    >>> TransformerEncoderLayer(8, 2, 16, batch_first=True)(sh.ones((2, 5, 8)), is_causal=True).shape
    (2, 5, 8)
    """

    def __call__(
        self,
        src: Tensor[DT, *Dims],
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor[DT, *Dims]:
        check_call("TransformerEncoderLayer", self, src, src_mask, src_key_padding_mask)
        x = self._self_attended(src, src_mask, src_key_padding_mask, is_causal)
        return self._added(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Block, Generic[Width, Heads, BatchFirst]):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward network.

    >>> TransformerDecoderLayer(8, 2, 16)(sh.ones((5, 2, 8)), memory=sh.ones((7, 2, 8))).shape
    (5, 2, 8)
    """

    _decodes = True

    def __call__(
        self,
        tgt: Tensor[DT, *Dims],
        memory: TensorOf[DT],
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
    ) -> Tensor[DT, *Dims]:
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        check_call("TransformerDecoderLayer", self, tgt, memory, *masks)

        def recall(x: AnyTensor) -> AnyTensor:
            return self.multihead_attn(x, memory, memory, memory_key_padding_mask, False, memory_mask)[0]

        x = self._self_attended(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        return self._added(self._added(x, self.norm2, recall), self.norm3, self._feed_forward)


class _Stack(Module):
    def _stack(self, layer: Module, num_layers: int, norm: Layer | None) -> None:
        require_sizes(self, 1, num_layers=num_layers)
        self.layers: list[Any] = [copy.deepcopy(layer) for _ in range(num_layers)]
        self.norm = norm

    def _through(self, x: AnyTensor, *others: object) -> AnyTensor:
        for layer in self.layers:
            x = layer(x, *others)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack, Generic[Width]):
    """`num_layers` copies of one layer, which start with equal weights, and then an optional `norm`.

    >>> TransformerEncoder(TransformerEncoderLayer(8, 2, 16), 3)(sh.ones((5, 2, 8))).shape
    (5, 2, 8)
    """

    def __init__(
        self, encoder_layer: TransformerEncoderLayer[Width], num_layers: int, norm: Layer | None = None
    ) -> None:
        self._stack(encoder_layer, num_layers, norm)

    def __call__(
        self,
        src: Tensor[DT, *Dims, Width],
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor[DT, *Dims, Width]:
        return self._through(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack, Generic[Width]):
    """`num_layers` copies of one layer, which start with equal weights, and then an optional `norm`."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer[Width], num_layers: int, norm: Layer | None = None
    ) -> None:
        self._stack(decoder_layer, num_layers, norm)

    def __call__(
        self,
        tgt: Tensor[DT, *Dims, Width],
        memory: TensorOf[DT],
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
    ) -> Tensor[DT, *Dims, Width]:
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self._through(tgt, memory, *masks, tgt_is_causal)


class Transformer(Module, Generic[Width, Heads, BatchFirst]):
    """An encoder and a decoder, each ending in a `LayerNorm`. Every matrix starts as Xavier-uniform.

    >>> Transformer(8, 2, 1, 1, 16)(sh.ones((7, 2, 8)), sh.ones((5, 2, 8)), tgt_is_causal=True).shape
    (5, 2, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        settings = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            layer_norm_eps,
            batch_first,
            norm_first,
            bias,
        )
        first, second = (LayerNorm(d_model, layer_norm_eps, bias=bias) for _ in range(2))
        self.encoder: TransformerEncoder[Width] = TransformerEncoder(
            TransformerEncoderLayer(*settings), num_encoder_layers, first
        )
        self.decoder: TransformerDecoder[Width] = TransformerDecoder(
            TransformerDecoderLayer(*settings), num_decoder_layers, second
        )
        for parameter in self.parameters():
            if parameter.ndim == 2:
                parameter.assign(initial.xavier(*parameter.shape))

    def __call__(
        self,
        src: TensorOf[DT],
        tgt: Tensor[DT, *Dims, Width],
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool = False,
        tgt_is_causal: bool = False,
    ) -> Tensor[DT, *Dims, Width]:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        return self.decoder(
            tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask, tgt_is_causal
        )
