"""What `data.batches` gives for tensors, arrays and data sets."""

from typing import NamedTuple

from shaped.analysis import arrays, containers, trees
from shaped.analysis.joining import flatten
from shaped.analysis.machine import Machine
from shaped.analysis.paths import as_size, snapshot
from shaped.analysis.values import (
    UNKNOWN,
    UNKNOWN_TENSOR,
    Array,
    DictValue,
    Instance,
    Run,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
    is_several,
)
from shaped.dtypes import boolean
from shaped.shapes.dims import DYNAMIC, Dim, differ
from shaped.shapes.solving import UNKNOWN_RANK

_DEEPEST = 8


class Padded(NamedTuple):
    values: StaticTensor
    mask: StaticTensor


def batches(m: Machine, *sources: Value, batch_size: Value, pad: Value = None, **options: Value) -> Value:
    """The second turn of a loop has a full batch. In the others the number of rows is a symbol."""
    held = [arrays.as_tensor(each) for each in snapshot(m, sources) if isinstance(each, StaticTensor | Array)]
    counts = [each.shape[0] for each in held if each.shape and is_dim(each.shape[0])]
    if other := next((each for each in counts if differ(each, counts[0])), None):
        m.fail(
            f"cannot call batches: the tensors must have the same number of rows, not {counts[0]} and {other}"
        )
    full = as_size(m, batch_size)
    if isinstance(full, int):
        full = min([full, *(each for each in counts if isinstance(each, int))])

    def batch(rows: Dim) -> Value:
        made = tuple(_rows_of(m, each, rows, snapshot(m, pad)) for each in sources)
        return made[0] if len(made) == 1 else made

    def at(index: Dim) -> Value:
        return batch(full if index == 1 and isinstance(full, int) else m.symbol("batch"))

    with m.quiet():
        return (Run(batch(DYNAMIC), DYNAMIC, at),)


def _rows_of(m: Machine, source: Value, rows: Dim, pad: Value) -> Value:
    if isinstance(whole := snapshot(m, source), StaticTensor | Array):
        rest = whole.shape[1:] if whole.shape and is_dim(whole.shape[0]) else (UNKNOWN_RANK,)
        return StaticTensor(whole.dtype, (rows, *rest))
    if isinstance(pad, Unknown):
        return UNKNOWN
    # A size that one item has need not be another's.
    first_symbol = len(m.symbols)
    item = containers.read_item(m, source, m.symbol("row"))
    m.retired.update(m.symbols[first_symbol:])
    return _collated(m, item, rows, pad is not None, 0)


def _collated(m: Machine, item: Value, rows: Dim, is_padded: bool, depth: int) -> Value:
    """Tuples and dicts keep their structure. Unlike in other trees, a list is a row of numbers."""
    item = flatten(m.resolve(item))
    is_named = isinstance(item, Instance) and "typing.NamedTuple" in item.cls.bases
    if is_named or isinstance(item, DictValue | tuple):
        if depth > _DEEPEST or (isinstance(item, tuple) and any(map(is_several, item))):
            return UNKNOWN
        return trees.with_members(m, item, lambda _, each: _collated(m, each, rows, is_padded, depth + 1))
    row = arrays.as_tensor(snapshot(m, item))
    if row == UNKNOWN_TENSOR and not isinstance(item, StaticTensor):
        return UNKNOWN
    if not (is_padded and row.shape):
        return StaticTensor(row.dtype, (rows, *row.shape))
    if not is_dim(row.shape[0]):
        return UNKNOWN
    longest = m.named(row.shape[0], "longest") if rows is not DYNAMIC else row.shape[0]
    return Padded(
        StaticTensor(row.dtype, (rows, longest, *row.shape[1:])), StaticTensor(boolean, (rows, longest))
    )
