"""On random programs, what mypy infers is what the run gives, and what it rejects of constants raises.

`SHAPED_SEED=7 pytest typecheck_tests/test_soundness.py` tries other programs.
"""

import os
import re
import typing

import pytest

import shaped as sh
from typecheck_tests.harness.conformance import Mismatch, conform
from typecheck_tests.harness.generation import SIZES, generate

SEED = os.environ.get("SHAPED_SEED", "0")
PROGRAMS = 150
HEADER = [
    "from typing import TypeVar, reveal_type",
    "import shaped as sh",
    "from shaped import L, Tensor, f32, f64, i64, nn",
    *(f'{name} = TypeVar("{name}", bound=int)' for name in SIZES),
]
NAMES = {
    **{name: getattr(sh, name) for name in sh.__all__},
    **{name: typing.TypeVar(name) for name in SIZES},
    "Literal": typing.Literal,
    "Any": typing.Any,
}


def verdicts(mypy, constant):
    """For each statement: its source, its outcome in a run, mypy's errors, and the type that mypy reveals."""
    lines, outcomes = list(HEADER), {}
    for number in range(PROGRAMS):
        parameters, statements = generate(f"{SEED}:{constant}:{number}", constant=constant)
        lines.append(f"def program_{number}({parameters}) -> None:")
        for name, expression, outcome in statements:
            lines.append(f"    {name} = {expression}; reveal_type({name})")
            outcomes[len(lines)] = outcome
    path = mypy.folder / f"random_{constant}.py"
    path.write_text("\n".join(lines))
    errors, revealed = {}, {}
    for message in mypy.check(path, severity=None):
        if found := re.fullmatch(r'Revealed type is "(.*)"', message.text):
            revealed[message.line] = eval(re.sub(r"\b(\w+\.)+(?=\w)", "", found[1]), NAMES)
        else:
            errors.setdefault(message.line, []).append(message)
    return [
        (f"{path}:{at}:{lines[at - 1]}", run, errors.get(at, []), revealed[at])
        for at, run in outcomes.items()
    ]


@pytest.fixture(scope="module")
def constant(mypy):
    return verdicts(mypy, True)


@pytest.fixture(scope="module")
def symbolic(mypy):
    return verdicts(mypy, False)


def test_constant_shapes_are_inferred_exactly(constant):
    ran = [(source, run, inferred) for source, run, _, inferred in constant if isinstance(run, sh.Tensor)]
    exact = {source: sh.Tensor[(run.dtype, *(sh.L[size] for size in run.shape))] for source, run, _ in ran}
    assert [(source, inferred) for source, _, inferred in ran if inferred != exact[source]] == []
    assert len(ran) > len(constant) / 2


def test_constant_shapes_are_rejected_if_and_only_if_they_raise(constant):
    wrong = []
    for source, run, errors, _ in constant:
        codes = {error.code for error in errors}
        raised = "shape" if isinstance(run, sh.ShapeError) else "dtype"
        agree = not codes if isinstance(run, sh.Tensor) else raised in codes and codes <= {"shape", "dtype"}
        if not agree:
            wrong.append((source, run, errors))
    assert wrong == []
    assert sum(bool(errors) for _, _, errors, _ in constant) > len(constant) / 10


def test_symbolic_shapes_evaluate_to_those_of_the_run(symbolic):
    wrong, compared = [], 0
    for source, run, errors, inferred in symbolic:
        if isinstance(run, sh.Tensor) and not errors:
            compared += bool(re.search(r"~\w", str(inferred)))
            try:
                conform(run, inferred, dict(SIZES))
            except Mismatch:
                wrong.append((source, run.shape, inferred))
    assert wrong == []
    assert compared > len(symbolic) / 5
