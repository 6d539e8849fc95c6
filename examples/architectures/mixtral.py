"""Mixtral (Jiang et al., 2024): a mixture of experts with rotary, grouped attention, in the style of transformers."""

from dataclasses import dataclass

from mixtral_config import MixtralConfig

import shaped as sh
from shaped import Tensor, nn


@dataclass
class Output:
    logits: Tensor
    loss: Tensor | None = None


class Cache:
    def __init__(self) -> None:
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

    def length(self) -> int:
        return self.keys[0].shape[-2] if self.keys else 0

    def update(self, key: Tensor, value: Tensor, layer_idx: int) -> tuple[Tensor, Tensor]:
        if layer_idx == len(self.keys):
            self.keys.append(key)
            self.values.append(value)
        else:
            self.keys[layer_idx] = sh.concat([self.keys[layer_idx], key], axis=-2)
            self.values[layer_idx] = sh.concat([self.values[layer_idx], value], axis=-2)
        return self.keys[layer_idx], self.values[layer_idx]


def rotate(x, angles):
    half = x.shape[-1] // 2
    turned = sh.concat((-x[..., half:], x[..., :half]), axis=-1)
    return x * angles.cos() + turned * angles.sin()


def repeat_kv(states: Tensor, groups: int) -> Tensor:
    batch, heads, length, head_dim = states.shape
    states = states[:, :, None].broadcast_like((batch, heads, groups, length, head_dim))
    return states.reshape_like((batch, heads * groups, length, head_dim))


class Attention(nn.Module):
    def __init__(self, config: MixtralConfig, layer_idx: int):
        self.layer_idx = layer_idx
        self.head_dim = config.head_dim
        self.groups = config.num_attention_heads // config.num_key_value_heads
        self.q_proj = nn.Linear(config.hidden_size, config.num_attention_heads * self.head_dim, bias=False)
        self.k_proj = nn.Linear(config.hidden_size, config.num_key_value_heads * self.head_dim, bias=False)
        self.v_proj = nn.Linear(config.hidden_size, config.num_key_value_heads * self.head_dim, bias=False)
        self.o_proj = nn.Linear(config.num_attention_heads * self.head_dim, config.hidden_size, bias=False)

    def __call__(self, x: Tensor, angles: Tensor, mask: Tensor, cache: Cache | None = None) -> Tensor:
        leading = x.shape[:-1]
        by_head = (*leading, -1, self.head_dim)
        query = rotate(self.q_proj(x).reshape_like(by_head).transpose(1, 2), angles)
        key = rotate(self.k_proj(x).reshape_like(by_head).transpose(1, 2), angles)
        value = self.v_proj(x).reshape_like(by_head).transpose(1, 2)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        key, value = repeat_kv(key, self.groups), repeat_kv(value, self.groups)
        out = sh.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return self.o_proj(out.transpose(1, 2).reshape_like((*leading, -1)))


class Expert(nn.Module):
    def __init__(self, config: MixtralConfig):
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def __call__(self, x):
        return self.down_proj(sh.silu(self.gate_proj(x)) * self.up_proj(x))


class SparseMoe(nn.Module):
    def __init__(self, config: MixtralConfig):
        self.top_k = config.num_experts_per_tok
        self.router = nn.Linear(config.hidden_size, config.num_local_experts, bias=False)
        self.experts = [Expert(config) for _ in range(config.num_local_experts)]

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mixed outputs, and a loss that is least when the experts share the tokens evenly."""
        batch, length, hidden = x.shape
        tokens = x.reshape_like((-1, hidden))
        probs = self.router(tokens).softmax(axis=1)
        weights, chosen = sh.topk(probs, self.top_k, axis=-1)
        weights /= weights.sum(axis=-1, keepdims=True)
        mixed = sh.zeros((batch * length, hidden), dtype=x.dtype)
        for index, expert in enumerate(self.experts):
            rows, slots = sh.nonzero(chosen == index).unbind(1)
            mixed = mixed.index_put(rows, expert(tokens[rows]) * weights[rows, slots, None], accumulate=True)
        load = sh.one_hot(chosen, len(self.experts)).to_dtype(sh.f32).mean(axis=0)
        balance = len(self.experts) * sh.sum(load * probs.mean(axis=0).unsqueeze(0))
        return mixed.reshape_like((batch, length, hidden)), balance


class DecoderLayer(nn.Module):
    def __init__(self, config: MixtralConfig, layer_idx: int):
        self.attn_norm = nn.RMSNorm(config.hidden_size)
        self.attn = Attention(config, layer_idx)
        self.moe_norm = nn.RMSNorm(config.hidden_size)
        self.moe = SparseMoe(config)

    def __call__(self, x: Tensor, **kwargs) -> tuple[Tensor, Tensor]:
        x = x + self.attn(self.attn_norm(x), **kwargs)
        mixed, balance = self.moe(self.moe_norm(x))
        return x + mixed, balance


class Mixtral(nn.Module):
    def __init__(self, config: MixtralConfig):
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = [DecoderLayer(config, i) for i in range(config.num_hidden_layers)]
        self.norm = nn.RMSNorm(config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        exponents = sh.arange(0, config.head_dim, 2).to_dtype(sh.f32) / config.head_dim
        self.inv_freq = nn.Buffer(1.0 / config.rope_theta**exponents, persistent=False)

    def __call__(self, input_ids: Tensor, labels: Tensor | None = None, cache: Cache | None = None) -> Output:
        seen = cache.length() if cache is not None else 0
        positions = sh.arange(seen, seen + input_ids.shape[1])
        freqs = sh.einsum("i,j->ij", positions.to_dtype(sh.f32), self.inv_freq)
        angles = sh.concat((freqs, freqs), axis=-1)
        mask = sh.arange(seen + input_ids.shape[1])[None, :] <= positions[:, None]
        x = self.embed_tokens(input_ids)
        balances = []
        for layer in self.layers:
            x, balance = layer(x, angles=angles, mask=mask, cache=cache)
            balances.append(balance)
        logits = self.lm_head(self.norm(x))
        if labels is None:
            return Output(logits)
        shifted = logits[..., :-1, :].reshape_like((-1, self.config.vocab_size))
        loss = sh.cross_entropy(shifted, labels[..., 1:].flatten())
        return Output(logits, loss + self.config.router_aux_loss_coef * sum(balances))


def main():
    config = MixtralConfig(
        vocab_size=23,
        hidden_size=48,
        intermediate_size=19,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        num_local_experts=4,
    )
    model, tokens, cache = Mixtral(config), sh.randint(0, 23, (5, 7)), Cache()
    output = model(tokens, labels=tokens, cache=cache)
    following = model(output.logits[:, -1:].argmax(axis=-1), cache=cache)
    print(f"loss {output.loss}, then {following.logits.argmax(axis=-1).squeeze(1).tolist()}")


if __name__ == "__main__":
    main()
