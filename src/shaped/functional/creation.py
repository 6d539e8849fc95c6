"""Constructors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shaped.core.checked import checked, planned
from shaped.core.conversion import constant, from_data, is_sequence, nested_tensor
from shaped.core.device import Device, resolve
from shaped.core.escapes import admit
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import DType, f32, f64, i64, u64
from shaped.functional.annotations import DT, Dims, F32ByDefault, Inferred, Place, TensorOf
from shaped.functional.exchange import to
from shaped.functional.joining import stack
from shaped.functional.layout import diagonals
from shaped.ops import views
from shaped.ops.elementwise import cast, scalar_like
from shaped.shapes import rules
from shaped.shapes.requirements import require_dtype
from shaped.shapes.rules.creation import count_steps, created, default_dtype

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def leaf(x: AnyTensor, requires_grad: bool) -> AnyTensor:
    """`x` as the start of a graph, if `requires_grad`."""
    return wrap(x._data, x._signature, Record()) if requires_grad else x


def tensor(
    data: object, dtype: type[Inferred] | None = None, *, requires_grad: bool = False, device: Place = None
) -> TensorOf[Inferred]:
    """A tensor of a number, an array, a tensor, or nested sequences of those.

    Python floats become f32 and ints i64, and an array is copied and keeps its dtype. Tensors are stacked, and
    gradients flow back to them, unless `requires_grad` starts a new graph.

    >>> sh.tensor([[1, 2], [3, 4]])
    tensor([[1, 2],
            [3, 4]], dtype=i64)
    """
    chosen = None if dtype is None else require_dtype("tensor", dtype)
    if isinstance(data, Value):
        made = cast(data._snapshot(), chosen or data._signature.dtype)
        made = made if device is None else to(made, device)
    elif (first := nested_tensor(data)) is not None:
        place = first._signature.device if device is None else resolve(device)
        parts = _with_tensors(data, place)
        made = _stacked(parts, signature(_stacked_type(parts, chosen).dtype, (), place))
    elif isinstance(data, float):
        made = _filled("tensor", (), data, chosen or (f64 if hasattr(type(data), "dtype") else f32), device)
    else:
        made = from_data(data, chosen, resolve(device))
    if made.dtype.kind == "float":
        admit(data)
    if requires_grad:
        created("tensor", (), made.dtype, requires_grad)
    return leaf(made, requires_grad)


_stacked_type = planned(rules.tensor)


def _with_tensors(data: Any, device: Device) -> Any:
    """Nested sequences with their arrays as tensors, and all of those on a device."""
    if is_sequence(data):
        return [_with_tensors(each, device) for each in data]
    return data if isinstance(data, int | float | np.generic) else tensor(data, device=device)


def _stacked(data: Any, like: Signature) -> AnyTensor:
    if isinstance(data, Value):
        return cast(data._snapshot(), like.dtype)
    if not isinstance(data, list):
        return scalar_like("tensor", data, like)
    if not data:
        return _filled("tensor", (0,), 0, like.dtype, like.device)
    return stack([_stacked(each, like) for each in data])


def _filled(call: str, shape: Sequence[int], value: float, dtype: type[DType], device: Place) -> AnyTensor:
    return views.broadcast(scalar_like(call, value, signature(dtype, (), resolve(device))), tuple(shape))


@checked
def zeros(
    shape: Sequence[int],
    dtype: type[F32ByDefault] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[F32ByDefault]:
    """A tensor of zeros.

    >>> sh.zeros((2,))
    tensor([0., 0.], dtype=f32)
    """
    return leaf(_filled("zeros", shape, 0, dtype or f32, device), requires_grad)


@checked
def ones(
    shape: Sequence[int],
    dtype: type[F32ByDefault] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[F32ByDefault]:
    """A tensor of ones.

    >>> sh.ones((2,), sh.u8)
    tensor([1, 1], dtype=u8)
    """
    return leaf(_filled("ones", shape, 1, dtype or f32, device), requires_grad)


@checked
def full(
    shape: Sequence[int],
    value: float,
    dtype: type[Inferred] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[Inferred]:
    """One value everywhere: f32 for a float, i64 for an int and boolean for a bool, unless `dtype` is given.

    >>> sh.full((2,), 1.5)
    tensor([1.5, 1.5], dtype=f32)
    """
    return leaf(_filled("full", shape, value, dtype or default_dtype(value), device), requires_grad)


@checked
def zeros_like(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Zeros with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).zeros_like().tolist()
    [0, 0]
    """
    return views.filled(x, 0, x._signature.shape)


@checked
def ones_like(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Ones with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).ones_like().tolist()
    [1, 1]
    """
    return views.filled(x, 1, x._signature.shape)


@checked
def full_like(x: Tensor[DT, *Dims], value: float) -> Tensor[DT, *Dims]:
    """One value with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).full_like(7).tolist()
    [7, 7]
    """
    return _filled("full_like", x._signature.shape, value, x.dtype, x.device)


@checked
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: type[Inferred] | None = None,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[Inferred]:
    """`start, start + step, ...` up to but without `stop`. With one argument it starts at 0.

    >>> sh.arange(3).tolist(), sh.arange(1.0, 2.0, 0.5).tolist()
    ([0, 1, 2], [1.0, 1.5])
    """
    if stop is None:
        start, stop = 0, start
    chosen = dtype or default_dtype(start, stop, step)
    count: Any = count_steps(start, stop, step)
    values = views.iota(count, resolve(device))
    if count and (start != 0 or step != 1):
        if chosen.kind == "float":
            values = cast(values, f64) * step + start
        else:
            # Arithmetic modulo 2**64 is right for every integer dtype, whatever the signs.
            values = cast(values, u64) * (int(step) % 2**64) + int(start) % 2**64
    return leaf(cast(values, chosen), requires_grad)


@checked
def linspace(
    start: float,
    stop: float,
    steps: int,
    *,
    dtype: type[F32ByDefault] | None = None,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[F32ByDefault]:
    """`steps` evenly spaced floats, from exactly `start` to exactly `stop`.

    >>> sh.linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    counted = cast(views.iota(steps, resolve(device)), f64)
    last = max(1, steps - 1)
    values = (counted == last).where(stop, counted * ((stop - start) / last) + start)
    return leaf(cast(values, dtype or f32), requires_grad)


@checked
def eye(
    rows: int,
    columns: int | None = None,
    *,
    dtype: type[F32ByDefault] | None = None,
    requires_grad: bool = False,
    device: Place = None,
) -> TensorOf[F32ByDefault]:
    """Ones on the main diagonal and zeros elsewhere.

    >>> sh.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    offsets = diagonals(rows, rows if columns is None else columns, constant(0, i64, resolve(device)))
    return leaf(cast(offsets == 0, dtype or f32), requires_grad)
