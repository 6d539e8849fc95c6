"""Arrays that emit code: running an op's NumPy kernel on them is how it gets compiled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np

from shaped.compiler.codegen import software_f16
from shaped.compiler.codegen.builder import Function, IRValue, Type, as_value, constant
from shaped.core.sizes import Size

NumpyDType: TypeAlias = np.dtype[Any]

F32, F64, BOOL = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.bool_)


class Unsupported(TypeError):
    """A kernel does something that only real arrays can do."""


def is_half(dtype: NumpyDType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def register_type(dtype: NumpyDType) -> str:
    """f16 and bf16 are held as the f32 of the same value, and booleans as bits."""
    if dtype.kind in "iu":
        return f"i{8 * dtype.itemsize}"
    return "i1" if dtype.kind == "b" else "double" if dtype.itemsize == 8 else "float"


def memory_type(dtype: NumpyDType) -> str:
    return "i8" if dtype.kind == "b" else "i16" if is_half(dtype) else register_type(dtype)


@dataclass(frozen=True)
class Lanes:
    """What symbols share: the code being written, their width, and NumPy's functions by name."""

    code: Function
    width: int
    functions: Mapping[str, Callable[..., Symbol]]

    def constant(self, number: Any, dtype: NumpyDType) -> Symbol:
        if isinstance(number, Size):
            size = self.code.splat(as_value(cast(int, number)), self.width)
            return Symbol(self, size, np.dtype(np.int64)).astype(dtype)
        with np.errstate(all="ignore"):
            exact = np.array(number, dtype).item()
        return Symbol(self, constant(Type(register_type(dtype), self.width), exact), dtype)

    def from_memory(self, stored: IRValue, dtype: NumpyDType) -> Symbol:
        code, type = self.code, stored.type
        if dtype.kind == "b":
            stored = code.compare("ne", stored, 0)
        elif dtype == np.float16 and "-f16c" in code.module.features:
            stored = software_f16.widened(Symbol(self, stored, np.dtype(np.uint16))).value
        elif dtype == np.float16:
            stored = code.convert("fpext", code.convert("bitcast", stored, type.of("half")), type.of("float"))
        elif is_half(dtype):
            bits = code.binary("shl", code.convert("zext", stored, type.of("i32")), 16)
            stored = code.convert("bitcast", bits, type.of("float"))
        return Symbol(self, stored, dtype)


def _operator(name: str, reflected: bool = False) -> Callable[..., Symbol]:
    def method(self: Symbol, *others: Any) -> Symbol:
        return self.call(name, *((*others, self) if reflected else (self, *others)))

    return method


class Symbol:
    """One element per lane of an array that exists only when the generated code runs."""

    __slots__ = ("dtype", "lanes", "value")

    def __init__(self, lanes: Lanes, value: IRValue, dtype: NumpyDType) -> None:
        self.lanes = lanes
        self.value = value
        self.dtype = dtype

    def like(self, value: IRValue) -> Symbol:
        return Symbol(self.lanes, value, self.dtype)

    def to_memory(self) -> IRValue:
        """The bits that store this value, rounded to nearest even if the dtype is f16 or bf16."""
        code, type = self.lanes.code, self.value.type
        if self.dtype.kind == "b":
            return code.convert("zext", self.value, type.of("i8"))
        if self.dtype == np.float16 and "-f16c" in code.module.features:
            return software_f16.narrowed(Symbol(self.lanes, self.value, F32)).value
        if self.dtype == np.float16:
            return code.convert(
                "bitcast", code.convert("fptrunc", self.value, type.of("half")), type.of("i16")
            )
        if is_half(self.dtype):
            wide = self.astype(F32)
            bits = wide.view(np.uint32)
            rounded = self.call("where", wide != wide, 0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1))
            return (rounded >> 16).astype(np.uint16).value
        return self.value

    def view(self, dtype: Any) -> Symbol:
        """The same bits as another dtype of the same size."""
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.dtype.itemsize:
            raise Unsupported("a view that changes the item size")
        bits = self.lanes.code.convert("bitcast", self.to_memory(), self.value.type.of(memory_type(dtype)))
        return self.lanes.from_memory(bits, dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        target, source = np.dtype(dtype), self.dtype
        if target == source:
            return self
        if target.kind == "b":
            return self.call("not_equal", self, 0)
        if is_half(target):
            narrow = self._rounded_to_odd() if source == F64 and target == np.float16 else self.astype(F32)
            return self.lanes.from_memory(Symbol(self.lanes, narrow.value, target).to_memory(), target)
        code, value = self.lanes.code, self.value
        type = value.type.of(register_type(target))
        if type == value.type:
            return Symbol(self.lanes, value, target)
        if value.type.is_float and not type.is_float:
            # Out of range the result is some number or other, as in NumPy.
            whole = code.convert("fptosi" if target.kind == "i" else "fptoui", value, type)
            return Symbol(self.lanes, code.opaque(whole), target)
        if value.type.is_float:
            operation = "fpext" if target == F64 else "fptrunc"
        elif type.is_float:
            operation = "sitofp" if source.kind == "i" else "uitofp"
        elif source.kind != "b" and target.itemsize < source.itemsize:
            operation = "trunc"
        else:
            operation = "sext" if source.kind == "i" else "zext"
        return Symbol(self.lanes, code.convert(operation, value, type), target)

    def _rounded_to_odd(self) -> Symbol:
        """An f32 that rounds to the same f16 as this f64 does: rounding to nearest twice would not."""
        bits = self.view(np.uint64)
        sticky = ((bits & (1 << 29) - 1) != 0).astype(np.uint64) << 29
        odd: Symbol = (bits >> 29 << 29) | sticky
        return odd.view(F64).astype(F32)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbol:
        if method != "__call__" or options:
            raise Unsupported(f"{ufunc.__name__}.{method} with {options}")
        return self.call(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: Any) -> Symbol:
        if options:
            raise Unsupported(f"{function.__name__} with {options}")
        return self.call(function.__name__, *args)

    def call(self, name: str, *arguments: Any) -> Symbol:
        """NumPy's function of that name."""
        if name not in self.lanes.functions:
            raise Unsupported(name)
        return self.lanes.functions[name](*arguments)

    def _has_no_values(self, *args: object, **options: object) -> NoReturn:
        raise Unsupported("reading a value")

    __bool__ = __array__ = _has_no_values

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("absolute"), _operator("invert")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
