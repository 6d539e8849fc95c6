"""A kernel cut along one kept loop into equal slices, and which parts of its buffers each slice touches."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.planning import slice_calls
from shaped.compiler.cpu.prefetch import with_prefetches
from shaped.compiler.cpu.stages import Address, Stage, addresses_of, element_bytes, scratch_of_threads
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Move, Nest, Step
from shaped.compiler.memory import plan_arena
from shaped.core.sizes import at_most, divides, present, typical


class Slice(NamedTuple):
    """The first slice, and for each access how many elements further on the next slice has it."""

    kernel: LoopKernel
    advances: Mapping[int, int]

    @property
    def shared(self) -> frozenset[int]:
        """The accesses that are the same for every slice."""
        steps = self.kernel.nest.steps
        return frozenset(
            at for at, by in self.advances.items() if not by and not _is_scratch(steps[at].buffer)
        )


class Cut(NamedTuple):
    kernel: LoopKernel
    loop: int

    @property
    def extent(self) -> int:
        return self.kernel.nest.extents[self.loop]

    def period(self, step: Step) -> int:
        """How far an access moves over the whole loop."""
        assert step.strides is not None
        return step.strides[self.loop] * self.extent

    def jumps(self, cached_bytes: int) -> int:
        """How often a slice skips other slices' parts of the lasting buffers that exceed `cached_bytes`."""
        periods = {step.buffer: self.period(step) for step in self.kernel.nest.steps if step.buffer}
        return sum(
            (typical(buffer.size) - 1) // typical(period)
            for buffer, period in periods.items()
            if typical(period) > 0 and buffer.role != "temporary" and buffer.typical_bytes > cached_bytes
        )

    def narrowed(self, step: Step, period: int) -> Cut:
        """The cut of the loop's inner part over which the access moves by `period`, if there is such a part."""
        nest, whole = self.kernel.nest, self.period(step)
        if (
            not 0 < typical(period) < typical(whole)
            or not divides(period, whole)
            or not divides(whole // period, self.extent)
        ):
            return self
        outer, moves = whole // period, nest.moves(range(len(nest.extents)))
        inner = self.extent // outer
        moves[self.loop : self.loop + 1] = Move(outer, self.loop, inner), Move(inner, self.loop)
        return Cut(replace(self.kernel, nest=nest.moved(moves)), self.loop + 1)

    def stays_apart(self, step: Step, count: int) -> bool:
        """Whether slice `i` of `count` touches only the `i`th of as many equal parts of each period."""
        period = self.period(step)
        if not at_most(1, period) or step.is_indirect:
            return False
        low = high = _place_in(period, step.offset)[1]
        for loop, (extent, stride) in enumerate(
            zip(self.kernel.nest.extents, step.strides or (), strict=True)
        ):
            if loop == self.loop or not divides(period, stride):
                span = stride * ((extent // count if loop == self.loop else extent) - 1)
                low, high = (low, high + span) if stride >= 0 else (low + span, high)
        return at_most(0, low) and at_most(high + 1, period // count)

    def first_slice(self, count: int, private: Mapping[Allocation, Allocation]) -> Slice:
        """A buffer in `private` gives way to scratch that holds the parts of one slice after another."""
        steps, advances = [], {}
        for position, step in enumerate(self.kernel.nest.steps):
            if step.strides is not None:
                period = self.period(step)
                advances[position] = 0 if step.buffer in private else period // count
                if step.buffer and step.buffer in private:
                    strides = [
                        x if not divides(period, x) or at == self.loop else x // count
                        for at, x in enumerate(step.strides)
                    ]
                    periods, within = _place_in(period, step.offset)
                    offset = periods * (period // count) + within
                    step = step._replace(buffer=private[step.buffer], offset=offset, strides=tuple(strides))
            steps.append(step)
        extents = list(self.kernel.nest.extents)
        extents[self.loop] //= count
        return Slice(replace(self.kernel, nest=Nest(tuple(extents), tuple(steps))).tidied(), advances)


def _place_in(period: int, offset: int) -> tuple[int, int]:
    """`divmod(offset, period)` at the present sizes. The remainder may leave the period at others."""
    periods = offset // period if divides(period, offset) else present(offset) // present(period)
    return periods, offset - periods * period


def finished_in_place(cuts: Sequence[Cut], private: Collection[Allocation]) -> list[Cut]:
    """A `private` value whose last use makes a lasting one, element for element, lives where that will.

    The wait for that memory then falls in the earlier kernel, which has arithmetic to hide it behind.
    """
    last_use = {buffer: kernel for kernel, _ in cuts for buffer in kernel.reads | kernel.writes}
    seen: set[Allocation] = set()
    renamed: dict[Allocation, Allocation] = {}
    for kernel, _ in cuts:
        seen |= kernel.reads
        new = kernel.stores[0].buffer
        if new and new not in private and new not in seen and new.size == kernel.nest.size:
            loaded = [step.buffer for step in kernel.nest.steps if step.kind == "load" and step.buffer]
            for old in [x for x in loaded if x in private and last_use[x] is kernel]:
                if (old.dtype, old.size) == (new.dtype, new.size) and kernel.replaces(old, new):
                    renamed[old] = new
                    break
        seen |= kernel.writes
    return [cut._replace(kernel=cut.kernel.renamed(renamed)) for cut in cuts]


def sliced_stages(slices: Sequence[Slice], count: int, machine: Machine, threads: int) -> list[Stage]:
    """One stage whose tasks each do a slice of every kernel, after those that pack what all slices share."""
    stages, calls = [], []
    for each in slices:
        addresses = {
            at: x._replace(per_task=each.advances[at] * element_bytes(each.kernel.nest.steps[at]))
            for at, x in addresses_of(each.kernel).items()
        }
        ahead, own = slice_calls(each.kernel, addresses, each.shared, machine, threads)
        stages += ahead
        calls += own
    calls = with_prefetches(calls, count)
    offsets, size = plan_arena(
        [[x.buffer for x in call.addresses if x.buffer and _is_scratch(x.buffer)] for call in calls]
    )
    scratch = scratch_of_threads(size, threads)

    def placed(address: Address) -> Address:
        if address.buffer not in offsets:
            return address
        return scratch._replace(offset=scratch.offset + offsets[address.buffer] + address.offset)

    return [
        *stages,
        Stage([call._replace(addresses=tuple(map(placed, call.addresses))) for call in calls], count),
    ]


def _is_scratch(buffer: Allocation | None) -> bool:
    return buffer is not None and buffer.role == "scratch"
