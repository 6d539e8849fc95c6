"""Steps per second of data-parallel training on this host, beside PyTorch's DistributedDataParallel on gloo.

    python benchmarks/data_parallel.py [--ranks 2] [--seconds 3] [WORKLOAD ...]

Both sides start from the same weights and data, take Adam steps, and must agree on the loss after ten.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

CHECKED_STEPS = 10
ROUNDS = 5


def mlp(nn, *sizes):
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


def cnn(nn):
    stages = [(nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for pair in pairwise((1, 16, 32))]
    return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


# The model, from either library's `nn`, and the shape of each rank's batch.
WORKLOADS = {
    "mlp-tiny": (lambda nn: mlp(nn, 64, 32, 10), (32, 64)),
    "mlp": (lambda nn: mlp(nn, 784, 512, 128, 10), (128, 784)),
    "cnn": (cnn, (64, 1, 28, 28)),
}


def start(model, convert, shape, rank):
    """Give the model the weights that both sides use, and return this rank's batch."""
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.05, each.shape) for name, each in model.state_dict().items()}
    model.load_state_dict({name: convert(each.astype(np.float32)) for name, each in weights.items()})
    random = np.random.default_rng(1 + rank)
    return convert(random.normal(size=shape).astype(np.float32)), convert(random.integers(0, 10, shape[0]))


class Shaped:
    def __init__(self, folder):
        import shaped

        self.sh = shaped
        shaped.distributed.init()
        self.rank = shaped.distributed.rank()

    def mean(self, number):
        return self.sh.distributed.mean(self.sh.tensor(number)).item()

    def stepper(self, build, shape):
        sh, model = self.sh, build(self.sh.nn)
        batch = start(model, sh.tensor, shape, self.rank)
        optimizer = sh.optim.Adam(model.parameters())

        @sh.jit
        def step(inputs, labels):
            loss = sh.cross_entropy(model(inputs), labels)
            optimizer.step(loss.backward())
            return loss

        return lambda: step(*batch)


class Torch:
    def __init__(self, folder):
        import torch

        self.torch = torch
        self.rank, self.size = int(os.environ["PMI_RANK"]), int(os.environ["PMI_SIZE"])
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // self.size))
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=self.rank, world_size=self.size
        )

    def mean(self, number):
        total = self.torch.tensor(number)
        self.torch.distributed.all_reduce(total)
        return total.item() / self.size

    def stepper(self, build, shape):
        torch, model = self.torch, build(self.torch.nn)
        inputs, labels = start(model, torch.tensor, shape, self.rank)
        parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)

        def step():
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(parallel(inputs), labels)
            loss.backward()
            optimizer.step()
            return loss

        return step


SIDES = {"shaped": Shaped, "torch": Torch}


def measure(side, name, seconds):
    step = side.stepper(*WORKLOADS[name])

    def seconds_per_step(count):
        began = time.perf_counter()
        for _ in range(count):
            step()
        return side.mean(time.perf_counter() - began) / count

    losses = [step().item() for _ in range(CHECKED_STEPS)]
    count = max(1, round(seconds / ROUNDS / seconds_per_step(CHECKED_STEPS)))
    return {
        "loss": losses[-1],
        "rate": 1 / float(np.median([seconds_per_step(count) for _ in range(ROUNDS)])),
    }


def launch(side, options):
    local = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-n", str(options.ranks)]
    with tempfile.TemporaryDirectory() as folder:
        command = [*mpiexec, sys.executable, __file__, *sys.argv[1:], "--side", side, "--folder", folder]
        subprocess.run(command, env=os.environ | local, check=True)
        return json.loads(Path(folder, "results").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each workload and side")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        side = SIDES[options.side](options.folder)
        results = {name: measure(side, name, options.seconds) for name in options.workloads}
        if side.rank == 0:
            Path(options.folder, "results").write_text(json.dumps(results))
        if isinstance(side, Torch):
            side.torch.distributed.destroy_process_group()
        return
    ours, theirs = launch("shaped", options), launch("torch", options)
    print(f"| Steps/s, {options.ranks} ranks | shaped, jit | PyTorch DDP | Ratio |\n|---|--:|--:|--:|")
    for name in options.workloads:
        np.testing.assert_allclose(ours[name]["loss"], theirs[name]["loss"], rtol=1e-3, err_msg=name)
        rate, their_rate = ours[name]["rate"], theirs[name]["rate"]
        print(f"| `{name}` | {rate:,.0f} | {their_rate:,.0f} | {rate / their_rate:.1f}x |")


if __name__ == "__main__":
    main()
