"""Runs large eager calls of `@fused` library functions as compiled code."""

from collections.abc import Callable
from typing import Any

from shaped.compiler.compiled import Compiled, stand_in
from shaped.compiler.tracing import Trace
from shaped.core import cell
from shaped.core.modes import recording, setting, tracer
from shaped.core.op import on_kernel_change
from shaped.core.value import AnyTensor, Record, Value

MOST_PROGRAMS = 512

_programs: dict[object, Compiled] = {}
on_kernel_change.append(_programs.clear)


def run_natively(function: Callable[..., AnyTensor], args: tuple[Any, ...]) -> AnyTensor:
    tensors = [each._snapshot() for each in args if isinstance(each, Value)]
    arrays, tracked = [each._data for each in tensors], recording.get()
    key = (
        function,
        *[each._signature if isinstance(each, Value) else each for each in args],
        *[(each._data.strides, tracked and each._record is not None) for each in tensors],
    )
    with cell.lock:
        compiled = _programs.pop(key, None) or _compile(function, args, tensors, tracked)
        _programs[key] = compiled
        if len(_programs) > MOST_PROGRAMS:
            del _programs[next(iter(_programs))]
    results = compiled(tensors, arrays)
    assert results is not None
    return results[0]


def _compile(
    function: Callable[..., AnyTensor], args: tuple[Any, ...], tensors: list[AnyTensor], tracked: bool
) -> Compiled:
    trace = Trace()
    inputs = [stand_in(trace, each, Record() if tracked and each._record else None) for each in tensors]
    remaining = iter(inputs)
    with setting(tracer, trace):
        result = function(*[next(remaining) if isinstance(each, Value) else each for each in args])
    return Compiled(function.__name__.lstrip("_"), trace, inputs, [each._data for each in tensors], [result])
