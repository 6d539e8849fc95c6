"""GPT-2 (Radford et al., 2019) with a key-value cache that starts empty, in the style of nanoGPT."""

import math

from nanogpt_config import GPTConfig

import shaped as sh
from shaped import nn


class CausalSelfAttention(nn.Module):
    def __init__(self, config):
        assert config.n_embd % config.n_head == 0
        self.n_head = config.n_head
        self.n_embd = config.n_embd
        self.c_attn = nn.Linear(config.n_embd, 3 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=config.bias)
        self.dropout = nn.Dropout(config.dropout)
        visible = sh.tril(sh.ones((config.block_size, config.block_size)))
        self.visible = nn.Buffer(visible[None, None], persistent=False)

    def __call__(self, x, past=None):
        B, T, C = x.shape
        q, k, v = (
            part.reshape_like((B, T, self.n_head, C // self.n_head)).transpose(1, 2)
            for part in self.c_attn(x).split(self.n_embd, axis=2)
        )
        if past is not None:
            past_k, past_v = past
            k = sh.concat((past_k, k), axis=-2)
            v = sh.concat((past_v, v), axis=-2)
        total = k.shape[-2]
        att = q @ k.transpose(-2, -1) / math.sqrt(k.shape[-1])
        att = att.masked_fill(self.visible[:, :, total - T : total, :total] == 0, float("-inf"))
        y = self.dropout(sh.softmax(att, axis=-1)) @ v
        return self.c_proj(y.transpose(1, 2).reshape_like((B, T, C))), (k, v)


class Block(nn.Module):
    def __init__(self, config):
        self.ln_1 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.attn = CausalSelfAttention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)

    def __call__(self, x, past=None):
        attended, present = self.attn(self.ln_1(x), past)
        x = x + attended
        return x + self.c_proj(sh.gelu(self.c_fc(self.ln_2(x)))), present


class GPT(nn.Module):
    def __init__(self, config):
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.block_size, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd, bias=config.bias)
        self.lm_head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        self.wte.weight = self.lm_head.weight

    def __call__(self, idx, targets=None, cache=None):
        _, t = idx.shape
        start = 0 if cache is None else cache[0][0].shape[2]
        assert start + t <= self.config.block_size, "the sequence is longer than the block size"
        x = self.wte(idx) + self.wpe(sh.arange(start, start + t))
        presents = []
        for block, past in zip(self.h, cache or [None] * len(self.h), strict=True):
            x, present = block(x, past)
            presents.append(present)
        x = self.ln_f(x)
        if targets is not None:
            logits = self.lm_head(x)
            loss = sh.cross_entropy(logits.reshape_like((-1, logits.shape[-1])), targets.reshape_like((-1,)))
        else:
            logits = self.lm_head(x[:, [-1], :])
            loss = None
        return logits, loss, presents

    @sh.no_grad()
    def generate(self, idx, max_new_tokens, temperature=1.0, top_k=None):
        cache = None
        for _ in range(max_new_tokens):
            logits, _, cache = self(idx if cache is None else idx[:, -1:], cache=cache)
            logits = logits[:, -1, :] / temperature
            if top_k is not None:
                best, _ = sh.topk(logits, min(top_k, logits.shape[-1]))
                logits = logits.masked_fill(logits < best[:, [-1]], float("-inf"))
            idx = sh.concat((idx, sh.categorical(logits)[:, None]), axis=1)
        return idx


def main():
    model = GPT(GPTConfig(block_size=16, vocab_size=23, n_layer=2, n_head=4, n_embd=20))
    data = sh.randint(0, 23, (100,))
    x = sh.stack([data[i : i + 7] for i in (0, 30, 60)])
    y = sh.stack([data[i + 1 : i + 1 + 7] for i in (0, 30, 60)])
    _, loss, _ = model(x, y)
    print(f"loss {loss.item():.3f}, sample {model.generate(x, 2, top_k=6)[0].tolist()}")


if __name__ == "__main__":
    main()
