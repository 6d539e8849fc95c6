"""Random programs of functions, classes, branches and loops, in two files, against their own runs.

`SHAPED_SEED=7 pytest tests/analysis/test_random_programs.py` tries other programs.
"""

import ast
import itertools
import os
import random
import re
import sys
import types

import pytest

import shaped as sh
from shaped.analysis import Project, Site
from shaped.analysis.values import StaticTensor

SEED = os.environ.get("SHAPED_SEED", "0")
PROGRAMS = int(os.environ.get("SHAPED_PROGRAMS", "120"))
HEADER = "import functools\nimport shaped as sh\nfrom shaped import Tensor, nn\n"
# `flag` and `n` are constants in some programs, and hidden from the analysis in the others.
SETTINGS = list(itertools.product((False, True), (1, 2, 4)))

EXPRESSIONS = """
x; x.relu(); x + x; x * y; x.transpose(); x @ x.transpose(); x.transpose() @ x; x[:, :{k}]; x[:{size}]; x[1:]; x[::2]
sh.concat([x, y], {axis}); sh.concat([x, x], {axis}); x.repeat(1, {size}); x.sum({axis}, keepdims=True); x.sum(0)[None]
sh.pad(x, (0, -x.shape[1] % {k})); x.reshape_like((-1, {size})); x.flatten()[:, None]; x.chunk(2, {axis})[0]
nn.Linear({size}, {size})(x); nn.Linear(x.shape[-1], {size})(x); (x if {test} else y); x[None]; x.mean(0)
sh.stack([row for row in x]); sh.stack([x[0] for _ in range({size})]); sum(x * i for i in range(1, {size} + 1))
sh.concat([x[:, : i + 1] for i, _ in enumerate(range({size}))], 1); (lambda z: z.transpose())(x); [x, y][{size} % 2]
dict(a=x, b=y)["a" if {test} else "b"]; functools.partial(sh.concat, axis={axis})([x, x]); sh.ones(({size}, {size}))
"""
CALLS = ["first(x, flag, n)", "first(y, not flag, {size})", "block(x, flag, n)", "Block({size})(x, flag, n)"]
TESTS = [
    "flag",
    "not flag",
    "n > 1",
    "n == 2",
    "x.shape[0] == x.shape[-1]",
    "x.ndim == 2",
    "flag and n < 4",
    "len(x) > 2",
]
STATEMENTS = [
    *["x = {expression}"] * 8,
    "y = {expression}",
    "x, y = y, x",
    "if {test}:\n{block}",
    "if {test}:\n{block}\nelse:\n{block}",
    "for i in range({size}):\n{block}",
    "for i in range(n):\n    if i == {k}:\n        {jump}\n{block}",
    "for i in range(n):\n    if i == 0:\n        x = {expression}\n    else:\n        y = {expression}",
    "kept = [x]\nfor i in range(n):\n    kept.append(y)\n    y = {expression}\nx = kept.pop()",
    "kept = []\nfor i in range(n):\n    if {test}:\n        kept.append(x)\n    kept.insert(0, x)\nx = sh.concat(kept)",
    "count = 0\nwhile count < n:\n    count += 1\n    x = {expression}\ny = sh.ones((count, 2))",
]
LIBRARY = """
def first(x, flag, n):
    y = x
{block}
    if {test}:
        return {expression}
    return x

class Block(nn.Module):
    def __init__(self, width: int):
        self.layers = [nn.Linear(width, width) for _ in range(2)]
        self.seen = None

    def __call__(self, x: Tensor, flag: bool, n: int) -> Tensor:
        y = x if self.seen is None else self.seen
        if x.shape[-1] == self.layers[0].in_features:
            x = nn.Sequential(*self.layers)(x)
{method}
        self.seen = x
        return x
"""


def filled(template, rng, depth, calls):
    def block(indent="    "):
        chosen = rng.choices(STATEMENTS if depth < 2 else STATEMENTS[:10], k=rng.randint(1, 2))
        text = "\n".join(filled(each, rng, depth + 1, calls) for each in chosen)
        return "\n".join(indent + line for line in text.splitlines())

    fields = {
        "block": block,
        "method": lambda: block(" " * 8),
        "expression": lambda: filled(
            rng.choice(re.split(r"; |\n", EXPRESSIONS.strip()) + calls * 2), rng, depth, calls
        ),
        "test": lambda: rng.choice(TESTS),
        "size": lambda: rng.choice(["2", "4", "n", "n", "2 * n", "len(x)"]),
        "k": lambda: str(rng.randint(1, 3)),
        "axis": lambda: rng.choice(["0", "-1"]),
        "jump": lambda: rng.choice(["break", "continue"]),
    }
    return re.sub(r"\{(\w+)\}", lambda field: fields[field[1]](), template)


