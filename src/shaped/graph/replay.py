"""Runs a small op that is called again and again as the list of kernels that it comes to.

The kernels and their order are those of running it as written, so the bits are too. What goes is the
checking and wrapping between them, and every step that depends on shapes alone.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from shaped.core.claims import Claiming, Footprint
from shaped.core.device import CPU, Array
from shaped.core.dispatch import bind, is_compiled, plan, quiet
from shaped.core.modes import compiling, recording, setting, tracer
from shaped.core.native import NATIVE_FROM
from shaped.core.op import Kernel
from shaped.core.scripts import Call, Script
from shaped.core.value import Value, wrap
from shaped.graph.interpreter import run_node
from shaped.graph.nodes import Graph, Node
from shaped.graph.tracing import Trace

# Tracing takes about as long as this many calls save.
TRACED_AFTER = 16
LARGEST_CONSTANT = 4096


class Faithful(Trace):
    """Keeps each primitive as it is, where the compiler's trace would expand it."""

    is_for_compiler = False


class NotReplayable(Exception):
    """A replay would not do what the call does as written."""


class Replay:
    """The calls of a function with the same signatures and parameters. It has a `kernel` once they are traced."""

    __slots__ = ("_calls_left", "_cells", "_footprint", "_plain", "_result", "_signature", "kernel")

    def __init__(self) -> None:
        self._calls_left = TRACED_AFTER
        self.kernel: Kernel | None = None

    def run(self, tensors: Sequence[Value]) -> Any:
        """The call's result, or None if autograd must record it."""
        arrays = []
        for each in tensors:
            if each._record is not None and recording.get():
                return None
            arrays.append(each._data)
        kernel: Any = self.kernel if compiling.get() else self._plain
        if self._signature is not None:
            return wrap(quiet.copy().run(kernel, *arrays), self._signature)
        if not self._cells:
            return self._result(quiet.copy().run(kernel, *arrays))
        with Claiming(self._footprint):
            return self._result(quiet.copy().run(kernel, *arrays, *[cell._array for cell in self._cells]))

    def is_due(self, tensors: Sequence[Value]) -> bool:
        """Count a call that runs as written, and say whether it is the one to trace."""
        for each in tensors:
            if each._record is not None and recording.get():
                return False
        self._calls_left -= 1
        return not self._calls_left

    def trace(self, function: Callable[..., Any], tensors: Sequence[Value]) -> None:
        """Whatever stops it, such as a shape that depends on the data, leaves the calls as they are."""
        with suppress(Exception):
            self._trace(function, tensors)

    def _trace(self, function: Callable[..., Any], tensors: Sequence[Value]) -> None:
        trace = Faithful()
        inputs = [trace.source(each._signature) for each in tensors]
        with setting(tracer, trace):
            result = function(*[wrap(node, node.signature) for node in inputs])
            results: list[Any] = [result] if isinstance(result, Value) else list(result)
            graph = trace.graph(inputs, [*map(trace.node, results)])
        # An argument that is given back keeps its place in the autograd graph, and a cell's array must be lent.
        if any(x._record for x in results) or {*inputs, *graph.state} & {*graph.outputs}:
            raise NotReplayable
        self._cells = [cell for cell, _ in trace.reads.values()]
        written = [trace.reads[key][0] for key in trace.writes]
        self._footprint = Footprint(frozenset(map(id, self._cells)), frozenset(map(id, written)))
        signatures, kind = [each._signature for each in results], type(result)
        # It gives one tensor, or else several and uses no cell.
        is_known = isinstance(result, Value) or (
            isinstance(result, tuple) and len(result) > 1 and not self._cells
        )
        if not is_known or (self._cells and not written):
            raise NotReplayable

        def stored(arrays: list[Array]) -> Any:
            for cell in reversed(written):
                cell._hold(arrays.pop())
            return wrap(arrays[0], signatures[0])

        self._result = (
            stored if written else lambda arrays: tuple.__new__(kind, map(wrap, arrays, signatures))
        )
        self._signature = signatures[0] if isinstance(result, Value) and not self._cells else None
        script = _script(graph, partial(setattr, self, "kernel"))
        self._plain = script.run
        is_plain = any(x.signature.device is not CPU or (x.op and x.op.alternatives) for x in graph.nodes)
        self.kernel = script.run if is_plain else script.counted


def _script(graph: Graph, on_change: Callable[[Kernel], object]) -> Script:
    constants: dict[Node, Array] = dict(graph.constants)
    computed = []
    for node in graph.nodes:
        if node.op is not None:
            if node.group or node.op.foreign or node.signature.size >= NATIVE_FROM:
                raise NotReplayable
            if node.signature.size <= LARGEST_CONSTANT and all(each in constants for each in node.inputs):
                (constants[node],) = run_node(node, [constants[each] for each in node.inputs])
            else:
                computed.append(node)
    results = [*graph.outputs, *graph.updates.values()]
    used = {*results, *[each for node in computed for each in node.inputs]}
    constants = {node: array for node, array in constants.items() if node in used}
    if any(node.signature.size > LARGEST_CONSTANT for node in constants):
        raise NotReplayable
    slots = {node: at for at, node in enumerate((*graph.inputs, *graph.state, *constants, *computed))}
    calls = [_call(node, [slots[each] for each in node.inputs]) for node in computed]
    return Script([*constants.values()], calls, [slots[node] for node in results], on_change)


def _call(node: Node, operands: Sequence[int]) -> Call:
    assert node.op is not None
    signatures = [each.signature for each in node.inputs]
    _, fastest, _, plain = node.op.plans.get(key := (node.params, *signatures)) or plan(node.op, key)
    if fastest is not plain and is_compiled(fastest):
        raise NotReplayable
    return Call(plain, partial(bind, node.op, signatures, node.params, node.signature), operands)
