"""Element types. Each is a class, so that it can stand in `Tensor[f32, ...]`."""

import math
from typing import ClassVar, Literal, TypeAlias, final

Kind: TypeAlias = Literal["float", "signed", "unsigned", "boolean"]


class _Named(type):
    def __repr__(cls) -> str:
        return cls.__name__


class DType(metaclass=_Named):
    """The base of every dtype."""

    kind: ClassVar[Kind]
    bits: ClassVar[int]
    numpy_name: ClassVar[str]


class Float(DType):
    """The base of the floating-point dtypes: bind a `TypeVar` to it for code that takes any of them."""

    kind = "float"


class Integer(DType):
    """The base of the signed and unsigned integer dtypes."""


@final
class f16(Float):
    """IEEE half precision; sums and products accumulate in f32."""

    bits = 16
    numpy_name = "float16"


@final
class bf16(Float):
    """f32's range with 8 bits of precision; sums and products accumulate in f32."""

    bits = 16
    numpy_name = "bfloat16"


@final
class f32(Float):
    """IEEE single precision, the default for Python floats."""

    bits = 32
    numpy_name = "float32"


@final
class f64(Float):
    """IEEE double precision."""

    bits = 64
    numpy_name = "float64"


@final
class i8(Integer):
    kind = "signed"
    bits = 8
    numpy_name = "int8"


@final
class i16(Integer):
    kind = "signed"
    bits = 16
    numpy_name = "int16"


@final
class i32(Integer):
    kind = "signed"
    bits = 32
    numpy_name = "int32"


@final
class i64(Integer):
    kind = "signed"
    bits = 64
    numpy_name = "int64"


@final
class u8(Integer):
    kind = "unsigned"
    bits = 8
    numpy_name = "uint8"


@final
class u16(Integer):
    kind = "unsigned"
    bits = 16
    numpy_name = "uint16"


@final
class u32(Integer):
    kind = "unsigned"
    bits = 32
    numpy_name = "uint32"


@final
class u64(Integer):
    kind = "unsigned"
    bits = 64
    numpy_name = "uint64"


@final
class boolean(DType):
    """True or false, one byte each."""

    kind = "boolean"
    bits = 8
    numpy_name = "bool"


FLOATS: tuple[type[DType], ...] = (f16, bf16, f32, f64)
HALVES: tuple[type[DType], ...] = (f16, bf16)
INTEGERS: tuple[type[DType], ...] = (i8, i16, i32, i64, u8, u16, u32, u64)
NUMBERS = FLOATS + INTEGERS
BITS: tuple[type[DType], ...] = (*INTEGERS, boolean)
ALL: tuple[type[DType], ...] = (*NUMBERS, boolean)


def accumulator(dtype: type[DType]) -> type[DType]:
    """The dtype in which arithmetic on `dtype` is carried out."""
    return f32 if dtype in HALVES else dtype


def total_dtype(dtype: type[DType]) -> type[DType]:
    """The dtype of sums and products of many elements: booleans and narrow integers give i64."""
    return dtype if dtype.kind == "float" or dtype.bits == 64 else i64


def gradient_dtype(dtype: type[DType]) -> type[DType]:
    """The dtype in which the gradient of a tensor is carried: f16 has too little range for one."""
    return f32 if dtype is f16 else dtype


def integer_range(dtype: type[DType]) -> tuple[int, int]:
    """The least and greatest value of an integer or boolean dtype."""
    if dtype.kind == "signed":
        return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1
    return 0, 1 if dtype is boolean else (1 << dtype.bits) - 1


def value_range(dtype: type[DType]) -> tuple[float, float]:
    """The least and greatest value of any dtype: for a float, the infinities."""
    return (-math.inf, math.inf) if dtype.kind == "float" else integer_range(dtype)


def largest_float(dtype: type[DType]) -> float:
    """The greatest finite value of a float dtype."""
    formats: dict[object, tuple[int, int]] = {f16: (10, 15), bf16: (7, 127), f32: (23, 127), f64: (52, 1023)}
    fraction_bits, exponent = formats[dtype]
    return (2 - 2.0**-fraction_bits) * 2.0**exponent
