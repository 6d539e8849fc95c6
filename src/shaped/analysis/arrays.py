"""The shapes of NumPy's arrays, as far as they lead to tensors. A fault in an array is never reported."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from shaped import dtypes
from shaped.analysis import calls, tensors
from shaped.analysis.joining import widen
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.probing import parts
from shaped.analysis.sequences import length
from shaped.analysis.values import (
    REAL,
    UNKNOWN,
    UNKNOWN_TENSOR,
    Array,
    External,
    Native,
    Real,
    Run,
    StaticTensor,
    Unknown,
    Value,
    array_or_scalar,
    is_dim,
    new_list,
)
from shaped.dtypes import FLOATS, INTEGERS, boolean, f32, f64, i64
from shaped.errors import ShapeError
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import DYNAMIC, Dims, product
from shaped.shapes.dtype_solving import ANY_DTYPE, StaticDType
from shaped.shapes.solving import Variadic

_DTYPES: dict[str, StaticDType] = {
    **{f"float{bits}": getattr(dtypes, f"f{bits}") for bits in (16, 32, 64)},
    **{
        f"{kind}{bits}": getattr(dtypes, f"{kind[0]}{bits}")
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    "float": f64,
    "int": i64,
    "bool": boolean,
    "bool_": boolean,
}


def of_tensor(tensor: Value) -> Value:
    known = isinstance(tensor, StaticTensor) and all(map(is_dim, tensor.shape))
    return Array(shape=tensor.shape, dtype=tensor.dtype) if known else UNKNOWN


def as_tensor(data: Value, floats: StaticDType = f32) -> StaticTensor:
    """What a number, an array, or nested sequences of those become. It takes a `snapshot`."""
    if isinstance(data, StaticTensor | Array):
        return StaticTensor(data.dtype, data.shape)
    if isinstance(data, tuple | list) and data:
        items = (
            each.item if type(each) is Run else DYNAMIC if type(each) is Variadic else each for each in data
        )
        row = reduce(widen, (as_tensor(each, floats) for each in items))
        return StaticTensor(row.dtype, (length(tuple(data)), *row.shape))
    dtype = boolean if isinstance(data, bool) else i64 if is_dim(data) else floats
    return (
        StaticTensor(dtype, ()) if is_dim(data) or isinstance(data, bool | float | Real) else UNKNOWN_TENSOR
    )


def for_rule(m: Machine, data: Value) -> Value:
    """A rule takes neither arrays nor lists whose items are not each known."""
    known = snapshot(m, data)
    is_vague = any(type(each) is Run or isinstance(each, Unknown) for each in parts(known))
    return as_tensor(known) if is_vague else data


def as_key(key: Value) -> Value:
    if isinstance(key, tuple):
        return tuple(map(as_key, key))
    return as_tensor(key) if isinstance(key, Array) and key.dtype in (boolean, *INTEGERS) else key


def _dtype(given: Value, default: StaticDType = ANY_DTYPE) -> StaticDType:
    name = given.path.rpartition(".")[2] if isinstance(given, External) else given
    return default if given is None else _DTYPES.get(name, ANY_DTYPE) if isinstance(name, str) else ANY_DTYPE


def _typed(array: Value, dtype: StaticDType) -> Value:
    return array_or_scalar(array.shape, dtype) if isinstance(array, Array) else UNKNOWN


def _like(m: Machine, op: str, *args: Value, **kwargs: Value) -> Value:
    """What the op of this name would make of tensors, where NumPy does the same. The arrays' dtype stays."""

    def converted(value: Value) -> Value:
        if isinstance(value, Run):
            return Run(converted(value.item), value.count)
        if isinstance(value, tuple | list):
            return type(value)(map(converted, value))
        return StaticTensor(f32, value.shape) if isinstance(value, Array) else value

    args = snapshot(m, args)
    found = {each.dtype for each in parts(args) if isinstance(each, Array)}
    is_pure = not any(each is UNKNOWN or isinstance(each, StaticTensor) for each in parts(args[:1]))
    with m.quiet():
        made = of_tensor(snapshot(m, tensors.operate(m, op, converted(args), kwargs)))
    return _typed(made, found.pop() if len(found) == 1 and is_pure else ANY_DTYPE)


