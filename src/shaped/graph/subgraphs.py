"""Traces a function for a transform, as a graph that stands alone and differentiates as the function would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from shaped.core.cell import Cell
from shaped.core.modes import setting, tracer
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import TraceError
from shaped.graph.nodes import Graph, Node, ancestors
from shaped.graph.structured import Structured
from shaped.graph.tracing import Trace

# Where the function went on with a tensor that had no record, as after `detach` or under `no_grad`.
STOP_GRADIENT = Structured(
    "stop_gradient",
    lambda x: [x],
    lambda x: [x],
    expansion=lambda x: [x],
    batch=lambda inputs, batched: ([wrap(inputs[0]._data, inputs[0]._signature)], batched),
    recorded=lambda x: [wrap(x._data, x._signature)],
)


class Subgraph(NamedTuple):
    """The graph's inputs are the arguments, the values of `written`, and `captured`.

    Its outputs are the function's results, and then the next values of `written`.
    """

    graph: Graph
    written: list[Cell]
    captured: list[AnyTensor]


class Subtrace(Trace):
    """Whatever the function uses from outside, cells included, becomes one more input."""

    keeps_calls, is_for_compiler = True, False

    def __init__(self) -> None:
        super().__init__()
        self.outside: dict[Node, AnyTensor] = {}
        self._parent = tracer.get()
        # The nodes that a gradient would pass through, if the graph were replayed with nothing to stop it.
        self._differentiable: set[Node] = set()

    def argument(self, signature: Signature) -> AnyTensor:
        node, is_float = self.source(signature), signature.dtype.kind == "float"
        if is_float:
            self._differentiable.add(node)
        return wrap(node, signature, Record() if is_float else None)

    def node(self, tensor: AnyTensor) -> Node:
        data = tensor._data
        if not isinstance(data, Node) or data not in self.nodes:
            return self._capture(tensor)
        if tensor._record is None and data in self._differentiable:
            key = (STOP_GRADIENT, data)
            if key not in self._known:
                self._known[key] = self._added(Node(data.signature, STOP_GRADIENT, (data,)))
            stopped: Node = self._known[key]
            return stopped
        return data

    def _capture(self, tensor: AnyTensor) -> Node:
        key = (id(tensor._data), tensor._signature, tensor._record)
        if key not in self._known:
            self._known[key] = self._from_outside(tensor)
        found: Node = self._known[key]
        return found

    def _from_outside(self, tensor: AnyTensor) -> Node:
        node = self.source(tensor._signature)
        self.outside[node] = tensor
        if tensor._record is not None:
            self._differentiable.add(node)
        return node

    def _first_read(self, cell: Cell) -> Node:
        with setting(tracer, self._parent):
            return self._from_outside(cell._snapshot())

    def read_float(self, cell: Cell) -> TracedFloat:
        def refuse() -> NoReturn:
            raise TraceError(
                "cannot look at a learning rate inside a transform such as scan: only compute with it"
            )

        return TracedFloat(1.0, wrap(self.read(cell), cell._signature), (refuse,))

    def _added(self, node: Node) -> Node:
        is_float = node.signature.dtype.kind == "float"
        if is_float and node.op is not STOP_GRADIENT and not self._differentiable.isdisjoint(node.inputs):
            self._differentiable.add(node)
        return super()._added(node)


def subgraph(
    function: Callable[..., Sequence[AnyTensor]], arguments: Sequence[Signature | Value]
) -> Subgraph:
    """Trace a function from tensors of these types to a list of tensors."""
    trace = Subtrace()
    given = [trace.argument(x._signature if isinstance(x, Value) else x) for x in arguments]
    with setting(tracer, trace):
        outputs = [trace.node(each._snapshot()) for each in function(*given)]
    written = [trace.reads[key] for key in trace.writes]
    outputs += [node for _, node in trace.writes.values()]
    used = set(ancestors([*outputs, *trace.checks])) - {node for _, node in written}
    captured = {node: tensor for node, tensor in trace.outside.items() if node in used}
    inputs = (*[each._data for each in given], *[node for _, node in written], *captured)
    graph = Graph(inputs, tuple(outputs), tuple(trace.checks))
    return Subgraph(graph, [cell for cell, _ in written], list(captured.values()))
