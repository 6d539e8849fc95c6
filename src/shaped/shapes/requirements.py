"""What shape rules require of single arguments, and how they word a refusal."""

from collections.abc import Sequence
from typing import TypeAlias

from shaped import dtypes
from shaped.dtypes import DType
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import Dim, Dims, Symbolic, Undecided, differ, merge, product, show
from shaped.shapes.types import TensorType

Scalar: TypeAlias = float | Symbolic
Operand: TypeAlias = TensorType | Scalar
Axes: TypeAlias = Dim | Sequence[Dim] | None
Allowed: TypeAlias = tuple[type[DType], ...]

_NEEDS = {
    dtypes.FLOATS: "floats",
    dtypes.INTEGERS: "integers",
    dtypes.NUMBERS: "numbers",
    dtypes.BITS: "integers or booleans",
    (dtypes.boolean,): "booleans",
}


def refusal(call: str, cause: str, *tensors: TensorType) -> ShapeError:
    """The error for a call whose shapes do not fit."""
    if not tensors:
        return ShapeError(f"cannot call {call}: {cause}")
    return ShapeError(f"cannot apply {call} to {' and '.join(show(x.shape) for x in tensors)}: {cause}")


def kind_of(value: object) -> str:
    """What an error calls an argument of the wrong class. A rule sees a tensor's type in place of the tensor."""
    if isinstance(value, type) and issubclass(value, DType):
        return f"the dtype {value}"
    return "a tensor" if isinstance(value, TensorType) else type(value).__name__


def require_tensor(call: str, x: object, allowed: Allowed = dtypes.ALL) -> TensorType:
    """`x`, if it is a tensor of one of the allowed dtypes."""
    if not isinstance(x, TensorType):
        raise TypeError(
            f"cannot apply {call} to {type(x).__name__}: it needs a tensor; make one with shaped.tensor"
        )
    if x.dtype not in allowed:
        raise DTypeError(
            f"cannot apply {call} to {x.dtype}: it needs {_NEEDS[allowed]}; convert with to_dtype"
        )
    return x


def require_alike(call: str, allowed: Allowed, first: object, *others: object) -> type[DType]:
    """The one dtype of several tensors, of which all but the first may be None."""
    dtype = require_tensor(call, first).dtype
    for other in others:
        if other is not None and (found := require_tensor(call, other).dtype) is not dtype:
            raise DTypeError(
                f"cannot apply {call} to {dtype} and {found}: dtypes never promote; convert one with to_dtype"
            )
    return require_tensor(call, first, allowed).dtype


def require_dtype(call: str, dtype: object, allowed: Allowed = dtypes.ALL) -> type[DType]:
    """`dtype`, if it is one of the allowed ones."""
    for known in allowed:
        if dtype is known:
            return known
    wanted = ", ".join(map(repr, allowed))
    raise DTypeError(f"cannot call {call} with dtype {dtype!r}: it takes shaped's {wanted}")


def require_number(call: str, value: object) -> None:
    if not isinstance(value, int | float | Symbolic):
        advice = "; make a tensor with shaped.tensor" if hasattr(value, "__len__") else ""
        advice = "; read it with item()" if isinstance(value, TensorType) else advice
        raise TypeError(f"cannot call {call} with {kind_of(value)} in place of a number{advice}")


def require_fit(call: str, value: object, dtype: type[DType]) -> None:
    """Refuse a scalar that an integer or boolean dtype cannot hold. Floats round."""
    require_number(call, value)
    if dtype.kind != "float" and isinstance(value, int | float):
        least, greatest = dtypes.integer_range(dtype)
        if not least <= value <= greatest or (isinstance(value, float) and value != int(value)):
            raise DTypeError(
                f"cannot apply {call} to {dtype} and {value}: the scalar does not fit; convert with to_dtype"
            )


def require_fraction(call: str, name: str, value: object) -> None:
    require_number(call, value)
    if isinstance(value, int | float) and not 0 <= value <= 1:
        raise ValueError(f"cannot call {call} with {name}={value}: it must be between 0 and 1")


def require_not_negative(call: str, name: str, value: object) -> None:
    require_number(call, value)
    if isinstance(value, int | float) and not value >= 0:
        raise ValueError(f"cannot call {call} with {name}={value}: it must be at least 0")


