"""Sums, extremes and products as kernels with reduced loops."""

import math
from collections.abc import Sequence
from itertools import compress

from shaped.compiler.backend import Backend
from shaped.compiler.ir.instructions import Apply, Product, Reduce, Store
from shaped.compiler.ir.nests import Move, Nest, Sizes, Step, cuts, dense_strides
from shaped.compiler.lowering import views
from shaped.compiler.lowering.halves import paired
from shaped.compiler.lowering.values import Emitter, axis_order, dense_view, loaded, number
from shaped.core.sizes import is_dynamic, typical
from shaped.dtypes import DType, accumulator, bf16
from shaped.functional.arithmetic import MUL
from shaped.graph.nodes import Node
from shaped.ops import reduction
from shaped.ops.elementwise import CAST

# From this many reads of each element, copying an operand to a better layout pays.
REREAD_FROM = 8
FEWEST_PAIRED = 8

COMBINERS = {
    reduction.SUM: "add",
    reduction.PRODUCT: "multiply",
    reduction.MAXIMUM: "maximum",
    reduction.MINIMUM: "minimum",
}


def reduce(out: Emitter, node: Node, value: Nest) -> Nest:
    assert node.op is not None
    (axes, _), shape, result = node.params, node.inputs[0].signature.shape, node.signature
    if not value.size:
        return number(node.op is reduction.PRODUCT, result.dtype, result.size)
    if value.size == result.size:
        return value
    order = (*[axis for axis in range(len(shape)) if axis not in axes], *axes)
    wide = accumulator(result.dtype)
    operand = converted(out.viewed(views.permuted, value, shape, order), wide)
    step = Step(Reduce(COMBINERS[node.op]), wide)
    nest, kept = _reducing(out, [operand], tuple([shape[axis] for axis in order]), step, result.size)
    return out.stored(converted(nest, result.dtype), nest.memory_order(range(kept)), len(nest.extents) - kept)


def running_sum(out: Emitter, node: Node, value: Nest) -> Nest:
    (axis,), shape, dtype = node.params, node.signature.shape, node.signature.dtype
    if shape[axis] == 1:
        return value
    source, target = out.as_array(value, shape), dense_view(dtype, shape, axis_order(value, shape))
    load, store = loaded(source).steps[0], loaded(target).steps[0]
    terms = converted(Nest(shape, (load,)), accumulator(dtype)).steps
    total = Step(Reduce("add", running=True), accumulator(dtype), (len(terms) - 1,))
    steps = converted(Nest(shape, (*terms, total)), dtype).steps
    nest = Nest(shape, (*steps, store._replace(instruction=Store(), operands=(len(steps) - 1,))))
    out.kernel(nest.reordered(sorted(range(len(shape)), key=lambda each: each == axis)), reduced=1)
    return loaded(target)


