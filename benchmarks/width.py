"""Training steps of models that nobody tuned for, drawn from a seed, beside the fastest peer.

python -m benchmarks.width SEED [--count 30] [--peers torch jax]
"""

import argparse
import statistics
from functools import partial
from itertools import cycle, islice
from random import Random

from benchmarks import workloads
from benchmarks.peers import LIBRARIES, PEERS
from benchmarks.rounds import compare, duration, print_row, speedups, spread

# Peers keep Adam's state in bf16, and we keep it in f32.
TOLERANCES = {"float32": 2e-3, "float64": 1e-5, "bfloat16": 0.1}


def drawn(seed: int, count: int) -> list[partial[workloads.Workload]]:
    random = Random(seed)
    size, pick = random.randint, random.choice

    def transformer(batch: int, time: int) -> tuple[int, ...]:
        heads = size(1, 6)
        return batch, time, heads * size(8, 48), heads, size(1, 3), size(50, 2000)

    families = [
        (workloads.mlp, lambda: (pick([1, 1000, size(2, 300)]), *[size(9, 900) for _ in range(size(3, 5))])),
        (
            workloads.cnn,
            lambda: (pick([1, size(2, 64)]), size(16, 48), pick([1, 3]), size(6, 40), size(16, 80)),
        ),
        (workloads.gpt, lambda: transformer(size(1, 24), size(9, 100))),
        (workloads.lstm, lambda: (pick([1, size(2, 64)]), size(8, 50), size(8, 130), size(16, 260))),
        (
            workloads.separable,
            lambda: (size(1, 32), size(32, 96), pick([3, 5]), *sorted(random.sample(range(8, 130), 3))),
        ),
        (workloads.lookup, lambda: (size(8, 256), size(4, 40), size(20_000, 100_000), size(16, 130))),
        (workloads.gpt, lambda: transformer(size(1, 2), size(400, 1100))),
    ]
    return [
        partial(family, *sizes(), dtype=random.choices(list(TOLERANCES), (4, 1, 1))[0])
        for family, sizes in islice(cycle(families), count)
    ]


def describe(job: partial[workloads.Workload]) -> str:
    return f"{job.func.__name__}{job.args} {job.keywords['dtype']}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()
    libraries = {name: LIBRARIES[name] for name in ("shaped", *options.peers)}
    print_row("Model", *libraries, "Over the fastest peer", is_header=True)
    medians = []
    for job in drawn(options.seed, options.count):
        # torch.compile does not support PyTorch's recurrent layers.
        able = {x: libraries[x] for x in libraries if x != "torch.compile" or job.func is not workloads.lstm}
        results = compare(able, job, 3, 0.15, TOLERANCES[job.keywords["dtype"]])
        ours, *peers = results.values()
        medians.append(statistics.median(ratios := speedups(ours, peers)))
        times = [duration(results[name].median) if name in results else "" for name in libraries]
        print_row(describe(job), *times, spread(ratios))
    print(f"\nGeometric mean {statistics.geometric_mean(medians):.2f}x, worst {min(medians):.2f}x")


if __name__ == "__main__":
    main()
