"""One traced call: it runs as native code, and its results stay differentiable.

The gradient of a compiled call is another one. It continues the same trace with the autograd walk, so it
computes again whatever of the forward pass it needs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from shaped.autograd.backward import propagate
from shaped.autograd.graph import ancestry
from shaped.autograd.joint import Joint
from shaped.autograd.retention import note_walk, walking_traces
from shaped.core.cell import Cell
from shaped.core.device import Array
from shaped.core.modes import recording, setting, tracer
from shaped.core.signature import Signature, signature
from shaped.core.size_scope import SizeScope
from shaped.core.value import GRADIENT, AnyTensor, Placeholder, Record, is_tracked, wrap
from shaped.graph.composite import body_of
from shaped.graph.interpreter import replay
from shaped.graph.nodes import Graph
from shaped.graph.resizing import with_sizes
from shaped.graph.tracing import Trace
from shaped.jitted.dynamic import Translation
from shaped.jitted.program import Program, Sizing
from shaped.jitted.varying import Measures, Sizes
from shaped.runtime.cpu.arrays import row_major

if TYPE_CHECKING:
    from shaped.jitted.guards.checks import Guards

MOST_BACKWARDS = 15


class Sized(NamedTuple):
    """For these `values` of the inputs of a trace's scope: the program's memory, and the sizes asked for."""

    values: Sequence[int]
    sizing: Sizing | None
    reported: tuple[int, ...]


class _Backward(NamedTuple):
    """A backward pass, the leaves that it gives gradients for, and the state that users' derivatives read."""

    compiled: Compiled
    targets: list[Record]
    guards: Guards | None
    effect: str | None


