"""Rules of the comparisons."""

from collections.abc import Callable

from shaped.dtypes import ALL, boolean
from shaped.shapes.broadcasting import combine
from shaped.shapes.dims import Symbolic
from shaped.shapes.requirements import Operand
from shaped.shapes.types import TensorType


def _comparing(call: str) -> Callable[..., TensorType]:
    def rule(x: Operand, other: Operand) -> TensorType:
        # A number need not fit the dtype to be compared with it.
        operands = (0 if isinstance(each, int | float | Symbolic) else each for each in (x, other))
        return TensorType(boolean, combine(call, ALL, *operands).shape)

    return rule


eq = _comparing("eq")
ne = _comparing("ne")
gt = _comparing("gt")
ge = _comparing("ge")
lt = _comparing("lt")
le = _comparing("le")
