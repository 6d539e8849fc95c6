"""Runs a graph that was traced for one example on many at once, by each op's batching rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from shaped.autograd.backward import fitted
from shaped.core.dispatch import apply
from shaped.core.op import Differentiable, Rule
from shaped.core.signature import Signature, signature
from shaped.core.spans import counted
from shaped.core.value import AnyTensor
from shaped.errors import TraceError
from shaped.graph.composite import CALL, Composite, body_of, call
from shaped.graph.interpreter import interpret, replay_node
from shaped.graph.nodes import Graph, Node
from shaped.graph.structured import Structured
from shaped.graph.subgraphs import subgraph
from shaped.ops import views
from shaped.ops.reduction import total


class Examples(NamedTuple):
    """A value for each example along the first axis if it `is_batched`, and otherwise one that all share."""

    tensor: AnyTensor
    is_batched: bool

    def spread(self, size: int) -> AnyTensor:
        return self.tensor if self.is_batched else views.broadcast(self.tensor, (size, *self.tensor.shape))


def item_type(x: AnyTensor) -> Signature:
    """That of one item along the first axis."""
    whole = x._signature
    return signature(whole.dtype, whole.shape[1:], whole.device)


def item(x: AnyTensor, position: int) -> AnyTensor:
    return views.reshape(views.narrow(x, 0, counted(position, 1)), x.shape[1:])


def stacked(items: Sequence[AnyTensor]) -> AnyTensor:
    return views.concat([views.reshape(each, (1, *each.shape)) for each in items], 0)


def batched_replay(graph: Graph, inputs: Sequence[AnyTensor], batched: Sequence[bool]) -> list[Examples]:
    known = dict(zip(graph.inputs, map(Examples, inputs, batched), strict=True))
    return interpret(graph.nodes, known, batched_node, graph.outputs)


def each_example(
    function: Callable[..., Sequence[AnyTensor]],
    inputs: Sequence[AnyTensor],
    batched: Sequence[bool],
    size: int,
) -> list[AnyTensor]:
    """`vmap` of a function from tensors to a list of them."""
    return [each.spread(size) for each in lazily_batched(function, inputs, batched)]


def lazily_batched(
    function: Callable[..., Sequence[AnyTensor]], inputs: Sequence[AnyTensor], batched: Sequence[bool]
) -> list[Examples]:
    types = [item_type(x) if flag else x._signature for x, flag in zip(inputs, batched, strict=True)]
    graph, written, captured = subgraph(function, types)
    shared = [*[cell._snapshot() for cell in written], *captured]
    results = batched_replay(graph, [*inputs, *shared], [*batched, *[False] * len(shared)])
    count = len(results) - len(written)
    for cell, value in zip(written, results[count:], strict=True):
        if value.is_batched:
            raise TraceError(
                f"cannot vmap a function that assigns each example's own value to one {type(cell).__name__} "
                f"of shape {cell._signature.shape}, as a batch norm does in training: return the value, or call eval()"
            )
    for cell, value in zip(written, results[count:], strict=True):
        cell._assign(value.tensor)
    return results[:count]


def batched_node(node: Node, operands: list[Examples]) -> Sequence[Examples]:
    inputs, batched = tuple([x.tensor for x in operands]), tuple([x.is_batched for x in operands])
    op = node.op
    if op is None or not any(batched):
        return [Examples(each, False) for each in replay_node(node, list(inputs))]
    size = inputs[batched.index(True)].shape[0]
    if op is CALL:
        composite = _Batched(node.params[0], batched, tuple([each.signature for each in node.inputs]))
        return [Examples(call(composite, inputs), True)]
    if isinstance(op, Structured):
        assert op.batch is not None
        return [*map(Examples, *op.batch(inputs, batched, *node.params))]
    if op.batch is not None:
        return [Examples(op.batch(inputs, batched, *node.params), True)]
    shape = (size, *node.signature.shape)
    if op.elementwise:
        aligned = [
            _aligned(x, shape) if x.is_batched or x.tensor.shape or not at else x.tensor
            for at, x in enumerate(operands)
        ]
        return [Examples(apply(op, tuple(aligned), *node.params), True)]
    # A kernel that knows nothing of batches, such as a user's, gets the examples one by one.
    results = [
        apply(op, tuple([item(x, at) if flag else x for x, flag in operands]), *node.params)
        for at in range(size)
    ]
    return [Examples(stacked(results) if size else views.blank(node.signature, shape), True)]


def _aligned(x: Examples, shape: views.Sizes) -> AnyTensor:
    own = x.tensor.shape
    padded = (own[0], *[1] * (len(shape) - len(own)), *own[1:]) if x.is_batched else own
    return views.broadcast(views.reshape(x.tensor, padded), shape)


class _Batched(NamedTuple):
    """A composite on each example. It keeps the composite's own derivative."""

    inner: Composite
    batched: tuple[bool, ...]
    types: tuple[Signature, ...]

    def body(self, *inputs: AnyTensor) -> AnyTensor:
        graph, constants = body_of(self.inner, self.types)
        (result,) = batched_replay(graph, [*inputs, *constants], [*self.batched, *[False] * len(constants)])
        return result.spread(inputs[self.batched.index(True)].shape[0])

    def derivative(self) -> tuple[Differentiable, tuple[Any, ...]] | None:
        own = self.inner.derivative()
        return own and (_BatchedRule(own[0].name, own[0], self.batched), own[1])

    def __str__(self) -> str:
        return f"vmap({self.inner})"


@dataclass(eq=False)
class _BatchedRule(Rule):
    inner: Differentiable
    batched: tuple[bool, ...]

    def pull_back(
        self,
        needed: Sequence[bool],
        grad: AnyTensor,
        out: AnyTensor,
        inputs: tuple[AnyTensor, ...],
        params: tuple[Any, ...],
    ) -> Sequence[AnyTensor | None]:
        given: list[int] = []

        def of_one(grad: AnyTensor, out: AnyTensor, *inputs: AnyTensor) -> list[AnyTensor]:
            parts = self.inner.pull_back(needed, grad, out, inputs, params)
            given[:] = [at for at, part in enumerate(parts) if part is not None]
            fit = partial(fitted, name=self.name)
            return [
                fit(part, x._signature) for part, x in zip(parts, inputs, strict=True) if part is not None
            ]

        parts = each_example(of_one, [grad, out, *inputs], [True, True, *self.batched], out.shape[0])
        found = {at: x if self.batched[at] else total(x, (0,)) for at, x in zip(given, parts, strict=True)}
        return [found.get(at) for at in range(len(inputs))]
