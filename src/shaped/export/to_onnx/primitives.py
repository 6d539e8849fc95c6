"""The primitives that are not elementwise, as ONNX nodes. Each takes `(out, node, *inputs, *params)`."""

from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_letters
from typing import Any

import numpy as np

from shaped.core.device import numpy_dtype
from shaped.core.op import Op
from shaped.core.sizes import same
from shaped.core.spans import is_whole, length
from shaped.core.traced_size import SIZE
from shaped.dtypes import u64
from shaped.export.to_onnx.builder import Builder, carrier
from shaped.graph.nodes import Node
from shaped.ops import indexing, reduction, views
from shaped.ops.contraction import CONTRACT
from shaped.ops.views import Ranges, Sizes


def _signed(out: Builder, x: str, node: Node, ordered: bool = False) -> tuple[str, np.dtype[Any]]:
    """An input like the node's first, in a type that runtimes compute with. If `ordered`, it sorts as it did."""
    held = carrier(numpy_dtype(node.inputs[0].signature.dtype))
    wanted = held if held.kind in "fi" else np.dtype(np.int64)
    if ordered and held.kind == "u":
        x = out.op("BitwiseXor", x, out.constant(1 << 63, held))
    return out.cast(x, held, wanted), wanted


def _result(out: Builder, node: Node, value: str, held: np.dtype[Any]) -> str:
    return out.rounded(value, held, numpy_dtype(node.signature.dtype))


def _permuted(out: Builder, x: str, axes: Sequence[int]) -> str:
    return x if list(axes) == sorted(axes) else out.op("Transpose", x, perm=list(axes))


def _slice(out: Builder, node: Node, x: str, ranges: Ranges) -> str:
    taken = {
        at: each for at, each in enumerate(ranges) if not is_whole(each, node.inputs[0].signature.shape[at])
    }
    for axis, each in taken.items():
        if each.step < 0:  # To `Slice`, a stop of -1 is the last element.
            x = out.op("Gather", x, out.positions(each.start, each.stop, each.step), axis=axis)
    forward = [(each.start, each.stop, axis, each.step) for axis, each in taken.items() if each.step > 0]
    return out.op("Slice", x, *map(out.vector, zip(*forward, strict=True))) if forward else x


def _place(out: Builder, node: Node, x: str, shape: Sizes, ranges: Ranges, fill: float) -> str:
    filler = out.constant(fill, numpy_dtype(node.signature.dtype))
    before = [each.start if each.step == 1 else 0 for each in ranges]
    after = [size - each.stop if each.step == 1 else 1 for size, each in zip(shape, ranges, strict=True)]
    x = out.op("Pad", x, out.vector([*before, *after]), filler)
    for axis, (size, each) in enumerate(zip(shape, ranges, strict=True)):
        if each.step != 1:  # The places between read the one element of padding.
            sources = out.op("Expand", out.scalar(length(each)), out.vector([size]))
            places = out.positions(each.start, each.stop, each.step)
            x = out.op(
                "Gather",
                x,
                out.op("ScatterElements", sources, places, out.positions(0, length(each))),
                axis=axis,
            )
    return x


def _windows(out: Builder, node: Node, x: str, axis: int, size: int, stride: int, dilation: int) -> str:
    starts = out.positions(0, node.signature.shape[axis] * stride, stride)
    places = out.op(
        "Add", out.op("Unsqueeze", starts, out.constant([1])), out.positions(0, size * dilation, dilation)
    )
    return out.op("Gather", x, places, axis=axis)


def _bounded(out: Builder, node: Node, index: str, size: int, call: str, wraps: bool) -> str:
    """A position that is out of range stays so, for `Gather` to refuse."""
    index, zero = (
        out.cast(index, carrier(numpy_dtype(node.inputs[0].signature.dtype)), np.int64),
        out.constant(0),
    )
    if wraps:
        index = out.op("Where", out.op("Less", index, zero), out.op("Add", index, out.scalar(size)), index)
    return out.op("Where", out.op("Less", index, zero), out.scalar(size), index)


def _gather(out: Builder, node: Node, x: str, index: str, axis: int) -> str:
    shape = node.inputs[1].signature.shape
    if all(same(size, 1) for at, size in enumerate(shape) if at != axis):
        return out.op("Gather", x, out.reshaped(index, [shape[axis]]), axis=axis)
    return out.op("GatherElements", x, out.op("Expand", index, out.vector(node.signature.shape)), axis=axis)


