"""An array that adds to a table whatever a kernel does with it. What it does not know, it refuses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from shaped.core.device import Array
from shaped.core.native import LARGEST_TABULATED
from shaped.runtime.cpu.loop_tables.table import (
    Loop,
    Table,
    addresses,
    at_addresses,
    numpy_loop,
    own_loop,
)


def _require(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _real(x: Any) -> Any:
    return x.array if type(x) is Recorded else x


class Recorded(NDArrayOperatorsMixin):
    """`array` holds the values of the call that is being recorded, and then serves the table as a buffer."""

    def __init__(self, xp: Recorder, array: Array) -> None:
        _require(0 < array.size <= LARGEST_TABULATED)
        self._xp, self.array = xp, array
        xp.table.buffers.append(array)
        self.shape, self.ndim, self.size, self.flags = array.shape, array.ndim, array.size, array.flags
        self.dtype, self.itemsize, self.strides = array.dtype, array.itemsize, array.strides

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A kernel that tells NumPy's arrays from others must take the same branch as it does for those."""
        return np.ndarray

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError

    __array__ = __bool__ = _refuse

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return vars(Recorder)[function.__name__](self._xp, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        xp: Any = self._xp
        return {"__call__": xp.mapped, "reduce": xp.reduced, "at": xp.updated}[method](
            ufunc, *inputs, **options
        )

    def _moved(self, name: str, *args: Any, **kwargs: Any) -> Recorded:
        return self._xp.moved(lambda x: getattr(x, name)(*args, **kwargs), self)

    reshape, transpose = partialmethod(_moved, "reshape"), partialmethod(_moved, "transpose")

    def argsort(self, axis: int, kind: Any) -> Recorded:
        sort = partial(self.array.argsort, axis, kind)
        out = sort()
        self._xp.table.add_call(lambda: out.__setitem__(..., sort()))
        return Recorded(self._xp, out)

    def dot(self, other: Any) -> Recorded:
        return self._xp.called(self.array.dot, _real(other))

    def __matmul__(self, other: Any) -> Recorded:
        return self._xp.called(np.matmul, self.array, _real(other))

    def __getitem__(self, key: Any) -> Recorded:
        return self._moved("__getitem__", key)

    def __setitem__(self, key: Any, values: Any) -> None:
        places, values = np.array(addresses(self.array)[key], order="C"), np.asarray(_real(values))
        _require(values.dtype == self.dtype)
        self.array[key] = values
        self._xp.over(own_loop(f"put{self.itemsize}"), places, values)

    @property
    def T(self) -> Recorded:
        return self._moved("transpose")

    def view(self, dtype: Any) -> Recorded:
        return Recorded(self._xp, self.array.view(dtype))

    def astype(self, dtype: Any, copy: bool = True) -> Recorded:
        out = self.array.astype(dtype, copy=copy)
        if out is not self.array:
            self._xp.table.add_call(partial(out.__setitem__, ..., self.array))
        return Recorded(self._xp, out)

    def take(self, index: Any, axis: int | None = None) -> Recorded:
        places = self._xp.places(self if axis is not None else self._moved("reshape", -1), index, axis or 0)
        return self._xp.fetched(places, self.array.take(_real(index), axis))

    def cumsum(self, axis: int, dtype: Any) -> Recorded:
        rows = self._xp.moved(lambda x: np.moveaxis(x, axis, 0).copy(), self.astype(dtype, copy=False)).array
        lines = rows.reshape(len(rows), -1)
        operands = [lines[0], *[lines[min(1, len(rows) - 1)]] * 2]
        self._xp.table.add(
            numpy_loop(np.add, (rows.dtype,) * 3), operands, len(rows) - 1, [lines[0].nbytes] * 3
        )
        return self._xp.fetched(np.moveaxis(addresses(rows), 0, axis), self.array.cumsum(axis, dtype))


class Recorder:
    """Takes NumPy's place as a kernel's `xp`. Any array that is not `Recorded` is a constant."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self._windows))

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def over(self, loop: Loop, *operands: Array) -> None:
        """Run a loop over arrays that broadcast to the first, in row-major order."""
        self.table.add(loop, [self._vector(np.broadcast_to(x, operands[0].shape)) for x in operands])

    def _vector(self, x: Array) -> Array:
        flat = x.reshape(-1)
        self.table.buffers.append(x)
        return flat if np.may_share_memory(flat, x) else self.fetched(addresses(x).reshape(-1), flat).array

    def _into(self, out: Array, loop: Loop, *inputs: Array) -> Recorded:
        """`out` is dense, and is written in the order of its memory."""
        result, order = Recorded(self, out), sorted(range(out.ndim), key=lambda axis: -out.strides[axis])
        _require(out.transpose(order).flags.c_contiguous)
        self.over(loop, *[np.broadcast_to(x, out.shape).transpose(order) for x in (*inputs, out)])
        return result

    def fetched(self, places: Any, out: Array) -> Recorded:
        if type(places) is not Recorded:
            places, given = np.empty_like(out, np.int64), places
            places[...] = given
        return self._into(np.asarray(out), own_loop(f"fetch{out.itemsize}"), _real(places))

    def moved(self, function: Callable[..., Array], *inputs: Any) -> Recorded:
        """What a function gives that only rearranges elements. Applied to addresses, it says from where."""
        arrays = [*map(_real, inputs)]
        out = function(*arrays)
        if np.may_share_memory(out, arrays[0]):
            return Recorded(self, out)
        _require(all(type(x) is Recorded and x.dtype == out.dtype for x in inputs))
        return self.fetched(function(*map(addresses, arrays)), out)

    def called(self, function: Callable[..., Array], *operands: Array) -> Recorded:
        """A function of NumPy's that takes the array for its result after its operands."""
        out = function(*operands)
        self.table.add_call(partial(function, *operands, out))
        return Recorded(self, out)

    def places(self, x: Recorded, index: Any, axis: int) -> Any:
        """The addresses of the elements of `x.take(index, axis)`."""
        _require(index.dtype == np.int64)
        if type(index) is not Recorded:
            return addresses(x.array).take(index, axis)
        self.any(index.view(np.uint64) >= x.shape[axis])
        starts = addresses(x.array).take(np.zeros(index.shape, np.int64), axis)
        return index._moved("reshape", index.shape + (1,) * (x.ndim - axis - 1)) * x.strides[axis] + starts

    def _typed(self, x: Any, dtype: np.dtype[Any]) -> Array:
        return x.astype(dtype, copy=False).array if type(x) is Recorded else np.asarray(x, dtype)

    def mapped(self, ufunc: np.ufunc, *inputs: Any) -> Recorded:
        # Which algorithm NumPy's loops choose for powers, and for reversed arrays, depends on the strides.
        _require(ufunc.nout == 1 and ufunc.signature is None and ufunc is not np.power)
        _require(not any(x.dtype.kind == "f" and min(x.strides) < 0 for x in inputs if getattr(x, "ndim", 0)))
        kinds = [type(x) if type(x) in (int, float) else np.asarray(_real(x)).dtype for x in inputs]
        dtypes, out = ufunc.resolve_dtypes((*kinds, None)), np.asarray(ufunc(*map(_real, inputs)))
        return self._into(out, numpy_loop(ufunc, dtypes), *map(self._typed, inputs, dtypes))

    def reduced(self, ufunc: np.ufunc, x: Recorded, axis: Sequence[int], **options: Any) -> Recorded:
        """In NumPy's order for adjacent axes of a row-major array: pairwise if they are last, else row by row."""
        out = np.asarray(ufunc.reduce(x.array, tuple(axis), **options))
        _require(x.flags.c_contiguous and out.dtype == x.dtype and axis[-1] - axis[0] == len(axis) - 1)
        blocks = x.array.reshape(math.prod(x.shape[: axis[0]]), x.size // out.size, -1)
        totals, loop = out.reshape(len(blocks), -1), numpy_loop(ufunc, (x.dtype,) * 3)
        first = blocks[:, 0] if ufunc.identity is None else np.array(ufunc.identity, x.dtype)
        self.over(own_loop(f"put{x.itemsize}"), addresses(totals), first)
        rest = blocks[:, 1:] if ufunc.identity is None else blocks
        if totals.shape[1] == 1:
            total = np.broadcast_to(totals[0], rest.shape[1])
            advances = [x.itemsize, blocks[0].nbytes, x.itemsize]
            self.table.add(loop, [total, rest[0, :, 0], total], len(rest), advances)
        elif rest.size:
            rows, total = self._vector(rest.transpose(1, 0, 2)).reshape(-1, out.size), totals.reshape(-1)
            self.table.add(loop, [total, rows[0], total], len(rows), [0, rows.strides[0], 0])
        return Recorded(self, out)

    def updated(self, ufunc: np.ufunc, x: Recorded, index: Any, values: Any) -> None:
        _require(type(x) is Recorded and x.ndim == 1 and values.dtype == x.dtype)
        places = _real(self.places(x, index, 0))
        ufunc.at(x.array, _real(index), _real(values))
        self.over(at_addresses(numpy_loop(ufunc, (x.dtype,) * 3)), places, _real(values))

    def where(self, condition: Any, yes: Any, no: Any) -> Recorded:
        out = np.where(_real(condition), _real(yes), _real(no))
        inputs = map(self._typed, (condition, yes, no), (np.dtype(bool), out.dtype, out.dtype))
        return self._into(out, own_loop(f"choose{out.itemsize}"), *inputs)

    def any(self, flags: Any) -> bool:
        """Kernels ask this to find faults. The table is for calls without one, and checks that."""
        _require(flags.dtype == bool and not _real(flags).any())
        self.over(own_loop("refuse"), _real(flags))
        return False

    count_nonzero = any

    def asarray(self, x: Any, dtype: Any = None) -> Any:
        return x if type(x) is Recorded and dtype is None else np.asarray(x, dtype)

    def array(self, x: Any, order: Any) -> Recorded:
        return self.moved(lambda x: np.array(x, order=order), x)

    def full(self, shape: Any, fill: float, dtype: Any) -> Recorded:
        return self.array(Recorded(self, np.full(shape, fill, dtype)), "C")

    def zeros(self, shape: Any, dtype: Any) -> Recorded:
        return self.full(shape, 0, dtype)

    def concatenate(self, parts: Sequence[Any], axis: int) -> Recorded:
        return self.moved(lambda *parts: np.concatenate(parts, axis), *parts)

    def broadcast_to(self, x: Any, shape: Any) -> Recorded:
        return Recorded(self, np.broadcast_to(_real(x), shape))

    def _windows(self, x: Recorded, shape: Any, strides: Any) -> Recorded:
        return Recorded(self, np.lib.stride_tricks.as_strided(x.array, shape, strides))
