"""Rules of the ops that combine two operands element by element. Either may be a scalar."""

from collections.abc import Callable

from shaped.dtypes import ALL, BITS, FLOATS, INTEGERS, NUMBERS
from shaped.errors import DTypeError
from shaped.shapes.broadcasting import combine
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import Allowed, Operand, Scalar, require_number, require_size, require_tensor
from shaped.shapes.types import TensorType


def _combining(call: str, allowed: Allowed) -> Callable[..., TensorType]:
    def rule(x: Operand, other: Operand) -> TensorType:
        return combine(call, allowed, x, other)

    return rule


add = _combining("add", NUMBERS)
sub = _combining("sub", NUMBERS)
mul = _combining("mul", NUMBERS)
floor_divide = _combining("floor_divide", NUMBERS)
rem = _combining("rem", NUMBERS)
fmod = _combining("fmod", NUMBERS)
pow = _combining("pow", NUMBERS)
minimum = _combining("minimum", ALL)
maximum = _combining("maximum", ALL)
bitwise_and = _combining("bitwise_and", BITS)
bitwise_or = _combining("bitwise_or", BITS)
bitwise_xor = _combining("bitwise_xor", BITS)


def div(x: Operand, other: Operand) -> TensorType:
    for each in (x, other):
        if isinstance(each, TensorType) and each.dtype in INTEGERS:
            raise DTypeError(f"cannot apply div to {each.dtype}: use // or convert to a float with to_dtype")
    return combine("div", FLOATS, x, other)


def add_scalar(x: TensorType, value: Scalar) -> TensorType:
    require_number("add_scalar", value)
    return combine("add_scalar", NUMBERS, x, value)


def powf(x: TensorType, exponent: Scalar) -> TensorType:
    require_number("powf", exponent)
    return combine("powf", FLOATS, x, exponent)


def powi(x: TensorType, exponent: Dim) -> TensorType:
    return combine("powi", NUMBERS, x, require_size("powi", "the exponent", exponent, None))


def apply_binary(x: TensorType, other: Operand, op: object) -> TensorType:
    return combine("apply_binary", ALL, require_tensor("apply_binary", x), other)


def apply_binaryf(x: TensorType, other: Operand, function: object) -> TensorType:
    return combine("apply_binaryf", ALL, require_tensor("apply_binaryf", x), other)
