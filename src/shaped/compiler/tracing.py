"""Records what a function does with tensors and cells."""

import os
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import shaped
from shaped.compiler.graph import Literal, Node, ancestors, evaluate
from shaped.core.cell import Cell
from shaped.core.device import Array
from shaped.core.modes import no_grad, untraced
from shaped.core.op import Op
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Placeholder, wrap
from shaped.errors import TraceError

MAX_NODES = 200_000
# Larger elementwise results are computed again rather than shared, which would keep them in memory.
LARGEST_SHARED = 1 << 14

_LIBRARY = os.path.dirname(shaped.__file__) + os.sep


class Trace:
    """The `Tracer` behind `jit`. One may continue another, to differentiate what that one recorded."""

    def __init__(self, earlier: "Trace | None" = None) -> None:
        self.nodes: set[Node] = set(earlier.nodes) if earlier else set()
        # What each source held during this trace. Only `captured` outlives it.
        self.examples: dict[Node, Array] = {}
        self.captured: dict[Node, Array] = dict(earlier.captured) if earlier else {}
        self.reads: dict[int, tuple[Cell, Node]] = {}
        self.writes: dict[int, tuple[Cell, Node]] = {}
        self.checks: list[Node] = []
        # Sources whose values Python has looked at.
        self.pinned: dict[Node, bytes] = {}
        self._known: dict[object, Node] = {}
        self._first_equal: dict[Node, Node] = {}

    def source(self, signature: Signature, example: Array) -> Node:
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
        if not signature.shape:
            return self._literal(signature, data)
        key = (id(data), signature)
        if key not in self._known:
            self._known[key] = node = self.source(signature, data)
            self.captured[node] = data
        return self._known[key]

    def apply(
        self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], result: Signature
    ) -> Node:
        operands = tuple([self.node(each) for each in inputs])
        if op.expansion and not op.alternative([each.signature for each in operands], params):
            with no_grad():
                return self.node(op.expansion(*inputs, *params))
        key = (op, tuple([self._first_equal.get(each, each) for each in operands]), params)
        earlier = self._known.get(key)
        is_shared = not op.elementwise or result.size <= LARGEST_SHARED
        if earlier and (is_shared or earlier.may_raise):
            return earlier
        node = Node(result, op, operands, params, _user_line())
        if node.may_raise:
            self.checks.append(node)
        elif op.elementwise and all(isinstance(each, Literal) for each in operands):
            return self._literal(result, evaluate([node], {})[node])
        self._first_equal[node] = self._known.setdefault(key, node)
        return self._added(node)

    def read(self, cell: Cell) -> Node:
        key = id(cell)
        if key not in self.reads:
            with untraced():
                self.reads[key] = (cell, self.source(cell._signature, cell._data))
        return self.writes.get(key, self.reads[key])[1]

    def write(self, cell: Cell, value: AnyTensor) -> None:
        self.read(cell)
        self.writes[id(cell)] = (cell, self.node(value))

    def read_float(self, cell: Cell) -> TracedFloat:
        return self.as_float(self.read(cell))

    def as_float(self, node: Node) -> TracedFloat:
        """A rank-0 f64 as a number that Python can compute with, and look at if it must."""
        value = node.signature.device.download(evaluate([node], self.examples)[node]).item()
        pin: Callable[[], None] = partial(self._pin, node)
        return TracedFloat(value, wrap(node, node.signature), (pin,))

    def close(self) -> None:
        """Let go of the arguments and the cells' arrays."""
        self.examples.clear()
        self._known.clear()
        self._first_equal.clear()

    def _pin(self, node: Node) -> None:
        for each in ancestors([node]):
            if each in self.examples and each not in self.captured:
                self.pinned[each] = each.signature.device.download(self.examples[each]).tobytes()

    def _literal(self, signature: Signature, array: Array) -> Node:
        key = (signature, signature.device.download(array).tobytes())
        if key not in self._known:
            self._known[key] = self._added(Literal(signature, array))
        return self._known[key]

    def _added(self, node: Node) -> Node:
        if len(self.nodes) >= MAX_NODES:
            raise TraceError(
                f"cannot jit a function of more than {MAX_NODES:,} ops: Python loops are unrolled, "
                "so jit the body of the loop instead"
            )
        self.nodes.add(node)
        return node


def _user_line() -> str:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename.startswith(_LIBRARY):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
