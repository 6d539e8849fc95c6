"""Remembers what each rule gave. Layers repeat, loops take several turns, and an edit changes few of the calls."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple, TypeAlias

from shaped.analysis import arguments
from shaped.analysis.machine import Machine
from shaped.analysis.probing import parts, probe, rebuilt
from shaped.analysis.values import Items, Mutable, Real, Run, StaticTensor, Unknown, Value, is_constant
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import DYNAMIC, Symbolic, Undecided, assumed
from shaped.shapes.dtype_solving import DTypeVariable
from shaped.shapes.reshape_order import AxisSize
from shaped.shapes.solving import UNKNOWN_RANK, Variadic

Rule: TypeAlias = Callable[..., Any]
Axes: TypeAlias = dict[int, tuple[int, AxisSize]]
"""Each `AxisSize` among some arguments, by its identity, with its number in the order of their appearance."""

MOST_REMEMBERED: Final = 8192
_TRIAL_STEPS = 100


class Outcome(NamedTuple):
    """A rule's result, or else its `error`. It is `proved` if every size was known and none was assumed equal."""

    result: Value
    error: Exception | None
    proved: bool


_remembered: dict[object, tuple[Outcome, Axes, bool]] = {}


def outcome(m: Machine, rule: Rule, values: Items, keywords: Sequence[str] = ()) -> Outcome:
    """Run a rule on values without choices or state, the last of which are given as `keywords`."""
    axes: Axes = {}
    key = (rule, *keywords, _key(values, axes))
    if (known := _remembered.get(key)) is None:
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        found, unranked = _run(rule, values, keywords)
        known = _remembered[key] = found, axes, unranked
    found, earlier, unranked = known
    # An unknown rank takes many trials. The budget must not depend on what another check has left here.
    if unranked and key not in m.cache:
        m.cache[key] = True
        m.steps += _TRIAL_STEPS
    if axes and earlier is not axes:
        renamed = {old: size for old, (_, size) in zip(earlier, axes.values(), strict=True)}
        return Outcome(_with_axes(found.result, renamed), found.error, found.proved)
    return found


def is_lost(part: Value) -> bool:
    return part is DYNAMIC or part is UNKNOWN_RANK


def _run(rule: Rule, values: Items, keywords: Sequence[str]) -> tuple[Outcome, bool]:
    count, pairs, unranked = len(values) - len(keywords), list[object](), False
    token = assumed.set(pairs)
    try:
        args, kwargs = arguments.fitted(
            rule, values[:count], dict(zip(keywords, values[count:], strict=True))
        )
        unranked = any(part is UNKNOWN_RANK for part in parts([*args, *kwargs.values()]))
        result, error = probe(rule, args, kwargs), None
    except (ShapeError, DTypeError, Undecided) as raised:
        result, error = None, type(raised)(*raised.args)  # A copy holds no frames.
    finally:
        assumed.reset(token)
    return Outcome(result, error, not pairs and not any(map(is_lost, parts([values, result])))), unranked


def _key(value: Value, axes: Axes) -> object:
    """Equal for two values that no rule can tell apart. It keeps none of the checked program's objects alive."""
    kind = type(value)
    if kind is int or kind is Symbolic or kind is Variadic or kind is DTypeVariable:
        return value
    if kind is StaticTensor:
        if AxisSize not in map(type, value.shape):
            return kind, value.dtype, value.shape
        return kind, value.dtype, _key(value.shape, axes)
    if kind is tuple or kind is list:
        return kind, *[_key(each, axes) for each in value]
    if kind is AxisSize:
        return kind, int(value), axes.setdefault(id(value), (len(axes), value))[0]
    if kind is slice:
        return kind, _key((value.start, value.stop, value.step), axes)
    if kind is Run:
        return kind, _key((value.item, value.count), axes)
    if isinstance(value, Unknown):
        return kind, _key(value.size, axes)
    return (kind, value) if is_constant(value) else Real if kind is Real else Mutable


def _with_axes(result: Value, renamed: dict[int, AxisSize]) -> Value:
    if type(result) is StaticTensor:
        return StaticTensor(result.dtype, tuple([renamed.get(id(each), each) for each in result.shape]))
    if isinstance(result, tuple):
        return rebuilt(result, [_with_axes(each, renamed) for each in result])
    return renamed.get(id(result), result)
