"""Continue a prompt with GPT-2, from its published weights.

    python examples/gpt2_generate.py "The best way to learn a language is"

Keys and values are kept in caches. The text's length is an int argument of the compiled step, so a token costs
what the caches hold, and one compiled form serves every length.
"""

import argparse
import io
import json
import sys
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias, TypeVar

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import shaped as sh
from shaped import L, Shape, Tensor, f32, i64, nn

T = TypeVar("T", bound=int)
Hidden: TypeAlias = Tensor[f32, T, L[768]]

MODEL = "distilbert/distilgpt2"
LONGEST = 1024
END_OF_TEXT = 50256


class Attention(nn.Module):
    def __init__(self, capacity: int) -> None:
        self.c_attn = nn.Linear(768, 3 * 768)
        self.c_proj = nn.Linear(768, 768)
        self.keys = nn.Buffer(sh.zeros((12, capacity, 64)), persistent=False)
        self.values = nn.Buffer(sh.zeros((12, capacity, 64)), persistent=False)

    def __call__(self, x: Hidden[T], positions: Tensor[i64, T], end: int) -> Hidden[T]:
        time = x.shape[0]
        query, key, value = self.c_attn(x).reshape_like((time, 3, 12, 64)).permute(1, 2, 0, 3).unbind()
        places = positions[None, :, None].broadcast_like(key.shape)
        self.keys.assign(self.keys.scatter(1, places, key))
        self.values.assign(self.values.scatter(1, places, value))
        visible = sh.arange(end)[None, :] <= positions[:, None]
        mixed = sh.scaled_dot_product_attention(query, self.keys[:, :end], self.values[:, :end], visible)
        return self.c_proj(mixed.transpose(0, 1).reshape_like((time, 768)))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        self.c_fc = nn.Linear(768, 3072)
        self.c_proj = nn.Linear(3072, 768)

    def __call__(self, x: Hidden[T]) -> Hidden[T]:
        return self.c_proj(self.c_fc(x).gelu("tanh"))


class Block(nn.Module):
    def __init__(self, capacity: int) -> None:
        self.ln_1 = nn.LayerNorm(768)
        self.attn = Attention(capacity)
        self.ln_2 = nn.LayerNorm(768)
        self.mlp = FeedForward()

    def __call__(self, x: Hidden[T], positions: Tensor[i64, T], end: int) -> Hidden[T]:
        attended = x + self.attn(self.ln_1(x), positions, end)
        return attended + self.mlp(self.ln_2(attended))


class GPT2(nn.Module):
    """GPT-2 of width 768, for one text of up to `capacity` tokens. The attributes have the weights' names."""

    def __init__(self, depth: int, capacity: int) -> None:
        self.capacity = capacity
        self.wte = nn.Embedding(50257, 768)
        self.wpe = nn.Embedding(LONGEST, 768)
        self.h = [Block(capacity) for _ in range(depth)]
        self.ln_f = nn.LayerNorm(768)

    def __call__(self, tokens: Tensor[i64, T], end: int) -> Hidden[T]:
        """Read the last `tokens` of a text of `end`. The earlier ones must have been read already."""
        positions = sh.arange(tokens.shape[0]) + (end - tokens.shape[0])
        x = self.wte(tokens) + self.wpe(positions)
        for block in self.h:
            x = block(x, positions, end)
        return self.ln_f(x)

    def logits(self, hidden: Hidden[T]) -> Tensor[f32, T, L[50257]]:
        return sh.linear(hidden, self.wte.weight)


def load(name: str = MODEL, capacity: int = LONGEST) -> GPT2:
    """The model with the weights of `name`, which may also be openai-community/gpt2."""
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    weights = sh.io.load_safetensors(hf_hub_download(name, "model.safetensors"))
    model = GPT2(config["n_layer"], capacity)
    model.load_state_dict(
        {
            # The file has its linear weights as (in, out), and a causal mask under "attn.bias".
            key.removeprefix("transformer."): weight.transpose()
            if ".c_" in key and weight.ndim == 2
            else weight
            for key, weight in weights.items()
            if not key.endswith((".attn.bias", ".attn.masked_bias"))
        }
    )
    return model.freeze()


def load_tokenizer(name: str = MODEL) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def advance(model: GPT2, tokens: Tensor[i64, T], end: int, temperature: float) -> Tensor[i64, L[1]]:
    """The next token. At temperature 0 it is the likeliest."""
    logits = model.logits(model(tokens, end)[-1][None])
    return sh.categorical(logits / temperature) if temperature else logits.argmax(axis=-1)


# One token is best read by other kernels than many are, so each case is compiled on its own.
read_token, read_prompt = sh.jit(advance), sh.jit(advance)


def generate(model: GPT2, prompt: Sequence[int], count: int, temperature: float = 0.0) -> Iterator[int]:
    """The `count` tokens that follow the prompt."""
    if not 0 < len(prompt) <= model.capacity - count:
        raise ValueError(f"cannot add {count} tokens to {len(prompt)}: the model holds {model.capacity}")
    tokens = sh.tensor(list(prompt), i64).checked[Shape[int]]()
    token = read_prompt(model, tokens, len(prompt), temperature)
    for made in range(count):
        if made:
            token = read_token(model, token, len(prompt) + made, temperature)
        yield int(token)


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a prompt with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()
    tokenizer = load_tokenizer(options.model)
    prompt: list[int] = tokenizer.encode(options.prompt).ids or [END_OF_TEXT]
    if options.tokens < 0 or options.temperature < 0 or len(prompt) + options.tokens > LONGEST:
        parser.error(f"--tokens and --temperature cannot be negative, and {LONGEST} tokens fit in all")
    model = load(options.model, len(prompt) + options.tokens)
    made = generate(model, prompt, options.tokens, options.temperature)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of the characters
        sys.stdout.reconfigure(errors="backslashreplace")
    print(tokenizer.decode([*prompt, *takewhile(lambda token: token != END_OF_TEXT, made)]))


if __name__ == "__main__":
    main()
