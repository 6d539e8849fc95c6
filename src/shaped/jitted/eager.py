"""Runs large eager calls of `@fused` library functions as compiled code."""

from collections.abc import Callable
from typing import Any

from shaped.core.modes import recording, setting, tracer
from shaped.core.op import on_kernel_change
from shaped.core.value import AnyTensor, Record, Value
from shaped.graph.tracing import Trace
from shaped.jitted.compiled import Compiled, stand_in

MOST_PROGRAMS = 512

_programs: dict[object, Compiled] = {}
on_kernel_change.append(_programs.clear)


def run_natively(function: Callable[..., Any], args: tuple[Any, ...]) -> list[AnyTensor]:
    tensors, arrays, tracked = [], [], recording.get()
    parts: list[object] = [function]
    for each in args:
        if isinstance(each, Value):
            tensors.append(each := each._snapshot())
            arrays.append(array := each._data)
            parts += (each._signature, array.strides, tracked and each._record is not None)
        else:
            parts.append(each)
    key = tuple(parts)
    compiled = _programs.get(key)
    if compiled is None:
        for oldest in list(_programs)[: 1 - MOST_PROGRAMS] if len(_programs) >= MOST_PROGRAMS else ():
            _programs.pop(oldest, None)
        compiled = _programs[key] = _compile(function, args, tensors, tracked)
    results = compiled.run(tensors, arrays)
    assert results is not None
    return results


def _compile(
    function: Callable[..., Any], args: tuple[Any, ...], tensors: list[AnyTensor], tracked: bool
) -> Compiled:
    trace = Trace()
    inputs = [stand_in(trace, each, Record() if tracked and each._record else None) for each in tensors]
    remaining = iter(inputs)
    with setting(tracer, trace):
        result = function(*[next(remaining) if isinstance(each, Value) else each for each in args])
    results = result if isinstance(result, list) else [result]
    return Compiled(function.__name__.lstrip("_"), trace, inputs, [each._data for each in tensors], results)
