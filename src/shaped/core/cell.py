"""The only mutable state: a cell holds one immutable tensor after another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from shaped.core.device import Array
from shaped.core.modes import tracer
from shaped.core.system import at_fork
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import DeviceError, DTypeError, ShapeError, TraceError

# Held while compiled code runs, because it may update cells in place.
lock = threading.RLock()
at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# What each compiled program has worked out about its cells, such as which arrays nobody else can see.
# Any other use of a cell forgets it all, so a loop of compiled steps checks nothing per cell.
bindings: dict[object, Any] = {}
# Those of programs that use no cell, which eager code calls between its own uses of cells.
lasting_bindings: dict[object, Any] = {}
MOST_BINDINGS = 256


def remember(program: object, binding: object, uses_cells: bool) -> None:
    """Keep a binding: if it `uses_cells`, until a cell is next used in another way."""
    kept = bindings if uses_cells else lasting_bindings
    if len(kept) >= MOST_BINDINGS:
        kept.clear()
    kept[program] = binding


def forget(program: object) -> None:
    bindings.pop(program, None)
    lasting_bindings.pop(program, None)


def forget_all_bindings() -> None:
    """Call this when the threads or the memory that all programs share have changed."""
    bindings.clear()
    lasting_bindings.clear()


def finish(change: Callable[[], None]) -> None:
    """Make a change to cells that does no harm to repeat, and complete it before Ctrl-C takes effect."""
    with lock:
        try:
            change()
        except KeyboardInterrupt:
            change()
            raise


class Cell(Value):
    """The storage behind `Parameter` and `Buffer`."""

    __slots__ = ("_array",)

    _array: Array

    def _start(self, value: AnyTensor, record: Record | None) -> None:
        """Take the dtype, shape, device and elements of `value`, whatever the cell held."""
        if tracer.get() is not None:
            raise TraceError(
                f"cannot create or convert a {type(self).__name__} inside jit: build models and optimizers first"
            )
        with lock:
            self._array, self._signature, self._record = value._data, value._signature, record
            bindings.clear()

    @property
    def _data(self) -> Array:
        active = tracer.get()
        if active is not None:
            return active.read(self)
        with lock:
            bindings.clear()
            return self._array

    def _snapshot(self) -> AnyTensor:
        return wrap(self._data, self._signature, self._record)

    def _assign(self, value: AnyTensor) -> None:
        held, given = self._signature, value._signature
        if given is not held:
            kind = type(self).__name__
            if given.shape != held.shape:
                raise ShapeError(f"cannot assign {given.shape} to a {kind} of shape {held.shape}")
            if given.dtype is not held.dtype:
                raise DTypeError(f"cannot assign {given.dtype} to a {kind} of {held.dtype}: use to_dtype")
            raise DeviceError(f"cannot assign a tensor on {given.device} to a {kind} on {held.device}")
        active = tracer.get()
        if active is not None:
            active.write(self, value)
            return
        with lock:
            self._array = value._data
            bindings.clear()
