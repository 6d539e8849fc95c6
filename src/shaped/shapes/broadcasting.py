"""How operands of different shapes combine."""

from itertools import zip_longest
from operator import is_

from shaped.errors import ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Symbolic, differ, has_plain, merge, show
from shaped.shapes.requirements import Allowed, Operand, refusal, require_alike, require_fit
from shaped.shapes.types import TensorType

_PHRASES = {
    "add": "add {0} and {1}",
    "sub": "subtract {1} from {0}",
    "mul": "multiply {0} and {1} elementwise",
    "div": "divide {0} by {1}",
}


def _is_one(size: Dim) -> bool:
    """Under `jit`, each comparison of a dynamic size adds a guard, so those come only where they matter."""
    return type(size) is int and size == 1


def broadcast_freely(attempt: str, left: Dims, right: Dims) -> Dims:
    """NumPy's broadcasting, for batch axes and index tensors. `attempt` opens the error's sentence."""
    sizes = []
    for a, b in zip_longest(left[::-1], right[::-1], fillvalue=1):
        if _is_one(a) or _is_one(b):
            sizes.append(b if _is_one(a) else a)
        elif not differ(a, b):
            sizes.append(merge(a, b))
        elif a == 1 or b == 1:
            sizes.append(b if a == 1 else a)
        else:
            raise ShapeError(f"cannot {attempt}: sizes {a} and {b} differ, and neither is 1")
    return tuple(sizes[::-1])


def broadcast(call: str, left: Dims, right: Dims) -> Dims:
    """At equal rank either side stretches. Otherwise only the operand of lower rank does."""
    if len(left) == len(right) and all(map(is_, left, right)):
        return left
    attempt = _PHRASES.get(call, f"apply {call} to {{0}} and {{1}}").format(show(left), show(right))
    result = broadcast_freely(attempt, left, right)
    if len(left) == len(right):
        return result
    higher = max(left, right, key=len)
    if any(
        differ(a, b) or (_is_one(a) and isinstance(b, Symbolic) and has_plain(b))
        for a, b in zip(higher, result, strict=True)
    ):
        raise ShapeError(
            f"cannot {attempt}: the result would be {show(result)}; "
            "add an axis with [:, None] or drop one with squeeze"
        )
    lower = min(left, right, key=len)
    for size, met in zip(lower[::-1], higher[::-1], strict=False):
        # A plain int may equal anything, but (n, 4) with (n,) is surely meant to go along the first axis.
        if (
            isinstance(size, Symbolic)
            and has_plain(size)
            and size in higher
            and met not in (size, DYNAMIC)
            and not has_plain(met)
        ):
            raise ShapeError(f"cannot {attempt}: {size} would meet {met}; add an axis with [:, None]")
    return tuple(map(merge, higher, result))


def require_stretch(call: str, name: str, source: TensorType, target: Dims, x: TensorType) -> None:
    """Refuse a `source` that cannot be broadcast to exactly `target`."""
    pairs = zip(source.shape[::-1], target[::-1], strict=False)
    if len(source.shape) > len(target) or any(not _is_one(a) and differ(a, b) and a != 1 for a, b in pairs):
        raise refusal(call, f"{name} {show(source.shape)} does not broadcast to {show(target)}", x)


def combine(call: str, allowed: Allowed, *operands: Operand) -> TensorType:
    """The dtype and shape in which tensors and scalars meet."""
    tensors = [each for each in operands if isinstance(each, TensorType)]
    dtype = require_alike(call, allowed, *(tensors or operands))
    for each in operands:
        if not isinstance(each, TensorType):
            require_fit(call, each, dtype)
    shape = tensors[0].shape
    for each in tensors[1:]:
        shape = broadcast(call, shape, each.shape)
    return TensorType(dtype, shape)
