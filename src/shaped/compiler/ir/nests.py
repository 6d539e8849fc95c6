"""Loop nests whose memory accesses are affine, and the changes of loops that keep them so."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import NamedTuple, TypeAlias

from shaped.compiler.artifact import Role as Role
from shaped.compiler.ir.instructions import Clip, Instruction, Load, Position, Product, Reduce, Store
from shaped.core.sizes import Size, divides, growth, typical
from shaped.dtypes import DType

# Extents, strides and offsets may each be a dynamic `Size`.
Sizes: TypeAlias = tuple[int, ...]


class Border(NamedTuple):
    """An axis of a buffer, along which all elements are 0 but those `inside`."""

    stride: int
    extent: int
    inside: range


@dataclass(eq=False, slots=True)
class Allocation:
    """Room for `size` elements."""

    dtype: type[DType]
    size: int
    role: Role = "temporary"
    # Many products read it, as the steps of a recurrent layer do their weight.
    is_reused: bool = False
    borders: tuple[Border, ...] = ()

    @property
    def packs_once(self) -> bool:
        """Whether one copy in another layout serves so many products that making it costs next to nothing."""
        return self.is_reused or self.role == "constant"

    @property
    def bytes(self) -> int:
        return self.size * (self.dtype.bits // 8)

    @property
    def typical_bytes(self) -> int:
        return typical(self.bytes)


class Step(NamedTuple):
    """One instruction in the body of a nest. `operands` are positions of earlier steps.

    A load, a store and a position have a place: `offset` plus each loop's index times its stride.
    """

    instruction: Instruction
    dtype: type[DType]
    operands: Sizes = ()
    buffer: Allocation | None = None
    offset: int = 0
    strides: Sizes | None = None

    @property
    def kind(self) -> str:
        return self.instruction.kind

    @property
    def is_indirect(self) -> bool:
        return isinstance(self.instruction, Load | Store) and self.instruction.index_stride is not None

    @property
    def clip(self) -> Clip | None:
        return self.instruction.clip if isinstance(self.instruction, Position) else None

    @property
    def is_running(self) -> bool:
        return isinstance(self.instruction, Reduce) and self.instruction.running

    @property
    def in_pairs(self) -> bool:
        return isinstance(self.instruction, Product) and self.instruction.in_pairs


class Move(NamedTuple):
    """A new loop of `extent`, each turn of which advances an old `loop` by `by`."""

    extent: int
    loop: int = 0
    by: int = 1


class Nest(NamedTuple):
    """Steps that run at each point of a grid of loops. As a value, it is its last step in row-major order."""

    extents: Sizes
    steps: tuple[Step, ...]

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def is_load(self) -> bool:
        return len(self.steps) == 1 and self.steps[0].kind == "load"

    @property
    def all_strides(self) -> list[Sizes]:
        return [step.strides for step in self.steps if step.strides is not None]

    @property
    def is_dynamic(self) -> bool:
        """Whether an extent or a stride is known only at run time."""
        return Size in map(type, chain(self.extents, *self.all_strides))

    def typical(self) -> Nest:
        """The nest that heuristics look at, with constant extents and strides."""
        if not self.is_dynamic:
            return self
        steps = [x._replace(strides=tuple(map(typical, x.strides))) if x.strides else x for x in self.steps]
        return Nest(tuple(map(typical, self.extents)), tuple(steps))

    def moves(self, loops: Iterable[int]) -> list[Move]:
        """The moves that keep these loops as they are."""
        return [Move(self.extents[loop], loop) for loop in loops]

    def moved(self, moves: Sequence[Move], origin: Sequence[tuple[int, int]] = ()) -> Nest:
        """The same body under new loops, which start where each `(loop, index)` of `origin` says."""
        steps = []
        for step in self.steps:
            if (strides := step.strides) is not None:
                offset = step.offset + sum([strides[loop] * index for loop, index in origin])
                step = Step(*step[:4], offset, tuple([by and strides[loop] * by for _, loop, by in moves]))
            steps.append(step)
        return Nest(tuple([move.extent for move in moves]), tuple(steps))

    def reordered(self, loops: Iterable[int]) -> Nest:
        return self.moved(self.moves(loops))

    def joined(self, loops: Iterable[int]) -> list[Move]:
        """Moves for these loops, less those of one turn, with neighbours joined where all accesses allow."""
        moves: list[Move] = []
        all_strides = self.all_strides
        for loop in loops:
            extent = self.extents[loop]
            if extent == 1:
                continue
            if moves and all(strides[moves[-1].loop] == strides[loop] * extent for strides in all_strides):
                extent *= moves.pop().extent
            moves.append(Move(extent, loop))
        return moves

    def coalesced(self) -> Nest:
        return self.moved(self.joined(range(len(self.extents))))

    def divided(self, loops: Sequence[int], at: Collection[int]) -> list[Move] | None:
        """Moves that cut these loops at each of `at`, in the sense of `cuts`; None if that is uneven."""
        own = cuts([self.extents[loop] for loop in loops])
        marks = sorted({*own, *at}, key=growth, reverse=True)
        moves, position = [], 0
        for outer, inner in pairwise(marks):
            if not divides(inner, outer):
                return None
            while growth(own[position + 1]) > growth(inner):
                position += 1
            moves.append(Move(outer // inner, loops[position], inner // own[position + 1]))
        return moves

    def cut(self, at: Collection[int]) -> Nest | None:
        moves = self.divided(range(len(self.extents)), at)
        return None if moves is None else self.moved(moves)

    def footprint(self, strides: Sizes) -> int:
        """How many points of the grid an access typically tells apart."""
        return math.prod(
            [typical(extent) for extent, stride in zip(self.extents, strides, strict=True) if stride]
        )

    def memory_order(self, loops: Iterable[int]) -> list[int]:
        """These loops, outermost first, as the largest loads lie in memory."""
        loads = [x.strides for x in self.typical().steps if x.kind == "load" and x.strides is not None]
        loads.sort(key=self.footprint, reverse=True)
        order: list[int] = []
        for loop in loops:
            place = len(order)
            for earlier in reversed(range(len(order))):
                pairs = [(abs(strides[order[earlier]]), abs(strides[loop])) for strides in loads]
                verdict = next((mine - other for other, mine in pairs if other and mine and other != mine), 0)
                if verdict < 0:
                    break
                if verdict > 0:
                    place = earlier
            order.insert(place, loop)
        return order


def cuts(sizes: Sequence[int]) -> list[int]:
    """How many elements lie within each border of a row-major grid: `(2, 3, 4)` gives `[24, 12, 4, 1]`."""
    return list(accumulate(reversed(sizes), mul, initial=1))[::-1]


def dense_strides(extents: Sizes, order: Sequence[int]) -> Sizes:
    """Strides that store the loops of `order` without gaps, outermost first, and ignore other loops."""
    by_loop = dict(zip(order, cuts([extents[loop] for loop in order])[1:], strict=True))
    return tuple([by_loop.get(loop, 0) for loop in range(len(extents))])


def load(buffer: Allocation, extents: Sizes, strides: Sizes) -> Nest:
    return Nest(extents, (Step(Load(), buffer.dtype, buffer=buffer, strides=strides),))


class Body:
    """Collects steps, each distinct one once."""

    def __init__(self) -> None:
        self._positions: dict[Step, int] = {}

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._positions)

    def add(self, step: Step, renumbered: Sequence[int] | None = None) -> int:
        if renumbered is not None and step.operands:
            step = Step(
                step.instruction, step.dtype, tuple([renumbered[each] for each in step.operands]), *step[3:]
            )
        return self._positions.setdefault(step, len(self._positions))

    def extend(self, steps: Iterable[Step]) -> int:
        """Add the steps of another nest over the same loops, and give the position of the last."""
        renumbered: list[int] = []
        for step in steps:
            renumbered.append(self.add(step, renumbered))
        return renumbered[-1]
