"""One call of a jitted function, run on stand-ins for its tensors."""

from __future__ import annotations

import gc
from collections.abc import Callable
from enum import Enum
from typing import Any
from weakref import ref

from shaped.core.cell import assign_together
from shaped.core.device import Device
from shaped.core.modes import setting, tracer
from shaped.core.op import Rule
from shaped.core.scalar import TracedFloat
from shaped.core.size_scope import SizeScope
from shaped.core.traced_size import TracedSize
from shaped.core.value import Record, Value, wrap
from shaped.errors import GradientError, TraceError
from shaped.graph.interpreter import evaluate
from shaped.graph.nodes import Node
from shaped.graph.resizing import with_sizes
from shaped.graph.tracing import Trace
from shaped.jitted.arguments import LEAVES, Arguments
from shaped.jitted.compiled import stand_in
from shaped.jitted.guards.checks import Guards, surviving_reads
from shaped.jitted.guards.places import PLAIN
from shaped.jitted.guards.reading import own_attributes
from shaped.jitted.guards.watch import Watch
from shaped.jitted.varying import Symbols
from shaped.tensors import Tensor
from shaped.transforms import trees


class _Outside(Rule):
    def pull_back(self, *_: Any) -> Any:
        raise GradientError(
            "cannot call backward inside jit through an argument that was computed from parameters "
            "outside it: compute it inside the function, or detach it"
        )


_OUTSIDE = _Outside("argument")
_GIVEN = LEAVES._replace(holds=lambda kind: kind is TracedSize or LEAVES.holds(kind))


def _is_same(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) is int and first == second)


class TracedCall:
    """`symbols` stand for the sizes and ints among the arguments.

    `effect` says what the call did that compiled code could not do again, if it did anything such.
    """

    def __init__(self, function: Callable[..., Any], arguments: Arguments, symbols: Symbols) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.arguments, self.symbols = arguments, symbols
        watch = Watch()
        self._run(watch, function)
        self._made = watch.tensors
        self.effect, self.reads = surviving_reads(watch, self.trace.reads)
        self.guards = Guards(self.reads, arguments.objects)
        known = {id(each) for each in arguments.statics()}
        for each in trees.statics(self.result):
            is_constant = isinstance(each, (*PLAIN, type, Enum, frozenset, Device))
            if not (self.effect or is_constant or id(each) in known or self.guards.reach(each)):
                self.effect = f"it returns a new {type(each).__name__}"

    def _run(self, watch: Watch, function: Callable[..., Any]) -> None:
        self.trace = trace = Trace()
        self.inputs = [
            stand_in(trace, x, x._record and (Record(_OUTSIDE) if x._record.op else x._record), shape)
            for x, shape in zip(self.arguments.tensors, self.symbols.shapes, strict=True)
        ]
        leaves = [x for x in self.arguments.leaves if trees.ARGUMENTS.holds(type(x))]
        given = [
            x if isinstance(leaf, Value) else trace.as_float(x._data)
            for leaf, x in zip(leaves, self.inputs, strict=True)
        ]
        watch.tensors += [ref(x.tensor) for x in given if type(x) is TracedFloat]
        args, kwargs = self.arguments.rebuilt(iter(given), iter(self.symbols.ints))
        before: list[Any] = []
        call = trees.flatten((args, kwargs), before, _GIVEN)
        self.returned: list[Any] = []
        with setting(tracer, trace):
            result = watch.run(function, args, kwargs)
            self.result = trees.flatten(result, self.returned, trees.RESULTS, watch.taken_apart)
            self.returned = [x._snapshot() if isinstance(x, Value) else x for x in self.returned]
        afterwards: list[Any] = []
        if trees.flatten((args, kwargs), afterwards, _GIVEN) != call or not all(
            map(_is_same, afterwards, before)
        ):
            raise TraceError(
                f"cannot jit {self.name}: it changes a list, dict or dataclass that it is given; "
                "return a new one"
            )

    def finish_eagerly(self) -> Any:
        """The function's result. Every traced tensor that is still alive, wherever it is kept, gets values."""
        trace = self.trace
        self.symbols.scope.close()
        made = [*[each() for each in self._made], *self.inputs, *self.returned]
        traced = {id(x): x for x in made if type(x) is Tensor and _is_of(trace, getattr(x, "_data", None))}
        alive = list(traced.values())
        needed = [*[x._data for x in alive], *[node for _, node in trace.writes.values()], *trace.checks]
        arrays = dict(zip(needed, evaluate(needed, trace.examples), strict=True))
        records = {own._record: x._record for own, x in zip(self.inputs, self.arguments.tensors, strict=True)}
        for x in alive:
            x._data, x._record = arrays[x._data], records.get(x._record, x._record)
            x._signature = with_sizes(x._signature, int)
        _replace_with_ints(self.symbols.scope)
        assign_together([(cell, wrap(arrays[node], node.signature)) for cell, node in trace.writes.values()])
        trace.close()
        return trees.unflatten(
            self.result, (x.value if type(x) in (TracedFloat, TracedSize) else x for x in self.returned)
        )


def _replace_with_ints(scope: SizeScope) -> None:
    """In the lists, dicts and objects where the call has left dynamic sizes. Elsewhere they only act as ints."""

    def plain(value: Any) -> Any:
        return value.value if type(value) is TracedSize and value.scope is scope else value

    sizes = tuple(scope.interned.values())
    for holder in gc.get_referrers(*sizes) if sizes else ():
        entries = (
            holder
            if type(holder) is dict
            else None
            if isinstance(holder, tuple | list)
            else own_attributes(holder)
        )
        if type(holder) is list:
            holder[:] = map(plain, holder)
        elif entries and entries is not scope.interned and entries is not scope.results:
            for key, value in list(entries.items()):
                if plain(value) is not value:
                    entries[key] = plain(value)


def _is_of(trace: Trace, data: object) -> bool:
    return isinstance(data, Node) and data in trace.nodes