def program(seed):
    rng = random.Random(seed)
    steps = [filled(rng.choice(STATEMENTS), rng, 0, CALLS) + f"\nseen{i} = x" for i in range(3)]
    start = "from parts import Block, first\nflag, n = SETTING\nblock = Block(4)\nx = y = sh.ones((2, 4))\n"
    return HEADER + filled(LIBRARY, rng, 1, []), HEADER + start + "\n".join(steps)


def run(library, main, setting):
    """The shape of each `seen`, or the error."""
    parts, names = types.ModuleType("parts"), {"SETTING": setting}

    def limit(frame, event, value):
        if any(isinstance(each, sh.Tensor) and each.size > 2000 for each in frame.f_locals.values()):
            raise MemoryError
        return limit

    sys.settrace(lambda frame, *_: limit if frame.f_code.co_filename == "<string>" else None)
    try:
        sys.modules["parts"] = parts
        with sh.no_grad(), sh.no_compile():
            exec(library, vars(parts))
            exec(main, names)
    except Exception as error:
        return error
    finally:
        sys.settrace(None)
        del sys.modules["parts"]
    return {name: value.shape for name, value in names.items() if name.startswith("seen")}


def analyse(library, main):
    report = Project(texts={"parts.py": library, "main.py": main}, record=True).check("main.py")
    assert report.faults == []
    assigned = [each for each in ast.parse(main).body if ast.unparse(each).startswith("seen")]
    shapes = {each.targets[0].id: report.shapes.get(Site.of("main.py", each.value), []) for each in assigned}
    own = Project(texts={"parts.py": library}).check("parts.py").findings
    errors = [each for each in report.findings if each.code != "reshape-order"]
    return errors, own, {name: [value for _, value in seen] for name, seen in shapes.items()}


def admits(tensor, shape):
    """Whether the constant dims, counted from the end, are those of the run."""
    assert isinstance(tensor, StaticTensor)
    ranked = "..." not in repr(tensor.shape)
    pairs = zip(tensor.shape[::-1], shape[::-1], strict=False)
    fits = all(size == actual for size, actual in pairs if isinstance(size, int))
    return fits and (len(tensor.shape) == len(shape) if ranked else len(tensor.shape) - 1 <= len(shape))


@pytest.fixture(scope="module")
def programs():
    sources = [program(f"{SEED}:{number}") for number in range(PROGRAMS)]
    return [(*each, {setting: run(*each, setting) for setting in SETTINGS}) for each in sources]


def test_known_sizes_give_the_run_s_shapes_and_its_errors(programs):
    exact = rejected = 0
    for number, (library, main, outcomes) in enumerate(programs):
        setting = SETTINGS[number % len(SETTINGS)]
        outcome, main = outcomes[setting], main.replace("SETTING", repr(setting))
        errors, own, shapes = analyse(library, main)
        if isinstance(outcome, dict):
            assert errors == [], library + main
            assert {name: [each.shape for each in seen] for name, seen in shapes.items()} == {
                name: [shape] for name, shape in outcome.items()
            }, library + main
            exact += 1
        elif isinstance(outcome, sh.ShapeError) and "no tensors" not in str(outcome):
            assert errors or own, f"{outcome}\n{library}{main}"
            rejected += 1
    assert exact > PROGRAMS / 4
    assert rejected > PROGRAMS / 10


def test_hidden_sizes_give_shapes_that_cover_every_run(programs):
    compared = 0
    for library, main, outcomes in programs:
        main = main.replace("SETTING", "bool(input()), int(input())")
        errors, _, shapes = analyse(library, main)
        ran = [outcome for outcome in outcomes.values() if isinstance(outcome, dict)]
        for name, shape in (pair for outcome in ran for pair in outcome.items()):
            assert not shapes[name] or any(admits(each, shape) for each in shapes[name]), (
                f"{name} {shape}\n{library}{main}"
            )
            compared += bool(shapes[name])
        if len(ran) == len(SETTINGS):
            assert errors == [], library + main
    assert compared > 4 * PROGRAMS
