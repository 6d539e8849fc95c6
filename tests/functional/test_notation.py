"""einsum against NumPy, rearrange against reshape and transpose, and both parsers on noise."""

import math
from random import Random

import numpy as np
import pytest

import shaped as sh
from shaped.shapes import rules


@pytest.mark.parametrize("seed", range(4))
def test_random_equations(seed):
    random, numbers = Random(seed), np.random.default_rng(seed)
    for _ in range(100):
        sizes = {label: random.choice([0, 1, 2, 2, 3, 3, 4]) for label in "abcZ"}
        terms, arrays = [], []
        for _ in range(random.randint(1, 4)):
            labels = "".join(random.choices("abcZ", k=random.randint(0, 3)))
            batch = random.choice([None, None, (), (3,), (2, 1), (1, 3)])
            terms.append(labels if batch is None else "..." + labels)
            arrays.append(numbers.integers(-3, 4, (*(batch or ()), *map(sizes.get, labels))))
        equation = ",".join(terms)
        if random.random() < 0.7:
            labels = sorted(set(equation) - set(".,"))
            equation += "->" + "".join(random.sample(labels, random.randint(0, len(labels)))) + "..."
        found = sh.einsum(equation, *map(sh.tensor, arrays)).numpy()
        np.testing.assert_array_equal(found, np.einsum(equation, *arrays), strict=True, err_msg=equation)


def test_einsum_multiplies_the_cheap_pair_first():
    column = sh.ones((1_000_000,))
    assert sh.einsum("i,j,j->i", column, column, column)[0].item() == 1e6


@pytest.mark.parametrize(
    ("pattern", "sizes", "expected"),
    [
        ("a b c -> c a b", {}, lambda x: x.transpose(2, 0, 1)),
        ("a b c -> (c a) b", {"b": 3}, lambda x: x.transpose(2, 0, 1).reshape(8, 3)),
        (
            "a b (x y) -> y a (b x)",
            {"x": 2},
            lambda x: x.reshape(2, 3, 2, 2).transpose(3, 0, 1, 2).reshape(2, 2, 6),
        ),
        ("... c -> c 1 (...) ()", {}, lambda x: x.reshape(6, 4).T.reshape(4, 1, 6, 1)),
        ("a ... b c -> ... c b a", {}, lambda x: x.T),
    ],
)
def test_rearrange(run, pattern, sizes, expected):
    array = np.arange(24).reshape(2, 3, 4)
    assert run(lambda x: x.rearrange(pattern, **sizes), sh.tensor(array)).tolist() == expected(array).tolist()


def mutated(random, text, pieces):
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice([*pieces, "", ""]) + text[at + random.randint(0, 2) :]
    return text


def test_a_damaged_equation_works_as_in_numpy_or_is_a_shape_error():
    random, accepted = Random(0), 0
    arrays = [np.arange(4).reshape(2, 2), np.arange(8).reshape(2, 2, 2)]
    for _ in range(3000):
        equation = mutated(random, "ij,...jk->...ik", [*"ijkK,.-> 1é\0", "...", "->"])
        try:
            found = sh.einsum(equation, *map(sh.tensor, arrays))
        except sh.ShapeError:
            continue
        plain = equation.replace(" ", "")
        if "..." in plain.partition("->")[2] or "->" not in plain:  # NumPy will not sum over `...`.
            assert found.tolist() == np.einsum(plain, *arrays).tolist(), equation
            accepted += 1
    assert accepted > 20


def test_a_damaged_pattern_keeps_every_element_or_is_a_shape_error():
    random, accepted = Random(0), 0
    x = sh.arange(24).reshape[2, 3, 4]()
    for _ in range(5000):
        pattern = mutated(random, "a ... (b c) -> c (a ...) b", [*"abc()12 .,_é\0", "...", "->", "()"])
        try:
            found = x.rearrange(pattern, b=2)
        except sh.ShapeError:
            continue
        assert sorted(found.flatten().tolist()) == list(range(24)), pattern
        assert math.prod(rules.rearrange(sh.TensorType(sh.i64, x.shape), pattern, b=2).shape) == 24
        accepted += 1
    assert accepted > 20
