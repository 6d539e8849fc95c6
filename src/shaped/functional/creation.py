"""Constructors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shaped.core.conversion import constant, from_data, is_sequence, nested_tensor
from shaped.core.device import Device, resolve
from shaped.core.escapes import admit
from shaped.core.signature import Signature, signature
from shaped.core.sizes import is_dynamic, same
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import ALL, FLOATS, NUMBERS, DType, f32, f64, i64, u64
from shaped.errors import DTypeError, ShapeError
from shaped.functional.annotations import (
    DT,
    Created,
    Dims,
    F32ByDefault,
    Given,
    Inferred,
    Place,
    RuleShape,
    TensorOf,
)
from shaped.functional.exchange import to
from shaped.functional.joining import stack
from shaped.functional.layout import diagonals
from shaped.graph.checked import checked, planned
from shaped.ops import views
from shaped.ops.elementwise import cast, scalar_like
from shaped.shapes.dims import Dim, Symbolic, Undecided, differ, show
from shaped.shapes.requirements import (
    Allowed,
    Scalar,
    refusal,
    require_alike,
    require_dtype,
    require_fit,
    require_number,
    require_size,
    require_sizes,
    require_tensor,
)
from shaped.shapes.rules import shape_rule
from shaped.shapes.scalars import count_steps, default_dtype
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def leaf(x: AnyTensor, requires_grad: bool) -> AnyTensor:
    """`x` as the start of a graph, if `requires_grad`."""
    return wrap(x._data, x._signature, Record()) if requires_grad else x


Chosen = type[DType] | None


def _nesting(data: object, leaves: list[object]) -> RuleShape:
    if isinstance(data, int | float | Symbolic | TensorType):
        leaves.append(data)
        return data.shape if isinstance(data, TensorType) else ()
    if not isinstance(data, list | tuple):
        raise Undecided("the data is not written out")
    first, *others = [_nesting(each, leaves) for each in data] or [()]
    for other in others:
        if len(other) != len(first) or any(map(differ, other, first)):
            raise ShapeError(f"cannot make a tensor of ragged data: {show(first)} beside {show(other)}")
    return (len(data), *first)


def created(
    call: str, shape: object, dtype: Chosen, requires_grad: bool, allowed: Allowed = ALL
) -> TensorType:
    """The type of a new tensor, f32 unless told otherwise."""
    sizes = require_sizes(call, shape)
    chosen = f32 if dtype is None else require_dtype(call, dtype, allowed)
    if requires_grad and chosen.kind != "float":
        raise DTypeError(f"cannot call {call} with requires_grad for {chosen}: only floats have gradients")
    return TensorType(chosen, sizes)


def _tensor_rule(data: object, dtype: Chosen, requires_grad: bool) -> TensorType:
    if isinstance(data, TensorType):
        return created("tensor", data.shape, data.dtype if dtype is None else dtype, requires_grad)
    leaves: list[object] = []
    shape = _nesting(data, leaves)
    if dtype is None:
        tensors = [each for each in leaves if isinstance(each, TensorType)]
        dtype = require_alike("tensor", ALL, *tensors) if tensors else default_dtype(*leaves)
    made = created("tensor", shape, dtype, requires_grad)
    for each in leaves:
        if not isinstance(each, TensorType):
            require_fit("tensor", each, made.dtype)
    return made


@shape_rule(_tensor_rule)
def tensor(
    data: object, dtype: type[Inferred] | None = None, *, requires_grad: bool = False, device: Place = None
) -> TensorOf[Inferred]:
    """A tensor of a number, an array, a tensor, or nested sequences of those.

    Python floats become f32 and ints i64, and an array is copied and keeps its dtype. Tensors are stacked, and
    gradients flow back to them, unless `requires_grad` starts a new graph.

    >>> sh.tensor([[1, 2], [3, 4]])
    tensor([[1, 2],
            [3, 4]], shape=(2, 2), dtype=i64)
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


_stacked_type = planned(lambda data, dtype: _tensor_rule(data, dtype, False))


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


def _zeros_rule(shape: RuleShape, dtype: Chosen, requires_grad: bool) -> TensorType:
    return created("zeros", shape, dtype, requires_grad)


