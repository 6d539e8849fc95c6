"""The headline benchmark: six workloads in `shaped`, PyTorch, `torch.compile` and JAX.

python -m benchmarks.speed [WORKLOAD ...] [--seed 0] [--rounds 5] [--without jax] [--chart docs/speed.svg]
"""

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from benchmarks.peers import LIBRARIES, PEERS, Shaped
from benchmarks.rounds import Result, compare, duration, print_row, speedups, spread
from benchmarks.workloads import NAMED, Workload, headline

Results = Mapping[str, Mapping[str, Result]]


def report_floors(results: Results, jobs: Mapping[str, partial[Workload]]) -> None:
    from benchmarks import hardware

    print(f"\n{hardware.description()}")
    print_row("Workload", "Over the fastest peer", "Floor", "Share of its speed", is_header=True)
    for name, by_library in results.items():
        (call := Shaped().prepare(jobs[name]()))()
        floor, ours = hardware.floor_seconds(call.func), by_library["shaped"]
        ratios = speedups(ours, [by_library[peer] for peer in PEERS if peer in by_library])
        print_row(name, spread(ratios), duration(floor), f"{floor / ours.median:.0%}")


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
    peers = [peer for peer in PEERS if all(peer in each for each in results.values())]
    fastest = [min(each[peer].median for peer in peers) for each in results.values()]
    for slot, library in enumerate(("shaped", *peers)):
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
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--without", nargs="+", choices=[*LIBRARIES][1:], default=[])
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    if unknown := set(options.workloads) - NAMED.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    libraries = {name: each for name, each in LIBRARIES.items() if name not in options.without}
    print_row("Workload", "Sizes", *libraries, is_header=True)
    results, jobs = {}, headline(options.seed)
    for name in options.workloads or NAMED:
        hardware.peak_flops()
        results[name] = compare(libraries, jobs[name], options.rounds)
        print_row(name, jobs[name].args, *[duration(each.median) for each in results[name].values()])
    report_floors(results, jobs)
    if {"shaped eager", "torch", "jax"} <= libraries.keys():
        report_costs(results)
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
