"""A tensor's dtype, shape and device as one interned object, so that caches compare by identity."""

import math
import threading
from dataclasses import dataclass
from weakref import WeakValueDictionary

from shaped.core.device import CPU, Device
from shaped.core.sizes import Size, is_dynamic, present
from shaped.dtypes import DType
from shaped.errors import ShapeError
from shaped.shapes.types import TensorType

MAX_RANK = 32
MAX_ELEMENTS = 2**48


@dataclass(frozen=True, eq=False, repr=False)
class Signature(TensorType):
    """All that is known of a tensor without its elements. Get one from `signature`."""

    shape: tuple[int, ...]
    device: Device
    size: int

    def __repr__(self) -> str:
        """Errors quote arguments, and rules see this in place of a tensor."""
        return f"<tensor of {self.dtype} {self.shape}>"

    __eq__ = object.__eq__
    __hash__ = object.__hash__


_interned: WeakValueDictionary[tuple[object, ...], Signature] = WeakValueDictionary()
_lock = threading.Lock()


def signature(dtype: type[DType], shape: tuple[int, ...], device: Device = CPU) -> Signature:
    """The one `Signature` with these fields."""
    key: tuple[object, ...] = (dtype, shape, device)
    for size in shape:
        if type(size) is not int and isinstance(size, Size):
            key = (dtype, *[(id(each),) if is_dynamic(each) else each for each in shape], device)
            break
    found = _interned.get(key)
    if found is not None:
        return found
    if len(shape) > MAX_RANK:
        raise ShapeError(f"cannot make a tensor of rank {len(shape)}: the limit is {MAX_RANK}")
    if math.prod(map(present, filter(None, shape))) > MAX_ELEMENTS:
        raise ShapeError(f"cannot make a tensor of shape {shape}: the limit is 2**48 elements")
    with _lock:
        return _interned.setdefault(key, Signature(dtype, shape, device, math.prod(shape)))
