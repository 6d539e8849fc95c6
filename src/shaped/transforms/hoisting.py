"""Moves work out of a loop, so that many small matrix products become one large one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shaped.core.value import AnyTensor
from shaped.functional.arithmetic import ADD
from shaped.functional.unary import NEG
from shaped.graph.composite import CALL
from shaped.graph.interpreter import interpret, replay_node
from shaped.graph.nodes import Graph, Node, ancestors, descendants
from shaped.graph.structured import Structured
from shaped.graph.subgraphs import STOP_GRADIENT
from shaped.ops import views
from shaped.ops.contraction import CONTRACT, contract
from shaped.transforms.batching import Examples, batched_node

# A value is computed for all steps at once only if it is at most this many times a step's items and carries.
MOST_GROWTH = 8

_LINEAR = (views.RESHAPE, views.PERMUTE, views.PLACE, views.SLICE, NEG)


def hoisted(
    body: Graph, carries: int, xs: Sequence[AnyTensor], fixed: Sequence[AnyTensor]
) -> tuple[Callable[..., list[AnyTensor]], list[AnyTensor], dict[int, AnyTensor]]:
    """A step with less to do, the sequences that it takes, and by position the stacks that need no loop."""
    carried, items = body.inputs[:carries], body.inputs[carries : carries + len(xs)]
    room = MOST_GROWTH * sum(each.signature.size for each in (*carried, *items, *body.outputs[carries:]))
    varying = descendants(items, body.nodes)
    staying = [x for x in body.nodes if _must_stay(x) or (x in varying and x.signature.size > room)]
    inside = descendants([*carried, *staying], body.nodes)
    stacks = {at: x for at, x in enumerate(body.outputs) if at >= carries and x not in inside}
    chosen = [x for x in body.nodes if x not in inside and (x not in varying or x.op in (CONTRACT, CALL))]
    early = ancestors([*chosen, *stacks.values()])
    known = {
        node: Examples(x, node in varying)
        for node, x in zip(body.inputs[carries:], [*xs, *fixed], strict=True)
    }
    outputs = [x for at, x in enumerate(body.outputs) if at not in stacks]
    before = {*early, *known}
    late = [x for x in ancestors([*outputs, *body.checks], stop=before) if x not in before]
    borders = [
        x for x in dict.fromkeys([*outputs, *[x for node in late for x in node.inputs]]) if x in before
    ]
    kept = [*borders, *stacks.values()]
    values = dict(zip(kept, interpret(early, known, batched_node, kept), strict=True))
    scanned = [node for node in borders if values[node].is_batched]

    def step(*given: AnyTensor) -> list[AnyTensor]:
        sources = {node: values[node].tensor for node in borders} | dict(
            zip((*carried, *scanned), given, strict=False)
        )
        return interpret(late, sources, replay_node, outputs)

    ready = {at: values[node].spread(xs[0].shape[0]) for at, node in stacks.items()}
    return step, [values[node].tensor for node in scanned] or [xs[0]], ready


def _must_stay(node: Node) -> bool:
    """A kernel that takes no batch may be a user's, and have effects. A nested loop keeps its memory small."""
    op = node.op
    if op is None or op in (CALL, STOP_GRADIENT, views.IOTA):
        return False
    return isinstance(op, Structured) or not (op.elementwise or op.batch)


class Sum:
    """How to add up some values of a loop's body over all steps.

    The loop accumulates `terms`. Where a value is a shallow product, as a recurrent weight's gradient is,
    it stacks the `factors` instead, for one deep product at the end.
    """

    def __init__(self, roots: Sequence[Node]) -> None:
        self._roots = roots
        self._products: set[Node] = set()
        for node in ancestors(roots):
            is_sum = node.op is ADD and all(each.signature is node.signature for each in node.inputs)
            is_linear = is_sum or (node.op in _LINEAR and not (node.op is views.PLACE and node.params[-1]))
            if _is_shallow(node) or (is_linear and not self._products.isdisjoint(node.inputs)):
                self._products.add(node)
        walked = ancestors(
            roots, stop={x for x in ancestors(roots) if x not in self._products or x.op is CONTRACT}
        )
        self._nodes = [x for x in walked if x in self._products]
        self.terms = [x for x in walked if x not in self._products]
        self.factors = [*dict.fromkeys(x for node in self._nodes if node.op is CONTRACT for x in node.inputs)]

    def finished(self, sums: Sequence[AnyTensor], stacks: Sequence[AnyTensor]) -> list[AnyTensor]:
        """The sum of each root, from those of the terms and the stacks of the factors."""
        known, factors = (
            dict(zip(self.terms, sums, strict=True)),
            dict(zip(self.factors, stacks, strict=True)),
        )
        for node in self._nodes:
            if node.op is CONTRACT:
                left, right, out = node.params
                time = max(left + right) + 1
                first, second = (factors[each] for each in node.inputs)
                known[node] = contract(first, second, (time, *left), (time, *right), out)
        return interpret([x for x in self._nodes if x not in known], known, replay_node, self._roots)


def _is_shallow(node: Node) -> bool:
    """Whether it is a product whose operands are cheaper to keep than its result is to add."""
    return node.op is CONTRACT and sum(each.signature.size for each in node.inputs) <= 2 * node.signature.size
