"""SmolLM2-135M beside llama.cpp and transformers with PEFT, and long attention beside PyTorch.

python -m benchmarks.language_model [decoding] [prompt] [lora] [attention] [--bits 16 8 4]
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import Result, compare, duration, print_row, speedups, spread

sys.path.append(str(Path(__file__).parents[1] / "examples"))

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# llama.cpp's formats of each width. The fastest counts.
FORMATS = {16: ["BF16", "F16"], 8: ["Q8_0"], 4: ["Q4_0"]}
# Of the largest logit. The libraries round weights differently, and llama.cpp rounds activations to 8 bits.
TOLERANCES = {16: 0.05, 8: 0.1, 4: 0.5}
CAPACITY, PROMPT_TOKENS = 2048, 512
# A call of the decoding job reads NEW_TOKENS one by one, after those that are in the cache.
CACHED_TOKENS, NEW_TOKENS = 64, 32
# A call of the LoRA job takes a step on two texts of each of these lengths.
LENGTHS, RANK, RATE = (77, 41, 128, 100), 8, 1e-4
ATTENTION_SHAPE = (1, 9, 4096, 64)

Read = Callable[[list[int], int], Any]


class Job(NamedTuple):
    name: str
    bits: int = 32


def text_tokens(count: int) -> list[int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    text = (Path(__file__).parents[1] / "LICENSE").read_text(encoding="utf-8")
    ids = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).encode(text).ids
    return (ids * (count // len(ids) + 1))[:count]


def batches() -> list[np.ndarray]:
    return [np.reshape(text_tokens(2 * length), (2, length)) for length in LENGTHS]


def attention_inputs() -> list[np.ndarray]:
    return list(np.random.default_rng(0).standard_normal((3, *ATTENTION_SHAPE), np.float32))


class Library:
    def prepare(self, job: Job) -> Callable[[], Any]:
        return getattr(self, job.name)(job.bits)

    def reader(self, bits: int) -> Read:
        """A function from tokens, and how many in the cache come before them, to the next one's logits."""
        raise NotImplementedError

    def decoding(self, bits: int) -> Callable[[], Any]:
        read, tokens = self.reader(bits), text_tokens(CACHED_TOKENS + NEW_TOKENS)
        read(tokens[:CACHED_TOKENS], 0)

        def decode() -> Any:
            for at in range(CACHED_TOKENS, len(tokens)):
                logits = read(tokens[at : at + 1], at)
            return logits

        return decode

    def prompt(self, bits: int) -> Callable[[], Any]:
        return partial(self.reader(bits), text_tokens(PROMPT_TOKENS), 0)

    def to_numpy(self, result: Any) -> np.ndarray:
        return np.array(result, np.float64)


class Shaped(Library):
    def __init__(self) -> None:
        import chat  # noqa: F401

    def reader(self, bits: int) -> Read:
        import chat
        import smollm

        return chat.Conversation(smollm.load(bits), CAPACITY).logits_after

    def lora(self, bits: int) -> Callable[[], Any]:
        import lora_finetune
        import smollm

        import shaped as sh

        model = smollm.load(bits)
        lora_finetune.add_adapters(model, RANK)
        step, given = lora_finetune.training_step(model, RATE), [*map(sh.tensor, batches())]
        return lambda: [step(each).item() for each in given]

    def attention(self, bits: int) -> Callable[[], Any]:
        import shaped as sh

        given = [sh.nn.Parameter(sh.tensor(each)) for each in attention_inputs()]

        @sh.jit
        def step() -> Any:
            gradients = sh.scaled_dot_product_attention(*given, is_causal=True).square().sum().backward()
            return [gradients[each] for each in given]

        return lambda: step()[0]


class Compiled(Shaped):
    """The chat example reads prompts eagerly. A server would compile that too."""

    def reader(self, bits: int) -> Read:
        import chat
        import smollm

        import shaped as sh

        model, advance = smollm.load(bits), sh.jit(chat.advance)
        caches = chat.Conversation(model, CAPACITY).caches
        return lambda tokens, start: advance(model, caches, sh.tensor(tokens), start + len(tokens))


class LlamaCpp(Library):
    def __init__(self, path: Path) -> None:
        import llama_cpp  # noqa: F401

        from benchmarks.llama_cpp_peer import Reader

        self._make = partial(Reader, path, CAPACITY, len(os.sched_getaffinity(0)))

    def reader(self, bits: int) -> Read:
        return self._make().read


class Torch(Library):
    def __init__(self) -> None:
        import torch  # noqa: F401

    def attention(self, bits: int) -> Callable[[], Any]:
        import torch

        given = [torch.tensor(each, requires_grad=True) for each in attention_inputs()]

        def step() -> Any:
            mixed = torch.nn.functional.scaled_dot_product_attention(*given, is_causal=True)
            return torch.autograd.grad(mixed.square().sum(), given)[0]

        return step


