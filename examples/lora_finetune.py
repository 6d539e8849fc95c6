"""Fine-tune SmolLM2 on a text file with LoRA (Hu et al., 2021), over weights that may be quantised.

    python examples/lora_finetune.py notes.txt --bits 8 --output adapters.safetensors
    python examples/chat.py --adapters adapters.safetensors

Only the adapters on the queries and values train, and only they are saved.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import smollm
from smollm import SmolLM

import shaped as sh
from shaped import DType, Dyn, Shape, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
N = TypeVar("N", bound=int)
DT = TypeVar("DT", bound=DType)


class Adapted(nn.Linear):
    """A linear map without a bias, plus a trainable one of low rank that starts as zero."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        with nn.uninitialized():
            super().__init__(base.in_features, base.out_features, bias=False)
        del self.weight
        self.weight = base.weight
        self.lora_down = nn.Linear(base.in_features, rank, bias=False)
        self.lora_up = nn.Parameter(sh.zeros((base.out_features, rank)))

    def __call__(self, x: Tensor[DT, *tuple[Dyn, ...]]) -> Tensor[DT, *tuple[Dyn, ...]]:
        change = sh.linear(self.lora_down(x.to_dtype(f32)), self.lora_up)
        return super().__call__(x) + 2 * change.to_dtype(x.dtype)


def add_adapters(model: SmolLM, rank: int) -> None:
    for block in model.layers:
        block.self_attn.q_proj = Adapted(block.self_attn.q_proj, rank)
        block.self_attn.v_proj = Adapted(block.self_attn.v_proj, rank)


def save_adapters(model: SmolLM, path: str) -> None:
    sh.io.save_safetensors(
        path, {name: each for name, each in model.state_dict().items() if ".lora_" in name}
    )


def load_adapters(model: SmolLM, path: str) -> None:
    adapters = sh.io.load_safetensors(path)
    add_adapters(model, adapters["layers.0.self_attn.q_proj.lora_up"].shape[1])
    model.load_state_dict(model.state_dict() | adapters)


def loss_of(model: SmolLM, windows: Tensor[i64, B, T]) -> Tensor[f32]:
    return sh.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def training_step(model: SmolLM, lr: float) -> Callable[[Tensor[i64, int, int]], Tensor[f32]]:
    """A function that updates the adapters from a batch of any size and length, and gives its loss."""
    optimizer = optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=lr)

    @sh.jit
    def step(windows: Tensor[i64, B, T]) -> Tensor[f32]:
        loss = loss_of(model, windows)
        optimizer.step(loss.backward())
        return loss

    return step


def train(
    model: SmolLM, tokens: Tensor[i64, N], steps: int, batch_size: int, length: int, lr: float
) -> Iterator[float]:
    """The loss of each step, on windows of `length` tokens from random places."""
    step = training_step(model, lr)
    for _ in range(steps):
        starts = sh.randint(0, tokens.shape[0] - length + 1, (batch_size, 1))
        yield step(tokens[starts + sh.arange(length)[None, :]]).item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune SmolLM2 with LoRA.")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--output", default="adapters.safetensors")
    parser.add_argument("--bits", type=int, choices=[32, 16, 8, 4], default=8, help="of each frozen weight")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--length", type=int, default=128, help="tokens in each window")
    parser.add_argument("--lr", type=float, default=1e-3)
    options = parser.parse_args()
    if min(options.rank, options.steps, options.batch_size, options.length - 1) < 1 or not options.lr > 0:
        parser.error("--rank, --steps, --batch-size and --lr must be positive, and --length at least 2")
    if not Path(options.output).parent.is_dir():
        parser.error(f"cannot write {options.output}: there is no such folder")
    try:
        ids: list[int] = smollm.load_tokenizer().encode(options.text.read_text(encoding="utf-8")).ids
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    if len(ids) < 2:
        parser.error(f"cannot train on {options.text}: it has fewer than two tokens")
    model, tokens = smollm.load(options.bits), sh.tensor(ids, i64).checked[Shape[int]]()
    add_adapters(model, options.rank)
    losses = train(
        model, tokens, options.steps, options.batch_size, min(options.length, len(ids)), options.lr
    )
    for number, loss in enumerate(losses, 1):
        print(f"step {number}: loss {loss:.3f}", flush=True)
    save_adapters(model, options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
