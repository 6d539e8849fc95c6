"""Inference with published weights, beside PyTorch, ONNX Runtime and OpenVINO.

python -m benchmarks.pretrained [MODEL ...] [--rounds 5] [--without onnxruntime]

A timed call of ResNet or MiniLM goes from NumPy arrays to a NumPy array, in every library.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import compare, duration, print_row, speedups, spread

sys.path.append(str(Path(__file__).parents[1] / "examples"))

MODELS = ("gpt2", "resnet", "minilm")
SENTENCE_TOKENS = 64
# A call decodes this many tokens after the prompt, which each library has read into its cache beforehand.
PROMPT, NEW_TOKENS = list(range(1000, 1032)), 32


class Job(NamedTuple):
    model: str
    batch: int = 1

    def inputs(self) -> list[np.ndarray]:
        random = np.random.default_rng(0)
        if self.model == "resnet":
            return [random.standard_normal((self.batch, 3, 224, 224), np.float32)]
        tokens = random.integers(1000, 30000, (self.batch, SENTENCE_TOKENS))
        return [tokens, tokens > 0]


class Shaped:
    def prepare(self, job: Job) -> Callable[[], Any]:
        import resnet_classify
        import sentence_embeddings

        import shaped as sh

        if job.model == "gpt2":
            return self._decoding()
        self.model = sh.jit((resnet_classify if job.model == "resnet" else sentence_embeddings).load())
        arrays = job.inputs()
        return lambda: self.model(*map(sh.tensor, arrays)).numpy()

    def _decoding(self) -> Callable[[], Any]:
        import gpt2_generate

        import shaped as sh

        model = gpt2_generate.load(capacity=len(PROMPT) + NEW_TOKENS)
        start = gpt2_generate.advance(model, sh.tensor(PROMPT), len(PROMPT), 0.0)

        def decode() -> list[int]:
            token, ends = start, range(len(PROMPT) + 1, model.capacity + 1)
            return [int(token := gpt2_generate.read_token(model, token, end, 0.0)) for end in ends]

        return decode

    def to_numpy(self, result: Any) -> np.ndarray:
        return np.asarray(result, np.float64)


class Torch(Shaped):
    def prepare(self, job: Job) -> Callable[[], Any]:
        import torch

        from benchmarks import references

        torch.set_grad_enabled(False)
        if job.model == "gpt2":
            return torch.inference_mode(references.decoding(PROMPT, NEW_TOKENS))
        model = references.resnet() if job.model == "resnet" else references.MiniLM()
        return self.finish(model.eval(), job.inputs())

    def finish(self, model: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
        import torch

        def tensor(array: np.ndarray) -> torch.Tensor:
            x = torch.from_numpy(array)
            return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

        return torch.inference_mode(lambda: model(*map(tensor, arrays)).numpy())


class OnnxRuntime(Torch):
    def finish(self, model: Any, arrays: list[np.ndarray]) -> Callable[[], Any]:
        import torch

        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        with tempfile.TemporaryDirectory() as folder:
            torch.onnx.export(model, tuple(map(torch.tensor, arrays)), f"{folder}/model.onnx", verbose=False)
            return self.load(f"{folder}/model.onnx", arrays)

    def load(self, path: str, arrays: list[np.ndarray]) -> Callable[[], Any]:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        session = onnxruntime.InferenceSession(path)
        feed = {slot.name: x for slot, x in zip(session.get_inputs(), arrays, strict=True)}
        return lambda: session.run(None, feed)[0]


class OpenVino(OnnxRuntime):
    def load(self, path: str, arrays: list[np.ndarray]) -> Callable[[], Any]:
        # Importing OpenVINO reports to its makers, unless this package cannot be imported.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        # Left to itself, it computes in bf16 where the processor can.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        compiled = openvino.Core().compile_model(path, "CPU", settings)
        return lambda: compiled(arrays)[0]


PEERS = {"torch": Torch, "onnxruntime": OnnxRuntime, "openvino": OpenVino}


def report_decoding() -> None:
    import gpt2_generate

    from benchmarks import hardware

    ours, torch = compare({"shaped": Shaped, "torch": Torch}, partial(Job, "gpt2"), 3, tolerance=0).values()
    # Each token reads every weight but the table of positions.
    named = gpt2_generate.load().state_dict()
    size = 4 * sum(weight.size for name, weight in named.items() if name != "wpe.weight")
    share = size * NEW_TOKENS / ours.median / hardware.bandwidth(size)
    print_row(
        "distilgpt2, a token", "shaped", "torch", "Over PyTorch", "Of the memory bandwidth", is_header=True
    )
    times = [duration(each.median / NEW_TOKENS) for each in (ours, torch)]
    print_row("greedy", *times, spread(speedups(ours, [torch])), f"{share:.0%}")


def report_inference(model: str, peers: Mapping[str, type[Torch]], rounds: int) -> None:
    """The floor is that of the direct method, which Winograd's can pass."""
    from benchmarks import hardware

    titles = "Over the fastest peer", "Floor", "Share of its speed", "First call"
    print_row(model, "shaped", *peers, *titles, is_header=True)
    for batch in (1, 16):
        hardware.peak_flops()
        ours, *others = compare({"shaped": Shaped, **peers}, partial(Job, model, batch), rounds).values()
        (library := Shaped()).prepare(Job(model, batch))()
        floor = hardware.floor_seconds(library.model)
        print_row(
            f"batch {batch}",
            *[duration(each.median) for each in (ours, *others)],
            spread(speedups(ours, others)),
            duration(floor),
            f"{floor / ours.median:.0%}",
            duration(ours.first_call),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--without", nargs="+", choices=PEERS, default=[], help="for ResNet and MiniLM")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {unknown.pop()}")
    if not (peers := {name: each for name, each in PEERS.items() if name not in options.without}):
        parser.error("--without leaves no peer")
    for model in options.models or MODELS:
        if model == "gpt2":
            report_decoding()
        else:
            report_inference(model, peers, options.rounds)


if __name__ == "__main__":
    main()
