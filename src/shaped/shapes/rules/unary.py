"""Rules of the ops that map each element of one tensor."""

from collections.abc import Callable

from shaped.dtypes import ALL, BITS, FLOATS, NUMBERS, DType, boolean
from shaped.shapes.requirements import Allowed, Scalar, require_dtype, require_number, require_tensor
from shaped.shapes.types import TensorType


def mapping(call: str, allowed: Allowed, result: type[DType] | None = None) -> Callable[..., TensorType]:
    """The rule of an op that keeps the shape of its one argument."""

    def rule(x: TensorType) -> TensorType:
        require_tensor(call, x, allowed)
        return TensorType(result or x.dtype, x.shape)

    return rule


abs = mapping("abs", NUMBERS)
neg = mapping("neg", NUMBERS)
sign = mapping("sign", NUMBERS)
square = mapping("square", NUMBERS)
floor = mapping("floor", NUMBERS)
ceil = mapping("ceil", NUMBERS)
round = mapping("round", NUMBERS)
trunc = mapping("trunc", NUMBERS)
sqrt = mapping("sqrt", FLOATS)
rsqrt = mapping("rsqrt", FLOATS)
recip = mapping("recip", FLOATS)
exp = mapping("exp", FLOATS)
expm1 = mapping("expm1", FLOATS)
log = mapping("log", FLOATS)
log1p = mapping("log1p", FLOATS)
sin = mapping("sin", FLOATS)
cos = mapping("cos", FLOATS)
tanh = mapping("tanh", FLOATS)
erf = mapping("erf", FLOATS)
sigmoid = mapping("sigmoid", FLOATS)
isnan = mapping("isnan", ALL, boolean)
isinf = mapping("isinf", ALL, boolean)
isfinite = mapping("isfinite", ALL, boolean)
bitwise_not = mapping("bitwise_not", BITS)
detach = mapping("detach", ALL)


def nan_to_num(
    x: TensorType, nan: Scalar = 0.0, posinf: Scalar | None = None, neginf: Scalar | None = None
) -> TensorType:
    for value in (nan, posinf, neginf):
        require_number("nan_to_num", 0 if value is None else value)
    return require_tensor("nan_to_num", x)


def to_dtype(x: TensorType, dtype: type[DType]) -> TensorType:
    return TensorType(require_dtype("to_dtype", dtype), require_tensor("to_dtype", x).shape)


def to(x: TensorType, device: object) -> TensorType:
    return require_tensor("to", x)
