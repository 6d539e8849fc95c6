"""A whole graph as a list of actions, on memory for each of its sources and outputs."""

from collections.abc import Sequence
from typing import NamedTuple

from shaped.compiler.artifact import Source
from shaped.compiler.backend import Backend
from shaped.compiler.ir.kernels import Action, HostCall, View
from shaped.compiler.ir.nests import Allocation, Nest, dense_strides
from shaped.compiler.lowering.primitives import Lowering
from shaped.compiler.lowering.values import axis_order, dense_view, loaded
from shaped.compiler.passes import optimised
from shaped.compiler.simplification import stack_products
from shaped.graph.nodes import Graph, Literal, Node


class Lowered(NamedTuple):
    """`hosted` has the node of the graph that each host call stands for."""

    actions: list[Action]
    sources: list[View]
    outputs: list[View]
    hosted: dict[Node, Node]


def lower(graph: Graph, sources: Sequence[Source], backend: Backend, row_major: bool = False) -> Lowered:
    """Outputs keep the order of axes that they are computed in, unless they are to be `row_major`."""
    nodes, renamed = stack_products(graph.nodes, graph.roots)
    results = [renamed.get(node, node) for node in graph.outputs]
    updates = {old: renamed.get(new, new) for old, new in graph.updates.items()}
    views = {node: _view(node, source) for node, source in zip(graph.sources, sources, strict=True)}
    in_order = {*updates.values(), *(results if row_major else ())}
    lowering = Lowering(nodes, views, [*results, *updates.values()], in_order, backend)
    outputs = [_output(lowering, node, row_major) for node in results]
    # One cell's new value may be another's old one, so all are read before any is written.
    values = [_detached_from_state(lowering, lowering.value(node)) for node in updates.values()]
    for node, value in zip(updates, values, strict=True):
        lowering.out.write(value, loaded(views[node]))
    actions, original = optimised(lowering.out.actions, backend), {new: old for old, new in renamed.items()}
    hosted = {x.node: original.get(x.node, x.node) for x in actions if isinstance(x, HostCall)}
    return Lowered(actions, list(views.values()), outputs, hosted)


def _view(node: Node, source: Source) -> View:
    shape = node.signature.shape
    strides = dense_strides(shape, range(len(shape))) if source.strides is None else source.strides
    return View(Allocation(node.signature.dtype, node.signature.size, source.role), shape, strides)


def _output(lowering: Lowering, node: Node, row_major: bool) -> View:
    value, shape = lowering.value(node), node.signature.shape
    is_free = value.size and not isinstance(node, Literal) and not row_major
    view = dense_view(node.signature.dtype, shape, axis_order(value, shape) if is_free else None)
    view.buffer.role = "output"
    lowering.out.write(value, loaded(view))
    return view


def _detached_from_state(lowering: Lowering, value: Nest) -> Nest:
    reads_state = any(step.buffer and step.buffer.role == "state" for step in value.steps)
    return lowering.out.row_major(value) if reads_state and value.size else value
