"""On a machine with an NVIDIA GPU: the CUDA tests, then `shaped` beside `torch.compile` and JAX, in full f32.

python -m benchmarks.gpu [WORKLOAD ...] [--rounds 5] [--skip-tests]
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import shaped as sh
from benchmarks.peers import Jax, Shaped, Torch
from benchmarks.rounds import compare, duration, print_row, speedups, spread
from benchmarks.workloads import NAMED, Workload


def awaited(call: Callable[[], Any], wait: Callable[[], None]) -> Callable[[], Any]:
    """Each timed call ends when the GPU has finished, as JAX's do."""

    def run() -> Any:
        result = call()
        wait()
        return result

    return run


class ShapedOnGpu(Shaped):
    def __init__(self) -> None:
        super().__init__(device="cuda")

    def prepare(self, work: Workload) -> Callable[[], Any]:
        stream = sh.zeros((), device="cuda").device.xp.cuda.get_current_stream()
        return awaited(super().prepare(work), stream.synchronize)


class TorchOnGpu(Torch):
    """`mode` "reduce-overhead" has `torch.compile` use CUDA graphs."""

    mode = "default"

    def __init__(self) -> None:
        super().__init__(device="cuda")
        self.torch.set_float32_matmul_precision("highest")
        self.torch.backends.cudnn.allow_tf32 = False
        self.compile = lambda function: self.torch.compile(function, mode=self.mode)

    def prepare(self, work: Workload) -> Callable[[], Any]:
        return awaited(super().prepare(work), self.torch.cuda.synchronize)


class TorchWithGraphs(TorchOnGpu):
    mode = "reduce-overhead"


class JaxOnGpu(Jax):
    def __init__(self) -> None:
        # By default it would take most of the card's memory from the other processes, and multiply in TF32.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        super().__init__()
        self.jax.config.update("jax_default_matmul_precision", "highest")
        if self.jax.default_backend() != "gpu":
            raise SystemExit("JAX finds no GPU: pip install 'jax[cuda13]'")


PEERS = {"torch.compile": TorchOnGpu, "with CUDA graphs": TorchWithGraphs, "jax": JaxOnGpu}


def run_tests() -> None:
    command = [sys.executable, "-m", "pytest", "-q", "tests/cuda"]
    environment = os.environ | {"SHAPED_REQUIRE_GPU": "1"}
    if status := subprocess.run(command, cwd=Path(__file__).parents[1], env=environment).returncode:
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(NAMED)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--skip-tests", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.workloads) - NAMED.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    try:
        cuda = sh.zeros((), device="cuda").device.xp.cuda
    except sh.DeviceError as error:
        raise SystemExit(str(error)) from None
    if not options.skip_tests:
        run_tests()
    print(cuda.runtime.getDeviceProperties(0)["name"].decode())
    print_row("Workload", "shaped", *PEERS, "Over the fastest peer", is_header=True)
    for name in options.workloads or NAMED:
        results = compare({"shaped": ShapedOnGpu, **PEERS}, NAMED[name], options.rounds)
        ratios = speedups(results["shaped"], [results[peer] for peer in PEERS])
        print_row(name, *[duration(each.median) for each in results.values()], spread(ratios))


if __name__ == "__main__":
    main()