def _shape_of(value: Value) -> Dims | None:
    scalar = is_dim(value) or isinstance(value, float | Real)
    return value.shape if isinstance(value, Array) else () if scalar else None


def combine(m: Machine, name: str, *operands: Value) -> Value:
    """The result of the operator of this name."""
    if name == "matmul":
        return _like(m, name, *operands)
    shape: Dims = ()
    for each in (operands := snapshot(m, operands)):
        if (other := _shape_of(each)) is None:
            return UNKNOWN
        try:
            shape = broadcast_freely("", shape, other)
        except ShapeError:
            return UNKNOWN
    first, *others = [each.dtype for each in operands if isinstance(each, Array)] or [ANY_DTYPE]
    # A float that is not a constant may be one of NumPy's, which promotes.
    numbers = [each for each in operands if not isinstance(each, Array)]
    plain = all(each == first for each in others) and all(isinstance(each, int | float) for each in numbers)
    whole = name != "truediv" and all(isinstance(each, int) for each in numbers)
    if not shape and len(numbers) == len(operands):
        return UNKNOWN
    keeps = first is f64 or (plain and (first in FLOATS or (whole and first in INTEGERS)))
    return _typed(Array(shape=shape), first if keeps else ANY_DTYPE)


def index(m: Machine, array: Array, key: Value) -> Value:
    """An array of unknown dtype as a key may be a mask, so only one of a single axis says anything."""
    if isinstance(key := as_key(key), Array):
        return replace(array, shape=(DYNAMIC, *array.shape[1:])) if len(key.shape) == 1 else UNKNOWN
    return _like(m, "index", array, key)


def attribute(array: Array, name: str) -> Value:
    shape = array.shape
    known = {
        "shape": shape,
        "ndim": len(shape),
        "size": product(shape),
        "T": replace(array, shape=shape[::-1]),
    }
    if name in _METHODS:
        return Native(
            lambda m, args, kwargs: calls.call_native(m, partial(_METHODS[name], m, array), args, kwargs)
        )
    return known.get(name, UNKNOWN)


def _sized(m: Machine, shape: Value, dtype: StaticDType) -> Value:
    shape = snapshot(m, shape)
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    # Among several, a value of unknown kind can only be a size.
    sizes = tuple(each.size if type(each) is Unknown and each is not shape else each for each in sizes)
    return _typed(Array(shape=sizes), dtype) if all(map(is_dim, sizes)) else UNKNOWN


def _filled(m: Machine, shape: Value, dtype: Value = None, **options: Value) -> Value:
    return _sized(m, shape, _dtype(dtype, f64))


def _drawn(position: int, default: StaticDType, m: Machine, *args: Value, **options: Value) -> Value:
    size = args[position] if len(args) > position else options.get("size")
    return _sized(m, size, _dtype(options.get("dtype"), default) if len(args) <= position + 1 else ANY_DTYPE)


def _chosen(m: Machine, among: Value, size: Value = None, *args: Value, **options: Value) -> Value:
    return _sized(m, size, i64) if is_dim(snapshot(m, among)) else UNKNOWN


def _permuted(m: Machine, among: Value) -> Value:
    return among if isinstance(among := snapshot(m, among), Array) else _chosen(m, among, among)


def _stored(m: Machine, source: Value, dtype: Value = None, *args: Value, **options: Value) -> Value:
    """The elements of a file or a buffer."""
    shape = options.get("shape")
    return UNKNOWN if args else _sized(m, m.symbol("length") if shape is None else shape, _dtype(dtype))


def _reshaped(m: Machine, array: Array, *shape: Value) -> Value:
    flat = replace(array, shape=(product(array.shape),))
    return _like(m, "reshape_like", flat, shape[0] if len(shape) == 1 and not is_dim(shape[0]) else shape)


