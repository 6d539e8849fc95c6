"""Walks a graph and its subgraphs, and writes ONNX nodes for each op."""

from collections.abc import Sequence
from typing import Any

from onnx import GraphProto

from shaped.core.conversion import to_numpy
from shaped.core.device import numpy_dtype
from shaped.core.modes import no_grad
from shaped.core.signature import signature
from shaped.core.sizes import same
from shaped.core.value import AnyTensor
from shaped.dtypes import boolean, i64
from shaped.export.errors import unsupported
from shaped.export.to_onnx.builder import Builder
from shaped.export.to_onnx.composites import whole
from shaped.export.to_onnx.elementwise import elementwise
from shaped.export.to_onnx.primitives import PRIMITIVES
from shaped.graph.composite import CALL
from shaped.graph.interpreter import interpret
from shaped.graph.nodes import Graph, Literal, Node, ancestors
from shaped.graph.structured import Structured
from shaped.graph.subgraphs import subgraph
from shaped.transforms.branches import COND, WHILE
from shaped.transforms.loops import SCAN, Loop


def translated(out: Builder, sources: dict[Node, str], results: Sequence[Node], line: str = "") -> list[str]:
    """The names of `results`. `line` is that of the call which these nodes are the body of."""
    return interpret(
        ancestors(results), sources, lambda node, inputs: _step(out, node, inputs, line), results
    )


def _inlined(out: Builder, graph: Graph, inputs: Sequence[str], line: str = "") -> list[str]:
    return translated(out, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs, line)


def _step(out: Builder, node: Node, inputs: list[str], line: str) -> Sequence[str]:
    op, dtype = node.op, numpy_dtype(node.signature.dtype)
    if isinstance(node, Literal):
        return [out.constant(node.array, dtype)]
    assert op is not None
    if not isinstance(op, Structured) and any(same(size, 0) for size in node.signature.shape):
        return [out.op("Expand", out.constant(0, dtype), out.vector(node.signature.shape))]
    if op is SCAN:
        return _scan(out, inputs, *node.params)
    if op is WHILE:
        return _while(out, inputs, *node.params)
    if op is COND:
        yes, no = (_body(out, each, 0, inputs[1:]) for each in node.params[0])
        return out.ops("If", len(yes.output), inputs[0], then_branch=yes, else_branch=no)
    if op is CALL and (made := whole(out, node, inputs)):
        return [made]
    if op in PRIMITIVES:
        return [PRIMITIVES[op](out, node, *inputs, *node.params)]
    if op.expansion:
        return _expanded(out, node, inputs, line or node.line)
    if op.elementwise and (made := elementwise(out, node, inputs)):
        return [made]
    raise unsupported(node, "ONNX", line)


def _expanded(out: Builder, node: Node, inputs: list[str], line: str) -> list[str]:
    def expansion(*given: AnyTensor) -> Any:
        assert node.op is not None and node.op.expansion is not None
        made = node.op.expansion(*given, *node.params)
        return made if isinstance(node.op, Structured) else [made]

    with no_grad():
        graph, _, captured = subgraph(expansion, [each.signature for each in node.inputs])
    constants = [
        out.constant(to_numpy(each, "export"), numpy_dtype(each._signature.dtype)) for each in captured
    ]
    return _inlined(out, graph, [*inputs, *constants], line)


def _body(out: Builder, graph: Graph, own: int, outer: Sequence[str]) -> GraphProto:
    """A subgraph that takes its first `own` inputs as arguments, and finds the others outside."""
    names = [out.fresh("argument") for _ in range(own)]
    with out.within([]) as nodes:
        results = _inlined(out, graph, [*names, *outer])
    arguments = [out.typed(name, each.signature) for name, each in zip(names, graph.inputs, strict=False)]
    return out.subgraph(nodes, arguments, [*zip(results, [x.signature for x in graph.outputs], strict=True)])


def _scan(out: Builder, inputs: list[str], loop: Loop) -> list[str]:
    own, results = loop.carries + loop.scanned, len(loop.body.outputs)
    directions = {"scan_input_directions": loop.scanned, "scan_output_directions": results - loop.carries}
    return out.ops(
        "Scan",
        results,
        *inputs[:own],
        body=_body(out, loop.body, own, inputs[own:]),
        num_scan_inputs=loop.scanned,
        **{name: [1] * count for name, count in directions.items() if count and loop.reverse},
    )


def _while(out: Builder, inputs: list[str], graph: Graph) -> list[str]:
    """ONNX's body also takes the turn's number, and keeps the condition apart from the carries."""
    own, extra = len(graph.outputs), (Node(signature(i64, ())), Node(signature(boolean, ())))
    body = _body(
        out, Graph((*extra, *graph.inputs), (graph.outputs[0], *graph.outputs)), own + 2, inputs[own:]
    )
    return out.ops("Loop", own, "", inputs[0], *inputs[:own], body=body)
