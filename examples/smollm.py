"""SmolLM2-135M, a small Llama, from its published weights. `chat.py` and `lora_finetune.py` use it."""

from typing import Generic, Literal, TypeAlias, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import shaped as sh
from shaped import L, Tensor, boolean, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
S = TypeVar("S", bound=int)
H = TypeVar("H", bound=int)
Hidden: TypeAlias = Tensor[f32, B, T, L[576]]
Heads: TypeAlias = Tensor[f32, B, H, T, L[64]]
Bits: TypeAlias = Literal[32, 16, 8, 4]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEPTH = 30
LONGEST = 8192
END_OF_TURN = 2


class Cache(nn.Module, Generic[B]):
    """One layer's keys and values."""

    def __init__(self, batch: B, capacity: int) -> None:
        self.keys = nn.Buffer(sh.zeros((batch, 3, capacity, 64)), persistent=False)
        self.values = nn.Buffer(sh.zeros((batch, 3, capacity, 64)), persistent=False)


def rotated(x: Heads[B, H, T], positions: Tensor[i64, T]) -> Heads[B, H, T]:
    """Rotary position embedding."""
    rates = 100_000.0 ** (sh.arange(32, dtype=f32) / -32)
    angles = positions.to_dtype(f32)[:, None] * rates[None, :]
    cos, sin, first, second = angles.cos(), angles.sin(), x[..., :32], x[..., 32:]
    return sh.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Attention(nn.Module):
    """Nine heads of queries share three of keys and values."""

    def __init__(self) -> None:
        self.q_proj = nn.Linear(576, 576, bias=False)
        self.k_proj = nn.Linear(576, 192, bias=False)
        self.v_proj = nn.Linear(576, 192, bias=False)
        self.o_proj = nn.Linear(576, 576, bias=False)

    def __call__(
        self,
        x: Hidden[B, T],
        positions: Tensor[i64, T],
        visible: Tensor[boolean, T, S],
        cache: Cache[B] | None,
    ) -> Hidden[B, T]:
        batch, time, _ = x.shape
        narrow = x.to_dtype(self.q_proj.weight.dtype)
        query = self.q_proj(narrow).to_dtype(f32).reshape_like((batch, time, 9, 64)).transpose(1, 2)
        key = self.k_proj(narrow).to_dtype(f32).reshape_like((batch, time, 3, 64)).transpose(1, 2)
        value = self.v_proj(narrow).to_dtype(f32).reshape_like((batch, time, 3, 64)).transpose(1, 2)
        query, key = rotated(query, positions), rotated(key, positions)
        places, span = positions[None, None, :, None].broadcast_like(key.shape), visible.shape[1]
        if cache is not None:
            cache.keys.assign(cache.keys.scatter(2, places, key))
            cache.values.assign(cache.values.scatter(2, places, value))
        if cache is None or span == time:  # There are no earlier tokens.
            mixed = sh.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        else:
            keys, values = cache.keys[:, :, :span], cache.values[:, :, :span]
            mixed = sh.scaled_dot_product_attention(query, keys, values, visible, enable_gqa=True)
        merged = mixed.transpose(1, 2).reshape_like((batch, time, 576))
        return self.o_proj(merged.to_dtype(narrow.dtype)).to_dtype(f32)


class FeedForward(nn.Module):
    def __init__(self) -> None:
        self.gate_proj = nn.Linear(576, 1536, bias=False)
        self.up_proj = nn.Linear(576, 1536, bias=False)
        self.down_proj = nn.Linear(1536, 576, bias=False)

    def __call__(self, x: Hidden[B, T]) -> Hidden[B, T]:
        narrow = x.to_dtype(self.gate_proj.weight.dtype)
        return self.down_proj(self.gate_proj(narrow).silu() * self.up_proj(narrow)).to_dtype(f32)


class Block(nn.Module):
    def __init__(self) -> None:
        self.input_layernorm = nn.RMSNorm(576, eps=1e-5)
        self.self_attn = Attention()
        self.post_attention_layernorm = nn.RMSNorm(576, eps=1e-5)
        self.mlp = FeedForward()

    def __call__(
        self,
        x: Hidden[B, T],
        positions: Tensor[i64, T],
        visible: Tensor[boolean, T, S],
        cache: Cache[B] | None,
    ) -> Hidden[B, T]:
        attended = x + self.self_attn(self.input_layernorm(x), positions, visible, cache)
        return attended + self.mlp(self.post_attention_layernorm(attended))


class SmolLM(nn.Module):
    """The attributes have the weights' names. Only the linear maps compute in the weights' dtype."""

    def __init__(self, depth: int = DEPTH) -> None:
        self.embed_tokens = nn.Embedding(49152, 576)
        self.layers = [Block() for _ in range(depth)]
        self.norm = nn.RMSNorm(576, eps=1e-5)
        self.lm_head = nn.Linear(576, 49152, bias=False)
        self.lm_head.weight = self.embed_tokens.weight

    def __call__(self, tokens: Tensor[i64, B, T]) -> Tensor[f32, B, T, L[49152]]:
        """The logits of the token after each one."""
        return self.logits(self.read(tokens, sh.arange(tokens.shape[1]), tokens.shape[1], None))

    def read(
        self, tokens: Tensor[i64, B, T], positions: Tensor[i64, T], span: int, caches: list[Cache[B]] | None
    ) -> Hidden[B, T]:
        """With `caches`, which have all earlier tokens, attention looks at their first `span` places."""
        visible = sh.arange(span)[None, :] <= positions[:, None]
        x = self.embed_tokens(tokens).to_dtype(f32)
        for number, block in enumerate(self.layers):
            x = block(x, positions, visible, caches[number] if caches else None)
        return self.norm(x)

    def logits(self, hidden: Hidden[B, T]) -> Tensor[f32, B, T, L[49152]]:
        return self.lm_head(hidden.to_dtype(self.lm_head.weight.dtype)).to_dtype(f32)


def load(bits: Bits = 32, name: str = MODEL) -> SmolLM:
    """The frozen model, with weights of this many bits. They are never in memory in a wider form."""
    with nn.uninitialized():
        model = SmolLM()
    weights = sh.io.load_safetensors(hf_hub_download(name, "model.safetensors"), mmap=True)
    model.load_state_dict(
        {key.removeprefix("model."): each for key, each in weights.items()}, keep_dtype=True
    )
    if bits == 8 or bits == 4:
        nn.quantize(model, bits)
    for module in model.modules():
        if isinstance(module, nn.RMSNorm) or bits == 32:
            module.to_dtype(f32)
    return model.freeze()


def load_tokenizer(name: str = MODEL) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
