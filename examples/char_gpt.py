"""Train a small GPT on the characters of any text file, then let it write.

python examples/char_gpt.py book.txt
"""

import argparse
import io
import sys
import unicodedata
from pathlib import Path
from typing import Generic, TypeVar

from loss_curve import plot_losses
from tqdm import tqdm

import shaped as sh
from shaped import Mul, Shape, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=int)  # batch
T = TypeVar("T", bound=int)  # time
H = TypeVar("H", bound=int)  # heads
K = TypeVar("K", bound=int)  # the width of one head
V = TypeVar("V", bound=int)  # vocabulary

CONTEXT = 64
BATCH = 32


class Block(nn.Module, Generic[H, K]):
    def __init__(self, heads: H, head_width: K) -> None:
        width = heads * head_width
        self.heads, self.head_width = heads, head_width
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Residual(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def __call__(self, x: Tensor[f32, B, T, Mul[H, K]]) -> Tensor[f32, B, T, Mul[H, K]]:
        batch, time, width = x.shape
        packed = self.project(self.norm(x)).reshape_like((batch, time, 3, self.heads, self.head_width))
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind()
        mixed = sh.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.feed_forward(x + self.merge(mixed.transpose(1, 2).reshape_like((batch, time, width))))


class GPT(nn.Module, Generic[V, H, K]):
    def __init__(self, vocabulary: V, heads: H, head_width: K, depth: int) -> None:
        width = heads * head_width
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = [Block(heads, head_width) for _ in range(depth)]
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def __call__(self, tokens: Tensor[i64, B, T]) -> Tensor[f32, B, T, V]:
        x = self.tokens(tokens) + self.positions(sh.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def read(path: Path, encoding: str) -> str:
    """The text, alike whichever byte-order mark, line ends and form of accents the file has."""
    text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    if "\0" in text:
        raise UnicodeError("it holds NUL characters")
    return unicodedata.normalize("NFC", text)


def train(model: GPT[V, H, K], corpus: Tensor[i64, int], length: int, steps: int) -> list[float]:
    """Teach the model to predict each next token of random passages, and return the loss of each step."""
    optimizer = optim.AdamW(model.parameters(), lr=3e-3)
    warm_up = 1 + steps // 20
    phases = [optim.LinearLR(optimizer, 0.1, total_iters=warm_up), optim.CosineAnnealingLR(optimizer, steps)]
    schedule = optim.SequentialLR(optimizer, phases, [warm_up])

    @sh.jit
    def step() -> Tensor[f32]:
        starts = sh.randint(0, len(corpus) - length, (BATCH, 1))
        passages = corpus[starts + sh.arange(length + 1)[None, :]]
        loss = sh.cross_entropy(model(passages[:, :-1]), passages[:, 1:], axis=-1)
        optimizer.step(optim.clip_grad_norm(loss.backward(), 1.0))
        schedule.step()
        return loss

    losses: list[float] = []
    progress = tqdm(range(steps), desc="training", unit="step")
    for _ in progress:
        losses.append(float(step()))
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def write(model: GPT[V, H, K], window: Tensor[i64, int], count: int, temperature: float) -> list[int]:
    """The tokens that the model draws to follow `window`, which slides along and so keeps one shape."""

    @sh.jit
    def slide(window: Tensor[i64, int]) -> Tensor[i64, int]:
        drawn = sh.categorical(model(window[None])[:, -1] / temperature)
        return sh.concat([window[1:], drawn])

    tokens = []
    for _ in range(count):
        window = slide(window)
        tokens.append(int(window[-1]))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small GPT on the characters of a text file.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--sample", type=int, default=400, help="how many characters to write")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--plot", type=Path, default=Path("char_gpt_loss.png"))
    options = parser.parse_args()
    if options.steps < 1 or not options.temperature > 0:
        parser.error("--steps and --temperature must be positive")
    try:
        text = read(options.file, options.encoding)
    except (OSError, LookupError) as error:
        parser.error(str(error))
    except UnicodeError as error:
        parser.error(f"cannot read {options.file}: {error}; name its --encoding, such as utf-16 or cp1252")
    if len(text) < 2:
        parser.error(f"cannot learn from {options.file}: it needs at least two characters")

    sh.seed(0)
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    corpus = sh.tensor([codes[character] for character in text], i64).checked[Shape[int]]()
    length = min(CONTEXT, len(text) - 1)
    model = GPT(len(alphabet), heads=4, head_width=32, depth=options.depth)
    losses = train(model, corpus, length, options.steps)
    print(f"{len(text):,} characters, {len(alphabet)} distinct; loss {losses[0]:.3f}, then {losses[-1]:.3f}")
    plot_losses(losses, "Character GPT", options.plot)
    written = write(model, corpus[:length], options.sample, options.temperature)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of the characters
        sys.stdout.reconfigure(errors="backslashreplace")
    print(text[:length] + "".join(alphabet[code] for code in written))


if __name__ == "__main__":
    main()
