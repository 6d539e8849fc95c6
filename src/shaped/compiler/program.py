"""A trace as compiled code, tied to the cells that it reads and updates."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from shaped.compiler.backend import Executable, Launch, Timing, backend_of
from shaped.compiler.ir.kernels import Action, View
from shaped.compiler.ir.nests import Allocation, Nest, Role, Sizes, dense_strides
from shaped.compiler.lowering.primitives import Lowering
from shaped.compiler.lowering.values import axis_order, dense_view, loaded
from shaped.compiler.passes import optimised
from shaped.compiler.simplification import stack_products
from shaped.core import cell as cells
from shaped.core.cell import Cell
from shaped.core.device import CPU, Array
from shaped.core.signature import Signature
from shaped.core.threads import get_num_threads
from shaped.core.value import Record
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Literal, Node, ancestors
from shaped.graph.tracing import Trace


class Held(NamedTuple):
    """A cell, and what it was when traced."""

    cell: Cell
    node: Node
    record: Record | None
    written: bool


class Program:
    """Computes `results` from the arrays of `inputs`, which have the strides of `examples`."""

    def __init__(
        self, trace: Trace, inputs: Sequence[Node], examples: Sequence[Array], results: Sequence[Node]
    ) -> None:
        self.inputs = inputs
        self.held = [
            Held(cell, node, cell._record, key in trace.writes) for key, (cell, node) in trace.reads.items()
        ]
        self.trains = any(each.written and each.record for each in self.held)
        updates = {trace.reads[key][1]: node for key, (_, node) in trace.writes.items()}
        self._checks = trace.checks
        roots = [*results, *updates.values(), *trace.checks]
        nodes, renamed = stack_products(ancestors(roots), roots)
        results = [renamed.get(node, node) for node in results]
        updates = {old: renamed.get(new, new) for old, new in updates.items()}
        self.captured = {node: trace.captured[node] for node in nodes if node in trace.captured}
        devices = [x.signature.device for x in (*nodes, *inputs, *[each.node for each in self.held])]
        self._backend = backend_of(next((device for device in devices if device is not CPU), CPU))

        # Packing a constant once pays only if no optimizer changes it between calls.
        steady: Role = "input" if self.trains else "constant"
        sources = {node: _view(node, "input", array) for node, array in zip(inputs, examples, strict=True)}
        sources |= {each.node: _view(each.node, "state" if each.written else steady) for each in self.held}
        sources |= {node: _view(node, "constant", array) for node, array in self.captured.items()}
        needed = [*results, *updates.values()]
        lowering = Lowering(nodes, sources, needed, set(updates.values()), self._backend)
        outputs = [_output(lowering, node) for node in results]
        # One cell's new value may be another's old one, so all are read before any is written.
        values = [_detached_from_state(lowering, lowering.value(node)) for node in updates.values()]
        for node, value in zip(updates, values, strict=True):
            lowering.out.write(value, loaded(sources[node]))

        self._lowered = lowering.out.actions
        self._passed = [sources[node].buffer for node in inputs] + [view.buffer for view in outputs]
        self._bound = [sources[node].buffer for node in (*[each.node for each in self.held], *self.captured)]
        self.allocators = [
            self._backend.allocator(node.signature, view.strides)
            for node, view in zip(results, outputs, strict=True)
        ]
        self._threads = 0
        self.actions: list[Action] = []
        self.executable: Executable

    def bind(self) -> Launch | None:
        """The way to run this program, or None if a cell is no longer what was traced. Needs `cell.lock`."""
        if any(
            cell._signature is not node.signature or cell._record is not record
            for cell, node, record, _ in self.held
        ):
            return None
        if self._threads != get_num_threads():
            self.actions = optimised(self._lowered, self._backend)
            self.executable = self._backend.build(self.actions, self._passed, self._bound)
            self._threads = get_num_threads()
        for cell, node, _, written in self.held:
            # An array is updated in place only while its cell alone refers to it.
            if (written and sys.getrefcount(cell._array) > 2) or not self._backend.is_ready(
                cell._array, written
            ):
                cells.bindings.clear()
                cell._array = self._copy(node.signature, cell._array)
        return self.executable.bind(self._bound_arrays())

    def raise_fault(self, arrays: Sequence[Array]) -> NoReturn:
        """Run the checks with the eager kernels, which raise the error that eager code would."""
        sources = {**dict(zip(self.inputs, arrays, strict=False)), **self.captured}
        cells.bindings.clear()
        evaluate(self._checks, sources | {each.node: each.cell._array for each in self.held})
        raise ArithmeticError(
            "a check failed in compiled code that eager code passes, after rounding differently"
        )

    def profile(self, arrays: Sequence[Array]) -> list[Timing]:
        """Time the kernels on copies of the cells that they update."""
        bound = self._bound_arrays()
        for slot, each in enumerate(self.held):
            if each.written:
                bound[slot] = self._copy(each.node.signature, bound[slot])
        return self.executable.profile(bound, (*arrays, *[allocate() for allocate in self.allocators]))

    def _bound_arrays(self) -> list[Array]:
        return [*[each.cell._array for each in self.held], *self.captured.values()]

    def _copy(self, signature: Signature, array: Array) -> Array:
        copy = self._backend.allocator(signature, _row_major(signature.shape))()
        copy[...] = array
        return copy


def _row_major(shape: Sizes) -> Sizes:
    return dense_strides(shape, range(len(shape)))


def _view(node: Node, role: Role, example: Array | None = None) -> View:
    signature = node.signature
    strides = (
        _row_major(signature.shape)
        if example is None
        else tuple([x // example.itemsize for x in example.strides])
    )
    return View(Allocation(signature.dtype, signature.size, role), signature.shape, strides)


def _output(lowering: Lowering, node: Node) -> View:
    """Copy a result to a buffer of its own, with its axes in the order that they already have."""
    value, shape = lowering.value(node), node.signature.shape
    is_computed = value.size and not isinstance(node, Literal)
    view = dense_view(node.signature.dtype, shape, axis_order(value, shape) if is_computed else None)
    view.buffer.role = "output"
    lowering.out.write(value, loaded(view))
    return view


def _detached_from_state(lowering: Lowering, value: Nest) -> Nest:
    reads_state = any(step.buffer and step.buffer.role == "state" for step in value.steps)
    return lowering.out.row_major(value) if reads_state and value.size else value
