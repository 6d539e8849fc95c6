"""The `cupy` module. It has only what was read in CuPy's source and found to do as NumPy does.

An op that calls anything else fails here: read that function, then list it, or have the device compile the op.
"""

import ctypes
import operator
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.cuda.standin import runtime
from tests.cuda.standin.runtime import Memory, MemoryPointer
from tests.cuda.standin.signatures import checked

FUNCTIONS = """abs any arange broadcast_arrays broadcast_to ceil concatenate copysign cos count_nonzero divide
exp expm1 floor full isfinite isinf log log1p maximum minimum moveaxis nonzero rint sign sin sqrt square
take_along_axis tanh trunc where zeros"""
METHODS = "argsort astype copy cumsum dot max min prod ravel reshape sort sum take transpose view"
ARITHMETIC = "add and matmul mul or sub truediv xor lshift rshift"
OTHER_OPERATORS = "abs eq ge gt invert le lt ne neg ior iand"
# Where CuPy agrees with NumPy for some kinds of dtype only.
PARTLY = {"floor_divide": "iu", "remainder": "iu", "fmod": "", "power": "f"}
COPYING = "astype broadcast_to copy getitem ravel reshape setitem transpose as_strided broadcast_arrays"

DLPACK_CUDA = (2, 0)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, shape, dtype, memptr=None, strides=None):
        dtype = np.dtype(dtype)
        self.data = memptr or runtime.cuda.alloc(int(np.prod(shape)) * dtype.itemsize)
        if not self.data.ptr:
            self._array = np.empty(shape, dtype)
            return
        first = np.frombuffer(
            (ctypes.c_char * dtype.itemsize).from_address(self.data.ptr), f"u{dtype.itemsize}"
        )
        steps = np.empty(shape, first.dtype).strides if strides is None else strides
        self._array = np.lib.stride_tricks.as_strided(first, shape, steps).view(dtype)
        if self.size:
            low, high = np.lib.array_utils.byte_bounds(self._array)
            runtime.allocation_at(low, high - low)

    shape, dtype, strides, size, ndim, itemsize = (
        property(operator.attrgetter(f"_array.{name}"))
        for name in ("shape", "dtype", "strides", "size", "ndim", "itemsize")
    )
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._array.flags.c_contiguous))
    T = property(lambda self: self.transpose())

    def get(self):
        runtime.require_idle("download" if self.ndim else "fetch")
        return np.array(self._array, order="C")

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        assert not self.ndim
        return bool(self.get())

    def __int__(self):
        assert not self.ndim
        return int(self.get())

    def _refuse(self, *args, **options):
        raise TypeError("an implicit transfer to the host")

    __array__ = __iter__ = __float__ = __index__ = _refuse

    def __array_function__(self, *_):
        self._refuse()

    def __setitem__(self, key, value):
        parts = key if isinstance(key, tuple) else (key,)
        assert not any(isinstance(each, ndarray) for each in parts), "CuPy's writes come in any order"
        _lifted("setitem", operator.setitem)(self, key, value)

    def __dlpack_device__(self):
        return DLPACK_CUDA

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None):
        """The capsule is the array itself, which only this module can take."""
        return self


def _unwrapped(value, found):
    if isinstance(value, ndarray):
        found.append(value)
        return value._array
    if isinstance(value, np.ndarray):
        raise TypeError("an implicit transfer to the device")
    return type(value)(_unwrapped(each, found) for each in value) if type(value) in (list, tuple) else value


def _wrapped(result, sources=()):
    if isinstance(result, list | tuple):
        return type(result)(_wrapped(each, sources) for each in result)
    if result is None:
        return None
    made = object.__new__(ndarray)
    made._array = array = np.asarray(result)
    for source in sources:
        if array is source._array:
            return source
        if np.may_share_memory(array, source._array):
            memory = source.data.mem
            break
    else:
        low, high = np.lib.array_utils.byte_bounds(array)
        memory = Memory(high - low, low, array)
    made.data = MemoryPointer(memory, array.ctypes.data - memory.ptr)
    return made


def _lifted(name, function):
    def call(*args, **options):
        runtime.require_idle()
        sources = []
        args = _unwrapped(args, sources)
        assert name not in PARTLY or args[0].dtype.kind in PARTLY[name], f"CuPy's {name} differs from NumPy's"
        assert name in COPYING.split() or all(x.dtype.name != "bfloat16" for x in sources), (
            "computing in bf16"
        )
        with np.errstate(all="ignore"):
            return _wrapped(function(*args, **options), sources)

    return call


def _getitem(x, key):
    """CuPy gives a view even of one element."""
    parts = key if isinstance(key, tuple) else (key,)
    return x[key if any(each is ... for each in parts) else (*parts, ...)]


def _array(data, dtype=None, order="K"):
    runtime.require_idle()
    return _wrapped(np.array(data._array if isinstance(data, ndarray) else data, dtype, order=order))


def _asarray(data, dtype=None):
    return data if isinstance(data, ndarray) and dtype is None else _array(data, dtype)


def _as_strided(x, shape, strides):
    return ndarray(shape, x.dtype, x.data, strides) if x.size else ndarray(shape, x.dtype)


for _name in METHODS.split():
    setattr(ndarray, _name, checked(f"ndarray.{_name}", _lifted(_name, getattr(np.ndarray, _name))))
for _name in [*OTHER_OPERATORS.split(), *[side + each for each in ARITHMETIC.split() for side in ("", "r")]]:
    setattr(ndarray, f"__{_name}__", _lifted(_name, getattr(np.ndarray, f"__{_name}__")))
ndarray.__init__ = checked("ndarray", ndarray.__init__, 1)
ndarray.__getitem__ = _lifted("getitem", _getitem)
ndarray.__dlpack__ = checked("ndarray.__dlpack__", ndarray.__dlpack__)

cupy = ModuleType("cupy")
vars(cupy).update(
    **{name: checked(name, _lifted(name, getattr(np, name))) for name in [*FUNCTIONS.split(), *PARTLY]},
    **{name: getattr(np, name) for name in ("float32", "float64", "int32", "int64", "uint32", "uint64")},
    add=SimpleNamespace(reduce=checked("ndarray.sum", _lifted("sum", np.ndarray.sum))),
    array=checked("array", _array),
    asarray=checked("asarray", _asarray),
    cuda=runtime.cuda,
    from_dlpack=checked("from_dlpack", lambda source: source.__dlpack__(stream=1, max_version=(1, 0))),
    lib=SimpleNamespace(
        stride_tricks=SimpleNamespace(as_strided=checked("lib.stride_tricks.as_strided", _as_strided))
    ),
    ndarray=ndarray,
)
