"""SmolLM2's perplexity on a text, with our quantised weights and with llama.cpp's.

    python -m benchmarks.perplexity TEXT

Each library runs its own model. llama.cpp's weights come from its `gguf` package, whose rounding is that of
`llama-quantize`. In both, the tied embedding stays at 8 bits.
"""

import argparse
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import shaped as sh
from benchmarks.llama_cpp_peer import Reader, write_gguf

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import smollm
from lora_finetune import loss_of

WINDOW = 512


def our_losses(bits: smollm.Bits, windows: list[list[int]]) -> list[float]:
    model = smollm.load(bits)
    return [loss_of(model, sh.tensor([each])).item() for each in windows]


def llama_cpp_losses(kind: str, windows: list[list[int]]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(smollm.MODEL, kind, path := Path(folder) / "model.gguf")
        reader = Reader(path, WINDOW, sh.get_num_threads())
        return [
            sh.cross_entropy(sh.tensor(reader.read(each[:-1], 0, each=True)), sh.tensor(each[1:])).item()
            for each in windows
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens")
    options = parser.parse_args()
    ids = smollm.load_tokenizer().encode(options.text.read_text(encoding="utf-8")).ids
    windows = [ids[at : at + WINDOW] for at in range(0, len(ids) - WINDOW, WINDOW)]
    windows = windows[: options.windows]
    if not windows:
        parser.error(f"the text needs more than {WINDOW} tokens")
    rows = {
        "unquantised": partial(our_losses, 32),
        "shaped, 8 bits": partial(our_losses, 8),
        "llama.cpp Q8_0": partial(llama_cpp_losses, "Q8_0"),
        "shaped, 4 bits": partial(our_losses, 4),
        "llama.cpp Q4_0": partial(llama_cpp_losses, "Q4_0"),
    }
    for name, measure in rows.items():
        losses = measure(windows)
        print(f"{name:16} {math.exp(sum(losses) / len(losses)):.3f}", flush=True)


if __name__ == "__main__":
    main()