def require_choice(call: str, name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"cannot call {call} with {name}={value!r}: choose from {', '.join(choices)}")


def require_rank(call: str, x: TensorType, least: int, most: int | None = None) -> None:
    if len(x.shape) < least or (most is not None and len(x.shape) > most):
        wanted = f"{least} or more" if most is None else " or ".join(map(str, range(least, most + 1)))
        raise refusal(call, f"it needs rank {wanted}, not {len(x.shape)}", x)


def require_size(call: str, name: str, size: object, least: int | None = 0) -> Dim:
    """`size`, if it is an integer that is not known to be below `least`."""
    if isinstance(size, bool) or not isinstance(size, int | Symbolic):
        raise refusal(call, f"{name} must be an integer, not {size!r}")
    if least is not None and below(size, least):
        raise refusal(call, f"{name} must be at least {least}, not {size}")
    return size


def require_sizes(call: str, shape: object, least: int | None = 0) -> Dims:
    if not isinstance(shape, tuple | list):
        raise refusal(call, f"a shape is a tuple of sizes, such as (2, 3), not {shape!r}")
    return tuple(require_size(call, "a size", size, least) for size in shape)


def require_shape(call: str, name: str, found: TensorType, wanted: Dims, x: TensorType) -> Dims:
    """The better known of two shapes that must be equal. `x` is the input that `wanted` follows from."""
    if len(found.shape) != len(wanted) or any(map(differ, found.shape, wanted)):
        raise refusal(call, f"{name} must have shape {show(wanted)}, not {show(found.shape)}", x)
    return tuple(map(merge, wanted, found.shape))


def require_mask(call: str, query: TensorType, mask: TensorType, conversion: str) -> None:
    """Refuse a mask that is neither boolean nor a bias. A tokenizer's mask, as a float, would hide nothing."""
    if require_tensor(call, mask).dtype not in (dtypes.boolean, query.dtype):
        raise DTypeError(
            f"cannot apply {call} to {query.dtype} with a mask of {mask.dtype}: pass `{conversion}` for a mask "
            f"that is 1 where a query may attend; only a bias to add to the scores should be {query.dtype}"
        )


def require_single(call: str, x: TensorType, advice: str = "index or reduce it first") -> None:
    """Refuse a tensor that has more or fewer elements than one."""
    if differ(size := product(x.shape), 1):
        raise ShapeError(f"cannot {call} of shape {show(x.shape)}: it has {size} elements, not 1; {advice}")


def require_loss(call: str, loss: TensorType) -> None:
    """Refuse anything but a rank-0 float."""
    if loss.shape:
        raise ShapeError(
            f"cannot call {call} on shape {show(loss.shape)}: reduce it to rank 0 with sum or mean"
        )
    if loss.dtype.kind != "float":
        raise DTypeError(f"cannot call {call} on {loss.dtype}: it needs a float")


def below(size: Dim, bound: Dim) -> bool:
    """Whether `size` is known to be less than `bound`."""
    gap = size - bound
    return isinstance(gap, int) and gap < 0


def known(value: Dim) -> int:
    """The value of an argument on which the rank or the order of the result's axes depends."""
    if isinstance(value, Symbolic):
        raise Undecided(f"the result depends on the value of {value}")
    return value


def one_axis(call: str, x: TensorType, axis: object, added: int = 0) -> int:
    """A non-negative axis of `x`, or of `x` with `added` more axes."""
    rank = len(x.shape) + added
    position = known(require_size(call, "an axis", axis, None))
    if not -rank <= position < rank:
        raise refusal(call, f"axis {position} is out of range for rank {rank}", x)
    return position % rank


def many_axes(call: str, x: TensorType, axis: Axes) -> tuple[int, ...]:
    """Distinct non-negative axes of `x`, in the order given. None stands for all."""
    if axis is None:
        return tuple(range(len(x.shape)))
    axes = tuple(one_axis(call, x, each) for each in (axis if isinstance(axis, tuple | list) else [axis]))
    if len(set(axes)) < len(axes):
        raise refusal(call, f"{axis} repeats an axis", x)
    return axes


def with_axis(x: TensorType, axis: int, *sizes: Dim) -> TensorType:
    """`x` with one axis replaced by `sizes`."""
    return TensorType(x.dtype, (*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))
