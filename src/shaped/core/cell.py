"""The only mutable state: a cell holds one immutable tensor after another."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from shaped.core import claims
from shaped.core.device import Array
from shaped.core.modes import tracer
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import DeviceError, DTypeError, ShapeError, TraceError

# The latest version that any cell has had. While it stays, a loop of compiled steps checks nothing per cell.
latest = [object()]
# The dims that cells have had. They are likely to be the widths of layers, which do not vary.
sizes: set[int] = set()


def finish(change: Callable[[], None], cells: Iterable[Cell] | None = None) -> None:
    """Make a change to cells that does no harm to repeat, and complete it before Ctrl-C takes effect."""
    with claims.writing(cells):
        try:
            change()
        except KeyboardInterrupt:
            change()
            raise


class Cell(Value):
    """The storage behind `Parameter` and `Buffer`.

    Compiled code is bound to the array's address, and updates it in place while nothing else can see it.
    So `_version` is new whenever the array, its type or its record is, and `_use` also when the array is lent.
    """

    __slots__ = ("_array", "_use", "_version")

    _array: Array

    def _start(self, value: AnyTensor, record: Record | None) -> None:
        """Take the dtype, shape, device and elements of `value`, whatever the cell held."""
        if tracer.get() is not None:
            raise TraceError(
                f"cannot create or convert a {type(self).__name__} inside jit: build models and optimizers first"
            )
        array = value._data
        sizes.update(array.shape)
        with claims.writing([self]):
            self._signature, self._record = value._signature, record
            self._hold(array)

    def _track(self, record: Record | None) -> None:
        with claims.writing([self]):
            self._record = record
            self._hold(self._array)

    def _hold(self, array: Array) -> None:
        """The caller has a claim to write this cell."""
        self._use = self._version = latest[0] = object()
        self._array = array

    def _lend(self) -> Array:
        array = self._array
        self._use = latest[0] = object()
        if claims.running:  # Compiled code may be half-way through an update of it.
            with claims.reading([self]):
                array = self._array
                self._use = latest[0] = object()
        return array

    @property
    def _data(self) -> Array:
        active = tracer.get()
        return self._lend() if active is None else active.read(self)

    def _snapshot(self) -> AnyTensor:
        return wrap(self._data, self._signature, self._record)

    def _assign(self, value: AnyTensor) -> None:
        self._require_like(value)
        active = tracer.get()
        if active is not None:
            active.write(self, value)
            return
        array = value._data
        with claims.writing([self]):
            self._hold(array)

    def _require_like(self, value: AnyTensor) -> None:
        held, given = self._signature, value._signature
        if given is not held:
            kind = type(self).__name__
            if given.shape != held.shape:
                raise ShapeError(f"cannot assign {given.shape} to a {kind} of shape {held.shape}")
            if given.dtype is not held.dtype:
                raise DTypeError(f"cannot assign {given.dtype} to a {kind} of {held.dtype}: use to_dtype")
            raise DeviceError(f"cannot assign a tensor on {given.device} to a {kind} on {held.device}")


def assign_together(writes: Iterable[tuple[Cell, AnyTensor]]) -> None:
    """Make every assignment or none, even if Ctrl-C arrives among them."""
    writes = list(writes)
    for cell, value in writes:
        cell._require_like(value)
    if (active := tracer.get()) is not None:
        for cell, value in writes:
            active.write(cell, value)
        return
    arrays = [(cell, value._data) for cell, value in writes]

    def assign() -> None:
        for cell, array in arrays:
            cell._hold(array)

    finish(assign, [cell for cell, _ in arrays])
