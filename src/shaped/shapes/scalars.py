"""What Python numbers decide of the tensors that are made from them."""

import math

from shaped.dtypes import DType, boolean, f32, i64
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic
from shaped.shapes.requirements import Scalar


def default_dtype(*values: object) -> type[DType]:
    """The dtype that Python numbers take when nothing else decides."""
    if not values or any(isinstance(value, float) for value in values):
        return f32
    return boolean if all(isinstance(value, bool) for value in values) else i64


def count_steps(start: Scalar, stop: Scalar, step: Scalar) -> Dim:
    if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
        if isinstance(start, Symbolic) or isinstance(stop, Symbolic) or isinstance(step, Symbolic):
            return DYNAMIC
        return max(0, math.ceil((stop - start) / step))
    backwards = isinstance(step, int) and step < 0
    count = (start - stop - step - 1) // -step if backwards else (stop - start + step - 1) // step
    return max(0, count) if isinstance(count, int) else count
