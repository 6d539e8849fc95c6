"""A compiled graph, bound to the cells that it reads and updates."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from threading import get_ident
from typing import Any, NamedTuple, NoReturn, cast

from shaped.compiler.artifact import Role, Source
from shaped.core import cell as cells
from shaped.core import claims, size_scope, threads
from shaped.core.cell import Cell
from shaped.core.claims import Footprint, queued, running
from shaped.core.device import CPU, Array
from shaped.core.modes import no_compile
from shaped.core.signature import Signature, signature
from shaped.core.size_formulas import formulas_of, formulas_source
from shaped.core.size_scope import SizeScope
from shaped.core.sizes import polynomial_of
from shaped.core.traced_size import TracedSize
from shaped.core.value import AnyTensor, Record, wrap
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Graph, Node
from shaped.graph.resizing import pin_parameters, with_sizes
from shaped.jitted.dynamic import Renaming
from shaped.jitted.varying import Sizes
from shaped.runtime.cpu.arrays import row_major
from shaped.runtime.cpu.packed import has_other_copy
from shaped.runtime.interface import Executable, Launch, Layout, Outcome, Timing, runtime_of
from shaped.shapes.polynomials import of_atom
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


class Sizing(NamedTuple):
    """A program's outputs and memory for some values of its dynamic sizes."""

    layout: Layout
    signatures: list[Signature]
    allocators: list[Callable[[], Array]]


