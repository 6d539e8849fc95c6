"""Runs a small composite as the list of kernels that it came to last time.

The kernels and their order are those of running it as written, so the bits are too. What goes is the
checking and wrapping between them, and every step that depends on shapes alone.
"""

from collections.abc import Callable
from typing import Any

from shaped.core.device import Array
from shaped.core.dispatch import plan, quiet
from shaped.core.modes import compiling, recording, setting, tracer
from shaped.core.op import Kernel, on_kernel_change
from shaped.core.value import AnyTensor, Value, wrap
from shaped.graph.interpreter import interpret, run_node
from shaped.graph.nodes import Node
from shaped.graph.tracing import Trace

SCRIPTS_PER_FUNCTION = 128
LARGEST_CONSTANT = 4096


class _Faithful(Trace):
    """Keeps each primitive as it is, where the compiler's trace would expand it."""

    is_for_compiler = False


class _Script:
    """A graph as kernels over numbered slots, which hold the arguments, then constants and results."""

    def __init__(self, function: Callable[..., AnyTensor], args: tuple[Any, ...]) -> None:
        trace = _Faithful()
        traced = [wrap(trace.source(a._signature), a._signature) if isinstance(a, Value) else a for a in args]
        with setting(tracer, trace):
            out = trace.node(function(*traced))
        graph = trace.graph([each._data for each in traced if isinstance(each, Value)], [out])
        self._slots: list[Array] = [*[None] * len(graph.inputs), *graph.constants.values()]
        self._steps: list[tuple[Kernel, int, list[int]]] = []
        self._arity, self.signature = len(graph.inputs), out.signature
        numbers = {node: number for number, node in enumerate(graph.sources)}
        (self._result,) = interpret(graph.nodes, numbers, self._written_down, graph.outputs)

    def _written_down(self, node: Node, operands: list[int]) -> list[int]:
        arrays = [self._slots[number] for number in operands]
        if node.signature.size <= LARGEST_CONSTANT and all(each is not None for each in arrays):
            self._slots += run_node(node, arrays)
        else:
            assert node.op is not None
            _, fastest, _, plain = plan(node.op, (node.params, *[each.signature for each in node.inputs]))
            self._steps.append((fastest if compiling.get() else plain, len(self._slots), operands))
            self._slots.append(None)
        return [len(self._slots) - 1]

    def run(self, arrays: list[Array]) -> Array:
        slots = arrays + self._slots[self._arity :]
        for kernel, target, operands in self._steps:
            if len(operands) == 1:
                slots[target] = kernel(slots[operands[0]])
            elif len(operands) == 2:
                slots[target] = kernel(slots[operands[0]], slots[operands[1]])
            else:
                slots[target] = kernel(*[slots[number] for number in operands])
        return slots[self._result]


def replayed(
    function: Callable[..., AnyTensor], suits: Callable[..., bool], otherwise: Callable[..., AnyTensor]
) -> Callable[..., AnyTensor]:
    """`function`, replayed from its second call with the same signatures and parameters.

    A call that is traced, that autograd must record, or that `suits` declines, goes to `otherwise`.
    """
    scripts: dict[tuple[object, ...], _Script | None] = {}
    on_kernel_change.append(scripts.clear)

    def call(*args: Any) -> AnyTensor:
        if tracer.get() is not None:
            return otherwise(*args)
        parts: list[object] = [compiling.get()]
        arrays = []
        for each in args:
            if isinstance(each, Value):
                if each._record is not None and recording.get():
                    return otherwise(*args)
                arrays.append(each._data)
                each = each._signature
            parts.append(each)
        script = scripts.get(key := tuple(parts))
        if script is None:
            if key not in scripts or not suits(*args):
                if len(scripts) >= SCRIPTS_PER_FUNCTION:
                    scripts.clear()
                scripts[key] = None
                return otherwise(*args)
            script = scripts[key] = _Script(function, args)
        return wrap(quiet.copy().run(script.run, arrays), script.signature)

    return call