class Compiled(Joint):
    """`inputs` and `results` are tensors of `trace`, with dynamic sizes from `scope`. Later inputs have `strides`.

    With such sizes, it takes `at` to give one that can run.
    """

    def __init__(
        self,
        name: str,
        trace: Trace,
        inputs: Sequence[AnyTensor],
        strides: Sequence[Sizes],
        results: Sequence[AnyTensor],
        scope: SizeScope,
        reported: Sequence[int],
    ) -> None:
        self.name = name
        self.graph = trace.graph([each._data for each in inputs], [trace.node(each) for each in results])
        self.program = program = Program(
            self.graph, [cell for cell, _ in trace.reads.values()], strides, scope
        )
        trace.reads.clear()
        trace.writes.clear()
        self._translation = Translation(scope, program.variables, reported)
        self._scope, self._assumed, self._strides = scope, scope.close(), strides
        self.values: Sequence[int] = ()
        self.sizing: Sizing | None = None
        self._marks = [None if is_tracked(each) else each._record for each in results]
        self._signatures = self._numbered(program.fixed.signatures if program.fixed else ())
        # After a step has updated parameters, the graph that led there is of no more use.
        program.lends = self._tracks = not program.trains and any(map(is_tracked, results))
        self._walks = trace in walking_traces
        self._trace = trace if self._tracks else None
        self._results = results if self._tracks else ()
        held = zip(self.graph.state, program.held, strict=True)
        self._inputs = [*inputs, *[wrap(node, node.signature, each.record) for node, each in held]]
        walked = ancestry(self._results, stop=_is_real)
        self._captured = tuple([each for each in walked if _is_real(each) or not is_tracked(each)])
        self._backward: dict[object, list[_Backward]] = {}

    def _numbered(self, signatures: Sequence[Signature]) -> list[tuple[int, Signature, Record | None]]:
        return list(zip(count(), signatures, self._marks, strict=False))

    def sized(self, values: Sequence[int], measures: Measures | None = None) -> Sized | str:
        """Or else the guard that the values fail, in words; none if the sizes that it reports are not `measures`."""
        found = self._translation(values)
        if isinstance(found, str):
            return found
        if measures and not measures.agrees_with(found.reported[: len(measures.numbers)]):
            return ""
        sizing = None if self.program.fixed else self.program.sizing(found.inputs)
        return sizing if isinstance(sizing, str) else Sized(values, sizing, found.reported)

    def at(self, sized: Sized) -> Compiled:
        if not sized.values:
            return self
        other = self._copy()
        other.values, other.sizing = sized.values, sized.sizing
        if sized.sizing:
            other._signatures = self._numbered(sized.sizing.signatures)
        return other

    def holding(self, cells: Sequence[Cell] | None) -> Compiled:
        """The same code for other cells of the same types, or for none as yet."""
        other = self._copy()
        other.program = self.program.holding(cells or ())
        return other

    def _copy(self) -> Compiled:
        other = object.__new__(Compiled)
        vars(other).update(vars(self))
        return other

    def run(self, tensors: Sequence[AnyTensor], arrays: Sequence[Array]) -> list[AnyTensor] | None:
        """The results for inputs with these arrays; None if the program has a `stale_reason`."""
        outputs: list[Any] = []
        held = self.program.run(arrays, outputs, self.sizing)
        if held is None:
            return None
        if not self._tracks:
            for number, own, mark in self._signatures:
                outputs[number] = wrap(outputs[number], own, mark)
            return outputs
        sources = (*tensors, *held, *self._captured)
        results = [
            wrap(outputs[number], own, Record(self, sources, (number,)) if is_tracked(x) else mark)
            for (number, own, mark), x in zip(self._signatures, self._results, strict=True)
        ]
        if self._walks:
            note_walk(ancestry(results))
        return results

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        # Inputs that are one leaf get its gradient once.
        first = {
            each._record: at
            for at, each in reversed([*enumerate([*self._inputs, *self._captured])])
            if needed[at] and each._record
        }
        grads = {number: grads[number]._snapshot() for number in sorted(grads)}
        tensors = [*inputs[: len(self._inputs)], *grads.values()]
        seeded = tuple([(number, each._record is None) for number, each in grads.items()])
        # A trace may reach back into a call that ran before it.
        measures = None if tracer.get() else Measures.of([each._data for each in tensors])
        key = (seeded, tuple(needed), recording.get(), measures is None)
        found = self._gradients(self._backward.get(key, ()), tensors, measures)
        if found is None:
            backward = self._differentiated(grads, set(first), measures)
            self._backward[key] = [*self._backward.get(key, [])[-MOST_BACKWARDS:], backward]
            found = self._gradients([backward._replace(guards=None)], tensors, measures)
        assert found is not None
        by_position = {at: found.get(record) for record, at in first.items()}
        return [by_position.get(at) for at in range(len(inputs))]

    def _gradients(
        self, known: Sequence[_Backward], tensors: Sequence[AnyTensor], measures: Measures | None
    ) -> dict[Record, AnyTensor] | None:
        """From the first of these backward passes that fits."""
        for backward, targets, guards, effect in known:
            if guards and (measures is None or effect or guards.change()):
                continue
            sized = backward.sized(self.values, measures)
            if isinstance(sized, str):
                continue
            if measures is None:
                return dict(zip(targets, replay(backward.concrete_graph(self.values), tensors), strict=True))
            if (gradients := backward.at(sized).run(tensors, [x._data for x in tensors])) is not None:
                return dict(zip(targets, gradients, strict=True))
        return None

    def concrete_graph(self, values: Sequence[int]) -> Graph:
        with self._scope.reopened(self._assumed, values):
            graph: Graph = with_sizes(self.graph, lambda size: size.value)
        return graph

    def _differentiated(
        self, grads: Mapping[int, AnyTensor], targets: set[Record], measures: Measures | None
    ) -> _Backward:
        with self._scope.reopened(self._assumed, self.values):
            if self.values:  # What is remembered of dynamic sizes may rest on guards that these values fail.
                body_of.cache_clear()
            return self._traced_backward(grads, targets, measures)

    def _traced_backward(
        self, grads: Mapping[int, AnyTensor], targets: set[Record], measures: Measures | None
    ) -> _Backward:
        trace = Trace(self._trace)
        types = [signature(x.dtype, self._results[number].shape, x.device) for number, x in grads.items()]
        given = [
            wrap(trace.source(own), own, x._record and Record())
            for own, x in zip(types, grads.values(), strict=True)
        ]
        results, seeds = [self._results[number] for number in grads], dict[Any, AnyTensor]()
        effect = guards = None
        with setting(tracer, trace):
            for result, seed in zip(results, given, strict=True):
                seeds[result._record] = seeds[result._record] + seed if result._record in seeds else seed
            order = ancestry(results, stop=_is_real)
            if self._walks and not all(map(is_tracked, order)):
                GRADIENT.pull_back()
            walk = partial(propagate, order, seeds, targets, differentiable=recording.get())
            if self.may_run_users_code:
                from shaped.jitted.guards import checks, watch

                found = (watching := watch.Watch()).run(walk)
                effect, reads = checks.surviving_reads(watching, trace.reads)
                guards = checks.Guards(reads)
            else:
                found = walk()
        inputs = [*self._inputs, *given]
        shapes = [each._signature.shape for each in inputs]
        strides = measures.strides_for(shapes, self._strides) if measures else [*map(row_major, shapes)]
        numbers = [size for sizes in (*shapes, *strides) for size in sizes]
        name = f"gradient of {self.name}"
        backward = Compiled(name, trace, inputs, strides, [*found.values()], self._scope, numbers)
        return _Backward(backward, list(found), guards, effect)

    @cached_property
    def may_run_users_code(self) -> bool:
        return any(node.op and (node.op.foreign or node.group) for node in self.graph.nodes)


def stand_in(trace: Trace, tensor: AnyTensor, record: Record | None, shape: Sizes) -> AnyTensor:
    """The traced input that takes the place of an argument."""
    own = signature(tensor._signature.dtype, shape, tensor._signature.device)
    return wrap(trace.source(own, tensor._data), own, record)


def _is_real(tensor: AnyTensor) -> bool:
    return not isinstance(tensor._data, Placeholder)
