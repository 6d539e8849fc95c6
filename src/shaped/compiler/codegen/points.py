"""The body of a nest as code, for one point of its loops or for several neighbours along one of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

import numpy as np

from shaped.compiler.codegen.arithmetic import FUNCTIONS
from shaped.compiler.codegen.builder import I64, Function, Index, IRValue, Type, as_value
from shaped.compiler.codegen.elementwise import emit
from shaped.compiler.codegen.symbol import Lanes, NumpyDType, Symbol, memory_type
from shaped.compiler.ir.instructions import Apply, Load, Number, Reduce, Store
from shaped.compiler.ir.nests import Step
from shaped.compiler.memory import ALIGNMENT
from shaped.core.device import numpy_dtype
from shaped.core.op import Op
from shaped.dtypes import f32, value_range
from shaped.functional.arithmetic import ADD, MUL

# Lanes at most this far apart are read with one wide load and a shuffle.
NEAR = 2

_HALVES: tuple[Callable[[Symbol], Symbol], ...] = (lambda bits: bits << 16, lambda bits: bits >> 16 << 16)


def loops_used(steps: Sequence[Step], kept: int) -> list[set[int]]:
    """For each step, the loops that its value depends on."""
    used: list[set[int]] = []
    for step in steps:
        own = {loop for loop, stride in enumerate(step.strides or ()) if stride}
        own = own.union(*[used[each] for each in step.operands], range(kept + 1) if step.is_running else ())
        used.append(set(range(kept)) if step.kind in ("reduce", "product") and not step.is_running else own)
    return used


@dataclass
class Point:
    """Steps as values at one place in the loops, each emitted once.

    `addresses` has the present address of each access; a position step counts in bytes from address 0.
    Steps in `varying` have `width` lanes, for consecutive turns of the loop `along`. With a `mask`, only its
    lanes exist: the others hold any value, and touch no memory.
    """

    code: Function
    steps: Sequence[Step]
    addresses: Mapping[int, IRValue]
    fault: Callable[[IRValue], None]
    along: int = -1
    width: int = 1
    varying: frozenset[int] = frozenset()
    values: dict[int, Symbol] = field(default_factory=dict)
    mask: IRValue | None = None

    def at(self, indices: Mapping[int, Index], width: int | None = None) -> Point:
        """The point further on by `indices[loop]` turns of each loop. What it emits stays its own."""
        addresses = {}
        for position, address in self.addresses.items():
            step = self.steps[position]
            assert step.strides is not None
            moved: Index = 0
            for loop, index in indices.items():
                moved = self.code.add(moved, self.code.scale(index, step.strides[loop]))
            addresses[position] = self.code.offset(address, _element(step), moved)
        return replace(self, addresses=addresses, width=width or self.width, values=dict(self.values))

    def first(self, count: Index) -> Point:
        """The same point, of whose lanes only the first `count` exist."""
        return replace(self, mask=self.code.first_lanes(count, self.width))

    def value(self, position: int) -> Symbol:
        if position not in self.values:
            self.values[position] = self._computed(position)
        return self.values[position]

    def wide(self, position: int, width: int) -> Symbol:
        """A value with `width` lanes, also if it is the same in all."""
        symbol = self.value(position)
        if symbol.lanes.width == width:
            return symbol
        return Symbol(self.lanes(width), self.code.splat(symbol.value, width), symbol.dtype)

    def lanes(self, width: int) -> Lanes:
        return Lanes(self.code, width, FUNCTIONS)

    def prefetch(self, position: int, count: int, distance: int = 0) -> None:
        """Ask for the cache lines of `count` adjacent elements of an access, from `distance` bytes on."""
        for line in range(0, count * self.steps[position].dtype.bits // 8, ALIGNMENT):
            self.code.prefetch(self.code.offset(self.addresses[position], "i8", distance + line))

    def store_all(self) -> None:
        """Compute every stored value, and only then store them: an update in place reads what it replaces."""
        stores = [(position, step) for position, step in enumerate(self.steps) if step.kind == "store"]
        values = [self.wide(step.operands[0], self._width(position)) for position, step in stores]
        for (position, step), value in zip(stores, values, strict=True):
            if isinstance(step.instruction, Store) and step.instruction.adds:
                value = self._loaded(position, step.operands[1:]) + value
            stored = value.to_memory()
            if self.mask and stored.type.width > 1:
                first, offsets = self._masked_places(position, step.operands[1:])
                self.code.masked_store(stored, first, self.mask, offsets)
                continue
            places = self._places(position, step.operands[1:], (1,))
            if isinstance(places, IRValue):
                self.code.store(stored, places)
                continue
            for lane, place in enumerate(places):
                self.code.store(self.code.lane(stored, lane), place)

    def _width(self, position: int) -> int:
        return self.width if position in self.varying else 1

    def _stride(self, position: int) -> int:
        strides = self.steps[position].strides
        return strides[self.along] if strides and self._width(position) > 1 else 1

    def _computed(self, position: int) -> Symbol:
        step, width, code = self.steps[position], self._width(position), self.code
        what, dtype = step.instruction, numpy_dtype(step.dtype)
        if isinstance(what, Number):
            return self.lanes(1).constant(np.frombuffer(what.bits, dtype)[0], dtype)
        if step.kind == "position":
            first = code.splat(code.convert("ptrtoint", self.addresses[position], I64), width)
            ahead = code.lane_offsets(self._stride(position), width)
            return Symbol(self.lanes(width), code.binary("add", first, ahead), dtype)
        if step.kind == "load":
            return self._loaded(position, step.operands)
        assert isinstance(what, Apply)
        return emit(
            what.op, what.params, [self.wide(each, width) for each in step.operands], step.dtype, self._fault
        )

    def _fault(self, lanes: IRValue) -> None:
        self.fault(self.code.binary("and", lanes, self.mask) if self.mask and lanes.type.width > 1 else lanes)

    def _loaded(self, position: int, index: Sequence[int]) -> Symbol:
        step, width, stride, code = (
            self.steps[position],
            self._width(position),
            self._stride(position),
            self.code,
        )
        scalar = _element(step)
        if self.mask and width > 1:
            first, offsets = self._masked_places(position, index)
            stored = code.masked_load(scalar, first, self.mask, offsets)
            return self.lanes(width).from_memory(stored, numpy_dtype(step.dtype))
        places = self._places(position, index, [each for each in range(-NEAR, NEAR + 1) if each])
        if not isinstance(places, IRValue):
            stored = code.pack([code.load(Type(scalar), place) for place in places])
        elif stride == 1:
            stored = code.load(Type(scalar, width), places)
        else:
            lowest = min(0, (width - 1) * stride)
            span = code.load(Type(scalar, (width - 1) * abs(stride) + 1), code.offset(places, scalar, lowest))
            stored = code.shuffle(span, [lane * stride - lowest for lane in range(width)])
        return self.lanes(width).from_memory(stored, numpy_dtype(step.dtype))

    def _masked_places(self, position: int, index: Sequence[int]) -> tuple[IRValue, IRValue | None]:
        """An address, and each lane's offset from it unless the lanes are adjacent."""
        step, code, stride = self.steps[position], self.code, self._stride(position)
        first, offsets = self.addresses[position], code.lane_offsets(stride, self.width)
        if index:
            assert isinstance(step.instruction, Load | Store)
            picked, jump = self.value(index[0]).value, step.instruction.index_stride or 0
            if picked.type.width > 1:
                jumps = code.binary("mul", picked, code.splat(as_value(jump), self.width))
                return first, code.binary("add", jumps, offsets)
            first = code.offset(first, _element(step), code.scale(picked, jump))
        return first, None if stride == 1 else offsets

    def _places(self, position: int, index: Sequence[int], whole: Sequence[int]) -> IRValue | list[IRValue]:
        """The address of the first lane if the stride is among `whole`; otherwise one address per lane."""
        step, code, stride = self.steps[position], self.code, self._stride(position)
        first, scalar, lanes = self.addresses[position], _element(step), range(self._width(position))
        if index:
            assert isinstance(step.instruction, Load | Store)
            picked, jump = self.value(index[0]).value, step.instruction.index_stride or 0
            if picked.type.width > 1:
                jumps = [code.scale(code.lane(picked, lane), jump) for lane in lanes]
                return [code.offset(first, scalar, code.add(jumps[lane], lane * stride)) for lane in lanes]
            first = code.offset(first, scalar, code.scale(picked, jump))
        return first if stride in whole else [code.offset(first, scalar, lane * stride) for lane in lanes]


