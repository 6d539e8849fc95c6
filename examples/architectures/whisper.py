"""Whisper (Radford et al., 2022): speech to text, with one dict as the cache, in the style of OpenAI's code."""

import math

from whisper_config import ModelDimensions

import shaped as sh
from shaped import Tensor, nn


class LayerNorm(nn.LayerNorm):
    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x.to_dtype(sh.f32)).to_dtype(x.dtype)


class Linear(nn.Linear):
    """Converts its weights to the dtype of its input."""

    def __call__(self, x: Tensor) -> Tensor:
        bias = self.bias.to_dtype(x.dtype) if self.bias is not None else None
        return sh.linear(x, self.weight.to_dtype(x.dtype), bias)


def sinusoids(length, channels, max_timescale=10000):
    assert channels % 2 == 0
    rates = sh.exp(sh.linspace(0, -math.log(max_timescale), channels // 2))
    angles = sh.arange(length, dtype=sh.f32)[:, None] * rates[None, :]
    return sh.concat([angles.sin(), angles.cos()], axis=1)


class MultiHeadAttention(nn.Module):
    def __init__(self, n_state: int, n_head: int):
        self.n_head = n_head
        self.query = Linear(n_state, n_state)
        self.key = Linear(n_state, n_state, bias=False)
        self.value = Linear(n_state, n_state)
        self.out = Linear(n_state, n_state)

    def __call__(
        self, x: Tensor, xa: Tensor | None = None, mask: Tensor | None = None, cache: dict | None = None
    ):
        q = self.query(x)
        if xa is not None and cache is not None and self in cache:
            k, v = cache[self]
        else:
            k = self.key(x if xa is None else xa)
            v = self.value(x if xa is None else xa)
            if cache is not None:
                if self in cache:
                    k = sh.concat([cache[self][0], k], axis=1)
                    v = sh.concat([cache[self][1], v], axis=1)
                cache[self] = k, v
        return self.out(self.attend(q, k, v, mask))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        n_query, n_key = q.shape[1], k.shape[1]
        q = q.reshape_like((*q.shape[:2], self.n_head, -1)).permute(0, 2, 1, 3)
        k = k.reshape_like((*k.shape[:2], self.n_head, -1)).permute(0, 2, 3, 1)
        v = v.reshape_like((*v.shape[:2], self.n_head, -1)).permute(0, 2, 1, 3)
        qk = q @ k * q.shape[-1] ** -0.5
        if mask is not None:
            qk = qk + mask[n_key - n_query : n_key, :n_key]
        return (qk.softmax(axis=-1) @ v).permute(0, 2, 1, 3).flatten(start_axis=2)


class ResidualBlock(nn.Module):
    def __init__(self, n_state: int, n_head: int, cross_attention: bool = False):
        self.attn = MultiHeadAttention(n_state, n_head)
        self.attn_ln = LayerNorm(n_state)
        self.cross_attn = MultiHeadAttention(n_state, n_head) if cross_attention else None
        self.cross_attn_ln = LayerNorm(n_state) if cross_attention else None
        self.mlp = nn.Sequential(Linear(n_state, n_state * 4), nn.GELU(), Linear(n_state * 4, n_state))
        self.mlp_ln = LayerNorm(n_state)

    def __call__(
        self, x: Tensor, xa: Tensor | None = None, mask: Tensor | None = None, cache: dict | None = None
    ):
        x = x + self.attn(self.attn_ln(x), mask=mask, cache=cache)
        if self.cross_attn and self.cross_attn_ln:
            x = x + self.cross_attn(self.cross_attn_ln(x), xa, cache=cache)
        return x + self.mlp(self.mlp_ln(x))


class AudioEncoder(nn.Module):
    def __init__(self, n_mels: int, n_ctx: int, n_state: int, n_head: int, n_layer: int):
        self.conv1 = nn.Conv1d(n_mels, n_state, kernel_size=3, padding=1)
        self.conv2 = nn.Conv1d(n_state, n_state, kernel_size=3, stride=2, padding=1)
        self.positions = nn.Buffer(sinusoids(n_ctx, n_state))
        self.blocks = [ResidualBlock(n_state, n_head) for _ in range(n_layer)]
        self.ln_post = LayerNorm(n_state)

    def __call__(self, mel: Tensor):
        x = sh.gelu(self.conv2(sh.gelu(self.conv1(mel))))
        x = x.permute(0, 2, 1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.ln_post(x)


class TextDecoder(nn.Module):
    def __init__(self, n_vocab: int, n_ctx: int, n_state: int, n_head: int, n_layer: int):
        self.token_embedding = nn.Embedding(n_vocab, n_state)
        self.positions = nn.Parameter(sh.normal((n_ctx, n_state), std=0.02))
        self.blocks = [ResidualBlock(n_state, n_head, cross_attention=True) for _ in range(n_layer)]
        self.ln = LayerNorm(n_state)
        self.mask = nn.Buffer(sh.full((n_ctx, n_ctx), -math.inf).triu(1), persistent=False)

    def __call__(self, tokens: Tensor, xa: Tensor, cache: dict | None = None):
        offset = cache[self.blocks[0].attn][0].shape[1] if cache else 0
        x = self.token_embedding(tokens) + self.positions[offset : offset + tokens.shape[-1]]
        for block in self.blocks:
            x = block(x, xa, mask=self.mask, cache=cache)
        return self.ln(x) @ sh.transpose(self.token_embedding.weight, 0, 1)


class Whisper(nn.Module):
    def __init__(self, dims: ModelDimensions):
        self.dims = dims
        self.encoder = AudioEncoder(
            dims.n_mels, dims.n_audio_ctx, dims.n_state, dims.n_head, dims.n_audio_layer
        )
        self.decoder = TextDecoder(
            dims.n_vocab, dims.n_text_ctx, dims.n_state, dims.n_head, dims.n_text_layer
        )

    def __call__(self, mel: Tensor, tokens: Tensor) -> Tensor:
        return self.decoder(tokens, self.encoder(mel))

    def transcribe(self, mel: Tensor, tokens: Tensor, steps: int) -> Tensor:
        audio = self.encoder(mel)
        cache: dict = {}
        for i in range(steps):
            logits = self.decoder(tokens[:, -1:] if i else tokens, audio, cache)
            tokens = sh.concat([tokens, logits[:, -1].argmax(axis=-1)[:, None]], axis=-1)
        return tokens


def main():
    dims = ModelDimensions.from_json(
        '{"n_mels": 9, "n_audio_ctx": 11, "n_audio_layer": 1, "n_vocab": 31,'
        ' "n_text_ctx": 13, "n_text_layer": 2, "n_state": 20, "n_head": 4}'
    )
    model = Whisper(dims)
    mel = sh.normal((3, dims.n_mels, 2 * dims.n_audio_ctx))
    tokens = sh.randint(0, dims.n_vocab, (3, 8))
    loss = sh.cross_entropy(model(mel, tokens[:, :-1]).transpose(1, 2), tokens[:, 1:])
    print(f"loss {loss.item():.3f}, text {model.transcribe(mel, tokens[:, :2], 2)[0].tolist()}")


if __name__ == "__main__":
    main()
