"""Gather and scatter as indirect loads and stores. Their indices are known to be in range."""

from shaped.compiler.ir.instructions import Load, Product, Store
from shaped.compiler.ir.kernels import View
from shaped.compiler.ir.nests import Nest, Sizes, Step, cuts
from shaped.compiler.lowering import views
from shaped.compiler.lowering.values import Emitter, loaded, number
from shaped.graph.nodes import Node
from shaped.ops.views import resized


def gather(out: Emitter, node: Node, x: Nest, index: Nest) -> Nest:
    (axis,), result = node.params, node.signature
    if not x.size:  # Every index is out of range, which stops the program before it gets here.
        return number(0, result.dtype, result.size)
    source = out.as_array(x, node.inputs[0].signature.shape)
    positions = out.viewed(views.broadcast, index, node.inputs[1].signature.shape, result.shape)
    extents, steps, place = _addressed(out, [positions], source, axis, result.shape)
    return Nest(extents, (*steps, place._replace(instruction=Load(source.strides[axis]))))


def scatter(out: Emitter, node: Node, x: Nest, index: Nest, values: Nest) -> Nest:
    axis, add = node.params
    if not values.size:
        return x
    # Values that come from `x` are read first, so that it can then be updated in place.
    if x.is_load and any(step.buffer is x.steps[0].buffer for step in values.steps):
        values = out.in_memory(values)
    target, shape = out.copied(x, node.signature.shape), node.inputs[2].signature.shape
    positions = out.viewed(views.broadcast, index, node.inputs[1].signature.shape, shape)
    # Only writes along `axis` can collide, so it becomes the reduced loops, which run in order.
    order = (*[other for other in range(len(shape)) if other != axis], axis)
    operands = [out.viewed(views.permuted, each, shape, order) for each in (values, positions)]
    grid, strides = (tuple([sizes[other] for other in order]) for sizes in (shape, target.strides))
    extents, steps, place = _addressed(out, operands, target._replace(strides=strides), len(grid) - 1, grid)
    nest = Nest(extents, (*steps, place._replace(instruction=Store(target.strides[axis], add))))
    out.kernel(nest, reduced=len(extents) - cuts(extents).index(shape[axis]))
    return loaded(target)


def _addressed(
    out: Emitter, operands: list[Nest], array: View, axis: int, grid: Sizes
) -> tuple[Sizes, list[Step], Step]:
    """Common loops, the operands' steps, and an access to `array` that lacks only its place on `axis`."""
    start = loaded(array._replace(shape=grid, strides=resized(array.strides, axis, 0)))
    marked = start._replace(steps=(start.steps[0]._replace(instruction=Store()),))
    # The last step only gathers the positions of the others.
    nest = out.combined([*operands, marked], grid, Step(Product(), array.buffer.dtype), [grid[-1]])
    *steps, place, all_operands = nest.steps
    return nest.extents, steps, place._replace(operands=all_operands.operands[:-1])
