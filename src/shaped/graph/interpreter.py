"""Walks a graph with values of any kind: arrays to run it, tensors to replay it, or others to rewrite it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from shaped.core.device import Array
from shaped.core.dispatch import apply, run_kernel
from shaped.core.modes import untraced
from shaped.core.value import AnyTensor, wrap
from shaped.graph.nodes import Graph, Literal, Node, ancestors
from shaped.graph.structured import Structured, apply_structured

T = TypeVar("T")


def interpret(
    nodes: Sequence[Node],
    known: Mapping[Node, T],
    step: Callable[[Node, list[T]], Sequence[T]],
    kept: Sequence[Node],
) -> list[T]:
    """The values of `kept`. `step` gives all the results of an op, or a literal's value, from those of its inputs.

    Each other value is let go after its last use.
    """
    values, last_use = dict(known), {each: node for node in nodes for each in node.inputs}
    for node in kept:
        last_use.pop(node, None)
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        if node.group is not None:
            groups.setdefault(node.group, []).append(node)
    for node in nodes:
        if node not in values:
            results = step(node, [values[each] for each in node.inputs])
            for each in groups[node.group] if node.group else (node,):
                values.setdefault(each, results[each.index])
        for each in node.inputs:
            if last_use.get(each) is node:
                values.pop(each, None)
    return [values[node] for node in kept]


def evaluate(roots: Sequence[Node], sources: Mapping[Node, Array]) -> list[Array]:
    """The roots' arrays, from the eager kernels."""
    return interpret(ancestors(roots), sources, run_node, roots)


def run_node(node: Node, arrays: list[Array]) -> Sequence[Array]:
    if isinstance(node, Literal):
        return [node.array]
    assert node.op is not None
    if isinstance(node.op, Structured):
        inputs = [wrap(array, each.signature) for array, each in zip(arrays, node.inputs, strict=True)]
        with untraced():
            return [each._data for each in apply_structured(node.op, inputs, *node.params)]
    return [run_kernel(node.op, [each.signature for each in node.inputs], node.params, arrays)]


def replay(graph: Graph, sources: Sequence[AnyTensor]) -> list[AnyTensor]:
    """A graph's ops on other tensors, which a tape or a trace records as it would the function's own."""
    known = {node: wrap(array, node.signature) for node, array in graph.constants.items()}
    known.update(zip((*graph.inputs, *graph.state), sources, strict=True))
    return interpret(graph.nodes, known, replay_node, graph.outputs)


def replay_node(node: Node, inputs: list[AnyTensor]) -> Sequence[AnyTensor]:
    if isinstance(node, Literal):
        return [wrap(node.array, node.signature)]
    assert node.op is not None
    if isinstance(node.op, Structured):
        return node.op.recorded(*inputs, *node.params)
    return [apply(node.op, tuple(inputs), *node.params)]