def _element(step: Step) -> str:
    return "i8" if step.kind == "position" else memory_type(numpy_dtype(step.dtype))


def _is_f32(step: Step, op: Op) -> bool:
    return isinstance(step.instruction, Apply) and step.instruction.op is op and step.dtype is f32


def _factors(point: Point, position: int) -> list[Symbol]:
    """Those of a sum's term that is a product, which is then rounded once with the addition, as in a matmul.

    So is a product within a factor that adds it to something.
    """

    def factor(at: int) -> Symbol:
        step = point.steps[at]
        for product, other in permutations(step.operands) if _is_f32(step, ADD) else ():
            if inner := _factors(point, product):
                return inner[0].call("fma", *inner, point.wide(other, point.width))
        return point.wide(at, point.width)

    return [*map(factor, point.steps[position].operands)] if _is_f32(point.steps[position], MUL) else []


class Reducer:
    """How the reduction at `position` accumulates. A `precise` f32 sum runs in f64."""

    def __init__(self, steps: Sequence[Step], position: int, precise: bool) -> None:
        self.position = position
        self.step = step = steps[position]
        self.function = step.instruction.combiner if isinstance(step.instruction, Reduce) else "add"
        self.dtype: NumpyDType = numpy_dtype(step.dtype)
        if precise and self.function == "add" and self.dtype == np.float32:
            self.dtype = np.dtype(np.float64)

    def identity(self, lanes: Lanes) -> Symbol:
        least, greatest = value_range(self.step.dtype)
        by_function = {"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}
        return lanes.constant(by_function[self.function], self.dtype)

    def include(self, point: Point, total: IRValue) -> IRValue:
        """The running total with the point's term. Lanes that the point lacks stay as they are."""
        included = self._included(point, total)
        return point.code.select(point.mask, included, total) if point.mask else included

    def _included(self, point: Point, total: IRValue) -> IRValue:
        lanes = point.lanes(total.type.width)
        running = Symbol(lanes, total, self.dtype)
        if self.function == "add" and self.step.kind == "reduce" and self.dtype == np.float32:
            factors = _factors(point, self.step.operands[0]) if point.width == lanes.width else []
            if factors:
                return running.call("fma", *factors, running).value
        terms = [point.wide(each, point.width) for each in self.step.operands]
        if self.step.in_pairs:
            low, high = ([half(x.view(np.uint32)).view(np.float32) for x in terms] for half in _HALVES)
            terms = [low[0] * low[1] + high[0] * high[1]]
        elif len(terms) == 2:
            terms = [each.astype(numpy_dtype(self.step.dtype)) for each in terms]
        if (
            len(terms) == 2
            and terms[0].dtype == self.dtype
            and self.dtype.kind == "f"
            and point.width == lanes.width
        ):
            return running.call("fma", *terms, running).value
        term = (terms[0] * terms[1] if len(terms) == 2 else terms[0]).astype(self.dtype)
        whole = point.code.widen(term.value, lanes.width, self.identity(point.lanes(1)).value)
        return running.call(self.function, running, running.like(whole)).value

    def across_lanes(self, point: Point, total: IRValue) -> IRValue:
        """`total` has a power of two of them."""
        code, width = point.code, total.type.width
        while width := width // 2:
            halves = [code.shuffle(total, range(start, start + width)) for start in (0, width)]
            low, high = (Symbol(point.lanes(width), half, self.dtype) for half in halves)
            total = low.call(self.function, low, high).value
        return total

    def finish(self, point: Point, total: IRValue) -> None:
        result = Symbol(point.lanes(total.type.width), total, self.dtype)
        point.values[self.position] = result.astype(numpy_dtype(self.step.dtype))
