"""The rule of reading a tensor as a Python number."""

from shaped.errors import ShapeError
from shaped.shapes.dims import differ, product, show
from shaped.shapes.types import TensorType


def require_single(call: str, x: TensorType, advice: str = "index or reduce it first") -> None:
    """Refuse a tensor that has more or fewer elements than one."""
    if differ(size := product(x.shape), 1):
        raise ShapeError(f"cannot {call} of shape {show(x.shape)}: it has {size} elements, not 1; {advice}")


def item(x: TensorType) -> None:
    require_single("call item on a tensor", x)
