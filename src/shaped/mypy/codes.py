"""The plugin's error codes."""

from typing import Final

from mypy.errorcodes import ErrorCode

from shaped.errors import DTypeError, ShapeError
from shaped.shapes.reshape_order import ReshapeOrderError

SHAPE: Final = ErrorCode("shape", "Check that tensor shapes fit", "General")
DTYPE: Final = ErrorCode("dtype", "Check that tensor dtypes fit", "General")
RESHAPE_ORDER: Final = ErrorCode(
    "reshape-order", "Check that a reshape only splits or merges axes", "General"
)


def code_of(error: ShapeError | DTypeError) -> ErrorCode:
    if isinstance(error, ReshapeOrderError):
        return RESHAPE_ORDER
    return SHAPE if isinstance(error, ShapeError) else DTYPE
