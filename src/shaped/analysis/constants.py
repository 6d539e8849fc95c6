"""Pure functions of the standard library are simply run, where every argument is known."""

import ast
import json
import math
import re
import statistics
import tomllib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from shaped.analysis.machine import Machine
from shaped.analysis.sequences import MOST_ITEMS, spread
from shaped.analysis.values import MISSING, UNKNOWN, DictValue, ListValue, Value, is_constant, new_list

_LONGEST_TEXT = 8 * MOST_ITEMS
_DEEPEST = 8
# A pattern may take exponential time in the length of its text.
_LONGEST_SEARCHED = 20
# Their cost grows with the value of a number.
_PADDING = ("center", "expandtabs", "ljust", "rjust", "zfill", "to_bytes")
_WIDE_FIELD = re.compile(r"\d{3}|\*|:[^}]*\{")


def _searching(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *texts: function(*texts) if len(texts[-1]) <= _LONGEST_SEARCHED else UNKNOWN


def _counting(function: Callable[..., int]) -> Callable[..., object]:
    return lambda *counts: function(*counts) if max(counts) <= 30 else UNKNOWN


def formatted(template: str, fill: Callable[..., str]) -> Callable[..., object]:
    return lambda *args, **kwargs: UNKNOWN if _WIDE_FIELD.search(template) else fill(*args, **kwargs)


FUNCTIONS: Final[dict[str, Callable[..., object]]] = {
    **{f"builtins.{each.__name__}": each for each in (sorted, max, min, ord, chr, str)},
    **{f"re.{each.__name__}": _searching(each) for each in (re.split, re.findall, re.sub)},
    **{f"math.{each.__name__}": _counting(each) for each in (math.comb, math.factorial)},
    "ast.literal_eval": ast.literal_eval,
    "json.loads": json.loads,
    "statistics.median": statistics.median,
    "tomllib.loads": tomllib.loads,
}


class _NotKnown(Exception):
    pass


def method(owner: object, name: str) -> Callable[..., object] | None:
    """A method of a constant that is safe to run."""
    found = None if name.startswith("_") or name in _PADDING else getattr(owner, name, None)
    return formatted(str(owner), found) if found and name.startswith("format") else found


def folded(
    m: Machine, function: Callable[..., object], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    """The result, or `MISSING` if an argument is not known. What fails, or is vast, is unknown."""
    try:
        given, named = _data(m, tuple(args), 0), {key: _data(m, each, 0) for key, each in kwargs.items()}
    except _NotKnown:
        return MISSING
    try:
        with warnings.catch_warnings(action="ignore"):
            return as_value(function(*given, **named))
    except Exception:
        return UNKNOWN


def _data(m: Machine, value: Value, depth: int) -> Value:
    """Lists and dicts within others are not taken, since a result would hold copies of them."""
    value = m.resolve(value)
    if depth > _DEEPEST:
        raise _NotKnown
    if (
        isinstance(value, ListValue)
        and depth < 2
        and isinstance(items := m.resolve(value.fields["items"]), tuple)
    ):
        return list(_data(m, items, depth))
    if isinstance(value, tuple):
        return tuple(_data(m, each, depth + 1) for each in spread(value))
    if isinstance(value, slice):
        return slice(*_data(m, (value.start, value.stop, value.step), depth))
    if not is_constant(value):
        raise _NotKnown
    return value


def as_value(data: object) -> Value:
    if isinstance(data, dict):
        return DictValue(entries={key: as_value(value) for key, value in data.items()})
    if isinstance(data, list | tuple):
        items = tuple(map(as_value, data))
        return new_list(items) if isinstance(data, list) else items
    is_vast = isinstance(data, str | bytes) and len(data) > _LONGEST_TEXT
    return data if is_constant(data) and not is_vast else UNKNOWN
