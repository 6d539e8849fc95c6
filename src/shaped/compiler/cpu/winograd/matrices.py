"""The three linear maps of Winograd's method, and the code that applies one to a square of vectors.

A square of results is `results @ ((weights @ w @ weights.T) * (inputs @ x @ inputs.T)) @ results.T`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from shaped.compiler.codegen.builder import Function, Index, IRValue, Type, constant

TAPS = 3
# Where the polynomials are evaluated, beside infinity, by the side of a square of results. Near-reciprocal
# points give half the error of the usual 1 and 2, and these have powers that are exact in f32.
POINTS = {2: (0, 1, -1), 4: (0, 1.5, -1.5, 0.625, -0.625)}

Matrix: TypeAlias = Sequence[Sequence[float]]


class Matrices(NamedTuple):
    inputs: Matrix
    weights: Matrix
    results: Matrix


@cache
def matrices(side: int) -> Matrices:
    points = np.array(POINTS[side], float)
    # For each point, the polynomial that vanishes at all the others.
    others = [np.poly(points[points != point]) for point in points]
    scales = [*map(np.polyval, others, points), 1]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = [[*each[::-1].tolist(), 0.0] for each in others] + [np.poly(points)[::-1].tolist()]
    return Matrices(inputs, (powers(TAPS) / np.c_[scales]).tolist(), powers(side).T.tolist())


def transform(
    code: Function,
    matrix: Matrix,
    vector: Type,
    load: Callable[[int, Index], IRValue],
    store: Callable[[Index, int, IRValue], None],
) -> None:
    """`store` each row and column of `matrix @ square @ matrix.T`, where `load` gives those of the square."""
    rows, columns = len(matrix), len(matrix[0])
    halfway = code.reserve(vector.scalar, rows * columns * vector.width)

    def place(row: Index, column: Index) -> IRValue:
        number = code.add(code.scale(row, columns), column)
        return code.offset(halfway, vector.scalar, code.scale(number, vector.width))

    def down(column: Index) -> None:
        given = [load(row, column) for row in range(columns)]
        for row, factors in enumerate(matrix):
            code.store(_combination(code, factors, given), place(row, column))

    def across(row: Index) -> None:
        given = [code.load(vector, place(row, column)) for column in range(columns)]
        for column, factors in enumerate(matrix):
            store(row, column, _combination(code, factors, given))

    code.each((0, columns, 1), down)
    code.each((0, rows, 1), across)


def _combination(code: Function, factors: Sequence[float], values: Sequence[IRValue]) -> IRValue:
    terms = [(factor, value) for factor, value in zip(factors, values, strict=True) if factor]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    if first != 1:
        total = code.binary("fmul", total, constant(total.type, first))
    for factor, value in rest:
        if abs(factor) == 1:
            total = code.binary("fadd" if factor > 0 else "fsub", total, value)
        else:
            total = code.intrinsic("fmuladd", value, constant(value.type, factor), total)
    return total
