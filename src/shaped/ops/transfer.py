"""The one primitive whose result is on another device than its input."""

from typing import Any

from shaped.core.device import Array, Device
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.signature import signature
from shaped.core.value import AnyTensor


def _moved(xp: Any, x: Array, source: Device, target: Device) -> Array:
    # The compiler's symbols pass through: a program runs on one device, and fetches what it needs.
    return target.upload(source.download(x)) if isinstance(x, source.xp.ndarray) else x


MOVE = Op(
    "to",
    lambda x, source, target: signature(x.dtype, x.shape, target),
    _moved,
    elementwise=True,
    widens=False,
    derivative=lambda grad, out, x, source, target: move(grad, source),
)


def move(x: AnyTensor, device: Device) -> AnyTensor:
    """`x` on a device, or itself."""
    source = x._signature.device
    return x._snapshot() if source is device else apply(MOVE, (x,), source, device)
