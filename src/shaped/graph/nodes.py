"""`Graph`, and the nodes that it is made of."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from shaped.core.device import Array
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.core.value import Placeholder

_serials = count()


class Node(Placeholder):
    """One result of an op. Without an op it is a source: an array that the caller supplies.

    The nodes of an op with several results share a `group`, and `index` tells them apart.
    """

    __slots__ = ("group", "index", "inputs", "line", "op", "params", "serial", "signature")

    def __init__(
        self,
        signature: Signature,
        op: Op | None = None,
        inputs: tuple[Node, ...] = (),
        params: tuple[Any, ...] = (),
        line: str = "",
        group: object = None,
        index: int = 0,
    ) -> None:
        self.signature = signature
        self.op = op
        self.inputs = inputs
        self.params = params
        self.line = line
        self.group = group
        self.index = index
        self.serial = next(_serials)

    @property
    def may_raise(self) -> bool:
        check = self.op and self.op.may_raise
        return bool(check and check(*[each.signature for each in self.inputs], *self.params))

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        return Node(self.signature, self.op, tuple(inputs), self.params, self.line, self.group, self.index)


class Literal(Node):
    """A single number that is known while tracing, and so becomes part of the code."""

    __slots__ = ("array",)

    def __init__(self, signature: Signature, array: Array) -> None:
        super().__init__(signature)
        self.array = array


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Computes `outputs` from `inputs`. Graphs of the same ops on the same types are equal.

    `checks` may raise, and so run though no output needs them. `state` stands for what cells hold before a run,
    `updates` gives some of those their next value, and `constants` are arrays that the function closed over.
    A subgraph has none of those three: whatever it uses is among its inputs.
    """

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    checks: tuple[Node, ...] = ()
    state: tuple[Node, ...] = ()
    updates: Mapping[Node, Node] = field(default_factory=dict)
    constants: Mapping[Node, Array] = field(default_factory=dict)

    @property
    def sources(self) -> tuple[Node, ...]:
        return (*self.inputs, *self.state, *self.constants)

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.outputs, *self.updates.values(), *self.checks)

    @cached_property
    def nodes(self) -> list[Node]:
        """All that a run needs, in order."""
        return ancestors(self.roots)

    @cached_property
    def structure(self) -> tuple[object, ...]:
        """Everything but the constants' elements and the source lines, with numbers in place of nodes."""
        numbers = {node: number for number, node in enumerate(dict.fromkeys((*self.sources, *self.nodes)))}
        groups: dict[object, int] = {}

        def described(node: Node) -> object:
            if isinstance(node, Literal):
                return node.signature, node.signature.device.download(node.array).tobytes()
            group = node.group and (groups.setdefault(node.group, len(groups)), node.index)
            return node.signature, node.op, numbered(node.inputs), node.params, group

        def numbered(nodes: Iterable[Node]) -> tuple[int, ...]:
            return tuple([numbers[each] for each in nodes])

        parts = (self.inputs, self.outputs, self.checks, self.state, self.updates, self.updates.values())
        return (*map(numbered, parts), *map(described, numbers))

    @cached_property
    def _hash(self) -> int:
        return hash(self.structure)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self.structure == other.structure)

    def __repr__(self) -> str:
        """One line for each op.

        >>> from shaped.graph.subgraphs import subgraph
        >>> subgraph(lambda x: [x.softmax() * x], [sh.ones((2, 3))]).graph
        graph(%0: f32 (2, 3)):
          %1: f32 (2, 3) = call(%0, softmax)
          %2: f32 (2, 3) = mul(%1, %0)
          return %2
        """
        names = {
            node: f"%{number}" for number, node in enumerate(dict.fromkeys((*self.sources, *self.nodes)))
        }

        def typed(node: Node) -> str:
            return f"{names[node]}: {node.signature.dtype} {node.signature.shape}"

        lines = [f"graph({', '.join(map(typed, self.sources))}):"]
        for node in self.nodes:
            if isinstance(node, Literal):
                lines.append(f"{typed(node)} = {node.signature.device.download(node.array)}")
            elif node.op is not None:
                arguments = ", ".join([*[names[each] for each in node.inputs], *map(str, node.params)])
                lines.append(f"{typed(node)} = {node.op}({arguments})" + f"[{node.index}]" * (node.index > 0))
        lines += [f"{names[old]} := {names[new]}" for old, new in self.updates.items()]
        lines.append(f"return {', '.join(names[each] for each in self.outputs)}")
        return "\n".join(lines).replace("\n", "\n  ")


def ancestors(roots: Iterable[Node], stop: Collection[Node] = ()) -> list[Node]:
    """The roots and all that they depend on, in the order in which they were traced. It ends at `stop`."""
    found = set(roots)
    pending = list(found)
    while pending:
        reached = pending.pop()
        for node in () if reached in stop else reached.inputs:
            if node not in found:
                found.add(node)
                pending.append(node)
    return sorted(found, key=lambda node: node.serial)


def descendants(sources: Iterable[Node], nodes: Sequence[Node]) -> set[Node]:
    """The sources, and those of `nodes`, which are in order, that depend on them."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found
