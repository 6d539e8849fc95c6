"""Layers that change a shape and learn nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from shaped.functional.annotations import DT, PerAxis, TensorOf
from shaped.functional.resampling import interpolate
from shaped.functional.reshaping import flatten
from shaped.nn.module import Module
from shaped.nn.sizes import Size

Start = TypeVar("Start", default=Any)
End = TypeVar("End", default=Any)
Factor = TypeVar("Factor", default=Any)
Mode = TypeVar("Mode", default=Any)


class Flatten(Module, Generic[Start, End]):
    """The axes from `start_axis` to `end_axis` merged into one: by default all but the batch.

    >>> Flatten()(sh.ones((5, 3, 4))).shape
    (5, 12)
    """

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self.start_axis, self.end_axis = start_axis, end_axis

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return flatten(x, self.start_axis, self.end_axis)


class Upsample(Module, Generic[Size, Factor, Mode]):
    """`(N, C, *space)` resized to `size`, or by `scale_factor`. mypy follows a factor that is an int.

    >>> Upsample(scale_factor=2, mode="bilinear")(sh.ones((5, 3, 4, 4))).shape
    (5, 3, 8, 8)
    """

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Literal["nearest", "linear", "bilinear", "bicubic", "trilinear"] = "nearest",
        align_corners: bool = False,
    ) -> None:
        self.size, self.scale_factor, self.mode, self.align_corners = size, scale_factor, mode, align_corners

    def __call__(self, x: TensorOf[DT]) -> TensorOf[DT]:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
