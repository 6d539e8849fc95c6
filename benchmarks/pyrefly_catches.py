"""Gives the same shape bugs to `shaped check` and, in PyTorch spelling, to Pyrefly's tensor shapes.

    pip install --no-deps --ignore-requires-python --target STUBS \\
        pyrefly-torch-stubs==1.4.0 pyrefly-einops-stubs==1.4.0 pyrefly-shape-extensions==1.4.0 einops
    PYTHONPATH=STUBS python -m benchmarks.pyrefly_catches [MODEL ...] [--sample N] [--seed N] [--keep FOLDER]

Pyrefly tracks shapes wherever it finds those packages. They get a folder of their own because the stubs would
also replace PyTorch's for mypy. A bug counts if it raises a `ShapeError` here and fails in PyTorch too, which
leaves out dtypes and the broadcasts that only this library refuses. The annotated models keep their annotations,
in Pyrefly's notation. The ports have none for either checker, although Pyrefly is designed to be given them.
"""

import json
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

from benchmarks.mutants import Model, Mutant, failure, outcome, sample
from benchmarks.mutation import Errors, judge, parser_with_sampling, shaped_verdict, suites
from benchmarks.torch_spelling import HEADER, in_torch

# Only a Pyrefly that tracks shapes rejects this.
CONTROL = HEADER + "nn.Linear(3, 4)(torch.randn(2, 5))\n"


def pyrefly_check(folder: Path) -> Errors:
    settings = f'python-version = "3.13"\npython-interpreter-path = {json.dumps(sys.executable)}\n'
    (folder / "pyrefly.toml").write_text(settings, encoding="utf-8")
    (folder / "control.py").write_text(CONTROL, encoding="utf-8")
    command = ["pyrefly", "check", "--output-format=json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    errors: Errors = defaultdict(dict)
    for error in json.loads(done.stdout)["errors"]:
        # Any other message counts as a catch, so that a false error does not hide the true ones on its line.
        text = f"{error['line']}: {error['concise_description']}"
        errors[Path(error["path"]).stem][text] = text
    if ["Tensor[[2, 5]]" in text for text in errors["control"].values()] != [True]:
        raise RuntimeError(f"Pyrefly does not track shapes:\n{errors['control']}\n{done.stderr}")
    return errors


def translated(model: Model) -> Model:
    twin = model._replace(source=in_torch(model.source))
    if error := failure(twin.source, twin.configs):
        raise RuntimeError(f"{model.name} fails in PyTorch: {error}")
    return twin


def shared_bugs(mutants: list[Mutant], twin: Model, fresh: bool) -> list[tuple[Mutant, Mutant]]:
    """The shape bugs that fail in both libraries, each in both spellings."""
    pairs = [
        (mutant, mutant._replace(model=twin, source=in_torch(mutant.source)))
        for mutant in mutants
        if outcome(mutant).startswith("ShapeError:")
    ]
    return [(ours, theirs) for ours, theirs in pairs if outcome(theirs, fresh)]


def compare(
    suite: str, originals: list[Model], bugs: dict[str, list[Mutant]], fresh: bool, folder: Path
) -> None:
    twins = [translated(model) for model in originals]
    pairs = [pair for twin in twins for pair in shared_bugs(bugs[twin.name], twin, fresh)]
    verdicts = [
        shaped_verdict(originals, [ours for ours, _ in pairs], folder / "shaped"),
        judge(pyrefly_check, twins, [theirs for _, theirs in pairs], folder / "pyrefly"),
    ]
    print(
        f"\n{'':24}{'shaped':>26}{'Pyrefly':>26}\n{suite:16}{'bugs':>8}"
        + f"{'rejected':>14}{'false':>12}" * 2
    )
    for label, names in [*((name, [name]) for name in bugs), ("all", list(bugs))]:
        chosen = [position for position, (ours, _) in enumerate(pairs) if ours.model.name in names]
        row = f"{label:16}{len(chosen):8}"
        for false_errors, new_errors in verdicts:
            caught = sum(bool(new_errors[position]) for position in chosen)
            false = sum(len(false_errors[name]) for name in names)
            row += f"{caught:7}{caught / max(len(chosen), 1):7.1%}{false:12}"
        print(row)


def main() -> None:
    parser = parser_with_sampling(__doc__)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # PyTorch warns about many of the bugs.
    subprocess.run(["pyrefly", "--version"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        for suite, originals in suites(parser, options.names).items():
            bugs = {
                model.name: sample(model, options.sample, options.seed, fresh=options.fresh)
                for model in originals
            }
            compare(suite, originals, bugs, options.fresh, Path(options.keep or scratch, suite))


if __name__ == "__main__":
    main()
