"""The headline benchmark: six workloads in `shaped`, PyTorch, `torch.compile` and JAX.

python -m benchmarks.speed [WORKLOAD ...] [--rounds 5] [--chart docs/speed.svg]
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from benchmarks.peers import LIBRARIES, PEERS, Shaped
from benchmarks.rounds import Result, compare, duration, print_row, speedups, spread, verdict
from benchmarks.workloads import NAMED

Results = Mapping[str, Mapping[str, Result]]


def report_targets(results: Results) -> None:
    from benchmarks import hardware

    print(f"\n{hardware.description()}")
    print_row("Workload", "Over the fastest peer", "Floor", "Share of its speed", "Target", is_header=True)
    for name, by_library in results.items():
        (call := Shaped().prepare(NAMED[name]()))()
        floor, ours = hardware.floor_seconds(call.func), by_library["shaped"]
        peers = [by_library[peer] for peer in PEERS]
        outcome = verdict(ours, peers, 5 if name == "mlp-tiny" else 2, floor)
        print_row(name, spread(speedups(ours, peers)), duration(floor), f"{floor / ours.median:.0%}", outcome)


def report_costs(results: Results) -> None:
    times = "First call", "JAX's", "With the import", "JAX's"
    print_row("Workload", "Eager, over PyTorch", *times, "Peak memory", "PyTorch's", is_header=True)
    for name, by_library in results.items():
        ours, torch = by_library["shaped"], by_library["torch"]
        first_calls = [duration(each.first_call) for each in (ours, by_library["jax"])]
        first_calls += [duration(each.start_up + each.first_call) for each in (ours, by_library["jax"])]
        eager = spread(speedups(by_library["shaped eager"], [torch]))
        print_row(name, eager, *first_calls, *[f"{each.megabytes:.0f} MB" for each in (ours, torch)])


def draw(results: Results, path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    fastest = [min(each[peer].median for peer in PEERS) for each in results.values()]
    for slot, library in enumerate(("shaped", *PEERS)):
        heights = [best / each[library].median for best, each in zip(fastest, results.values(), strict=True)]
        bars = axes.bar([at + (slot - 1.5) / 5 for at in range(len(results))], heights, 0.2, label=library)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.set_xticks(range(len(results)), list(results))
    axes.set_ylabel("speed, with the fastest peer as 1")
    axes.legend(frameon=False)
    figure.savefig(path)


def main() -> None:
    from benchmarks import hardware

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(NAMED)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, default=Path("speed.svg"))
    options = parser.parse_args()
    if unknown := set(options.workloads) - NAMED.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    print_row("Workload", *LIBRARIES, is_header=True)
    results = {}
    for name in options.workloads or NAMED:
        hardware.peak_flops()
        results[name] = compare(LIBRARIES, NAMED[name], options.rounds)
        print_row(name, *[duration(each.median) for each in results[name].values()])
    report_targets(results)
    report_costs(results)
    draw(results, options.chart)


if __name__ == "__main__":
    main()
