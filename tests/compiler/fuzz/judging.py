"""Decides whether compiled code, eager code and PyTorch agree on a program."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache

import numpy as np

import shaped as sh
from tests.compiler.fuzz.guard_pages import Fences
from tests.compiler.fuzz.running import Run, precision, shaking, typical
from tests.compiler.fuzz.thresholds import everything_large

SHAKES = 16
THREADS = (2, 1, 16, 3, 2, 8, 2, 64, 2, 1, 2)


def check(program, against_torch=True):
    """Raise an `AssertionError`, or whatever a library does, if something is wrong."""
    with np.errstate(all="ignore"), ExitStack() as stack:
        stack.callback(sh.set_num_threads, sh.get_num_threads())
        sh.set_num_threads(THREADS[program.seed % len(THREADS)])
        if program.seed % 5 < 2:
            stack.enter_context(everything_large())
        eager = Run(program)()
        _against_eager(program, eager)
        if against_torch:
            _against_torch(program, eager)


def smallest(program, check=check):
    """The shortest part of a failing program that still fails, and its error."""
    parts = [program.giving([step]) for step in program.steps] + [program]
    for part in sorted(parts, key=lambda each: len(each.steps)):
        for attempt in (replace(part, use="nowhere"), part):
            try:
                check(attempt)
            except Exception as error:
                return attempt, error
    return program, AssertionError("it fails only now and then")


def _against_eager(program, eager):
    # A third of the programs run as users' do, with temporaries that share memory.
    fences = [None, Fences(after=True), Fences(after=False)][program.seed % 3]
    with fences.everywhere() if fences else nullcontext():
        run = Run(program, sh.jit, fences.copy) if fences else Run(program, sh.jit)
        compiled = run()
        again = compiled if program.use == "update" else run()
    compare_runs(program, compiled, eager)
    for name in eager.keys() - {"error"}:
        assert compiled[name].numpy().tobytes() == again[name].numpy().tobytes(), (
            f"{name} changes between calls"
        )


def compare_runs(program, compiled, eager, runner=Run):
    assert compiled.keys() == eager.keys(), f"compiled gives {list(compiled)}, eager {list(eager)}"
    assert compiled.get("error") == eager.get("error"), f"{compiled['error']}, not {eager['error']}"
    exact = {each.name for each in program.steps if each.exact}
    spread = _spread(program, eager, runner)
    for name in eager.keys() - {"error"}:
        got, wanted = compiled[name], eager[name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), f"{name} has the wrong type"
        slack = None if name in exact or "error" in eager else lambda name=name: spread()[name]
        _compare(f"compiled {name} against eager", got, wanted.numpy(), slack)


def _against_torch(program, eager):
    from tests.compiler.fuzz import oracle

    theirs = oracle.expected(program)
    for step in program.steps:
        if step.name in theirs:
            alone = program.giving([step])
            spread = _spread(replace(alone, use="nowhere"), {step.name: step.value})
            slack = lambda name=step.name, spread=spread: spread()[name]  # noqa: E731
            _compare(f"eager {step} against PyTorch", step.value, theirs[step.name], slack)
    spread = _spread(program, eager)
    for name in sorted(eager.keys() & theirs.keys()):
        overflows = not eager[name].isfinite().all() and any(x.dtype is sh.f16 for x in program.variables)
        if name.startswith("d") and not overflows:
            _compare(f"eager {name} against PyTorch", eager[name], theirs[name], lambda n=name: spread()[n])


def _spread(program, plain, runner=Run):
    """A function that gives how far each element moves when every step is disturbed."""

    @cache
    def measure():
        runs = [runner(program, shake=shaking(seed))() for seed in range(SHAKES)]
        return {
            name: np.max([_distance(_wide(run[name].numpy()), _wide(x.numpy())) for run in runs], 0)
            for name, x in plain.items()
        }

    return measure


def _wide(array):
    return np.asarray(array).astype(np.float64)


def _distance(first, second):
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def _compare(what, tensor, wanted, slack):
    """Floats may differ by rounding, and by what `slack` shows that rounding can grow to. None allows neither."""
    got = tensor.numpy()
    assert got.shape == wanted.shape, f"{what}: shape {got.shape}, not {wanted.shape}"
    if tensor.dtype.kind != "float":
        wrong = got != wanted
    else:
        got, wanted = _wide(got), _wide(wanted)
        distance = _distance(got, wanted)
        allowed = 4 * precision(tensor.dtype) * (np.nan_to_num(np.abs(wanted), posinf=0) + typical(wanted))
        wrong = distance > (allowed if slack else 0)
        if slack and wrong.any():
            wrong = distance > allowed + 4 * slack()
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{what}: {wrong.sum()} of {wrong.size} differ; at {place}, {got[place]} is not {wanted[place]}"
        )
