"""What the functions of `shaped` give that have no shape rule."""

from collections.abc import Callable

from shaped.analysis import batches, standard_library, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import mapped, snapshot
from shaped.analysis.values import (
    UNKNOWN_TENSOR,
    Cell,
    StaticTensor,
    Value,
)
from shaped.shapes.dims import Dim
from shaped.shapes.windows import per_axis


def _cell(m: Machine, value: Value, *args: Value, **options: Value) -> Value:
    def held(each: Value) -> Value:
        return tensor if isinstance(tensor := snapshot(m, each), StaticTensor) else UNKNOWN_TENSOR

    return Cell(tensor=mapped(m.resolve(value), held))


def _per_axis_rule(
    value: Dim | tuple[Dim, ...], call: str, name: str, rank: int, least: int
) -> tuple[Dim, ...]:
    return per_axis(call, name, value, rank, least)


def _per_axis(m: Machine, call: Value, name: Value, value: Value, rank: Value, least: Value = 1) -> Value:
    return tensors.apply(m, _per_axis_rule, [value, str(call), name, rank, least], {})


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "shaped.Buffer": _cell,
    "shaped.Parameter": _cell,
    "shaped.data.batches": batches.batches,
    "shaped.from_dlpack": lambda m, *args, **options: UNKNOWN_TENSOR,
    "shaped.jit": standard_library.unchanged,
    "shaped.no_compile": standard_library.unchanged,
    "shaped.no_grad": standard_library.unchanged,
    "shaped.per_axis": _per_axis,
    "shaped.typechecked": standard_library.unchanged,
}
