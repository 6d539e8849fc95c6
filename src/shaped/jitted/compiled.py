"""One traced call: it runs as native code, and its results stay differentiable.

The gradient of a compiled call is another one. It continues the same trace with the autograd walk, so it
computes again whatever of the forward pass it needs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from shaped.autograd.backward import propagate
from shaped.autograd.graph import ancestry
from shaped.autograd.joint import Joint
from shaped.autograd.retention import note_walk, walking_traces
from shaped.core.device import Array
from shaped.core.modes import recording, setting, tracer
from shaped.core.value import GRADIENT, AnyTensor, Placeholder, Record, is_tracked, wrap
from shaped.graph.interpreter import replay
from shaped.graph.nodes import Node
from shaped.graph.tracing import Trace
from shaped.jitted.program import Program

if TYPE_CHECKING:
    from shaped.jitted.guards.checks import Guards


class Compiled(Joint):
    """`inputs` and `results` are tensors of `trace`; `examples` are arrays laid out as later inputs are."""

    def __init__(
        self,
        name: str,
        trace: Trace,
        inputs: Sequence[AnyTensor],
        examples: Sequence[Array],
        results: Sequence[AnyTensor],
    ) -> None:
        self.name = name
        self.graph = trace.graph([each._data for each in inputs], [trace.node(each) for each in results])
        self.program = program = Program(self.graph, [cell for cell, _ in trace.reads.values()], examples)
        self._signatures = [
            (number, each._signature, None if is_tracked(each) else each._record)
            for number, each in enumerate(results)
        ]
        # After a step has updated parameters, the graph that led there is of no more use.
        program.lends = self._tracks = not program.trains and any(map(is_tracked, results))
        self._walks = trace in walking_traces
        self._trace = trace if self._tracks else None
        self._results = results if self._tracks else ()
        held = zip(self.graph.state, program.held, strict=True)
        self._inputs = [*inputs, *[wrap(node, node.signature, each.record) for node, each in held]]
        walked = ancestry(self._results, stop=_is_real)
        self._captured = tuple([each for each in walked if _is_real(each) or not is_tracked(each)])
        self._backward: dict[object, tuple[Compiled, list[Record], Guards | None]] = {}

    def run(self, tensors: Sequence[AnyTensor], arrays: Sequence[Array]) -> list[AnyTensor] | None:
        """The results for inputs with these arrays; None if a cell is no longer what was traced."""
        outputs: list[Any] = []
        held = self.program.run(arrays, outputs)
        if held is None:
            return None
        if not self._tracks:
            for number, signature, mark in self._signatures:
                outputs[number] = wrap(outputs[number], signature, mark)
            return outputs
        sources = (*tensors, *held, *self._captured)
        results = [
            wrap(array, x._signature, Record(self, sources, (number,)) if is_tracked(x) else x._record)
            for number, (array, x) in enumerate(zip(outputs, self._results, strict=True))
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
        traced = tracer.get() is not None
        strides = [None if traced else each._data.strides for each in tensors]
        seeded = tuple([(number, each._record is None) for number, each in grads.items()])
        key = (seeded, tuple(needed), recording.get(), *strides)
        known = self._backward.get(key)
        if known is None or (known[2] and (traced or known[2].effect or known[2].change())):
            examples = [None if traced else each._data for each in tensors]
            known = self._backward[key] = self._differentiated(grads, set(first), examples)
        backward, targets, _ = known
        # A trace may reach back into a call that ran before it.
        gradients = (
            replay(backward.graph, tensors) if traced else backward.run(tensors, [x._data for x in tensors])
        )
        assert gradients is not None
        found = dict(zip(targets, gradients, strict=True))
        by_position = {at: found.get(record) for record, at in first.items()}
        return [by_position.get(at) for at in range(len(inputs))]

    def _differentiated(
        self, grads: Mapping[int, AnyTensor], targets: set[Record], examples: list[Array]
    ) -> tuple[Compiled, list[Record], Guards | None]:
        """The backward pass, the leaves that it gives gradients for, and the state that users' derivatives read."""
        trace = Trace(self._trace)
        given = [
            wrap(trace.source(x._signature), x._signature, x._record and Record()) for x in grads.values()
        ]
        results, seeds, guards = [self._results[number] for number in grads], dict[Any, AnyTensor](), None
        with setting(tracer, trace):
            for result, seed in zip(results, given, strict=True):
                seeds[result._record] = seeds[result._record] + seed if result._record in seeds else seed
            order = ancestry(results, stop=_is_real)
            if self._walks and not all(map(is_tracked, order)):
                GRADIENT.pull_back()
            walk = partial(propagate, order, seeds, targets, differentiable=recording.get())
            if self._may_run_users_code:
                from shaped.jitted.guards import checks, watch

                found = (watching := watch.Watch()).run(walk)
                guards = checks.Guards(watching, trace.reads)
            else:
                found = walk()
        backward = Compiled(
            f"gradient of {self.name}", trace, [*self._inputs, *given], examples, [*found.values()]
        )
        return backward, list(found), guards

    @cached_property
    def _may_run_users_code(self) -> bool:
        return any(node.op and (node.op.foreign or node.group) for node in self.graph.nodes)


def stand_in(trace: Trace, tensor: AnyTensor, record: Record | None) -> AnyTensor:
    """The traced input that takes the place of an argument."""
    node: Node = trace.source(tensor._signature, tensor._data)
    return wrap(node, tensor._signature, record)


def _is_real(tensor: AnyTensor) -> bool:
    return not isinstance(tensor._data, Placeholder)
