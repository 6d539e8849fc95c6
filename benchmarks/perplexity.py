"""SmolLM2's perplexity on a text, with our quantised weights and with llama.cpp's.

    python -m benchmarks.perplexity TEXT

llama.cpp's formats come from its `gguf` package, whose rounding is that of `llama-quantize`. As there, the tied
embedding stays at 8 bits. Every row runs the same f32 model, so only the weights differ.
"""

import argparse
import math
import sys
from pathlib import Path

import gguf

import shaped as sh

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import smollm
from lora_finetune import loss_of

WINDOW = 512


def rounded_by_llama_cpp(kind: gguf.GGMLQuantizationType) -> smollm.SmolLM:
    model = smollm.load()
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            own = gguf.GGMLQuantizationType.Q8_0 if name.startswith("embed") else kind
            weight.assign(sh.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), own), own)))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens")
    options = parser.parse_args()
    ids = smollm.load_tokenizer().encode(options.text.read_text(encoding="utf-8")).ids
    windows = [sh.tensor([ids[at : at + WINDOW]]) for at in range(0, len(ids) - WINDOW, WINDOW)]
    windows = windows[: options.windows]
    if not windows:
        parser.error(f"the text needs more than {WINDOW} tokens")
    models = {
        "unquantised": smollm.load,
        "shaped, 8 bits": lambda: smollm.load(8),
        "llama.cpp Q8_0": lambda: rounded_by_llama_cpp(gguf.GGMLQuantizationType.Q8_0),
        "shaped, 4 bits": lambda: smollm.load(4),
        "llama.cpp Q4_0": lambda: rounded_by_llama_cpp(gguf.GGMLQuantizationType.Q4_0),
    }
    for name, load in models.items():
        model = load()
        losses = [loss_of(model, each).item() for each in windows]
        print(f"{name:16} {math.exp(sum(losses) / len(losses)):.3f}", flush=True)


if __name__ == "__main__":
    main()
