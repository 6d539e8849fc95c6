"""What a program consists of: kernels, and calls back to array code for ops that have none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

from shaped.compiler.codegen.elementwise import cost
from shaped.compiler.ir.instructions import Apply
from shaped.compiler.ir.nests import Allocation, Move, Nest, Sizes, Step
from shaped.core.sizes import typical
from shaped.graph.nodes import Node


@dataclass(frozen=True, eq=False)
class LoopKernel:
    """A nest whose last `reduced` loops run in order, within each point of the independent, kept ones.

    At one point, every load happens before any store. A kernel that `may_raise` only reports that the eager
    op would have; `lines` are the source lines that it came from.
    """

    nest: Nest
    reduced: int = 0
    may_raise: bool = False
    lines: tuple[str, ...] = ()

    @property
    def kept(self) -> int:
        return len(self.nest.extents) - self.reduced

    @cached_property
    def reads(self) -> set[Allocation]:
        return {
            step.buffer
            for step in self.nest.steps
            if step.buffer and (step.kind == "load" or step.is_indirect)
        }

    @cached_property
    def writes(self) -> set[Allocation]:
        return {step.buffer for step in self.stores if step.buffer}

    @cached_property
    def stores(self) -> list[Step]:
        return [step for step in self.nest.steps if step.kind == "store"]

    @property
    def is_copy(self) -> bool:
        return [step.kind for step in self.nest.steps] == ["load", "store"]

    @property
    def scatters(self) -> bool:
        return any(step.is_indirect for step in self.stores)

    @cached_property
    def is_ordered(self) -> bool:
        """Whether it stores within its reduced loops, which must then run one turn at a time, as they stand."""
        return self.scatters or any(step.is_running for step in self.nest.steps)

    @property
    def product(self) -> Step | None:
        return next((step for step in self.nest.steps if step.kind == "product"), None)

    def typical(self) -> LoopKernel:
        """The kernel that heuristics look at."""
        return replace(self, nest=self.nest.typical()) if self.nest.is_dynamic else self

    def accesses(self, buffer: Allocation) -> list[Step]:
        return [step for step in self.nest.steps if step.buffer is buffer]

    def with_steps(self, steps: Iterable[Step]) -> LoopKernel:
        return replace(self, nest=Nest(self.nest.extents, tuple(steps)))

    def renamed(self, buffers: Mapping[Allocation, Allocation]) -> LoopKernel:
        if buffers.keys().isdisjoint(self.reads | self.writes):
            return self
        steps = self.nest.steps
        return self.with_steps(
            x._replace(buffer=buffers[x.buffer]) if x.buffer and x.buffer in buffers else x for x in steps
        )

    def replaces(self, old: Allocation, new: Allocation) -> bool:
        """Whether each element of `old` is read only where the same element of `new` is written."""
        (store,) = self.accesses(new)
        return all(same_place(step, store) for step in self.accesses(old))

    def tidied(self) -> LoopKernel:
        """With as few loops as possible: kept ones in the order of the first store, others as loads lie."""
        nest, strides = self.nest, self.stores[0].strides or ()
        kept = nest.joined(sorted(range(self.kept), key=lambda loop: -abs(typical(strides[loop]))))
        others = range(self.kept, len(nest.extents))
        reduced = nest.joined(others if self.is_ordered else nest.memory_order(others))
        if self.reduced and not reduced:
            reduced = [Move(1, by=0)]
        return replace(self, nest=nest.moved(kept + reduced), reduced=len(reduced))


class View(NamedTuple):
    """A buffer as an array."""

    buffer: Allocation
    shape: Sizes
    strides: Sizes
    offset: int = 0


@dataclass(frozen=True, eq=False)
class HostCall:
    """Runs a node's eager kernel. Such calls keep their order, because a user's kernel may have effects.

    A back end may compile the subgraphs of a structured op, such as a loop, instead.
    """

    node: Node
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    may_raise: bool = True

    @property
    def reads(self) -> set[Allocation]:
        return {view.buffer for view in self.inputs}

    @property
    def writes(self) -> set[Allocation]:
        return {view.buffer for view in self.outputs}


Action: TypeAlias = LoopKernel | HostCall


def instructions(nest: Nest) -> int:
    """About how many instructions the arithmetic at one point takes."""
    return sum(
        cost(what.op, what.params, tuple([nest.steps[each].dtype for each in step.operands]), step.dtype) or 0
        for step in nest.steps
        if isinstance(what := step.instruction, Apply)
    )


def same_place(first: Step, second: Step) -> bool:
    """Whether two accesses to one buffer always touch the same element."""
    return (first.offset, first.strides) == (second.offset, second.strides) and not (
        first.is_indirect or second.is_indirect
    )