class Peft(Library):
    def __init__(self) -> None:
        import peft  # noqa: F401
        from transformers import LlamaForCausalLM, logging  # noqa: F401

        logging.disable_progress_bar()

    def lora(self, bits: int) -> Callable[[], Any]:
        import peft
        import torch
        from transformers import LlamaForCausalLM

        base = LlamaForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16 if bits == 16 else torch.float32)
        adapters = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=["q_proj", "v_proj"])
        model, given = peft.get_peft_model(base, adapters), [*map(torch.tensor, batches())]
        optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], RATE, fused=True)

        def step(tokens: Any) -> float:
            logits = model(tokens[:, :-1], use_cache=False).logits.float()
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.item()

        return lambda: [*map(step, given)]


def beside_llama_cpp(ours: Sequence[type[Shaped]], job: Job, folder: Path, rounds: int) -> list[Result]:
    """Our results, and then those of llama.cpp's formats."""
    from benchmarks.llama_cpp_peer import write_gguf

    libraries: dict[str, Callable[[], Library]] = {each.__name__: each for each in ours}
    for kind in FORMATS[job.bits]:
        if not (path := folder / f"{kind}.gguf").exists():
            write_gguf(MODEL, kind, path)
        libraries[kind] = partial(LlamaCpp, path)
    return [*compare(libraries, partial(Job, *job), rounds, tolerance=TOLERANCES[job.bits]).values()]


def rates(tokens: int, ours: Result, peers: Sequence[Result]) -> list[str]:
    seconds = (ours.median, min(each.median for each in peers))
    return [*[f"{tokens / each:.0f}" for each in seconds], spread(speedups(ours, peers))]


def report_decoding(widths: Sequence[int], folder: Path, rounds: int) -> None:
    import smollm

    from benchmarks import hardware

    header = ("Decoding, tokens a second", "shaped", "llama.cpp", "Ratio", "Of the memory bandwidth")
    print_row(*header, is_header=True)
    for bits in widths:
        ours, *peers = beside_llama_cpp([Shaped], Job("decoding", bits), folder, rounds)
        # Each token reads every weight, and the tied table once.
        state = smollm.load(bits).state_dict()
        size = sum(x.size * x.dtype.bits // 8 for name, x in state.items() if "lm_head" not in name)
        share = size * NEW_TOKENS / ours.median / hardware.bandwidth(size)
        print_row(f"{bits} bits", *rates(NEW_TOKENS, ours, peers), f"{share:.0%}")


def report_prompt(widths: Sequence[int], folder: Path, rounds: int) -> None:
    print_row(f"A prompt of {PROMPT_TOKENS}, tokens a second", "shaped", "llama.cpp", "Ratio", is_header=True)
    for bits in widths:
        compiled, eager, *peers = beside_llama_cpp([Compiled, Shaped], Job("prompt", bits), folder, rounds)
        print_row(f"{bits} bits, jit", *rates(PROMPT_TOKENS, compiled, peers))
        print_row(f"{bits} bits, eager", *rates(PROMPT_TOKENS, eager, peers))


def costs(ours: Result, peer: Result, steps: int = 1) -> list[str]:
    return [
        *[f"{duration(x.median / steps)}, {x.megabytes:.0f} MB" for x in (ours, peer)],
        spread(speedups(ours, [peer])),
    ]


def report_lora(rounds: int) -> None:
    print_row("A LoRA step", "shaped", "transformers with PEFT", "Ratio", is_header=True)
    for bits in (32, 16):
        # The adapters start at random, so the losses drift apart.
        results = compare({"shaped": Shaped, "peft": Peft}, partial(Job, "lora", bits), rounds, tolerance=0.1)
        print_row(f"{bits} bits", *costs(*results.values(), len(LENGTHS)))


def report_attention(rounds: int) -> None:
    print_row("Causal attention, forward and backward", "shaped", "torch", "Ratio", is_header=True)
    results = compare({"shaped": Shaped, "torch": Torch}, partial(Job, "attention"), rounds)
    print_row(ATTENTION_SHAPE, *costs(*results.values()))


def main() -> None:
    names = ["decoding", "prompt", "lora", "attention"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--bits", type=int, nargs="+", choices=FORMATS, default=[*FORMATS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps llama.cpp's files from run to run")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(names):
        parser.error(f"there is no workload {unknown.pop()}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        reports = {
            "decoding": partial(report_decoding, options.bits, folder),
            "prompt": partial(report_prompt, options.bits, folder),
            "lora": report_lora,
            "attention": report_attention,
        }
        for name in options.workloads or names:
            reports[name](options.rounds)


if __name__ == "__main__":
    main()
