"""Wherever its guards hold, arithmetic on dynamic sizes gives what it gives on ints."""

import operator
import random

import pytest

from shaped.core import sizes
from shaped.core.size_formulas import formulas_of, formulas_source
from shaped.core.size_scope import SizeScope
from shaped.core.spans import counted, length
from shaped.core.traced_size import TracedSize
from shaped.shapes.subscripts import slice_positions

STEPS = (
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 2,
    *(min, max, operator.eq, operator.lt, operator.ge, lambda a, b: abs(a), lambda a, b: a > 2.5),
    lambda a, b: a // 2 * 2 == b,
    lambda a, b: length(counted(*slice_positions(abs(a), slice(b, None, -2)))),
)


def run(seed, inputs):
    """The values of a random straight-line program."""
    draws, values = random.Random(seed), [*inputs, 2, 3, -4]
    for _ in range(7):
        try:
            values.append(draws.choice(STEPS)(draws.choice(values), draws.choice(values)) + 0)
        except ZeroDivisionError:
            values.append(1)
    return values


def test_guarded_results_are_those_of_ints():
    passed = refused = 0
    for seed in range(400):
        draws, scope = random.Random(-seed), SizeScope()
        first = [draws.randint(2, 9), draws.randint(2, 9)]
        results = run(seed, [TracedSize.new(scope, value, value) for value in first])
        wanted = [scope.resolved(sizes.polynomial_of(each)) for each in results]
        formulas = formulas_of(formulas_source(scope, wanted))
        assert formulas(first) == tuple(run(seed, first))
        for inputs in [[draws.randint(1, 12), draws.randint(1, 12)] for _ in range(20)]:
            found = formulas(inputs)
            refused += isinstance(found, int)
            passed += not isinstance(found, int)
            assert isinstance(found, int) or found == tuple(run(seed, inputs)), (seed, inputs)
    assert min(passed, refused) > 1000


@pytest.mark.parametrize("step", [None, 1, 3, -1, -2])
def test_slices_follow_python(step):
    bounds = [None, *range(-7, 8)]
    for size in range(6):
        for key in [slice(start, stop, step) for start in bounds for stop in bounds]:
            assert list(counted(*slice_positions(size, key))) == list(range(size)[key])


def test_questions_without_guards():
    scope = SizeScope()
    n, m = sizes.Size.new(scope, 4, 24), sizes.Size.new(scope, 4, 6)
    assert (sizes.divides(2 * n, 6 * n * m), sizes.divides(2, n), sizes.same(n, m)) == (True, False, False)
    assert (sizes.at_most(n, n * m), sizes.at_most(n, m), sizes.at_most(n + m - 1, n * m)) == (
        True,
        False,
        True,
    )
    assert sizes.divisors(2 * n * m, 50) == [1, 2, m, 2 * m, n, 2 * n]
    assert (sizes.smaller(n, n + 1), sizes.larger(1, n), sizes.typical(sizes.smaller(n, m))) == (n, n, 6)
    assert not scope.guards
