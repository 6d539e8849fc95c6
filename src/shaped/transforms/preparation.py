"""Makes a graph's loops and branches ready for the compiler: subgraphs of primitives alone, with no unused work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shaped.core.device import Array
from shaped.core.modes import no_grad, setting, tracer
from shaped.core.sizes import at_most
from shaped.core.value import AnyTensor, wrap
from shaped.graph.interpreter import interpret, replay_node
from shaped.graph.nodes import Graph, Literal, Node
from shaped.graph.structured import Pruned, Structured, apply_structured
from shaped.graph.tracing import Trace
from shaped.transforms.branches import COND, WHILE, Branches
from shaped.transforms.loops import SCAN, Loop, unrolled

# A loop of at most this many ops in all is unrolled for a device that has no native loops.
MOST_UNROLLED = 20_000


def prepared(graph: Graph, has_loops: bool, literals: Mapping[Node, Array] | None = None) -> Graph:
    """The same function. `literals` are the inputs whose values are known, and become part of the code."""
    if literals is None and not any(isinstance(node.op, Structured) for node in graph.nodes):
        return graph
    live, prunings = _liveness(graph)
    trace, ready = Trace(), set[object]([None])
    sources = {node: trace.source(node.signature) for node in graph.sources}
    known = {x: wrap((literals or {}).get(x, source), x.signature) for x, source in sources.items()}

    def step(node: Node, inputs: list[Any]) -> Any:
        op, trace.line = node.op, node.line
        if (node.group or node) not in live:
            return _NOTHING
        if not isinstance(op, Structured) or op.expansion:
            return replay_node(node, inputs)
        kept = prunings.get(node.group) or Pruned(range(len(inputs)), range(1 << 30), node.params)
        results = _call(op, [inputs[at] for at in kept.inputs], kept.params[0], has_loops)
        ready.update([trace.node(each).group for each in results])
        return _Results(zip(kept.results, results, strict=False))

    with setting(tracer, trace), no_grad():
        made = [
            *map(trace.node, interpret(graph.nodes, known, step, (*graph.outputs, *graph.updates.values())))
        ]
    whole = trace.graph([sources[node] for node in graph.inputs], made[: len(graph.outputs)])
    whole = replace(
        whole,
        state=tuple([sources[node] for node in graph.state]),
        updates=dict(zip([sources[node] for node in graph.updates], made[len(graph.outputs) :], strict=True)),
        constants={sources[node]: array for node, array in graph.constants.items()},
    )
    # The expansion of a call may itself hold loops.
    return (
        whole
        if all(x.group in ready for x in whole.nodes if isinstance(x.op, Structured))
        else prepared(whole, has_loops)
    )


class _Results(dict[int, AnyTensor]):
    """By position, with None for those that nothing uses."""

    def __missing__(self, position: int) -> None:
        return None


_NOTHING = _Results()


def _liveness(graph: Graph) -> tuple[set[object], dict[object, Pruned]]:
    """The nodes and groups that are needed once each op has been pruned, and by group how it is."""
    live: set[object] = set(graph.roots)
    used: dict[object, set[int]] = {}
    prunings: dict[object, Pruned] = {}
    first = {node.group: node for node in reversed(graph.nodes)}
    for node in reversed(graph.nodes):
        if node in live and node.group:
            used.setdefault(node.group, set()).add(node.index)
        if node.group in used and node is first[node.group]:
            assert isinstance(node.op, Structured)
            if node.op.prune:
                prunings[node.group] = node.op.prune(used[node.group], *node.params)
            positions = prunings[node.group].inputs if node.op.prune else range(len(node.inputs))
            live.update([node.group, *[node.inputs[at] for at in positions]])
        elif node in live and not node.group:
            live.update(node.inputs)
    return live, prunings


def _call(
    op: Structured, inputs: Sequence[AnyTensor], described: Any, has_loops: bool
) -> Sequence[AnyTensor]:
    active: Any = tracer.get()

    def inner(graph: Graph, first_fixed: int) -> Graph:
        """The op's last inputs are the subgraph's last."""
        pairs = zip(graph.inputs[first_fixed:][::-1], map(active.node, inputs[::-1]), strict=False)
        return prepared(graph, has_loops, {own: x.array for own, x in pairs if isinstance(x, Literal)})

    if op is SCAN:
        loop: Loop = described
        length = inputs[loop.carries].shape[0]
        if at_most(length, 1) or (not has_loops and length * len(loop.body.nodes) <= MOST_UNROLLED):
            flat = prepared(loop.body, has_loops, {})
            return unrolled(*inputs, loop._replace(body=flat))
        return apply_structured(op, inputs, loop._replace(body=inner(loop.body, loop.carries + loop.scanned)))
    if op is WHILE:
        return apply_structured(op, inputs, inner(described, len(described.outputs)))
    assert op is COND
    return apply_structured(op, inputs, Branches(*[inner(each, 0) for each in described]))
