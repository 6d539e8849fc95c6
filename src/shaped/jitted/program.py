"""A compiled graph, bound to the cells that it reads and updates."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from threading import get_ident
from typing import NamedTuple, NoReturn

from shaped.compiler.artifact import Role, Source
from shaped.core import cell as cells
from shaped.core import claims, threads
from shaped.core.cell import Cell
from shaped.core.claims import Footprint, queued, running
from shaped.core.device import CPU, Array
from shaped.core.modes import no_compile
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Record, wrap
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Graph
from shaped.runtime.cpu.arrays import row_major
from shaped.runtime.interface import Executable, Launch, Timing, runtime_of
from shaped.transforms.preparation import prepared


class Held(NamedTuple):
    """A cell, and what it was when traced."""

    cell: Cell
    signature: Signature
    record: Record | None
    written: bool


class _Binding(NamedTuple):
    """It stands while the threads, and the cells, have these versions."""

    launch: Launch
    threads: object
    versions: list[object]
    # The cells' values, if a backward pass will need them.
    values: Sequence[AnyTensor]


_UNBOUND = _Binding(bool, None, [], ())


class Program:
    """The graph's inputs have the strides of `examples`, and its state is that of `used`."""

    def __init__(self, graph: Graph, used: Sequence[Cell], examples: Sequence[Array]) -> None:
        pairs = zip(used, graph.state, strict=True)
        self.held = [Held(cell, node.signature, cell._record, node in graph.updates) for cell, node in pairs]
        self.trains = any(each.written and each.record for each in self.held)
        # Whether each run is to give the values that the cells had before it.
        self.lends = False
        devices = [node.signature.device for node in (*graph.nodes, *graph.sources)]
        self._runtime = runtime_of(next((device for device in devices if device is not CPU), CPU))
        self.graph = prepared(graph, self._runtime.HAS_LOOPS)
        # Packing a constant once pays only if no optimizer changes it between calls.
        steady: Role = "input" if self.trains else "constant"
        self._sources = [
            *[Source("input", _strides(each)) for each in examples],
            *[Source("state" if each.written else steady) for each in self.held],
            *[Source("constant", _strides(each)) for each in graph.constants.values()],
        ]
        ids = [frozenset(id(x.cell) for x in self.held if x.written is flag) for flag in (False, True)]
        self._footprint = Footprint(*ids)
        self._threads = threads.get_num_threads()
        self.executable: Executable = self._runtime.build(self.graph, self._sources)
        layouts = zip(graph.outputs, self.executable.output_strides, strict=True)
        self._allocators = [self._runtime.allocator(node.signature, strides) for node, strides in layouts]
        # While the clock shows what it did when the binding was last checked, the binding stands.
        self._clock = cells.latest if self.held else threads.version
        self._checked: object = None
        self._binding = _UNBOUND

    def run(self, arrays: Sequence[Array], outputs: list[Array]) -> Sequence[AnyTensor] | None:
        """Append the results' arrays to `outputs`, and give the cells' earlier values if it `lends` them.

        None means that a cell is no longer what was traced.
        """
        # A small step spends much of its time here, so this is `claims.Claiming` written out.
        for allocate in self._allocators:
            outputs.append(allocate())
        claim = (self._footprint, get_ident())
        try:
            running.append(claim)
            if len(running) > 1 or queued:
                claims.wait_for_turn(claim)
            if self._checked is self._clock[0] or self._is_bound():
                launch, _, _, values = self._binding
                if launch(*arrays, *outputs):
                    self._raise_fault(arrays)
                return values
        finally:
            running.remove(claim)
            if queued:
                claims.wake()
        return self._run_anew(arrays, outputs)

    def _versions(self) -> list[object]:
        return [cell._use if written else cell._version for cell, _, _, written in self.held]

    def _is_bound(self) -> bool:
        now, binding = self._clock[0], self._binding
        if binding.threads is not threads.version[0] or binding.versions != self._versions():
            return False
        self._checked = now
        return True

    def _run_anew(self, arrays: Sequence[Array], outputs: list[Array]) -> Sequence[AnyTensor] | None:
        version, executable = threads.version[0], self.executable
        if self._threads != threads.get_num_threads():
            self._threads, executable = (
                threads.get_num_threads(),
                self._runtime.build(self.graph, self._sources),
            )
        # Binding may give a cell another array, from under a thread that is only reading it.
        with claims.writing([each.cell for each in self.held]):
            if not self.fits():
                return None
            self.executable = executable
            binding = self._bind(version)
            # Values that are lent and then replaced serve one call.
            is_lasting = not (self.lends and self._footprint.writes)
            self._binding, self._checked = binding if is_lasting else _UNBOUND, None
            if binding.launch(*arrays, *outputs):
                self._raise_fault(arrays)
            return binding.values

    def fits(self) -> bool:
        return all(x.cell._signature is x.signature and x.cell._record is x.record for x in self.held)

    def _bind(self, version: object) -> _Binding:
        self._binding, self._checked = _UNBOUND, None
        # These make the next loop copy the arrays that are about to be updated.
        earlier = {id(x.cell): x.cell._array for x in self.held if x.written and self.lends}
        versions = []
        for cell, signature, _, written in self.held:
            use = cell._use
            # An array is updated in place only while its cell alone refers to it.
            if (written and sys.getrefcount(cell._array) > 2) or not self._runtime.is_ready(
                cell._array, written
            ):
                cell._hold(self._copy(signature, cell._array))
                use = cell._use
            if not written and (self.lends or self.executable.packs):
                cell._lend()
            versions.append(use if written else cell._version)
        values = [
            wrap(earlier.get(id(x.cell), x.cell._array), x.signature, x.record)
            for x in self.held
            if self.lends
        ]
        return _Binding(self.executable.bind(self._bound_arrays()), version, versions, values)

    def _raise_fault(self, arrays: Sequence[Array]) -> NoReturn:
        """Run the checks with the eager kernels, which raise the error that eager code would."""
        given = [*arrays, *[each.cell._lend() for each in self.held], *self.graph.constants.values()]
        with no_compile():
            evaluate(self.graph.checks, dict(zip(self.graph.sources, given, strict=True)))
        raise ArithmeticError(
            "a check failed in compiled code that eager code passes, after rounding differently"
        )

    def profile(self, arrays: Sequence[Array]) -> list[Timing]:
        """Time the kernels on copies of the cells."""
        with claims.reading([each.cell for each in self.held]):
            bound = [self._copy(each.signature, each.cell._array) for each in self.held]
        outputs = [allocate() for allocate in self._allocators]
        return self.executable.profile([*bound, *self.graph.constants.values()], (*arrays, *outputs))

    def _bound_arrays(self) -> list[Array]:
        return [*[each.cell._array for each in self.held], *self.graph.constants.values()]

    def _copy(self, signature: Signature, array: Array) -> Array:
        copy = self._runtime.allocator(signature, row_major(signature.shape))()
        copy[...] = array
        return copy


def _strides(example: Array | None) -> tuple[int, ...] | None:
    return None if example is None else tuple([x // example.itemsize for x in example.strides])
