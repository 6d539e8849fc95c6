"""A product's kernel as one cuBLAS call, with copies before it and the fused steps after it where needed."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from shaped.compiler.ir.instructions import Load, Store
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Sizes, Step, dense_strides
from shaped.compiler.passes.dead_stores import keeping

# With fewer multiply-adds than this, launches cost more than the work, and one fused kernel needs fewest.
SMALLEST_PRODUCT = 1 << 18
# cuBLAS counts in 32-bit integers.
LARGEST_SIDE = 2**31 - 1


class Matrix(NamedTuple):
    """Row-major, or if `transposed` column-major, with `pitch` elements from one line to the next."""

    buffer: Allocation
    offset: int
    transposed: bool
    pitch: int
    batch_stride: int

    def flipped(self) -> Matrix:
        return self._replace(transposed=not self.transposed)


class Gemm(NamedTuple):
    """`result = left @ right` for each of a batch. `result` is row-major, and f32 if the others are halves."""

    batch: int
    rows: int
    columns: int
    depth: int
    left: Matrix
    right: Matrix
    result: Matrix


class Roles(NamedTuple):
    """The loops of a product, by which operands they move along; outermost first."""

    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


def roles_of(kernel: LoopKernel) -> Roles | None:
    """None unless this is a product of two loads that cuBLAS should take."""
    nest, product = kernel.nest, kernel.product
    if product is None or product.dtype.kind != "float" or nest.size < SMALLEST_PRODUCT:
        return None
    operands = [nest.steps[each] for each in product.operands]
    if any(step.kind != "load" or step.is_indirect for step in operands):
        return None
    left, right = (step.strides or () for step in operands)

    def ordered(loops: Sequence[int], strides: Sizes) -> list[int]:
        return sorted([x for x in loops if nest.extents[x] > 1], key=lambda loop: -abs(strides[loop]))

    kept = range(kernel.kept)
    roles = Roles(
        ordered([loop for loop in kept if left[loop] and right[loop]], left),
        ordered([loop for loop in kept if not right[loop]], left),
        ordered([loop for loop in kept if right[loop] and not left[loop]], right),
        ordered(range(kernel.kept, len(nest.extents)), max(left, right, key=nest.footprint)),
    )
    fits = all(_count(nest, loops) <= LARGEST_SIDE for loops in roles)
    return roles if fits and roles.rows and roles.columns and roles.depth else None


def as_gemm(kernel: LoopKernel, roles: Roles, moving: Collection[Allocation]) -> list[LoopKernel | Gemm]:
    """The launches for a product. cuBLAS cannot reach `moving` buffers, whose addresses change under a graph."""
    nest, product = kernel.nest, kernel.product
    assert product is not None
    batch, rows, columns, depth = roles
    copies: list[LoopKernel] = []

    def operand(position: int, down: list[int], across: list[int]) -> Matrix:
        step = nest.steps[position]
        found = None if step.buffer in moving else _matrix(nest, step, batch, down, across)
        if found:
            return found
        # The copy keeps the source's fastest side innermost, so that reads and writes both run along memory.
        sides = sorted((down, across), key=lambda side: -(abs((step.strides or ())[side[-1]]) or math.inf))
        dense, matrix = _dense(nest, step, batch, *sides)
        copy = Nest(nest.extents, (step, dense._replace(instruction=Store(), operands=(0,))))
        copies.append(LoopKernel(copy.reordered([*batch, *down, *across]), lines=kernel.lines).tidied())
        return matrix if sides[0] is down else matrix.flipped()

    left, right = operand(product.operands[0], rows, depth), operand(product.operands[1], depth, columns)
    result, ending = _result(kernel, product, roles, moving)
    count, height, width, length = (_count(nest, loops) for loops in roles)
    if result.transposed:
        gemm = Gemm(count, width, height, length, right.flipped(), left.flipped(), result.flipped())
    else:
        gemm = Gemm(count, height, width, length, left, right, result)
    return [*copies, gemm, *ending]


def _result(
    kernel: LoopKernel, product: Step, roles: Roles, moving: Collection[Allocation]
) -> tuple[Matrix, list[LoopKernel]]:
    """Where cuBLAS writes, and the kernel that carries on from there, if any must."""
    nest, store = kernel.nest, kernel.stores[0]
    assert store.buffer is not None
    # cuBLAS runs even after a fault, so it never writes to state.
    is_plain = len(kernel.stores) == 1 and nest.steps[store.operands[0]] == product
    if is_plain and store.buffer.role != "state" and store.buffer not in moving:
        found = _matrix(nest, store, *roles[:3])
        if found:
            return found, []
    sides = sorted(roles[1:3], key=lambda side: -min(abs((store.strides or ())[loop]) for loop in side))
    dense, matrix = _dense(nest, product, roles.batch, *sides)
    rest = kernel.with_steps(dense if step == product else step for step in nest.steps)
    rest = replace(rest, nest=rest.nest.reordered(range(kernel.kept)), reduced=0)
    return matrix if sides[0] is roles.rows else matrix.flipped(), [keeping(rest, rest.writes).tidied()]


def _count(nest: Nest, loops: Sequence[int]) -> int:
    return math.prod([nest.extents[loop] for loop in loops])


def _dense(
    nest: Nest, like: Step, batch: list[int], down: list[int], across: list[int]
) -> tuple[Step, Matrix]:
    """A new row-major temporary, as a load and as a matrix."""
    loops = [*batch, *down, *across]
    buffer = Allocation(like.dtype, _count(nest, loops))
    load = Step(Load(), like.dtype, buffer=buffer, strides=dense_strides(nest.extents, loops))
    return load, Matrix(buffer, 0, False, _count(nest, across), _count(nest, down + across))


def _matrix(nest: Nest, step: Step, batch: list[int], down: list[int], across: list[int]) -> Matrix | None:
    """An access as cuBLAS can take it: one stride for each group of loops, and lines that do not overlap."""
    assert step.buffer is not None and step.strides is not None
    groups = [Nest(nest.extents, (step,)).joined(loops) for loops in (batch, down, across)]
    if any(len(moves) > 1 for moves in groups):
        return None
    between, vertical, horizontal = (step.strides[moves[0].loop] if moves else 0 for moves in groups)
    transposed = horizontal != 1
    unit, pitch, line = (vertical, horizontal, down) if transposed else (horizontal, vertical, across)
    if unit != 1 or between < 0 or not _count(nest, line) <= pitch <= LARGEST_SIDE:
        return None
    return Matrix(step.buffer, step.offset, transposed, pitch, between)
