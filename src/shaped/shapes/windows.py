"""How a kernel slides over spatial axes, for convolution and pooling."""

from collections.abc import Sequence
from typing import TypeAlias

from shaped.shapes.dims import Dim, Dims
from shaped.shapes.requirements import below, refusal, require_size
from shaped.shapes.types import TensorType

PerAxis: TypeAlias = Dim | Sequence[Dim]


def per_axis(call: str, name: str, value: object, rank: int, least: int = 1) -> Dims:
    """One size for each spatial axis, from one for all or a sequence."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, rank):
        raise refusal(call, f"{name} must be one integer or {rank}, not {value}")
    return tuple(require_size(call, name, each, least) for each in values) * (rank // len(values))


def span(kernel: Dim, dilation: Dim) -> Dim:
    """How far a dilated kernel reaches."""
    return dilation * (kernel - 1) + 1


def window_count(
    call: str, x: TensorType, size: Dim, reach: Dim, stride: Dim, padding: Dim, ceil_mode: bool = False
) -> Dim:
    """How many windows fit along one axis. With `ceil_mode` the last may overhang, if it starts inside."""
    room = size + 2 * padding - reach + (stride - 1 if ceil_mode else 0)
    if size == 0 or below(room, 0):
        raise refusal(call, f"a kernel that spans {reach} does not fit in {size} with padding {padding}", x)
    if ceil_mode and below(reach, padding + stride):
        room = size + padding - 1
    return room // stride + 1
