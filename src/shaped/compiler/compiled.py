"""One traced call: it runs as native code, and its results stay differentiable.

The gradient of a compiled call is another one. It continues the same trace with the autograd walk, so it
computes again whatever of the forward pass it needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import finalize

from shaped.autograd.backward import propagate
from shaped.autograd.graph import ancestry
from shaped.autograd.retention import note_walk, walking_traces
from shaped.compiler import bundles
from shaped.compiler.backend import Launch
from shaped.compiler.program import Program
from shaped.core import cell as cells
from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.modes import recording, setting, tracer
from shaped.core.value import GRADIENT, AnyTensor, Placeholder, Record, is_tracked, wrap
from shaped.graph.nodes import Literal, Node, ancestors
from shaped.graph.tracing import Trace


class Compiled:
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
        self._nodes = [trace.node(each) for each in results]
        trace.close()
        self.program = program = Program(trace, [each._data for each in inputs], examples, self._nodes)
        self._signatures = [
            (number, each._signature, None if is_tracked(each) else each._record)
            for number, each in enumerate(results)
        ]
        # After a step has updated parameters, the graph that led there is of no more use.
        self._tracks = not program.trains and any(map(is_tracked, results))
        self._walks = trace in walking_traces
        self._trace = trace if self._tracks else None
        self._results = results if self._tracks else ()
        self._inputs = [*inputs, *[wrap(node, node.signature, record) for _, node, record, _ in program.held]]
        walked = ancestry(self._results, stop=_is_real)
        self._captured = tuple([each for each in walked if _is_real(each) or not is_tracked(each)])
        self._backward: dict[object, Compiled] = {}
        # Its name among the bindings, which must not keep it, and so its model, alive.
        self._ticket = object()
        finalize(self, cells.forget, self._ticket).atexit = False

    def run(self, tensors: Sequence[AnyTensor], arrays: Sequence[Array]) -> list[AnyTensor] | None:
        """The results for inputs with these arrays; None if a cell is no longer what was traced."""
        # A small step spends much of its time here, and loops are quicker than comprehensions.
        outputs = []
        for allocate in self.program.allocators:
            outputs.append(allocate())
        with cells.lock:
            binding = (
                cells.bindings.get(self._ticket) or cells.lasting_bindings.get(self._ticket) or self._bind()
            )
            if binding is None:
                return None
            if binding[0]((*arrays, *outputs)):
                self.program.raise_fault(arrays)
        if not self._tracks:
            for number, signature, mark in self._signatures:
                outputs[number] = wrap(outputs[number], signature, mark)
            return outputs
        results = self._recorded(outputs, (*tensors, *binding[1], *self._captured))
        if self._walks:
            note_walk(ancestry(results))
        return results

    def _recorded(self, outputs: Sequence[Array], sources: tuple[AnyTensor, ...]) -> list[AnyTensor]:
        if len(outputs) == 1:
            return [wrap(outputs[0], self._results[0]._signature, Record(self, sources))]
        bundle = bundles.bundle(Record(self, sources))
        return [
            wrap(array, x._signature, bundles.taken(bundle, number) if is_tracked(x) else x._record)
            for number, (array, x) in enumerate(zip(outputs, self._results, strict=True))
        ]

    def _bind(self) -> tuple[Launch, Sequence[AnyTensor]] | None:
        """The launch, and the cells' values before it, which a backward pass will need."""
        held = self.program.held if self._tracks else ()
        replaced = {node: cell._array for cell, node, _, written in held if written}
        launch = self.program.bind()
        if launch is None:
            return None
        binding = (
            launch,
            [wrap(replaced.get(node, cell._array), node.signature, record) for cell, node, record, _ in held],
        )
        if held:
            cells.bindings.clear()
        if not replaced:
            cells.remember(self._ticket, binding, bool(self.program.held))
        return binding

    def pull_back(
        self,
        needed: Sequence[bool],
        grad: AnyTensor | bundles.Parts,
        out: AnyTensor,
        inputs: tuple[AnyTensor, ...],
        params: tuple[Any, ...],
    ) -> Sequence[AnyTensor | None]:
        # Inputs that are one leaf get its gradient once.
        first = {
            each._record: at
            for at, each in reversed([*enumerate([*self._inputs, *self._captured])])
            if needed[at]
        }
        grads = dict(sorted(grad.items())) if isinstance(grad, bundles.Parts) else {0: grad._snapshot()}
        tensors = [*inputs[: len(self._inputs)], *grads.values()]
        traced = tracer.get() is not None
        strides = [None if traced else each._data.strides for each in tensors]
        seeded = tuple([(number, each._record is None) for number, each in grads.items()])
        key = (seeded, tuple(needed), recording.get(), *strides)
        if key not in self._backward:
            examples = [None if traced else each._data for each in tensors]
            self._backward[key] = self._differentiated(grads, list(first), examples)
        backward = self._backward[key]
        gradients = (
            backward._replay(tensors) if traced else backward.run(tensors, [each._data for each in tensors])
        )
        assert gradients is not None
        found = dict(zip(backward._targets, gradients, strict=True))
        by_position = {at: found.get(record) for record, at in first.items()}
        return [by_position.get(at) for at in range(len(inputs))]

    _targets: Sequence[Record | None] = ()

    def _differentiated(
        self, grads: dict[int, AnyTensor], targets: list[Any], examples: list[Array]
    ) -> Compiled:
        trace = Trace(self._trace)
        seeds = [
            wrap(trace.source(x._signature, None), x._signature, x._record and Record())
            for x in grads.values()
        ]
        last = bundles.seeding([self._results[number] for number in grads], seeds)
        root = wrap(seeds[0]._data, seeds[0]._signature, last)
        with setting(tracer, trace):
            order = ancestry([root], stop=_is_real)
            if self._walks and not all(map(is_tracked, order)):
                GRADIENT.pull_back()
            found = propagate(order, root, set(targets), differentiable=recording.get())
        backward = Compiled(
            f"gradient of {self.name}", trace, [*self._inputs, *seeds], examples, list(found.values())
        )
        backward._targets = list(found)
        return backward

    def _replay(self, tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
        """The same ops on other tensors, for when a trace reaches back into a call that ran before it."""
        values = {traced._data: given for traced, given in zip(self._inputs, tensors, strict=True)}
        for node in ancestors(self._nodes):
            if node.op is not None:
                values[node] = apply(node.op, tuple([values[each] for each in node.inputs]), *node.params)
            elif node not in values:
                values[node] = wrap(
                    node.array if isinstance(node, Literal) else self.program.captured[node], node.signature
                )
        return [values[node] for node in self._nodes]


def stand_in(trace: Trace, tensor: AnyTensor, record: Record | None) -> AnyTensor:
    """The traced input that takes the place of an argument."""
    node: Node = trace.source(tensor._signature, tensor._data)
    return wrap(node, tensor._signature, record)


def _is_real(tensor: AnyTensor) -> bool:
    return not isinstance(tensor._data, Placeholder)