def _scatter(out: Builder, node: Node, x: str, index: str, values: str, axis: int, add: bool) -> str:
    index = out.op("Expand", index, out.vector(node.inputs[2].signature.shape))
    made = out.op("ScatterElements", x, index, values, axis=axis, reduction="add" if add else "none")
    return _result(out, node, made, carrier(numpy_dtype(node.signature.dtype))) if add else made


def _contract(out: Builder, node: Node, a: str, b: str, left: Sizes, right: Sizes, made: Sizes) -> str:
    batch = [label for label in made if label in left and label in right]
    rows, columns = ([label for label in made if label not in other] for other in (right, left))
    inner = [label for label in left if label not in made]
    (a, held), (b, _) = _signed(out, a, node), _signed(out, b, node)
    if len(inner) == len(columns) == 1 and (len(rows) == 1 or not batch):
        a = _permuted(out, a, [*map(left.index, batch + rows + inner)])
        b = _permuted(out, b, [*map(right.index, batch + inner + columns)])
        product = _permuted(out, out.op("MatMul", a, b), [*map((batch + rows + columns).index, made)])
    else:
        letters = dict(zip(dict.fromkeys(left + right), ascii_letters, strict=False))
        words = ["".join(map(letters.__getitem__, each)) for each in (left, right, made)]
        product = out.op("Einsum", a, b, equation="{},{}->{}".format(*words))
    return _result(out, node, product, held)


def _reduce(kind: str, out: Builder, node: Node, x: str, axes: Sizes, keepdims: bool) -> str:
    if not axes:
        return x
    flips = kind in ("ReduceMax", "ReduceMin") and node.signature.dtype is u64
    x, held = _signed(out, x, node, flips)
    made = _result(out, node, out.op(kind, x, out.constant(axes), keepdims=int(keepdims)), held)
    return out.op("BitwiseXor", made, out.constant(1 << 63, np.uint64)) if flips else made


def _cumsum(out: Builder, node: Node, x: str, axis: int) -> str:
    x, held = _signed(out, x, node)
    return _result(out, node, out.op("CumSum", x, out.constant(axis)), held)


def _position(kind: str, out: Builder, node: Node, x: str, axis: int, keepdims: bool) -> str:
    return out.op(kind, _signed(out, x, node, True)[0], axis=axis, keepdims=int(keepdims))


def _argsort(out: Builder, node: Node, x: str, axis: int, descending: bool) -> str:
    count = out.vector([node.signature.shape[axis]])
    return out.ops("TopK", 2, _signed(out, x, node, True)[0], count, axis=axis, largest=int(descending))[1]


PRIMITIVES: dict[Op, Callable[..., str]] = {
    views.RESHAPE: lambda out, node, x, shape: out.reshaped(x, shape),
    views.PERMUTE: lambda out, node, x, axes: _permuted(out, x, axes),
    views.BROADCAST: lambda out, node, x, shape: out.op("Expand", x, out.vector(shape)),
    views.SLICE: _slice,
    views.PLACE: _place,
    views.WINDOWS: _windows,
    views.CONCAT: lambda out, node, *given: out.op("Concat", *given[:-1], axis=given[-1]),
    views.IOTA: lambda out, node, _, count: out.positions(0, count),
    SIZE: lambda out, node, _, size, dtype: out.rounded(out.scalar(size), np.int64, numpy_dtype(dtype)),
    indexing.BOUNDED: _bounded,
    indexing.GATHER: _gather,
    indexing.SCATTER: _scatter,
    CONTRACT: _contract,
    reduction.SUM: partial(_reduce, "ReduceSum"),
    reduction.PRODUCT: partial(_reduce, "ReduceProd"),
    reduction.MAXIMUM: partial(_reduce, "ReduceMax"),
    reduction.MINIMUM: partial(_reduce, "ReduceMin"),
    reduction.ARGMAX: partial(_position, "ArgMax"),
    reduction.ARGMIN: partial(_position, "ArgMin"),
    reduction.CUMSUM: _cumsum,
    reduction.ARGSORT: _argsort,
}