def contract(out: Emitter, node: Node, values: Sequence[Nest], backend: Backend) -> Nest:
    *labels, made = node.params
    result, wide = node.signature, accumulator(node.signature.dtype)
    if not values[0].size:
        return number(0, result.dtype, result.size)
    sizes = dict(zip(labels[0] + labels[1], [n for x in node.inputs for n in x.signature.shape], strict=True))
    summed = [label for label in labels[0] if label not in made]
    order = [*made, *summed]

    def sizes_of(some: Sequence[int]) -> Sizes:
        return tuple([sizes[label] for label in some])

    def spread(operands: Sequence[Nest]) -> list[Nest]:
        axes = [[own.index(x) if x in own else None for x in order] for own in labels]
        return [
            out.viewed(views.arranged, value, sizes_of(own), places, sizes_of(order))
            for value, own, places in zip(operands, labels, axes, strict=True)
        ]

    def product(operands: Sequence[Nest], in_pairs: bool = False) -> tuple[Nest, int, int | None]:
        """The nest, its number of kept loops, and the one of them that tiles want innermost."""
        nest, kept = _reducing(
            out, spread(operands), sizes_of(order), Step(Product(in_pairs), wide), result.size
        )
        in_memory = all(each.is_load for each in operands)
        return nest, kept, backend.product_layout(nest, len(nest.extents) - kept) if in_memory else None

    if math.prod(sizes_of(summed)) == 1:
        return out.combined(spread(values), sizes_of(order), Step(Apply(MUL), result.dtype))
    nest, kept, innermost = product(values)
    longest = max(summed, key=lambda label: typical(sizes[label]))
    if (
        innermost is not None
        and result.dtype is bf16
        and backend.multiplies_pairs()
        and not is_dynamic(sizes[longest])
        and sizes[longest] >= FEWEST_PAIRED
    ):
        copies = [
            out.once(paired, value, sizes_of(own), own.index(longest))
            for value, own in zip(values, labels, strict=True)
        ]
        sizes[longest] = -(-sizes[longest] // 2)
        nest, kept, innermost = product(copies, in_pairs=True)
    elif wide is not result.dtype and (innermost is None or not backend.multiplies_halves()):
        nest, kept, innermost = product(
            [
                converted(x, wide)
                if innermost is None and typical(x.size) * REREAD_FROM > typical(nest.size)
                else out.once(_widened, x)
                for x in values
            ]
        )
    return _stored_product(out, converted(nest, result.dtype), kept, innermost)


def _stored_product(out: Emitter, nest: Nest, kept: int, innermost: int | None) -> Nest:
    """Results that repeat, as those of a broadcast operand do, are computed once."""
    extents = nest.extents[:kept]
    varies = [any(strides[loop] for strides in nest.all_strides) for loop in range(kept)]
    loops = [*compress(range(kept), varies)]
    nest = nest.reordered([*loops, *range(kept, len(nest.extents))])
    if innermost is None:
        layout = nest.memory_order(range(len(loops)))
        nest = _with_small_operands_along(out, nest, layout[-1]) if layout else nest
    else:
        layout = sorted(range(len(loops)), key=lambda at: loops[at] == innermost)
    distinct = out.stored(nest, layout, len(nest.extents) - len(loops))
    return distinct.moved(
        [
            Move(size, loops.index(loop)) if varies[loop] else Move(size, by=0)
            for loop, size in enumerate(extents)
        ]
    )


def _widened(out: Emitter, value: Nest) -> Nest:
    return out.in_memory(converted(value, accumulator(value.steps[-1].dtype)))


def _with_small_operands_along(out: Emitter, nest: Nest, innermost: int) -> Nest:
    """Copy what is read many times over, such as a depthwise kernel, to lie contiguous along a loop."""
    steps = list(nest.steps)
    for position, step in enumerate(nest.steps):
        strides = step.strides or ()
        is_strided = step.kind == "load" and not step.is_indirect and abs(typical(strides[innermost])) > 1
        others = [x for x in nest.all_strides if x is not strides]
        if (
            is_strided
            and nest.footprint(strides) * REREAD_FROM <= typical(nest.size)
            and all(x[innermost] == 1 for x in others)
        ):
            order = sorted(
                (loop for loop, stride in enumerate(strides) if stride), key=lambda x: x == innermost
            )
            (copy,) = out.row_major(Nest(nest.extents, (step,)).reordered(order)).steps
            steps[position] = copy._replace(strides=dense_strides(nest.extents, order))
    return Nest(nest.extents, tuple(steps))


def _reducing(
    out: Emitter, operands: Sequence[Nest], grid: Sizes, step: Step, results: int
) -> tuple[Nest, int]:
    """`step` over operands of shape `grid` whose last axes are reduced, and the number of kept loops."""
    length = operands[0].size // results
    nest = out.combined(operands, grid, step, [length])
    return nest, cuts(nest.extents).index(length)


def converted(nest: Nest, dtype: type[DType]) -> Nest:
    if nest.steps[-1].dtype is dtype:
        return nest
    return Nest(nest.extents, (*nest.steps, Step(Apply(CAST, (dtype,)), dtype, (len(nest.steps) - 1,))))
