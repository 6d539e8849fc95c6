"""Runs one jitted program at several sizes, on both sides of the edges of vectors and tiles."""

import math
import random
import re
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np

import shaped as sh
from tests.compiler.fuzz import steps
from tests.compiler.fuzz.guard_pages import Fences
from tests.compiler.fuzz.judging import THREADS, compare_runs
from tests.compiler.fuzz.programs import FAULTS, Builder
from tests.compiler.fuzz.running import Run
from tests.compiler.fuzz.thresholds import everything_large

SMALL = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 18, 31, 32, 33, 47, 48, 49, 63, 64, 65)
LARGE = (*SMALL[::3], 95, 96, 97, 127, 128, 129, 191, 192, 193, 255, 257, 600)
CALLS, ATTEMPTS = 7, 30


def merging(b):
    x = b.pick(ranks=range(2, 5))
    axis = b.randrange(x.rank - 1)
    flat = b.step(f"{x}.flatten({axis}, {axis + 1})")
    if b.chance(0.5):
        b.step(f"({flat} * 2).reshape_like({x}.shape)" if x.is_float else f"{flat}.reshape_like({x}.shape)")


def part(b):
    x = b.pick(ranks=range(1, 5))
    axis = b.randrange(x.rank)
    n = f"{x}.shape[{axis}]"
    taken = b.choice(
        [f":{n} // 2", f"{n} // 3:", "1:", ":-1", "::2", "1::3", "::-1", "-1", f"{n} // 2", "-2:"]
    )
    b.step(f"{x}[{':, ' * axis}{taken}]")


def counting(b):
    x = b.pick((sh.f32, sh.f64, sh.i64), range(1, 5))
    n = f"{x}.shape[-1]"
    number = b.choice(
        [f"sh.arange({n}, dtype={x}.dtype)", f"sh.arange({n}, 2 * {n}, dtype={x}.dtype)", f"({n} + 1)"]
    )
    b.step(f"{x} {b.choice('+*')} {number}", rounds=True)


def gram(b):
    x = b.pick((sh.f32, sh.f32, sh.f64, sh.bf16), range(2, 5))
    if math.prod(x.shape[:-2]) * max(x.shape[-2:]) ** 2 <= 4 * b.budget:
        b.step(b.choice([f"{x} @ {x}.transpose()", f"{x}.transpose() @ {x}"]), rounds=True)


def generate(seed):
    return steps.generate(seed, [*steps.KINDS, *[merging, part, counting, gram] * 7])


class Resized(Run):
    """A program whose inputs, and whose ints, have other sizes in place of some of theirs."""

    def _weight(self, name, result):
        ramp = sh.arange(result.size).reshape_like(result.shape) * 7 % 17 - 8
        return ramp.to_dtype(result.dtype) / 8


def at_sizes(program, sizes):
    """The program with each key of `sizes` replaced by its value, or None if that makes no sense or is too large."""
    variables = {}
    for old in program.variables:
        new = replace(old, operands=tuple(variables[each] for each in old.operands))
        if old.role and not sizes.keys().isdisjoint(old.shape):
            shape = tuple(sizes.get(size, size) for size in old.shape)
            if math.prod(shape) > 400_000:
                return None
            array = (
                np.resize(old.value.numpy(), shape)
                if old.value.size
                else np.zeros(shape, old.value.numpy().dtype)
            )
            new.role, new.value = (
                "argument",
                Builder(program.seed + len(variables)).laid_out(array, old.dtype),
            )
        elif not old.role:
            number = r"(?<![\w.])\d+(?![\w.])"
            new.ours = re.sub(
                number, lambda x: f"n{x[0]}" if int(x[0]) in sizes and int(x[0]) > 5 else x[0], old.ours
            )
            known = {each.name: each.value for each in new.operands} | {f"n{x}": y for x, y in sizes.items()}
            try:
                new.value = eval(new.ours, {"sh": sh, **known})
            except (sh.ShapeError, *FAULTS):
                return None
            if new.value.size > 1_000_000:
                return None
        variables[old] = new
    use = "inside" if program.use == "update" else program.use
    numbers = {f"n{old}": new for old, new in sizes.items() if old > 5}
    results = [variables[each] for each in program.results]
    return replace(program, use=use, variables=list(variables.values()), results=results, numbers=numbers)


def versions(program):
    """The same lines at several sizes."""
    draws = random.Random(program.seed)
    own = sorted({size for each in program.inputs for size in each.shape if size > 1})
    best = []
    for _ in range(6 if own and all(each.value is not None for each in program.steps) else 0):
        chosen, found = draws.sample(own, min(len(own), draws.choice([1, 1, 2, 3]))), []
        for attempt in range(ATTEMPTS):
            sizes = {size: draws.choice(LARGE if size > 65 or attempt % 4 == 3 else SMALL) for size in chosen}
            found += filter(None, [at_sizes(program, sizes)])
            if len(found) == CALLS:
                return found
            if attempt > 4 and not found:
                break
        best = max(best, found, key=len)
    return best


def check(program):
    """Raise if compiled and eager code differ at any size. It gives why each compile happened."""
    with np.errstate(all="ignore"), ExitStack() as stack:
        with sh.no_compile():
            programs = versions(program)
        stack.callback(sh.set_num_threads, sh.get_num_threads())
        sh.set_num_threads(THREADS[program.seed % len(THREADS)])
        if program.seed % 5 < 2:
            stack.enter_context(everything_large())
        fences, run = [None, Fences(after=True), Fences(after=False)][program.seed % 3], None
        place = fences.copy if fences else lambda x: x
        stack.enter_context(fences.everywhere() if fences else nullcontext())
        for each in programs:
            run = run or Resized(each, sh.jit, place)
            compiled = run.with_arguments(each, place)()
            with sh.no_compile():
                compare_runs(each, compiled, Resized(each)(), Resized)
    causes = list(run.function._causes) if run else []
    assert not any("dynamic ones gave" in cause for cause in causes), causes
    return causes
