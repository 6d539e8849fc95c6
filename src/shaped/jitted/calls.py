"""One call of a jitted function, run on stand-ins for its tensors."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from enum import Enum
from operator import is_
from typing import Any

from shaped.core.cell import assign_together
from shaped.core.device import Device
from shaped.core.modes import setting, tracer
from shaped.core.op import Rule
from shaped.core.scalar import TracedFloat
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import GradientError, TraceError
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Node
from shaped.graph.tracing import Trace
from shaped.jitted.compiled import stand_in
from shaped.jitted.guards.checks import Guards
from shaped.jitted.guards.places import PLAIN
from shaped.jitted.guards.watch import Watch
from shaped.tensors import Tensor
from shaped.transforms import trees


class _Outside(Rule):
    def pull_back(self, *_: Any) -> Any:
        raise GradientError(
            "cannot call backward inside jit through an argument that was computed from parameters "
            "outside it: compute it inside the function, or detach it"
        )


_OUTSIDE = _Outside("argument")


class TracedCall:
    """`tensors` are the call's tensors and floats, all as tensors.

    `effect` says what the call did that compiled code could not do again, if it did anything such.
    """

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, tensors: Sequence[AnyTensor]
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.tensors = tensors
        watch = Watch()
        statics = self._run(watch, function, args, kwargs)
        self.guards = Guards(watch, self.trace.reads)
        known = {id(each) for each in statics}
        self.effect = self.guards.effect
        for each in trees.statics(self.result):
            is_constant = isinstance(each, (*PLAIN, type, Enum, frozenset, Device))
            if not (self.effect or is_constant or id(each) in known or self.guards.reach(each)):
                self.effect = f"it returns a new {type(each).__name__}"

    def _run(self, watch: Watch, function: Callable[..., Any], args: Any, kwargs: Any) -> list[object]:
        """Trace the call, and give the arguments that are passed as they are."""
        leaves: list[Any] = []
        call = trees.flatten((args, kwargs), leaves)
        self.trace = trace = Trace()
        self.inputs = [
            stand_in(trace, x, x._record and (Record(_OUTSIDE) if x._record.op else x._record))
            for x in self.tensors
        ]
        given = [
            x if isinstance(leaf, Value) else trace.as_float(x._data)
            for leaf, x in zip(leaves, self.inputs, strict=True)
        ]
        args, kwargs = trees.unflatten(call, iter(given))
        self.returned: list[Any] = []
        with setting(tracer, trace):
            result = watch.run(function, args, kwargs)
            self.result = trees.flatten(result, self.returned, trees.RESULTS, watch.taken_apart)
            self.returned = [x._snapshot() if isinstance(x, Value) else x for x in self.returned]
        afterwards: list[Any] = []
        if trees.flatten((args, kwargs), afterwards) != call or not all(map(is_, afterwards, given)):
            raise TraceError(
                f"cannot jit {self.name}: it changes a list, dict or dataclass that it is given; "
                "return a new one"
            )
        return list(trees.statics(call))

    def finish_eagerly(self) -> Any:
        """The function's result. Every traced tensor that is still alive, wherever it is kept, gets values."""
        trace = self.trace
        alive = [
            x for x in gc.get_objects() if type(x) is Tensor and _is_of(trace, getattr(x, "_data", None))
        ]
        needed = [*[x._data for x in alive], *[node for _, node in trace.writes.values()], *trace.checks]
        arrays = dict(zip(needed, evaluate(needed, trace.examples), strict=True))
        records = {traced._record: x._record for traced, x in zip(self.inputs, self.tensors, strict=True)}
        for x in alive:
            x._data, x._record = arrays[x._data], records.get(x._record, x._record)
        assign_together([(cell, wrap(arrays[node], node.signature)) for cell, node in trace.writes.values()])
        trace.close()
        return trees.unflatten(self.result, (x.value if type(x) is TracedFloat else x for x in self.returned))


def _is_of(trace: Trace, data: object) -> bool:
    return isinstance(data, Node) and data in trace.nodes
