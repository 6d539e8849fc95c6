"""One compiled form of a jitted function, and the conditions under which it still stands for the function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shaped.core.scalar import TracedFloat
from shaped.core.value import AnyTensor, Record, Value
from shaped.jitted.calls import TracedCall
from shaped.jitted.compiled import Compiled
from shaped.transforms import trees


class Variant:
    def __init__(self, call: TracedCall) -> None:
        self.guards, self._result = call.guards, call.result
        trace, tensors, inputs, returned = call.trace, call.tensors, call.inputs, call.returned
        results = [x.tensor if type(x) is TracedFloat else x for x in returned if _is_traced(x)]
        self._returned = [type(x) if _is_traced(x) else x for x in returned]
        self.is_single = self._result is None and isinstance(returned[0], Value)
        self._is_flat = self._result == (tuple, None, (None,) * len(results)) and all(
            isinstance(x, Value) for x in returned
        )
        self._arguments = {x._record: at for at, x in enumerate(inputs) if x._record}
        self._shared = self._shared_leaves(tensors)
        positions = {x._data: at for at, x in enumerate(inputs)}
        cells = {node: cell for cell, node in trace.reads.values()}
        self._pins = [
            (positions.get(node), cells.get(node), node, value) for node, value in trace.pinned.items()
        ]
        # If this gives nothing true, there is no `stale_reason`.
        self.may_be_stale = (lambda: True) if self._pins or self._arguments else self.guards.may_be_stale
        self.compiled = Compiled(call.name, trace, inputs, [x._data for x in tensors], results)

    def _shared_leaves(self, tensors: Sequence[AnyTensor]) -> list[Record | None]:
        """The arguments' leaves that the function can also reach by other ways."""
        return [x._record if x._record in self.guards.records else None for x in tensors]

    def stale_reason(self, tensors: Sequence[AnyTensor]) -> str | None:
        """Why this variant does not fit a call with the right signatures, if it does not."""
        if change := self.guards.change():
            return change
        if self._arguments and self._shared_leaves(tensors) != self._shared:
            return "an argument is also a variable that the function reads"
        for position, cell, node, value in self._pins:
            array = cell._lend() if position is None and cell is not None else tensors[position or 0]._data
            if node.signature.device.download(array).tobytes() != value:
                return "a float changed whose value Python reads"
        return None

    def result(self, tensors: Sequence[AnyTensor], outputs: list[AnyTensor]) -> Any:
        """What the function returns, from the compiled outputs."""
        if self._is_flat:
            return tuple(outputs)
        remaining = iter(outputs)
        leaves = (
            kind
            if not isinstance(kind, type)
            else next(remaining).item()
            if kind is TracedFloat
            else next(remaining)
            for kind in self._returned
        )

        def leaf_of(record: Record) -> Record:
            return tensors[self._arguments[record]]._record or record if record in self._arguments else record

        return trees.unflatten(self._result, leaves, leaf_of)


def _is_traced(leaf: object) -> bool:
    return type(leaf) is TracedFloat or isinstance(leaf, Value)
