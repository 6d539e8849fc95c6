"""Copies of a product's f16 or bf16 operand in 32-bit elements, which is what register tiles take."""

from shaped.compiler.ir.nests import Nest, Sizes, Step
from shaped.compiler.lowering import views
from shaped.compiler.lowering.values import Emitter, Patches, number
from shaped.core.op import Op
from shaped.dtypes import bf16, f32
from shaped.ops.views import resized
from shaped.shapes.types import TensorType

PAIR = Op(
    "pair",
    lambda x, y: TensorType(f32, x.shape),
    lambda xp, x, y: (x.view(xp.uint32) >> 16 | y.view(xp.uint32)).view(xp.float32),
    elementwise=True,
)


def paired(out: Emitter, value: Nest, shape: Sizes, axis: int) -> Nest:
    """Each two neighbours along an axis in the bits of one f32. An odd one out is paired with 0."""
    whole, rest = divmod(shape[axis], 2)

    def box(positions: range) -> tuple[range, ...]:
        return tuple([positions if each == axis else range(size) for each, size in enumerate(shape)])

    def part(positions: range) -> Nest:
        return out.viewed(views.sliced, value, shape, box(positions))

    def pairs(first: Nest, second: Nest, count: int) -> Nest:
        return out.combined([first, second], resized(shape, axis, count), Step("apply", f32, op=PAIR))

    boxes = [(box(range(whole)), pairs(part(range(0, 2 * whole, 2)), part(range(1, 2 * whole, 2)), whole))]
    if rest:
        last = part(range(2 * whole, shape[axis]))
        boxes.append((box(range(whole, whole + 1)), pairs(last, number(0, bf16, last.size), 1)))
    return out.assembled(Patches(resized(shape, axis, whole + rest), f32, tuple(boxes)))
