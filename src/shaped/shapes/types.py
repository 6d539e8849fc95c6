"""What a shape rule sees of a tensor."""

from dataclasses import dataclass

from shaped.dtypes import DType
from shaped.shapes.dims import Dims


@dataclass(frozen=True)
class TensorType:
    """A dtype and a shape, whose dims are ints at run time and may be symbolic in mypy."""

    dtype: type[DType]
    shape: Dims
