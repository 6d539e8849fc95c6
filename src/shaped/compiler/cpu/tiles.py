"""The GEMM microkernel: one tile of sums, kept in registers."""

from dataclasses import dataclass
from functools import partial, reduce

from shaped.compiler.codegen.builder import I64, POINTER, Function, Index, IRValue, Type, constant
from shaped.compiler.cpu.costs import Costs
from shaped.compiler.cpu.machine import host
from shaped.compiler.ir.nests import Sizes
from shaped.core.sizes import is_dynamic, typical

# Multiply-adds in each pass of the innermost loop, which hide what the loop itself costs.
PASS_LENGTH = 24


def copies_of(sums: int, costs: Costs) -> int:
    """How many sets of sums a small tile takes turns between, so that no multiply-add waits for the last."""
    return min(3, -(-costs.independent_sums // sums))


@dataclass(frozen=True)
class Tile:
    """A function of `(singles, vectors, results, ahead, pace)`, for `height` x `width` sums over the loops `depth`.

    `singles` moves by `row_stride` from row to row, and `results` by `line`. `strides` are those of both
    operands along the depth. If `prefetches`, each turn asks for `pace` more bytes from `ahead` on.
    The number of turns of each `clipped` loop is one more argument. So is the number of columns, last, if it
    is `masked`: it then has one vector, and reads no further. An `edge` is seldom run, and not unrolled.
    One that `adds` does so to the results that are there.
    """

    vector: Type
    height: int
    width: int
    row_stride: int
    line: int
    depth: Sizes
    strides: tuple[Sizes, Sizes]
    prefetches: bool
    in_pairs: bool
    clipped: Sizes = ()
    masked: bool = False
    edge: bool = False
    adds: bool = False

    @property
    def parameters(self) -> tuple[Type, ...]:
        return (*[POINTER] * 4, *[I64] * (1 + len(self.clipped) + self.masked))

    @property
    def _sums(self) -> int:
        return self.height * -(-self.width // self.vector.width)

    def emit(self, code: Function) -> None:
        singles, vectors, results, ahead, *_ = code.parameters
        starts = range(0, self.width, self.vector.width)
        zeros = [constant(self.vector, 0)] * (self._sums * copies_of(self._sums, host().costs))
        *totals, _ = self._walk(code, 0, [singles, vectors], [*zeros, ahead])
        for number in range(self._sums):
            total = reduce(partial(code.binary, "fadd"), totals[number :: self._sums])
            row, part = divmod(number, len(starts))
            place = code.offset(results, self.vector.scalar, row * self.line + starts[part])
            code.store(
                code.binary("fadd", total, code.load(self.vector, place)) if self.adds else total, place
            )

    def _walk(
        self, code: Function, loop: int, addresses: list[IRValue], carried: list[IRValue]
    ) -> list[IRValue]:
        if loop == len(self.depth):
            return self._turn(code, addresses[0], addresses[1], carried)
        extent, strides = self.depth[loop], [each[loop] for each in self.strides]
        copies = copies_of(self._sums, host().costs)
        turns = copies if copies > 1 or self.edge else min(3, -(-PASS_LENGTH // self._sums))
        together = min(turns, typical(extent)) if loop == len(self.depth) - 1 else 1

        def moved(places: list[IRValue], index: Index) -> list[IRValue]:
            pairs = zip(places, strides, strict=True)
            return [code.offset(x, self.vector.scalar, code.scale(index, by)) for x, by in pairs]

        def run(index: Index, values: list[IRValue], count: int = together) -> list[IRValue]:
            first = [*map(code.opaque, moved(addresses, index))]
            for turn in range(count):
                values = self._walk(code, loop + 1, moved(first, turn), values)
            return values

        if loop in self.clipped:
            return code.fold((0, code.parameters[5 + self.clipped.index(loop)], 1), carried, run)
        whole = extent - extent % together
        if is_dynamic(extent) and together > 1:
            carried = code.fold_any((0, whole, together), carried, run)
            return (
                carried
                if whole == extent
                else code.fold_any((whole, extent, 1), carried, partial(run, count=1))
            )
        return run(whole, code.fold((0, whole, together), carried, run), extent - whole)

    def _multiply_add(self, code: Function, first: IRValue, second: IRValue, total: IRValue) -> IRValue:
        if not self.in_pairs:
            return code.intrinsic("fmuladd", first, second, total)
        halves = [code.convert("bitcast", each, Type("bfloat", 32)) for each in (first, second)]
        return code.call("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *halves)

    def _turn(
        self, code: Function, singles: IRValue, vectors: IRValue, carried: list[IRValue]
    ) -> list[IRValue]:
        (scalar, lanes), (*totals, ahead) = self.vector, carried
        loaded, following = [], list[IRValue]()
        for first in range(0, self.width, lanes):
            if self.masked:
                loaded.append(code.masked_load(scalar, vectors, code.first_lanes(code.parameters[-1], lanes)))
                continue
            part = code.load(
                Type(scalar, min(lanes, self.width - first)), code.offset(vectors, scalar, first)
            )
            loaded.append(code.widen(part, lanes, constant(Type(scalar), 0)))
        for row in range(self.height):
            single = code.splat(
                code.load(Type(scalar), code.offset(singles, scalar, row * self.row_stride)), lanes
            )
            for part in loaded:
                following.append(self._multiply_add(code, single, part, totals[len(following)]))
        if self.prefetches:
            code.prefetch(ahead)
            ahead = code.offset(ahead, "i8", code.parameters[4])
        return [*totals[self._sums :], *following, ahead]