class Program:
    """The graph's inputs have `strides`, and its state is that of `used`.

    Its dynamic sizes are those of `scope`, to which it may add guards. `variables` are the ones that it takes.
    """

    def __init__(
        self, graph: Graph, used: Sequence[Cell], strides: Sequence[Sizes], scope: SizeScope
    ) -> None:
        pairs = zip(used, graph.state, strict=True)
        self.trains = any(node in graph.updates and cell._record for cell, node in pairs)
        # Whether each run is to give the values that the cells had before it.
        self.lends = False
        devices = [node.signature.device for node in (*graph.nodes, *graph.sources)]
        self._runtime = runtime_of(next((device for device in devices if device is not CPU), CPU))
        if not self._runtime.HAS_DYNAMIC_SIZES:
            for variable in scope.inputs:
                int(TracedSize.of(scope, of_atom(variable)))
        self.graph, renaming = prepared(graph, self._runtime.HAS_LOOPS), Renaming(scope)
        if scope.inputs:
            pin_parameters(self.graph)
            self.graph, strides = renaming((self.graph, tuple(strides)))
        self.variables, self._scope = list(renaming.variables), renaming.scope
        # Packing a constant once pays only if no optimizer changes it between calls.
        steady: Role = "input" if self.trains else "constant"
        sources = [
            *[Source("input", each) for each in strides],
            *[Source("state" if node in graph.updates else steady) for node in graph.state],
            *[Source("constant", strides_of(each)) for each in graph.constants.values()],
        ]
        self._threads = threads.get_num_threads()
        self.executable = self._built(sources, [each._array for each in used])
        self._shapes = _shapes_of(self.graph.outputs, self._scope)
        self.fixed = None if self.variables else cast(Sizing, self.sizing(()))
        self._allocators = self.fixed.allocators if self.fixed else []
        self._hold(used)

    def _built(self, wanted: list[Source], state: Sequence[Array]) -> Executable:
        """A weight that another program keeps in another layout is packed as it is used."""
        executable = self._runtime.build(self.graph, wanted, self._scope)
        bound, sources = [*state, *self.graph.constants.values()], list(wanted)
        for position, layouts in executable.packs.items():
            if has_other_copy(bound[position], layouts):
                at = len(self.graph.inputs) + position
                sources[at] = sources[at]._replace(role="input")
        if sources == wanted:
            return executable
        return self._runtime.build(self.graph, sources, self._scope)

    def _hold(self, used: Sequence[Cell]) -> None:
        pairs = zip(used, self.graph.state, strict=False)
        self.held = [
            Held(cell, node.signature, cell._record, node in self.graph.updates) for cell, node in pairs
        ]
        ids = [frozenset(id(x.cell) for x in self.held if x.written is flag) for flag in (False, True)]
        self._footprint = Footprint(*ids)
        # While the clock shows what it did when the binding was last checked, the binding stands.
        self._clock = cells.latest if self.held else threads.version
        self._checked: object = None
        self._binding = _UNBOUND

    def holding(self, used: Sequence[Cell]) -> Program:
        """The same code for other cells of the same types. With none, it only serves to make more."""
        other = copy.copy(self)
        other._hold(used)
        return other

    def sizing(self, inputs: Sequence[int]) -> Sizing | str:
        """For these values of the `variables`; or else the guard that they fail, in words."""
        layout = self.executable.layout(inputs)
        if isinstance(layout, str):
            return layout
        signatures = self._shapes(inputs)
        return Sizing(layout, signatures, [*map(self._runtime.allocator, signatures, layout.output_strides)])

    def stale_reason(self) -> str | None:
        """Why it can no longer run, if it cannot."""
        if self._threads != threads.get_num_threads():
            return "the number of threads changed"
        return None if self.fits() else "a parameter was frozen or converted"

    def run(
        self, arrays: Sequence[Array], outputs: list[Array], sizing: Sizing | None
    ) -> Sequence[AnyTensor] | None:
        """Append the results' arrays to `outputs`, and give the cells' earlier values if it `lends` them.

        None means that it has a `stale_reason`. It needs a `sizing` only if it has `variables`.
        """
        # A small step spends much of its time here, so this is `claims.Claiming` written out.
        for allocate in sizing.allocators if sizing else self._allocators:
            outputs.append(allocate())
        claim = (self._footprint, get_ident())
        try:
            running.append(claim)
            if len(running) > 1 or queued:
                claims.wait_for_turn(claim)
            if self._checked is self._clock[0] or self._is_bound():
                launch, _, _, values = self._binding
                outcome = launch(sizing.layout, *arrays, *outputs) if sizing else launch(*arrays, *outputs)
                if outcome:
                    self._settle(outcome, arrays, outputs, sizing)
                return values
        finally:
            running.remove(claim)
            if queued:
                claims.wake()
        return self._run_anew(arrays, outputs, sizing)

    def _versions(self) -> list[object]:
        return [cell._use if written else cell._version for cell, _, _, written in self.held]

    def _is_bound(self) -> bool:
        now, binding = self._clock[0], self._binding
        if binding.threads is not threads.version[0] or binding.versions != self._versions():
            return False
        self._checked = now
        return True

    def _run_anew(
        self, arrays: Sequence[Array], outputs: list[Array], sizing: Sizing | None
    ) -> Sequence[AnyTensor] | None:
        version = threads.version[0]
        if self._threads != threads.get_num_threads():
            return None
        # A cell that is only read may need another array, which must not be changed under other readers.
        read, checked = [each for each in self.held if not each.written], []
        for cell, own, _, _ in read:
            checked.append(cell._version)
            if not self._runtime.is_ready(cell._array, False):
                with claims.writing([cell]):
                    if cell._signature is own:
                        cell._hold(self._copy(own, cell._array))
                    checked[-1] = cell._version
        with claims.Claiming(self._footprint):
            if not self.fits():
                return None
            if checked == [each.cell._version for each in read]:
                return self._bind_and_run(version, arrays, outputs, sizing)
        return self._run_anew(arrays, outputs, sizing)

    def _bind_and_run(
        self,
        version: object,
        arrays: Sequence[Array],
        outputs: list[Array],
        sizing: Sizing | None,
    ) -> Sequence[AnyTensor]:
        binding = self._bind(version)
        # Values that are lent and then replaced serve one call.
        is_lasting = not (self.lends and self._footprint.writes)
        self._binding, self._checked = binding if is_lasting else _UNBOUND, None
        if outcome := binding.launch(*([sizing.layout] if sizing else []), *arrays, *outputs):
            self._settle(outcome, arrays, outputs, sizing)
        return binding.values

    def _settle(
        self, outcome: Outcome, arrays: Sequence[Array], outputs: list[Array], sizing: Sizing | None
    ) -> None:
        if not isinstance(outcome, tuple):
            self._raise_fault(arrays, sizing)
        outputs[:] = outcome[len(arrays) : len(arrays) + len(outputs)]

    def fits(self) -> bool:
        is_bound = len(self.held) == len(self.graph.state)
        return is_bound and all(
            x.cell._signature is x.signature and x.cell._record is x.record for x in self.held
        )

    def _bind(self, version: object) -> _Binding:
        if self._footprint.writes:  # The values that it lends refer to the arrays.
            self._binding, self._checked = _UNBOUND, None
        # These make the next loop copy the arrays that are about to be updated.
        earlier = {id(x.cell): x.cell._array for x in self.held if x.written and self.lends}
        versions = []
        for cell, own, _, written in self.held:
            use = cell._use
            # An array is updated in place only while its cell alone refers to it.
            if written and (
                sys.getrefcount(cell._array) > 2 or not self._runtime.is_ready(cell._array, True)
            ):
                cell._hold(self._copy(own, cell._array))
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

    def _raise_fault(self, arrays: Sequence[Array], sizing: Sizing | None) -> NoReturn:
        """Run the checks with the eager kernels, which raise the error that eager code would."""
        given = [*arrays, *[each.cell._lend() for each in self.held], *self.graph.constants.values()]
        values = dict(zip(self._scope.inputs, sizing.layout.inputs if sizing else (), strict=True))
        graph = with_sizes(self.graph, lambda size: size_scope.evaluate(size.polynomial, values))
        with no_compile():
            evaluate(graph.checks, dict(zip(graph.sources, given, strict=True)))
        raise ArithmeticError(
            "a check failed in compiled code that eager code passes, after rounding differently"
        )

    def layout(self, sizing: Sizing | None) -> Layout:
        return sizing.layout if sizing else cast(Layout, self.executable.layout(()))

    def profile(self, arrays: Sequence[Array], sizing: Sizing | None) -> list[Timing]:
        """Time the kernels on copies of the cells."""
        with claims.reading([each.cell for each in self.held]):
            bound = [self._copy(each.signature, each.cell._array) for each in self.held]
        outputs = [allocate() for allocate in (sizing.allocators if sizing else self._allocators)]
        return self.executable.profile(
            self.layout(sizing), [*bound, *self.graph.constants.values()], (*arrays, *outputs)
        )

    def _bound_arrays(self) -> list[Array]:
        return [*[each.cell._array for each in self.held], *self.graph.constants.values()]

    def _copy(self, like: Signature, array: Array) -> Array:
        made = self._runtime.allocator(like, row_major(like.shape))()
        made[...] = array
        return made


def strides_of(array: Array) -> Sizes:
    return tuple([x // array.itemsize for x in array.strides])


def _shapes_of(outputs: Sequence[Node], scope: SizeScope) -> Callable[[Sequence[int]], list[Signature]]:
    """From the values of the scope's inputs to the outputs' signatures."""
    types = [node.signature for node in outputs]
    if not scope.inputs:
        return lambda _: types
    dims = [polynomial_of(size) for each in types for size in each.shape]
    formulas: Any = formulas_of(formulas_source(scope.fresh(), dims))
    ends = [*accumulate([len(each.shape) for each in types])]

    def signatures(inputs: Sequence[int]) -> list[Signature]:
        found = formulas(inputs)
        return [
            signature(x.dtype, found[end - len(x.shape) : end], x.device)
            for x, end in zip(types, ends, strict=True)
        ]

    return signatures
