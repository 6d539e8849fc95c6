"""Whole runs on data whose sizes vary, compiling included, beside PyTorch.

python -m benchmarks.dynamic_sizes [--seconds 60] [WORKLOAD ...] [penalty] [prompts] [memory]

Each library runs in a new process with an empty cache on disk. PyTorch eager runs for `seconds`, and the others
then do as many steps on the same data. One that takes three times as long is stopped, and its time extrapolated.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import duration, median_call, print_row

MODES = ("torch", "torch.compile", "jit", "eager")
WIDTH, CLASSES, VOCABULARY, EXPERTS = 128, 10, 256, 4


def library(mode: str) -> Any:
    """The few calls that differ between the libraries. `compiled` marks a function that a user would compile."""
    if mode.startswith("torch"):
        import torch

        def descend(optimizer: Any, loss: Any) -> Any:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.detach()

        compiled = (
            partial(torch.compile, dynamic=True) if mode == "torch.compile" else lambda function: function
        )

        def trainer(loss_of: Any, optimizer: Any, is_whole: bool) -> Any:
            loss_of = compiled(loss_of) if is_whole else loss_of
            return lambda *batch: descend(optimizer, loss_of(*batch))

        return SimpleNamespace(
            ops=torch,
            functional=torch.nn.functional,
            nn=torch.nn,
            optim=torch.optim,
            compiled=compiled,
            trainer=trainer,
            add_rows=lambda x, rows, values: x.index_add(0, rows, values),
            softmax=lambda x: x.softmax(-1),
        )
    import shaped as sh

    jit: Any = sh.jit if mode == "jit" else lambda function: function

    def stepper(loss_of: Any, optimizer: Any, is_whole: bool) -> Any:
        def step(*batch: Any) -> Any:
            loss = loss_of(*batch)
            optimizer.step(loss.backward())
            return loss

        return jit(step) if is_whole else step

    return SimpleNamespace(
        ops=sh,
        functional=sh,
        nn=sh.nn,
        optim=sh.optim,
        compiled=jit,
        trainer=stepper,
        add_rows=lambda x, rows, values: x.index_put(rows, values, accumulate=True),
        softmax=sh.softmax,
    )


class Workload(NamedTuple):
    """`build` gives the layers and the loss of a batch. A loss that selects by the data cannot be compiled whole."""

    build: Callable[[Any], tuple[list[Any], Callable[..., Any]]]
    batch: Callable[[np.random.Generator], list[np.ndarray]]
    is_whole: bool = True


def mlp(lib: Any, *widths: int) -> Any:
    first, hidden, last = widths
    return lib.nn.Sequential(lib.nn.Linear(first, hidden), lib.nn.GELU(), lib.nn.Linear(hidden, last))


def text(lib: Any) -> tuple[list[Any], Callable[..., Any]]:
    nn, heads = lib.nn, 4
    tokens, positions, head = (
        nn.Embedding(VOCABULARY, WIDTH),
        nn.Embedding(128, WIDTH),
        nn.Linear(WIDTH, VOCABULARY),
    )
    blocks = [
        [
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
            nn.LayerNorm(WIDTH),
            mlp(lib, WIDTH, 4 * WIDTH, WIDTH),
        ]
        for _ in range(2)
    ]

    def loss(batch: Any) -> Any:
        x = tokens(batch[:, :-1]) + positions(lib.ops.arange(batch.shape[1] - 1))
        for first_norm, mixer, output, second_norm, feed in blocks:
            parts = mixer(first_norm(x)).unflatten(2, (3, heads, -1)).permute((2, 0, 3, 1, 4))
            mixed = lib.functional.scaled_dot_product_attention(*parts.unbind(0), is_causal=True)
            x = x + output(mixed.transpose(1, 2).flatten(2))
            x = x + feed(second_norm(x))
        return lib.functional.cross_entropy(head(x).flatten(0, 1), batch[:, 1:].flatten())

    return [tokens, positions, head, *[layer for block in blocks for layer in block]], loss


def graphs(lib: Any) -> tuple[list[Any], Callable[..., Any]]:
    first, last = lib.nn.Linear(16, 64), lib.nn.Linear(64, CLASSES)
    rounds = [(mlp(lib, 128, 64, 64), lib.nn.LayerNorm(64)) for _ in range(3)]

    def loss(nodes: Any, sources: Any, targets: Any, labels: Any) -> Any:
        x = first(nodes)
        for message, norm in rounds:
            x = norm(lib.add_rows(x, targets, message(lib.ops.concat([x[sources], x[targets]], 1))))
        return lib.functional.cross_entropy(last(x), labels)

    return [first, last, *[layer for pair in rounds for layer in pair]], loss


def images(lib: Any) -> tuple[list[Any], Callable[..., Any]]:
    nn = lib.nn
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES)),
    )
    return [model], lambda x, labels: lib.functional.cross_entropy(model(x), labels)


def experts(lib: Any) -> tuple[list[Any], Callable[..., Any]]:
    gate, head = lib.nn.Linear(WIDTH, EXPERTS), lib.nn.Linear(WIDTH, CLASSES)
    all_experts = [mlp(lib, WIDTH, 4 * WIDTH, WIDTH) for _ in range(EXPERTS)]

    @lib.compiled
    def routed(expert: Any, x: Any, shares: Any, rows: Any, total: Any) -> Any:
        return lib.add_rows(total, rows, expert(x[rows]) * shares[rows][:, None])

    def loss(x: Any, labels: Any) -> Any:
        shares = lib.softmax(gate(x))
        chosen, total = shares.topk(2)[1], x
        for number, expert in enumerate(all_experts):
            total = routed(expert, x, shares[:, number], (chosen == number).any(1).nonzero()[:, 0], total)
        return lib.functional.cross_entropy(head(total), labels)

    return [gate, head, *all_experts], loss


def filtered(lib: Any) -> tuple[list[Any], Callable[..., Any]]:
    model = lib.nn.Sequential(mlp(lib, 32, 256, 256), lib.nn.LayerNorm(256), lib.nn.Linear(256, CLASSES))
    return [model], lambda x, labels: lib.functional.cross_entropy(model(x), labels)


def _rows(random: np.random.Generator, count: int, *shape: int) -> list[np.ndarray]:
    return [random.standard_normal((count, *shape), np.float32), random.integers(0, CLASSES, count)]


def _graph(random: np.random.Generator) -> list[np.ndarray]:
    nodes, labels = _rows(random, count := int(random.integers(200, 1500)), 16)
    return [nodes, *random.integers(0, count, (2, int(count * random.uniform(2, 6)))), labels]


def _masked(random: np.random.Generator) -> list[np.ndarray]:
    return [*_rows(random, 2048, 32), random.random(2048) < random.uniform(0.1, 0.9)]


WORKLOADS = {
    "text": Workload(text, lambda random: [random.integers(0, VOCABULARY, (16, random.integers(17, 130)))]),
    "graphs": Workload(graphs, _graph),
    "images": Workload(images, lambda random: _rows(random, 8, 3, *random.integers(24, 72, 2))),
    "experts": Workload(experts, lambda random: _rows(random, int(random.integers(256, 1024)), WIDTH), False),
    "filtered": Workload(filtered, _masked),
}


def batches(name: str) -> Iterator[list[np.ndarray]]:
    random = np.random.default_rng(0)
    while True:
        yield WORKLOADS[name].batch(random)


def training(name: str, mode: str) -> Callable[[list[np.ndarray]], float]:
    """A step from a batch of arrays to its loss. Every library starts from the same weights."""
    lib, workload = library(mode), WORKLOADS[name]
    layers, loss_of = workload.build(lib)
    random = np.random.default_rng(1)
    for layer in layers:
        state = dict(layer.state_dict())
        for key, value in sorted(state.items()):
            if "running" not in key and "batches" not in key:
                state[key] = lib.ops.tensor(random.standard_normal(tuple(value.shape), np.float32) * 0.05)
        layer.load_state_dict(state)
    optimizer = lib.optim.Adam([each for layer in layers for each in layer.parameters()], lr=1e-4)
    step = lib.trainer(loss_of, optimizer, workload.is_whole)

    def run(arrays: list[np.ndarray]) -> float:
        tensors = [*map(lib.ops.tensor, arrays)]
        if name == "filtered":
            tensors = [each[tensors[-1]] for each in tensors[:-1]]
        return float(step(*tensors).item())

    return run


def whole_run(name: str, mode: str, most_steps: int, most_seconds: float) -> tuple[int, float, list[float]]:
    """The steps done, their time, and the first losses."""
    run, seconds, losses = training(name, mode), 0.0, list[float]()
    for arrays in batches(name):
        start = time.perf_counter()
        losses.append(run(arrays))
        seconds += time.perf_counter() - start
        if len(losses) == most_steps or seconds > most_seconds:
            break
    return len(losses), seconds, losses[:5]


def apart(function: Callable[..., Any], *args: Any) -> Any:
    """The result of a call in a new process, whose caches on disk are empty."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(SHAPED_CACHE_DIR=f"{folder}/shaped", TORCHINDUCTOR_CACHE_DIR=f"{folder}/torch")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function, *args).result()