def _transposed(m: Machine, array: Array, *axes: Value) -> Value:
    order = snapshot(m, axes[0]) if len(axes) == 1 else axes
    if not isinstance(order, tuple | list):
        return UNKNOWN
    return _like(m, "permute", array, *order) if order else attribute(array, "T")


def _reduced(op: str, m: Machine, array: Array, axis: Value = None, *, keepdims: Value = False) -> Value:
    dtype = i64 if op.startswith("arg") else array.dtype if array.dtype in FLOATS else ANY_DTYPE
    return _typed(_like(m, "sum", array, axis, keepdims), dtype)


def _as_function(name: str, m: Machine, data: Value, *args: Value, **options: Value) -> Value:
    data = snapshot(m, data)
    if name == "prod" and isinstance(data, tuple | list) and all(map(is_dim, data)) and not (args or options):
        return product(data)
    method = partial(_METHODS[name], m, data)
    return calls.call_native(m, method, list(args), options) if isinstance(data, Array) else UNKNOWN


def _elementwise(name: str, m: Machine, value: Value) -> Value:
    """Of a number it is a float, which keeps its value if that is whole: such a one is meant as a size."""
    if isinstance(value := snapshot(m, value), Array) or _shape_of(value) is None:
        return combine(m, "truediv", value)
    with suppress(ArithmeticError, TypeError, ValueError):
        exact = float(getattr(math, name, round)(value)) if isinstance(value, int | float) else 0.5
        return Real((int(exact), 1)) if exact.is_integer() else REAL
    return REAL


def compared(m: Machine, *operands: Value) -> Value:
    return _typed(combine(m, "compare", *operands), boolean)


def _joined(kind: str, m: Machine, arrays: Value) -> Value:
    """`hstack` and its kin, which treat vectors apart."""
    are_vectors = all(len(each.shape) == 1 for each in parts(snapshot(m, arrays)) if isinstance(each, Array))
    if kind == "hstack":
        return _like(m, "concat", arrays, 0 if are_vectors else 1)
    return _like(m, "stack" if are_vectors else "concat", arrays, int(kind == "column_stack"))


def _grids(m: Machine, *vectors: Value, indexing: Value = "xy") -> Value:
    sizes = [
        each.shape[0] for each in snapshot(m, vectors) if isinstance(each, Array) and len(each.shape) == 1
    ]
    if len(sizes) < len(vectors) or indexing not in ("xy", "ij"):
        return UNKNOWN
    shape = (*sizes[:2][:: -1 if indexing == "xy" else 1], *sizes[2:])
    return tuple(replace(each, shape=shape) for each in snapshot(m, vectors))


def _squeezed(m: Machine, array: Array, axis: Value = None) -> Value:
    if axis is not None:
        return _like(m, "squeeze", array, axis)
    kept = tuple(each for each in array.shape if each != 1)
    return replace(array, shape=kept) if all(isinstance(each, int) for each in kept) else UNKNOWN


def _listed(m: Machine, array: Array) -> Value:
    made: Value = REAL if array.dtype in FLOATS else DYNAMIC if array.dtype in INTEGERS else UNKNOWN
    return reduce(lambda item, size: new_list((Run(item, size),)), array.shape[::-1], made)


def _converted(m: Machine, data: Value, dtype: Value = None, **options: Value) -> Value:
    made = as_tensor(snapshot(m, data), f64)
    return UNKNOWN if "ndmin" in options else _typed(of_tensor(made), _dtype(dtype, made.dtype))


def _filled_like(m: Machine, array: Value, dtype: Value = None) -> Value:
    return _converted(m, array, dtype)


