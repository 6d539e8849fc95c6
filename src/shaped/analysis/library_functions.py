"""What the functions of `shaped` give that have no shape rule."""

from collections.abc import Callable

from shaped.analysis import arrays, standard_library, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import as_size, mapped, snapshot
from shaped.analysis.values import (
    UNKNOWN,
    UNKNOWN_TENSOR,
    Cell,
    Run,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
)
from shaped.shapes.dims import DYNAMIC, Dim, differ
from shaped.shapes.solving import UNKNOWN_RANK
from shaped.shapes.windows import per_axis


def _cell(m: Machine, value: Value, *args: Value, **options: Value) -> Value:
    def held(each: Value) -> Value:
        return tensor if isinstance(tensor := snapshot(m, each), StaticTensor) else UNKNOWN_TENSOR

    return Cell(tensor=mapped(m.resolve(value), held))


def _batches(m: Machine, *columns: Value, batch_size: Value, **options: Value) -> Value:
    """The second turn of a loop has a full batch. In the others the number of rows is a symbol."""
    if "pad" in options or not all(isinstance(each, StaticTensor | Unknown) for each in snapshot(m, columns)):
        return UNKNOWN
    if len(columns) == 1 and not isinstance(snapshot(m, columns[0]), StaticTensor):
        return UNKNOWN  # It may be a data set, whose batches are trees.
    given = [
        each if isinstance(each, StaticTensor) and each.shape else UNKNOWN_TENSOR
        for each in map(arrays.as_tensor, snapshot(m, columns))
    ]
    counts = [each.shape[0] for each in given if is_dim(each.shape[0])]
    if other := next((each for each in counts if differ(each, counts[0])), None):
        m.fail(
            f"cannot call batches: the tensors must have the same number of rows, not {counts[0]} and {other}"
        )
    full = as_size(m, batch_size)
    if isinstance(full, int):
        full = min([full, *(each for each in counts if isinstance(each, int))])

    def batch(rows: Dim) -> Value:
        rests = [each.shape[1:] if is_dim(each.shape[0]) else (UNKNOWN_RANK,) for each in given]
        made = tuple(StaticTensor(each.dtype, (rows, *rest)) for each, rest in zip(given, rests, strict=True))
        return made[0] if len(made) == 1 else made

    def at(index: Dim) -> Value:
        return batch(full if index == 1 and isinstance(full, int) else m.symbol("batch"))

    return (Run(batch(DYNAMIC), DYNAMIC, at),)


def _per_axis_rule(
    value: Dim | tuple[Dim, ...], call: str, name: str, rank: int, least: int
) -> tuple[Dim, ...]:
    return per_axis(call, name, value, rank, least)


def _per_axis(m: Machine, call: Value, name: Value, value: Value, rank: Value, least: Value = 1) -> Value:
    return tensors.apply(m, _per_axis_rule, [value, str(call), name, rank, least], {})


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "shaped.Buffer": _cell,
    "shaped.Parameter": _cell,
    "shaped.data.batches": _batches,
    "shaped.from_dlpack": lambda m, *args, **options: UNKNOWN_TENSOR,
    "shaped.jit": standard_library.unchanged,
    "shaped.no_compile": standard_library.unchanged,
    "shaped.no_grad": standard_library.unchanged,
    "shaped.per_axis": _per_axis,
    "shaped.typechecked": standard_library.unchanged,
}