def report_runs(names: list[str], seconds: float, modes: list[str]) -> None:
    print_row(
        "Workload", "Steps", *modes, "jit over the fastest peer", "Eager over PyTorch eager", is_header=True
    )
    for name in names:
        steps, spent, wanted = apart(whole_run, name, "torch", -1, seconds)
        times = {"torch": spent}
        for mode in modes[1:]:
            done, spent, losses = apart(whole_run, name, mode, steps, 3 * max(seconds, 20))
            if not np.allclose(losses, wanted[: len(losses)], rtol=2e-3):
                raise SystemExit(f"{mode} computes something else in {name}: {losses}, not {wanted}")
            times[mode] = spent * steps / done
        peer = min(each for mode, each in times.items() if mode.startswith("torch"))
        ratios = [f"{peer / times['jit']:.2f}x", f"{times['torch'] / times['eager']:.2f}x"]
        print_row(name, steps, *map(duration, times.values()), *ratios)


def penalties(name: str) -> list[float]:
    """For some sizes, the time of a first call at that size over that of code that is specialised for it."""
    stream, general, found = batches(name), training(name, "jit"), []
    for _ in range(4):
        general(next(stream))
    for _ in range(5):
        special, arrays = training(name, "jit"), next(stream)
        general(next(stream))  # As in a run, the step before has left the weights in the cache.
        start = time.perf_counter()
        general(arrays)
        first = time.perf_counter() - start
        special(arrays)
        steady = [
            min(median_call(partial(each, arrays), 0.05) for _ in range(4)) for each in (general, special)
        ]
        found.append([first / steady[1], steady[0] / steady[1]])
    return [*np.median(found, 0), np.max(found, 0)[1]]


