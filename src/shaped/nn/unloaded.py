"""Weights that have a type, and no elements until they are loaded."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from shaped.core.cell import Cell
from shaped.core.conversion import constant
from shaped.core.device import Array
from shaped.core.modes import setting
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, wrap
from shaped.errors import StateError
from shaped.graph.tracing import _user_line

initializing: ContextVar[bool] = ContextVar("initializing", default=True)


@contextmanager
def uninitialized() -> Iterator[None]:
    """Give the parameters that are made in this block no values, and so no memory, until they are loaded.

    Using one before that raises a `StateError`. Within the block they read as NaN and ignore assignments,
    so that a model's own initialisation still runs. Buffers are made as usual.

    >>> with sh.nn.uninitialized():
    ...     layer = sh.nn.Linear(2, 1, bias=False)
    >>> layer.load_state_dict({"weight": sh.tensor([[1.0, 10.0]])})
    >>> layer(sh.tensor([2.0, 3.0])).tolist()
    [32.0]
    """
    with setting(initializing, False):
        yield


class Unloaded:
    """Stands in the place of an array, and refuses all but to tell its shape."""

    __slots__ = ("line", "name", "shape")

    def __init__(self, line: str, name: str, shape: tuple[int, ...]) -> None:
        self.line, self.name, self.shape = line, name, shape

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise StateError(
            "cannot use a weight that was never loaded",
            [f"{self.name} was made at {self.line}, under nn.uninitialized()"],
        )

    @staticmethod
    def blank(like: Signature) -> Array:
        """NaN everywhere, in no memory."""
        return like.device.xp.broadcast_to(constant(math.nan, like.dtype, like.device)._data, like.shape)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __float__ = __reduce__ = refuse
    __neg__ = __invert__ = __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __and__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = (
        refuse
    )
    __hash__ = object.__hash__


def unloaded(signature: Signature, like: AnyTensor | None = None, name: str = "") -> AnyTensor:
    """A tensor without elements. Errors speak of it as of `like`, if that has none either."""
    earlier = None if like is None else absence(like)
    earlier = earlier or Unloaded(_user_line(), f"one of shape {signature.shape}", ())
    return wrap(Unloaded(earlier.line, name or earlier.name, signature.shape), signature)


def absence(tensor: AnyTensor) -> Unloaded | None:
    """What a tensor or a cell has in the place of elements, if it has none."""
    data = tensor._array if isinstance(tensor, Cell) else tensor._data
    return data if type(data) is Unloaded else None
