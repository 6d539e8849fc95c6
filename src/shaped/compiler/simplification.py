"""Rewrites of the graph that come before lowering."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from shaped.core.signature import signature
from shaped.core.sizes import typical
from shaped.functional.arithmetic import ADD
from shaped.graph.nodes import Node
from shaped.ops.contraction import CONTRACT
from shaped.ops.views import CONCAT, resized

FEWEST_STACKED = 3


def stack_products(nodes: Sequence[Node], results: Collection[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """Turn each long sum of shallow products into one deep product, as a recurrent weight's gradient needs.

    Gives the new graph in order, and the new node for each that changed.
    """
    users = Counter([*results, *[each for node in nodes for each in node.inputs]])
    terms: dict[Node, list[Node]] = {}
    for node in nodes:
        if node.op is ADD and all(each.signature is node.signature for each in node.inputs):
            first, second = (terms.pop(x) if x in terms and users[x] == 1 else [x] for x in node.inputs)
            first += second
            terms[node] = first
    ordered: list[Node] = []
    renamed: dict[Node, Node] = {}
    for node in nodes:
        alike = defaultdict(list)
        for term in terms.get(node, ()):
            key = (term.params, *[each.signature for each in term.inputs])
            alike[key if users[term] == 1 and _is_shallow(term) else object()].append(renamed.get(term, term))
        if any(len(each) >= FEWEST_STACKED for each in alike.values()):
            total, *rest = [_stacked(each, ordered) for each in alike.values()]
            for term in rest:
                ordered.append(total := Node(node.signature, ADD, (total, term), (), node.line))
            renamed[node] = total
            continue
        if not renamed.keys().isdisjoint(node.inputs):
            renamed[node] = node.with_inputs(renamed.get(each, each) for each in node.inputs)
        ordered.append(renamed.get(node, node))
    live = {renamed.get(node, node) for node in results}
    for node in reversed(ordered):
        if node in live:
            live.update(node.inputs)
    return [node for node in ordered if node in live], renamed


def _is_shallow(node: Node) -> bool:
    """Whether it is a product whose operands are cheaper to copy than its result is to add."""
    sums = node.op is CONTRACT and not set(node.params[0]) <= set(node.params[2])
    return sums and sum(typical(x.signature.size) for x in node.inputs) < 2 * typical(node.signature.size)


def _stacked(products: Sequence[Node], ordered: list[Node]) -> Node:
    first = products[0]
    if len(products) == 1:
        return first
    summed = next(label for label in first.params[0] if label not in first.params[2])
    for side, operand in enumerate(first.inputs):
        axis, one = first.params[side].index(summed), operand.signature
        whole = signature(one.dtype, resized(one.shape, axis, one.shape[axis] * len(products)), one.device)
        ordered.append(Node(whole, CONCAT, tuple([x.inputs[side] for x in products]), (axis,), first.line))
    ordered.append(Node(first.signature, CONTRACT, tuple(ordered[-2:]), first.params, first.line))
    return ordered[-1]
