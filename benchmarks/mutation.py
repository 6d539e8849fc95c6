"""Changes one size, axis, operand order or call in each example model, and counts what the checker catches.

    python -m benchmarks.mutation [MODEL ...] [--sample N] [--seed N] [--harmless N] [--keep FOLDER]

`architectures` and `models` name the two folders of `examples`. The checker must accept each original, and
reject 95% of each folder's faulty copies. A copy is rejected if it has an error on a line where the original
has none.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.mutants import Model, Mutant, failure, models, outcome, sample

TARGET = 0.95

# A checker takes a folder of programs, and gives the errors of each module. Two with one key count as the same.
Errors = dict[str, dict[Hashable, str]]
Checker = Callable[[Path], Errors]


class Verdict(NamedTuple):
    """The errors of each original, and the new errors of each mutant."""

    false_errors: dict[str, list[str]]
    new_errors: list[list[str]]


def shaped_check(folder: Path, *options: str) -> Errors:
    command = [sys.executable, "-m", "shaped", "check", "--soft-error-limit=-1", *options, "."]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1 or done.stderr:
        raise RuntimeError(f"mypy failed:\n{done.stdout[-2000:]}{done.stderr}")
    errors: Errors = defaultdict(dict)
    for module, line, message in re.findall(r"^(\w+)\.py:(\d+): error: (.*)", done.stdout, re.MULTILINE):
        errors[module].setdefault(line, f"{line}: {message}")
    return errors


def judge(checker: Checker, originals: Sequence[Model], copies: Sequence[Mutant], folder: Path) -> Verdict:
    """Check all the programs in one run."""
    names = [f"{copy.model.name}_line{copy.line}_{number}" for number, copy in enumerate(copies)]
    sources = {name: copy.source for name, copy in zip(names, copies, strict=True)}
    for model in originals:
        sources |= {model.name: model.source, **model.configs}
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    errors = checker(folder)

    def listed(name: str, known: Mapping[Hashable, str]) -> list[str]:
        return [f"{name}.py:{text}" for key, text in errors[name].items() if key not in known]

    return Verdict(
        {
            model.name: [error for name in (model.name, *model.configs) for error in listed(name, {})]
            for model in originals
        },
        [listed(name, errors[copy.model.name]) for name, copy in zip(names, copies, strict=True)],
    )


def parser_with_sampling(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=["architectures", "models"])
    parser.add_argument("--sample", type=int, default=20, help="faulty copies of each model (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the sample")
    parser.add_argument(
        "--fresh", action="store_true", help="run the copies again, after the library changed"
    )
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the checked programs")
    return parser


def suites(parser: argparse.ArgumentParser, names: Sequence[str]) -> dict[str, list[Model]]:
    """The named models, by their folder."""
    known = models()
    if unknown := sorted({*names} - {*known, "architectures", "models"}):
        parser.error(f"no model is called {', '.join(unknown)}; there are {', '.join(known)}")
    chosen = defaultdict(list)
    for model in known.values():
        suite = "models" if model.annotated else "architectures"
        if model.name in names or suite in names:
            if error := failure(model.source, model.configs):
                raise RuntimeError(f"{model.name} fails as it stands: {error}")
            chosen[suite].append(model)
    return chosen


def shaped_verdict(originals: Sequence[Model], copies: Sequence[Mutant], folder: Path) -> Verdict:
    options = ["--strict"] if all(model.annotated for model in originals) else []
    return judge(lambda folder: shaped_check(folder, *options), originals, copies, folder)


def measure(suite: str, originals: list[Model], options: argparse.Namespace, folder: Path) -> bool:
    """Print a suite's misses and its table, and tell whether it passes."""
    faulty, harmless = (
        [
            each
            for model in originals
            for each in sample(model, count, options.seed, faulty=kind, fresh=options.fresh)
        ]
        for count, kind in [(options.sample, True), (options.harmless, False)]
    )
    false_errors, new_errors = shaped_verdict(originals, faulty + harmless, folder)
    for errors in false_errors.values():
        for error in errors:
            print(f"FALSE   {error}")
    missed = [mutant for mutant, errors in zip(faulty, new_errors, strict=False) if not errors]
    for mutant in missed:
        print(f"MISSED  {mutant}\n        {outcome(mutant)}")
    for mutant, errors in zip(harmless, new_errors[len(faulty) :], strict=True):
        if errors:
            print(f"RUNS    {mutant}\n        {errors[0]}")

    print(f"\n{suite:16}{'false errors':>14}{'faulty':>8}{'rejected':>10}{'share':>8}")
    for label, group in [*((model.name, [model]) for model in originals), ("all", originals)]:
        false = sum(len(false_errors[model.name]) for model in group)
        total = sum(mutant.model in group for mutant in faulty)
        caught = total - sum(mutant.model in group for mutant in missed)
        print(f"{label:16}{false:14}{total:8}{caught:10}{caught / max(total, 1):8.1%}")
    print()
    return not any(false_errors.values()) and len(faulty) - len(missed) >= TARGET * len(faulty)


def main() -> int:
    parser = parser_with_sampling(__doc__)
    parser.add_argument(
        "--harmless",
        type=int,
        default=0,
        help="also check this many copies of each model that run, and list the rejected ones:\n"
        "each is a false error, or a fault that the run did not reach",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = [
            measure(suite, originals, options, Path(options.keep or scratch, suite))
            for suite, originals in suites(parser, options.names).items()
        ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
