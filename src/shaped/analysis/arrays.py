"""The shapes of NumPy's arrays, as far as they lead to tensors. A fault in an array is never reported."""

from collections.abc import Callable
from functools import partial

from shaped.analysis import calls, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.values import REAL, UNKNOWN, Array, External, Native, Real, StaticTensor, Value, is_dim
from shaped.dtypes import f32
from shaped.errors import ShapeError
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import DYNAMIC, Dims, product
from shaped.shapes.dtype_solving import ANY_DTYPE


def of_tensor(tensor: Value) -> Value:
    known = isinstance(tensor, StaticTensor) and all(map(is_dim, tensor.shape))
    return Array(shape=tensor.shape) if known else UNKNOWN


def as_tensor(value: Value) -> Value:
    return StaticTensor(ANY_DTYPE, value.shape) if isinstance(value, Array) else value


def _like(m: Machine, op: str, *args: Value, **kwargs: Value) -> Value:
    """What the op of this name would make of a tensor, where NumPy does the same."""
    with m.quiet():
        given = [StaticTensor(f32, each.shape) if isinstance(each, Array) else each for each in args]
        return of_tensor(snapshot(m, tensors.operate(m, op, given, kwargs)))


def _shape_of(m: Machine, value: Value) -> Dims | None:
    value = snapshot(m, value)
    scalar = is_dim(value) or isinstance(value, float | Real)
    return value.shape if isinstance(value, Array) else () if scalar else None


def combine(m: Machine, *operands: Value) -> Value:
    shape: Dims = ()
    for each in operands:
        if (other := _shape_of(m, each)) is None:
            return UNKNOWN
        try:
            shape = broadcast_freely("", shape, other)
        except ShapeError:
            return UNKNOWN
    return Array(shape=shape) if shape else UNKNOWN


def index(m: Machine, array: Array, key: Value) -> Value:
    """An array as a key may be a mask, so only one of a single axis says anything."""
    if isinstance(key, Array):
        return Array(shape=(DYNAMIC, *array.shape[1:])) if len(key.shape) == 1 else UNKNOWN
    found = _like(m, "index", array, key)
    return found if getattr(found, "shape", ()) else UNKNOWN


def attribute(array: Array, name: str) -> Value:
    shape = array.shape
    known = {"shape": shape, "ndim": len(shape), "size": product(shape), "T": Array(shape=shape[::-1])}
    if name in _METHODS:
        return Native(
            lambda m, args, kwargs: calls.call_native(m, partial(_METHODS[name], m, array), args, kwargs)
        )
    return known.get(name, UNKNOWN)


def _filled(m: Machine, shape: Value = None, *args: Value, **options: Value) -> Value:
    shape = snapshot(m, shape)
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    return Array(shape=sizes) if sizes and all(map(is_dim, sizes)) else UNKNOWN


def _drawn(position: int, m: Machine, *args: Value, size: Value = None, **options: Value) -> Value:
    return _filled(m, args[position] if len(args) > position else size)


def _reshaped(m: Machine, array: Array, *shape: Value) -> Value:
    flat = Array(shape=(product(array.shape),))
    return _like(m, "reshape_like", flat, shape if shape and is_dim(shape[0]) else shape[0] if shape else ())


def _elementwise(m: Machine, value: Value) -> Value:
    return REAL if _shape_of(m, value) == () else combine(m, value)


def _converted(m: Machine, data: Value, *args: Value, **options: Value) -> Value:
    data = snapshot(m, data)
    return UNKNOWN if "ndmin" in options else data if isinstance(data, Array) else _like(m, "tensor", data)


_METHODS: dict[str, Callable[..., Value]] = {
    "astype": lambda m, array, *args, **options: array,
    "copy": lambda m, array: array,
    "reshape": _reshaped,
}
# The place of `size` among each distribution's parameters.
_DISTRIBUTIONS = {"normal": 2, "uniform": 2, "integers": 2, "randint": 2, "random": 0, "standard_normal": 0}

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"numpy.{name}": _filled for name in ("zeros", "ones", "empty", "full")},
    **{f"numpy.{name}": _elementwise for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    **{f"numpy.{name}": _converted for name in ("array", "asarray")},
    **{f"numpy.random.{name}": partial(_drawn, at) for name, at in _DISTRIBUTIONS.items()},
    **{f"numpy.random.{name}": lambda m, *sizes: _filled(m, sizes) for name in ("rand", "randn")},
    **{
        f"numpy.random.{name}": lambda m, *args, **options: External(path="numpy.random")
        for name in ("default_rng", "RandomState")
    },
    "numpy.arange": lambda m, *bounds, **options: _like(m, "arange", *bounds),
    "numpy.clip": lambda m, *operands: combine(m, *operands),
    "numpy.linspace": lambda m, start, stop, num=50, dtype=None: (
        _filled(m, num) if _shape_of(m, start) == () else UNKNOWN
    ),
}