def first_tokens(mode: str) -> tuple[float, float, list[int]]:
    """For prompts of new lengths: the time of the first two, the median time of the others, and the tokens."""
    random = np.random.default_rng(0)
    prompts = [
        random.integers(1000, 30000, size).tolist() for size in random.permutation(np.arange(8, 200))[:22]
    ]
    if mode == "torch":
        import torch
        import transformers

        model: Any = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()

        @torch.inference_mode()
        def first(prompt: list[int]) -> int:
            return int(model(torch.tensor([prompt]), logits_to_keep=1).logits[0, -1].argmax())

    else:
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        import gpt2_generate

        model = gpt2_generate.load(capacity=256)

        def first(prompt: list[int]) -> int:
            return int(next(gpt2_generate.generate(model, prompt, 1)))

    marks, tokens = [time.perf_counter()], []
    for prompt in prompts:
        tokens.append(first(prompt))
        marks.append(time.perf_counter())
    return marks[2] - marks[0], float(np.median(np.diff(marks[2:]))), tokens


def memory(mode: str) -> list[float]:
    """Resident megabytes after each fifth of 10,000 sizes."""
    lib, found = library(mode), []
    model = mlp(lib, 8, 16, CLASSES)
    optimizer = lib.optim.Adam(model.parameters())
    step = lib.trainer(lambda x, labels: lib.functional.cross_entropy(model(x), labels), optimizer, True)
    random = np.random.default_rng(0)
    for number, count in enumerate(random.permutation(10_000) + 1, 1):
        step(*map(lib.ops.tensor, _rows(random, int(count), 8)))
        if not number % 2000:
            found.append(
                int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
            )
    return found


def main() -> None:
    choices = [*WORKLOADS, "penalty", "prompts", "memory"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(choices)}; all by default")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--without-torch-compile", action="store_true", help="which needs a C++ compiler")
    options = parser.parse_args()
    chosen = options.parts or choices
    if unknown := set(chosen) - set(choices):
        parser.error(f"there is no part {unknown.pop()}")
    if names := [name for name in chosen if name in WORKLOADS]:
        modes = [mode for mode in MODES if mode != "torch.compile" or not options.without_torch_compile]
        report_runs(names, options.seconds, modes)
    if "penalty" in chosen:
        print_row(
            "Over specialised code", "First call at a size", "Later calls", "Worst size", is_header=True
        )
        for name in [name for name, workload in WORKLOADS.items() if workload.is_whole]:
            print_row(name, *[f"{ratio:.2f}x" for ratio in apart(penalties, name)])
    if "prompts" in chosen:
        ours, theirs = (apart(first_tokens, mode) for mode in ("jit", "torch"))
        if ours[2] != theirs[2]:
            raise SystemExit(f"the first tokens are {ours[2]}, not {theirs[2]}")
        print_row("distilgpt2, first token", "shaped", "transformers", "Ratio", is_header=True)
        for at, label in enumerate(("The first two prompts", "A new length")):
            print_row(label, duration(ours[at]), duration(theirs[at]), f"{theirs[at] / ours[at]:.2f}x")
    if "memory" in chosen:
        print_row("MiB after each 2,000 sizes", "", is_header=True)
        for mode in ("torch", "jit", "eager"):
            print_row(mode, ", ".join(f"{each:.0f}" for each in apart(memory, mode)))


if __name__ == "__main__":
    main()
