"""The rule of `backward`."""

from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import show
from shaped.shapes.types import TensorType


def require_loss(call: str, loss: TensorType) -> None:
    """Refuse anything but a rank-0 float."""
    if loss.shape:
        raise ShapeError(
            f"cannot call {call} on shape {show(loss.shape)}: reduce it to rank 0 with sum or mean"
        )
    if loss.dtype.kind != "float":
        raise DTypeError(f"cannot call {call} on {loss.dtype}: it needs a float")


def backward(loss: TensorType, *, retain_graph: bool = False) -> None:
    require_loss("backward", loss)
