"""What changes how an op runs: whether gradients are recorded, `jit` traces, and large calls compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from shaped.core.cell import Cell
    from shaped.core.op import Op
    from shaped.core.signature import Signature
    from shaped.core.value import AnyTensor, Placeholder

T = TypeVar("T")


class Tracer(Protocol):
    """Receives the ops and the uses of cells of a function that is being compiled."""

    keeps_calls: bool

    def apply(
        self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], result: Signature
    ) -> Placeholder: ...

    def apply_structured(
        self, op: Op, inputs: tuple[AnyTensor, ...], params: tuple[Any, ...], results: Sequence[Signature]
    ) -> Sequence[Placeholder]: ...

    def read(self, cell: Cell) -> Placeholder: ...

    def write(self, cell: Cell, value: AnyTensor) -> None: ...

    def read_float(self, cell: Cell) -> Any:
        """The value of a rank-0 f64 cell as a `TracedFloat`."""


recording: ContextVar[bool] = ContextVar("recording", default=True)
compiling: ContextVar[bool] = ContextVar("compiling", default=True)
tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)
# While `vmap` traces, a rank-0 u64 that differs between the examples, and so gives each its own random numbers.
example: ContextVar[AnyTensor | None] = ContextVar("example", default=None)


@contextmanager
def setting(mode: ContextVar[T], value: T) -> Iterator[None]:
    """Give a mode a value within a block."""
    token = mode.set(value)
    try:
        yield
    finally:
        mode.reset(token)


def untraced() -> AbstractContextManager[None]:
    """Compute with real values within a block, even if `jit` is tracing the caller."""
    return setting(tracer, None)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no autograd graph in this block, or decorated function, in this thread or task alone.

    >>> import shaped as sh
    >>> x = sh.tensor([1.0], requires_grad=True)
    >>> with sh.no_grad():
    ...     (x * 2).requires_grad
    False
    """
    with setting(recording, False):
        yield


@contextmanager
def no_compile() -> Iterator[None]:
    """Leave large eager ops to NumPy in this block or decorated function, to debug or to compare.

    Outside it they run as compiled code, whose results may differ in their last bits. It has no effect on `jit`.

    >>> import shaped as sh
    >>> with sh.no_compile():
    ...     sh.zeros((1000, 256)).softmax().max().item()
    0.00390625
    """
    with setting(compiling, False):
        yield
