"""One trace of a jitted function as compiled code, and that code as it serves one call's sizes and objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shaped.core.cell import Cell
from shaped.core.scalar import TracedFloat
from shaped.core.traced_size import TracedSize
from shaped.core.value import AnyTensor, Record, Value
from shaped.graph.nodes import Node
from shaped.jitted.arguments import Arguments
from shaped.jitted.calls import TracedCall
from shaped.jitted.compiled import Compiled, Sized
from shaped.jitted.guards.checks import Guards
from shaped.jitted.sharing import Pattern
from shaped.jitted.varying import Measures
from shaped.transforms import trees


class _Instance(NamedTuple):
    """What a form is for particular objects. `pinned` are the cells whose values Python has read."""

    guards: Guards
    compiled: Compiled
    result: trees.Shape
    pinned: tuple[Cell | None, ...]


class Form:
    """Serves all calls whose sizes pass its guards, and whose objects have the structure that was traced."""

    def __init__(self, call: TracedCall) -> None:
        trace, inputs, returned, objects = call.trace, call.inputs, call.returned, call.arguments.objects
        results = [x.tensor if type(x) is TracedFloat else x for x in returned if _is_traced(x)]
        self.returned = [type(x) if _is_traced(x) or type(x) is TracedSize else x for x in returned]
        self.is_single = call.result is None and isinstance(returned[0], Value)
        self.is_flat = call.result == (tuple, None, (None,) * len(results)) and all(
            isinstance(x, Value) for x in returned
        )
        self.leaves = {x._record: at for at, x in enumerate(inputs) if x._record}
        self.shared = _shared_leaves(call.arguments.tensors, call.guards)
        positions = {x._data: at for at, x in enumerate(inputs)}
        self.pins: list[tuple[int | None, Node, bytes]] = [
            (positions.get(x), x, y) for x, y in trace.pinned.items()
        ]
        by_node = {node: cell for cell, node in trace.reads.values()}
        cells, pinned = tuple(by_node.values()), tuple(map(by_node.get, trace.pinned))
        self.symbols = call.symbols
        sizes: list[Any] = [*call.symbols.numbers, *[x for x in returned if type(x) is TracedSize]]
        compiled = Compiled(
            call.name, trace, inputs, call.symbols.strides, results, call.symbols.scope, sizes
        )
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._keep(objects, _Instance(call.guards, compiled, call.result, pinned))
        self._compiled, self._pattern = compiled.holding(None), None
        if objects and not compiled.may_run_users_code:
            pattern = Pattern(objects, call.reads, cells)
            self._pattern = pattern if pattern.is_sound else None
            self._holes = pattern.emptied((cells, trees.with_statics(call.result, lambda x: x), pinned))

    def _keep(self, objects: Sequence[object], instance: _Instance) -> _Instance:
        key = tuple(map(id, objects))
        result = trees.with_statics(instance.result, lambda x: trees.Borrowed(x) if id(x) in key else x)
        kept = self._instances[key] = instance._replace(result=result)
        return kept

    def forget(self, gone: int) -> bool:
        """Drop what is for the object with this id, and give whether the form can still serve any call."""
        for key in [each for each in list(self._instances) if gone in each]:
            self._instances.pop(key, None)
        return bool(self._pattern or self._instances)

    def first_variant(self, arguments: Arguments) -> Variant:
        """For the call that was traced."""
        sized = self._compiled.sized(self.symbols.values_in(self.symbols.measures) or ())
        assert not isinstance(sized, str), sized
        return Variant(self, self._instances[tuple(map(id, arguments.objects))], sized)

    def variant(self, arguments: Arguments, measures: Measures) -> Variant | str | None:
        """The variant for a call; or why there is none, unless the call is simply another one."""
        sized = self.symbols.values_in(measures)
        found = None if sized is None else self._compiled.sized(sized, measures)
        if found is None or isinstance(found, str):
            return found
        instance = self._instances.get(tuple(map(id, arguments.objects)))
        cause = instance and _stale_reason(instance)
        if (
            (instance is None or cause)
            and self._pattern
            and (match := self._pattern.match(arguments.objects))
        ):
            cells, result, pinned = match.filled(self._holes)
            guards = Guards(match.reads, arguments.objects)
            instance = self._keep(
                arguments.objects, _Instance(guards, self._compiled.holding(cells), result, pinned)
            )
            cause = _stale_reason(instance)
        if instance is None or cause:
            return cause
        variant = Variant(self, instance, found)
        return variant.stale_reason(arguments.tensors) or variant


def _stale_reason(instance: _Instance) -> str | None:
    return instance.guards.change() or instance.compiled.program.stale_reason()


class Variant:
    def __init__(self, form: Form, instance: _Instance, sized: Sized) -> None:
        self.form, self.is_single = form, form.is_single
        self.guards, compiled, self._result, self._pinned = instance
        self.compiled = compiled.at(sized)
        # The values of those that the function returns.
        self._sizes = sized.reported[len(form.symbols.numbers) :]
        # If this gives nothing true, there is no `stale_reason`.
        self.may_be_stale = (lambda: True) if form.pins or form.leaves else self.guards.may_be_stale

    def emptied(self) -> Variant:
        """One that holds none of the call's objects, and only serves for reports."""
        other = object.__new__(Variant)
        other.compiled = self.compiled.holding(None)
        return other

    def stale_reason(self, tensors: Sequence[AnyTensor]) -> str | None:
        """Why this variant does not fit a call with the right signatures, if it does not."""
        if change := self.guards.change():
            return change
        if self.form.leaves and _shared_leaves(tensors, self.guards) != self.form.shared:
            return "an argument is also a variable that the function reads"
        for (position, node, value), cell in zip(self.form.pins, self._pinned, strict=True):
            array = cell._lend() if position is None and cell is not None else tensors[position or 0]._data
            if node.signature.device.download(array).tobytes() != value:
                return "a float changed whose value Python reads"
        return None

    def result(self, tensors: Sequence[AnyTensor], outputs: list[AnyTensor]) -> Any:
        """What the function returns, from the compiled outputs."""
        if self.form.is_flat:
            return tuple(outputs)
        remaining, sizes, arguments = iter(outputs), iter(self._sizes), self.form.leaves

        def leaf(kind: Any) -> Any:
            if kind is TracedSize or not isinstance(kind, type):
                return next(sizes) if kind is TracedSize else kind
            return next(remaining).item() if kind is TracedFloat else next(remaining)

        def leaf_of(record: Record) -> Record:
            return tensors[arguments[record]]._record or record if record in arguments else record

        return trees.unflatten(self._result, map(leaf, self.form.returned), leaf_of)


def _shared_leaves(tensors: Sequence[AnyTensor], guards: Guards) -> list[Record | None]:
    """The arguments' leaves that the function can also reach by other ways."""
    return [x._record if x._record in guards.records else None for x in tensors]


def _is_traced(leaf: object) -> bool:
    return type(leaf) is TracedFloat or isinstance(leaf, Value)
