"""Runs large eager calls of primitives and `@fused` library functions as compiled code.

Sizes are arguments of the kernel. Only the dims of parameters, and very small ones, are constants until they vary.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shaped.core import cell
from shaped.core.device import CPU
from shaped.core.modes import recording, setting, tracer
from shaped.core.op import on_kernel_change
from shaped.core.spans import counted
from shaped.core.value import AnyTensor, Record, Value
from shaped.graph.tracing import Trace
from shaped.jitted.compiled import Compiled, stand_in
from shaped.jitted.varying import HEADROOM, LEAST_TYPICAL, Measures, Sizes, Symbols, greatest, varied

MOST_PROGRAMS, MOST_CALLS = 1024, 4096
# Past this many programs for one function, even the sizes of parameters are taken to vary.
CROWDED = 32
# Smaller numbers are likely to be axes, strides, channels or heads.
LEAST_SIZE = 8

_calls: dict[object, Compiled] = {}
_programs: dict[object, list[tuple[Symbols, Compiled]]] = {}
on_kernel_change.extend([_calls.clear, _programs.clear])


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
    compiled = _calls.get(key)
    while compiled is None or (results := compiled.run(tensors, arrays)) is None:
        if len(_calls) >= MOST_CALLS:
            _calls.clear()
        compiled = _calls[key] = _found(function, args, tensors, tracked)
    return results


def _found(
    function: Callable[..., Any], args: tuple[Any, ...], tensors: list[AnyTensor], tracked: bool
) -> Compiled:
    ints: list[int] = []

    def noted(size: int) -> object:
        ints.append(size)
        return int

    def general(value: Any) -> object:
        if isinstance(value, Value):
            own = value._signature
            return own.dtype, len(own.shape), own.device, tracked and value._record is not None
        return _with_ints(value, noted, lambda *parts: (range, *parts))

    family, measures = (function, *map(general, args)), Measures.of([x._data for x in tensors], ints)
    known = [each for each in _programs.get(family, ()) if not each[1].program.stale_reason()]
    # The oldest that fits, so that equal calls give equal bits.
    for symbols, compiled in known:
        if sized := _sized(symbols, compiled, measures):
            return sized
    is_generic = all(x._signature.device is CPU for x in tensors)
    labels = _labels(measures, [each.measures.numbers for each, _ in known]) if is_generic else {}
    symbols = Symbols(measures, labels, greatest([measures.numbers]), is_bounded=True)
    try:
        compiled = _compile(function, args, tensors, tracked, symbols)
    except Exception:
        if not symbols.is_dynamic:
            raise
        # With plain ints the function either works, or raises in its usual words.
        symbols = Symbols(measures, {}, measures.numbers, is_bounded=True)
        compiled = _compile(function, args, tensors, tracked, symbols)
    _programs[family] = [*known, (symbols, compiled)]
    _forget_oldest()
    sized = _sized(symbols, compiled, measures)
    assert sized is not None
    return sized


def _forget_oldest() -> None:
    families = list(_programs.items())
    for family, programs in families[: sum(len(each) for _, each in families) > MOST_PROGRAMS]:
        _calls.clear()
        _programs[family] = programs[1:]
        if len(programs) < 2:
            _programs.pop(family, None)


def _sized(symbols: Symbols, compiled: Compiled, measures: Measures) -> Compiled | None:
    values = symbols.values_in(measures)
    if values is None:
        return None
    # Tiles and tasks that were planned for far larger sizes suit these no better than those for far smaller.
    for value, first in zip(values, symbols.first_values, strict=True):
        if first > HEADROOM * value and first > HEADROOM * LEAST_TYPICAL:
            return None
    found = compiled.sized(values, measures)
    return None if isinstance(found, str) else compiled.at(found)


def _labels(measures: Measures, earlier: Sequence[Sizes]) -> dict[int, int]:
    """The positions of the numbers that are to be arguments of the kernel. Each has a variable of its own."""
    numbers = measures.numbers

    def differences(other: Sizes) -> list[tuple[int, int]]:
        return [x for x in zip(other[: measures.first_stride], numbers, strict=False) if x[0] != x[1]]

    # Shapes that differ in the sizes of parameters belong to different layers.
    alike = [
        other
        for other in reversed(earlier)
        if differences(other)
        if len(earlier) >= CROWDED or not any(map(cell.sizes.issuperset, differences(other)))
    ]
    moved = varied([numbers, min(alike, key=lambda other: len(differences(other)), default=numbers)])
    return {
        at: at
        for at, number in enumerate(map(abs, numbers))
        if at in moved or (number >= LEAST_SIZE and number not in cell.sizes)
    }


def _with_ints(value: Any, convert: Callable[[int], Any], positions: Callable[..., Any]) -> Any:
    """An argument with each int converted that may be a size."""
    if type(value) is range:
        return positions(*_with_ints((value.start, len(value)), convert, positions), value.step)
    if isinstance(value, tuple):
        items = [_with_ints(each, convert, positions) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return convert(value) if type(value) is int and value >= LEAST_SIZE else value


def _compile(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    tensors: list[AnyTensor],
    tracked: bool,
    symbols: Symbols,
) -> Compiled:
    trace = Trace()
    inputs = [
        stand_in(trace, x, Record() if tracked and x._record else None, shape)
        for x, shape in zip(tensors, symbols.shapes, strict=True)
    ]
    remaining, ints = iter(inputs), iter(symbols.ints)
    given = [
        next(remaining) if isinstance(x, Value) else _with_ints(x, lambda _: next(ints), counted)
        for x in args
    ]
    with setting(tracer, trace):
        result = function(*given)
    results = result if isinstance(result, list) else [result]
    name = function.__name__.lstrip("_")
    return Compiled(name, trace, inputs, symbols.strides, results, symbols.scope, symbols.numbers)
