"""Random annotations, against Python's own arithmetic."""

import operator
import random
import typing
from functools import partial

import pytest

import shaped as sh

SIZES = {"A": 2, "B": 3, "C": 7}
NAMES = {
    **{
        name: getattr(sh, name) for name in ("Tensor", "L", "Add", "Sub", "Mul", "Div", "Dyn", "f32", "Float")
    },
    **{name: typing.TypeVar(name, bound=int) for name in SIZES},
    "S": typing.TypeVarTuple("S"),
    "typing": typing,
}
OPERATORS = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.floordiv}
ATOMS = [
    *NAMES,
    *["int", "None", "...", "3", "-1", "1.5", "True", "'A'", "'['", "()", "[]"],
    *["*S", "*tuple[int,...]", "*tuple[A,B]", "typing.Any"],
]
ATOMS.remove("typing")
GENERICS = [
    *OPERATORS,
    *["Tensor", "Tensor", "L", "tuple", "list", "dict", "type", "typing.Union", "typing.Annotated"],
]


def function(annotation):
    scope = dict(NAMES)
    exec(f"def f(a: A, b: B, c: C, x: {annotation!r}): ...", scope)
    return partial(sh.typechecked(scope["f"]), *SIZES.values())


def arithmetic(rng, depth):
    """One expression as a type, and its value. No part of it is negative."""
    if depth == 0 or rng.random() < 0.2:
        leaf = rng.choice([*SIZES, *SIZES, 1, 2, 3, 4])
        return (leaf if leaf in SIZES else f"L[{leaf}]"), SIZES.get(leaf, leaf)
    name = rng.choice(list(OPERATORS))
    (left, a), (right, b) = arithmetic(rng, depth - 1), arithmetic(rng, depth - 1)
    if (name == "Sub" and a < b) or (name == "Div" and b == 0):
        name = "Add"
    return f"{name}[{left}, {right}]", OPERATORS[name](a, b)


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_admits_exactly_its_value(seed):
    rng = random.Random(seed)
    for _ in range(300):
        annotation, size = arithmetic(rng, 3)
        if size < 10_000:
            f = function(f"Tensor[f32, {annotation}]")
            f(sh.zeros((size,)))
            with pytest.raises(sh.ShapeError, match=f"is {size + 1}, not {size}$"):
                f(sh.zeros((size + 1,)))


def nonsense(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(ATOMS)
    name = rng.choice(GENERICS)
    entries = [nonsense(rng, depth - 1) for _ in range(rng.choice([1, 2, 2, 3]))]
    return f"{name}[{', '.join(['f32'] * (name == 'Tensor' and rng.random() < 0.8) + entries)}]"


@pytest.mark.parametrize("seed", range(4))
def test_nonsense_passes_or_is_refused_by_name(seed):
    rng, outcomes = random.Random(seed), set()
    values = [sh.zeros((2,)), sh.zeros((2, 3)), (2, 3), [sh.zeros(())], {"a": 2}, sh.f32, 2, None]
    for _ in range(500):
        annotation = nonsense(rng, 3)
        f = function(annotation)
        for value in rng.sample(values, 3):
            try:
                outcomes.add(f(value))
            except (sh.ShapeError, TypeError) as error:
                assert 'argument "x" of "f"' in str(error), annotation
                outcomes.add(type(error))
    assert outcomes == {None, TypeError, sh.DTypeError, sh.ShapeError}
