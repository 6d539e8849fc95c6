"""Records what a function does with tensors and cells."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from shaped.core.cell import Cell
from shaped.core.device import Array, numpy_dtype
from shaped.core.modes import no_grad, untraced
from shaped.core.op import Op
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic, typical
from shaped.core.value import AnyTensor, Placeholder, wrap
from shaped.errors import TraceError
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Graph, Literal, Node, ancestors

MAX_NODES = 200_000
# Larger elementwise results are computed again rather than shared, which would keep them in memory.
LARGEST_SHARED = 1 << 14

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Trace:
    """The `Tracer` whose graph is for the compiler: it has only primitives, and no way to be differentiated.

    One may continue another, to differentiate what that one's tensors recorded.
    """

    # Whether a composite stays one node, and whether primitives are expanded and numbers become literals.
    keeps_calls, is_for_compiler = False, True

    def __init__(self, earlier: Trace | None = None) -> None:
        self.nodes: set[Node] = set(earlier.nodes) if earlier else set()
        # What each source held during this trace. Only `captured` outlives it.
        self.examples: dict[Node, Array] = {}
        self.captured: dict[Node, Array] = dict(earlier.captured) if earlier else {}
        self.reads: dict[int, tuple[Cell, Node]] = {}
        self.writes: dict[int, tuple[Cell, Node]] = {}
        self.checks: list[Node] = []
        # Sources whose values Python has looked at.
        self.pinned: dict[Node, bytes] = {}
        # The source line that new nodes are put down to, if it is not the one that is running.
        self.line = ""
        self._known: dict[object, Any] = {}
        self._first_equal: dict[Node, Node] = {}

    def source(self, signature: Signature, example: Array = None) -> Node:
        node = self._added(Node(signature))
        self.examples[node] = example
        return node

    def node(self, tensor: AnyTensor) -> Node:
        """The node of a traced tensor; any other tensor is captured."""
        data, signature = tensor._data, tensor._signature
        if isinstance(data, Placeholder):
            if data not in self.nodes:
                data._escaped()
            assert isinstance(data, Node)
            return data
        if not signature.shape and self.is_for_compiler:
            return self._literal(signature, data)
        key = (id(data), signature)
        if key not in self._known:
            self._known[key] = node = self.source(signature, data)
            self.captured[node] = data
        found: Node = self._known[key]
        return found

    def apply(
        self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], result: Signature
    ) -> Node:
        operands = tuple([self.node(each) for each in inputs])
        if (
            op.expansion
            and self.is_for_compiler
            and not op.alternative([x.signature for x in operands], params)
        ):
            with no_grad():
                return self.node(op.expansion(*inputs, *params))
        if op.foreign and op.elementwise:
            op = self._as_it_is_now(op, operands, params)
        key = (op, tuple([self._first_equal.get(each, each) for each in operands]), params)
        earlier: Node | None = self._known.get(key)
        is_shared = not op.elementwise or typical(result.size) <= LARGEST_SHARED
        if earlier and (is_shared or earlier.may_raise):
            return earlier
        node = Node(result, op, operands, params, self.line or _user_line())
        if node.may_raise:
            self.checks.append(node)
        elif op.elementwise and all(isinstance(x, Literal) for x in operands) and not is_dynamic(*params):
            return self._literal(result, evaluate([node], {})[0])
        self._first_equal[node] = self._known.setdefault(key, node)
        return self._added(node)

    def apply_structured(
        self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], results: Sequence[Signature]
    ) -> Sequence[Node]:
        if op.expansion and not self.keeps_calls:
            with no_grad():
                expanded: Any = op.expansion(*inputs, *params)
            return [*map(self.node, expanded)]
        key = (op, operands := tuple([self.node(each) for each in inputs]), params)
        if key not in self._known:
            line, group = self.line or _user_line(), object()
            nodes = [
                self._added(Node(x, op, operands, params, line, group, at)) for at, x in enumerate(results)
            ]
            self.checks += [node for node in nodes[:1] if node.may_raise]
            self._known[key] = nodes
        found: Sequence[Node] = self._known[key]
        return found

    def read(self, cell: Cell) -> Node:
        key = id(cell)
        if key not in self.reads:
            self.reads[key] = (cell, self._first_read(cell))
        return self.writes.get(key, self.reads[key])[1]

    def _first_read(self, cell: Cell) -> Node:
        with untraced():
            return self.source(cell._signature, cell._data)

    def write(self, cell: Cell, value: AnyTensor) -> None:
        self.read(cell)
        self.writes[id(cell)] = (cell, self.node(wrap(value._data, value._signature)))

    def read_float(self, cell: Cell) -> TracedFloat:
        return self.as_float(self.read(cell))

    def as_float(self, node: Node) -> TracedFloat:
        """A rank-0 f64 as a number that Python can compute with, and look at if it must."""
        value = node.signature.device.download(evaluate([node], self.examples)[0]).item()
        pin: Callable[[], None] = partial(self._pin, node)
        return TracedFloat(value, wrap(node, node.signature), (pin,))

    def graph(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> Graph:
        """Its `state` is in the order of `reads`. The trace lets go of the arguments and the cells' arrays."""
        self.close()
        updates = {self.reads[key][1]: node for key, (_, node) in self.writes.items()}
        used = ancestors([*outputs, *updates.values(), *self.checks])
        state = tuple([node for _, node in self.reads.values()])
        constants = {node: self.captured[node] for node in used if node in self.captured}
        return Graph(tuple(inputs), tuple(outputs), tuple(self.checks), state, updates, constants)

    def close(self) -> None:
        self.examples.clear()
        self._known.clear()
        self._first_equal.clear()

    def _as_it_is_now(self, op: Op, operands: Sequence[Node], params: tuple[Any, ...]) -> Op:
        """A user's kernel becomes code after the trace, with whatever its variables then hold.

        So it runs once now, for the guards to see what it reads, and is never taken for an earlier trace's.
        """
        if op not in self._known:
            self._known[op] = replace(op, plans={})
        arrays = [np.ones(1, numpy_dtype(each.signature.dtype)) for each in operands]
        with np.errstate(all="ignore"):
            op.kernel(np, *arrays, *params)
        copy: Op = self._known[op]
        return copy

    def _pin(self, node: Node) -> None:
        for each in ancestors([node]):
            if each in self.examples and each not in self.captured:
                self.pinned[each] = each.signature.device.download(self.examples[each]).tobytes()

    def _literal(self, signature: Signature, array: Array) -> Node:
        key = (signature, signature.device.download(array).tobytes())
        if key not in self._known:
            self._known[key] = self._added(Literal(signature, array))
        found: Node = self._known[key]
        return found

    def _added(self, node: Node) -> Node:
        if len(self.nodes) >= MAX_NODES:
            raise TraceError(
                f"cannot trace a function of more than {MAX_NODES:,} ops: Python loops are unrolled, "
                "so write the loop with shaped.scan or shaped.while_loop"
            )
        self.nodes.add(node)
        return node


def _user_line() -> str:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