_ELEMENTWISE = (
    "sqrt",
    "exp",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "ceil",
    "floor",
    "round",
)
_REDUCTIONS = ("sum", "prod", "mean", "std", "var", "max", "min", "argmax", "argmin")
_METHODS: dict[str, Callable[..., Value]] = {
    **{name: partial(_reduced, name) for name in _REDUCTIONS},
    **{name: lambda m, array: _reshaped(m, array, -1) for name in ("flatten", "ravel")},
    "astype": lambda m, array, dtype, **options: replace(array, dtype=_dtype(dtype)),
    "copy": lambda m, array: array,
    "cumsum": lambda m, array, axis=None: combine(
        m, "truediv", array if axis is not None else _reshaped(m, array, -1)
    ),
    "dot": lambda m, array, other: (
        _like(m, "matmul", array, other) if len(_shape_of(other) or ()) < 3 else UNKNOWN
    ),
    "reshape": _reshaped,
    "squeeze": _squeezed,
    "swapaxes": lambda m, array, first, second: _like(m, "transpose", array, first, second),
    "tolist": _listed,
    "transpose": _transposed,
}
# The place of `size` among each distribution's parameters, and its dtype.
_DISTRIBUTIONS = {
    **dict.fromkeys(("normal", "uniform"), (2, f64)),
    **dict.fromkeys(("random", "standard_normal"), (0, f64)),
    "integers": (2, i64),
    "randint": (2, i64),
}

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"numpy.{name}": partial(_as_function, name) for name in _METHODS},
    **{f"numpy.{name}": _filled for name in ("zeros", "ones", "empty")},
    **{f"numpy.{name}_like": _filled_like for name in ("zeros", "ones", "empty")},
    **{f"numpy.{name}": partial(_elementwise, name) for name in _ELEMENTWISE},
    **{
        f"numpy.{name}": lambda m, *operands: combine(m, "", *operands)
        for name in ("maximum", "minimum", "clip")
    },
    **{f"numpy.{name}": partial(_joined, name) for name in ("hstack", "vstack", "column_stack")},
    **{f"numpy.{name}": _converted for name in ("array", "asarray", "ascontiguousarray")},
    **{f"numpy.{name}": _stored for name in ("memmap", "fromfile", "frombuffer")},
    **{f"numpy.random.{name}": partial(_drawn, *kind) for name, kind in _DISTRIBUTIONS.items()},
    **{f"numpy.random.{name}": lambda m, *sizes: _sized(m, sizes, f64) for name in ("rand", "randn")},
    **{
        f"numpy.random.{name}": lambda m, *args, **options: External(path="numpy.random")
        for name in ("default_rng", "RandomState")
    },
    "numpy.arange": lambda m, *bounds, dtype=None: _typed(
        _like(m, "arange", *bounds), _dtype(dtype, i64 if all(map(is_dim, bounds)) else ANY_DTYPE)
    ),
    "numpy.abs": lambda m, value: value if isinstance(value, Array) else UNKNOWN,
    "numpy.concatenate": lambda m, arrays, axis=0: _like(m, "concat", arrays, axis),
    "numpy.expand_dims": lambda m, array, axis: _like(m, "unsqueeze", array, axis),
    "numpy.eye": lambda m, rows, *, dtype=None: _filled(m, (rows, rows), dtype),
    "numpy.full": lambda m, shape, fill_value, dtype=None: _sized(m, shape, _dtype(dtype)),
    "numpy.linspace": lambda m, start, stop, num=50, *, endpoint=True, dtype=None: (
        _sized(
            m,
            num,
            _dtype(dtype, f64 if type(start) in (int, float) and type(stop) in (int, float) else ANY_DTYPE),
        )
        if _shape_of(start) == ()
        else UNKNOWN
    ),
    "numpy.meshgrid": _grids,
    "numpy.outer": lambda m, first, second: _like(m, "outer", first, second),
    "numpy.random.choice": _chosen,
    "numpy.random.permutation": _permuted,
    "numpy.where": lambda m, test, yes, no: _typed(combine(m, "", test, yes, no), ANY_DTYPE),
    "numpy.stack": lambda m, arrays, axis=0: _like(m, "stack", arrays, axis),
}
