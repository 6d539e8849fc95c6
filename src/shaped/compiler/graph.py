"""The graph of primitives that a trace records."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from shaped.core.device import Array
from shaped.core.dispatch import run_kernel
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.core.value import Placeholder

_serials = count()


class Node(Placeholder):
    """One application of a primitive. Without an op it is a source: an array that the caller supplies."""

    __slots__ = ("inputs", "line", "op", "params", "serial", "signature")

    def __init__(
        self,
        signature: Signature,
        op: Op | None = None,
        inputs: tuple["Node", ...] = (),
        params: tuple[Any, ...] = (),
        line: str = "",
    ) -> None:
        self.signature = signature
        self.op = op
        self.inputs = inputs
        self.params = params
        self.line = line
        self.serial = next(_serials)

    @property
    def may_raise(self) -> bool:
        check = self.op and self.op.may_raise
        return bool(check and check(*[each.signature for each in self.inputs], *self.params))


class Literal(Node):
    """A single number that is known while tracing, and so becomes part of the code."""

    __slots__ = ("array",)

    def __init__(self, signature: Signature, array: Array) -> None:
        super().__init__(signature)
        self.array = array


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, in the order in which they were traced."""
    found = set(roots)
    pending = list(found)
    while pending:
        for node in pending.pop().inputs:
            if node not in found:
                found.add(node)
                pending.append(node)
    return sorted(found, key=lambda node: node.serial)


def evaluate(roots: Iterable[Node], sources: Mapping[Node, Array]) -> dict[Node, Array]:
    """Run a graph with the eager kernels."""
    arrays: dict[Node, Array] = {}
    for node in ancestors(roots):
        if node.op is None:
            arrays[node] = node.array if isinstance(node, Literal) else sources[node]
        else:
            signatures = [each.signature for each in node.inputs]
            arrays[node] = run_kernel(node.op, signatures, node.params, [arrays[x] for x in node.inputs])
    return arrays
