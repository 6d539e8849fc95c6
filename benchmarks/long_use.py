"""Memory over many steps and shapes, and time at ten times the depth.

python benchmarks/long_use.py [steps] [shapes] [depth]
"""

import gc
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import shaped as sh
from shaped import nn, optim

Step = Callable[[Any], Any]


def training_step(model: Any) -> Step:
    optimizer = optim.Adam(model.parameters())

    def step(x: Any) -> Any:
        loss = model(x).square().mean()
        optimizer.step(loss.backward())
        return loss

    return step


def small_step() -> Step:
    return training_step(nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)))


def report_memory(label: str, count: int, call: Callable[[int], object]) -> None:
    peaks = []
    for number in range(1, count + 1):
        call(number)
        if number % (count // 5) == 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peaks.append(peak / (2**20 if sys.platform == "darwin" else 2**10))
    print(f"{label}: peak MiB after each fifth:", *[f"{peak:.1f}" for peak in peaks], flush=True)


def steps() -> None:
    x, eager, compiled = sh.ones((4, 8)), small_step(), sh.jit(small_step())
    report_memory("100,000 compiled steps", 100_000, lambda _: compiled(x))
    report_memory("100,000 eager steps", 100_000, lambda _: eager(x))


def shapes() -> None:
    eager, compiled = small_step(), sh.jit(small_step())
    report_memory("1,000 shapes, eager", 1000, lambda rows: eager(sh.ones((rows, 8))))
    report_memory("1,000 shapes, compiled", 1000, lambda rows: compiled(sh.ones((rows, 8))))


def first_step_seconds(layers: int, transform: Callable[[Step], Step]) -> float:
    model = nn.Sequential(*[nn.TransformerEncoderLayer(32, 4, 64) for _ in range(layers)])
    step, x = transform(training_step(model)), sh.ones((2, 8, 32))
    gc.collect()
    start = time.process_time()
    step(x)
    return time.process_time() - start


def depth() -> None:
    transforms: dict[str, Callable[[Step], Step]] = {"eager": lambda step: step, "compiled": sh.jit}
    for label, transform in transforms.items():
        _, usual, deep = (first_step_seconds(layers, transform) for layers in (1, 12, 120))
        print(f"first {label} step: {usual:.2f} s for 12 layers, {deep / usual:.1f} times that for 120")


if __name__ == "__main__":
    parts = {"steps": steps, "shapes": shapes, "depth": depth}
    for name in sys.argv[1:] or parts:
        parts[name]()
