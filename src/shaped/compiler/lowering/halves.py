"""Copies of a product's f16 or bf16 operand in 32-bit elements, which is what register tiles take."""

from typing import Any

from shaped.compiler.ir.instructions import Apply
from shaped.compiler.ir.nests import Nest, Sizes, Step
from shaped.compiler.lowering import views
from shaped.compiler.lowering.values import Emitter, Patches, number
from shaped.core.device import Array
from shaped.core.op import Op
from shaped.core.spans import counted
from shaped.dtypes import bf16, f32
from shaped.ops.views import resized
from shaped.shapes.types import TensorType


def _pair(xp: Any, x: Array, y: Array) -> Array:
    """The instruction takes a subnormal for 0, which times infinity is NaN. So its exponent becomes 1."""
    bits = x.view(xp.uint32) >> 16 | y.view(xp.uint32)
    # In each half, one sum carries into the sign if the number is not 0, and the other if it is normal.
    sizes = bits & 0x7FFF7FFF
    is_subnormal = ((sizes + 0x7FFF7FFF) ^ (sizes + 0x7F807F80)) & 0x80008000
    return (bits | is_subnormal >> 8).view(xp.float32)


PAIR = Op("pair", lambda x, y: TensorType(f32, x.shape), _pair, elementwise=True)


def paired(out: Emitter, value: Nest, shape: Sizes, axis: int) -> Nest:
    """Each two neighbours along an axis in the bits of one f32. An odd one out is paired with 0."""
    whole, rest = divmod(shape[axis], 2)

    def box(positions: range) -> tuple[range, ...]:
        return tuple([positions if each == axis else counted(0, size) for each, size in enumerate(shape)])

    def part(positions: range) -> Nest:
        return out.viewed(views.sliced, value, shape, box(positions))

    def pairs(first: Nest, second: Nest, count: int) -> Nest:
        return out.combined([first, second], resized(shape, axis, count), Step(Apply(PAIR), f32))

    boxes = [(box(range(whole)), pairs(part(range(0, 2 * whole, 2)), part(range(1, 2 * whole, 2)), whole))]
    if rest:
        last = part(range(2 * whole, shape[axis]))
        boxes.append((box(range(whole, whole + 1)), pairs(last, number(0, bf16, last.size), 1)))
    return out.assembled(Patches(resized(shape, axis, whole + rest), f32, tuple(boxes)))