@checked(_zeros_rule)
def zeros(
    shape: Given,
    dtype: type[F32ByDefault] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> Created[F32ByDefault, Given]:
    """A tensor of zeros.

    >>> sh.zeros((2,))
    tensor([0., 0.], shape=(2,), dtype=f32)
    """
    return leaf(_filled("zeros", shape, 0, dtype or f32, device), requires_grad)


def _ones_rule(shape: RuleShape, dtype: Chosen, requires_grad: bool) -> TensorType:
    return created("ones", shape, dtype, requires_grad)


@checked(_ones_rule)
def ones(
    shape: Given,
    dtype: type[F32ByDefault] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> Created[F32ByDefault, Given]:
    """A tensor of ones.

    >>> sh.ones((2,), sh.u8)
    tensor([1, 1], shape=(2,), dtype=u8)
    """
    return leaf(_filled("ones", shape, 1, dtype or f32, device), requires_grad)


def _full_rule(shape: RuleShape, value: Scalar, dtype: Chosen, requires_grad: bool) -> TensorType:
    made = created("full", shape, default_dtype(value) if dtype is None else dtype, requires_grad)
    require_fit("full", value, made.dtype)
    return made


@checked(_full_rule)
def full(
    shape: Given,
    value: float,
    dtype: type[Inferred] | None = None,
    *,
    requires_grad: bool = False,
    device: Place = None,
) -> Created[Inferred, Given]:
    """One value everywhere: f32 for a float, i64 for an int and boolean for a bool, unless `dtype` is given.

    >>> sh.full((2,), 1.5)
    tensor([1.5, 1.5], shape=(2,), dtype=f32)
    """
    return leaf(_filled("full", shape, value, dtype or default_dtype(value), device), requires_grad)


def _zeros_like_rule(x: TensorType) -> TensorType:
    return require_tensor("zeros_like", x)


@checked(_zeros_like_rule)
def zeros_like(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Zeros with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).zeros_like().tolist()
    [0, 0]
    """
    return views.filled(x, 0, x._signature.shape)


def _ones_like_rule(x: TensorType) -> TensorType:
    return require_tensor("ones_like", x)


@checked(_ones_like_rule)
def ones_like(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Ones with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).ones_like().tolist()
    [1, 1]
    """
    return views.filled(x, 1, x._signature.shape)


def _full_like_rule(x: TensorType, value: Scalar) -> TensorType:
    require_fit("full_like", value, require_tensor("full_like", x).dtype)
    return x


@checked(_full_like_rule)
def full_like(x: Tensor[DT, *Dims], value: float) -> Tensor[DT, *Dims]:
    """One value with the dtype, shape and device of `x`.

    >>> sh.tensor([3, 4]).full_like(7).tolist()
    [7, 7]
    """
    return _filled("full_like", x._signature.shape, value, x.dtype, x.device)


def _arange_rule(
    start: Scalar, stop: Scalar | None, step: Scalar, dtype: Chosen, requires_grad: bool
) -> TensorType:
    if stop is None:
        start, stop = 0, start
    for value in (start, stop, step):
        require_number("arange", value)
        if isinstance(value, float) and not math.isfinite(value):
            raise refusal("arange", f"{value} is not finite")
    if step == 0:
        raise refusal("arange", "the step is 0")
    count = count_steps(start, stop, step)
    chosen = default_dtype(start, stop, step) if dtype is None else dtype
    made = created("arange", (count,), chosen, requires_grad, NUMBERS)
    if count and not (
        isinstance(start, Symbolic) or isinstance(step, Symbolic) or isinstance(count, Symbolic)
    ):
        for position in (0, count - 1):
            require_fit("arange", start + position * step, made.dtype)
    return made


@checked(_arange_rule)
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
    if count and not (same(start, 0) and step == 1):
        if is_dynamic(start) and chosen.kind != "float":
            values = values * step + start
        elif chosen.kind == "float":
            values = cast(values, f64) * step + start
        else:
            # Arithmetic modulo 2**64 is right for every integer dtype, whatever the signs.
            values = cast(values, u64) * (int(step) % 2**64) + int(start) % 2**64
    return leaf(cast(values, chosen), requires_grad)


def _linspace_rule(start: Scalar, stop: Scalar, steps: Dim, dtype: Chosen, requires_grad: bool) -> TensorType:
    require_number("linspace", start)
    require_number("linspace", stop)
    return created("linspace", (require_size("linspace", "steps", steps),), dtype, requires_grad, FLOATS)


@checked(_linspace_rule)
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
    last = steps - 1 if steps > 1 else 1
    values = (counted == last).where(stop, counted * ((stop - start) / last) + start)
    return leaf(cast(values, dtype or f32), requires_grad)


def _eye_rule(rows: Dim, columns: Dim | None, dtype: Chosen, requires_grad: bool) -> TensorType:
    return created("eye", (rows, rows if columns is None else columns), dtype, requires_grad)


@checked(_eye_rule)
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
