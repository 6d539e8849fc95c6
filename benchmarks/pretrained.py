"""Inference with published weights, beside PyTorch and ONNX Runtime.

python -m benchmarks.pretrained [MODEL ...]
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import compare, duration, print_row, speedups, spread, verdict

sys.path.append(str(Path(__file__).parents[1] / "examples"))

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
        model = (resnet_classify if job.model == "resnet" else sentence_embeddings).load()
        return partial(sh.jit(model), *map(sh.tensor, job.inputs()))

    def _decoding(self) -> Callable[[], Any]:
        import gpt2_generate

        import shaped as sh

        model = gpt2_generate.load(capacity=len(PROMPT) + NEW_TOKENS)
        start = gpt2_generate.advance(model, sh.tensor(PROMPT), sh.arange(len(PROMPT)), 0.0)

        def decode() -> list[int]:
            state = start
            return [int((state := gpt2_generate.decode(model, *state, 0.0))[0]) for _ in range(NEW_TOKENS)]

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
        inputs = [*map(torch.tensor, job.inputs())]
        if job.model == "resnet":
            inputs = [inputs[0].contiguous(memory_format=torch.channels_last)]
        return self.finish(references.resnet() if job.model == "resnet" else references.MiniLM(), inputs)

    def finish(self, model: Any, inputs: list[Any]) -> Callable[[], Any]:
        import torch

        return torch.inference_mode(partial(model.eval(), *inputs))


class Onnx(Torch):
    def finish(self, model: Any, inputs: list[Any]) -> Callable[[], Any]:
        import onnxruntime
        import torch

        with tempfile.TemporaryDirectory() as folder:
            torch.onnx.export(model.eval(), tuple(inputs), f"{folder}/model.onnx", verbose=False)
            session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
        feed = {
            slot.name: x.contiguous().numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)
        }
        return lambda: session.run(None, feed)[0]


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


def report_inference(model: str) -> None:
    from benchmarks import hardware

    libraries = {"shaped": Shaped, "torch": Torch, "ONNX Runtime": Onnx}
    print_row(model, *libraries, "Over PyTorch", "Over ONNX Runtime", "Floor", "Target", is_header=True)
    for batch in (1, 16):
        hardware.peak_flops()
        ours, *peers = compare(libraries, partial(Job, model, batch)).values()
        call: Any = Shaped().prepare(Job(model, batch))
        call()
        times = [duration(each.median) for each in (ours, *peers)]
        ratios = [spread(speedups(ours, [each])) for each in peers]
        floor = hardware.floor_seconds(call.func)
        print_row(f"batch {batch}", *times, *ratios, duration(floor), verdict(ours, peers[:1], 2, floor))


def main() -> None:
    reports = {"gpt2": report_decoding} | {x: partial(report_inference, x) for x in ("resnet", "minilm")}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=f"of {', '.join(reports)}; all by default")
    chosen = parser.parse_args().models or list(reports)
    if unknown := set(chosen) - reports.keys():
        parser.error(f"there is no model {unknown.pop()}")
    for name in chosen:
        reports[name]()


if __name__ == "__main__":
    main()
