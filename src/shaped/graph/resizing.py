"""The same graph with other sizes in place of its dynamic ones."""

from collections.abc import Callable
from typing import Any

from shaped.core.signature import Signature, signature
from shaped.core.sizes import Size
from shaped.core.spans import Span, counted
from shaped.graph.nodes import Graph, Literal, Node


def with_sizes(value: Any, convert: Callable[[Size], int]) -> Any:
    """A size, signature, graph or op's parameter, with each dynamic size in it converted."""
    kind = type(value)
    if issubclass(kind, Size):
        return convert(value)
    if issubclass(kind, tuple):
        items = [with_sizes(each, convert) for each in value]
        return kind(*items) if hasattr(kind, "_fields") else tuple(items)
    if kind is Span:
        return counted(with_sizes(value.start, convert), with_sizes(value.count, convert), value.step)
    if kind is Signature:
        return signature(value.dtype, with_sizes(value.shape, convert), value.device)
    return _resized(value, convert) if kind is Graph else value


def _resized(graph: Graph, convert: Callable[[Size], int]) -> Graph:
    new: dict[Node, Node] = {}
    signatures: dict[Signature, Signature] = {}
    params: dict[object, tuple[Any, ...]] = {}
    for node in dict.fromkeys((*graph.sources, *graph.nodes)):
        if node.signature not in signatures:
            signatures[node.signature] = with_sizes(node.signature, convert)
        if isinstance(node, Literal):
            new[node] = node
            continue
        # The results of one op share its subgraphs.
        if (owner := node.group or node) not in params:
            params[owner] = with_sizes(node.params, convert)
        inputs = tuple([new[each] for each in node.inputs])
        new[node] = Node(
            signatures[node.signature], node.op, inputs, params[owner], node.line, node.group, node.index
        )
    inputs, outputs, checks, state = (
        tuple([new[each] for each in nodes])
        for nodes in (graph.inputs, graph.outputs, graph.checks, graph.state)
    )
    updates = {new[old]: new[value] for old, value in graph.updates.items()}
    return Graph(
        inputs, outputs, checks, state, updates, {new[x]: array for x, array in graph.constants.items()}
    )


def resized_call(node: Node, convert: Callable[[Size], int]) -> Node:
    """One op, with sources for its inputs."""
    inputs = tuple([Node(with_sizes(each.signature, convert)) for each in node.inputs])
    return Node(with_sizes(node.signature, convert), node.op, inputs, with_sizes(node.params, convert))


def pin_parameters(graph: Graph) -> None:
    """Read the value of each size that an op takes for something else, such as an axis."""

    def pin(value: Any) -> None:
        if type(value) is Graph:
            pin_parameters(value)
        elif isinstance(value, tuple):
            for each in value:
                pin(each)
        else:
            with_sizes(value, int)

    for node in graph.nodes:
        if node.op is not None and not node.index:
            pin(tuple([each for at, each in enumerate(node.params) if at not in node.op.sized]))
