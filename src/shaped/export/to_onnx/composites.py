"""The library's functions that ONNX has whole. Each gives None for a call that its ONNX op does not cover."""

import math
from collections.abc import Callable
from typing import Any

from shaped.core.device import numpy_dtype
from shaped.core.sizes import is_dynamic, same
from shaped.export.to_onnx.builder import Builder, carrier
from shaped.graph.composite import Fused
from shaped.graph.nodes import Node
from shaped.ops.convolution import Geometry
from shaped.ops.views import Sizes


def _sliding(geometry: Geometry) -> dict[str, Any]:
    stride, padding, dilation = ([*map(int, each)] for each in geometry[:3])
    return {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": int(geometry.groups)}


def _conv(out: Builder, node: Node, x: str, weight: str, geometry: Geometry) -> str | None:
    return out.op("Conv", x, weight, **_sliding(geometry))


def _conv_transpose(
    out: Builder, node: Node, x: str, weight: str, space: Sizes, geometry: Geometry
) -> str | None:
    sizes = zip(space, *[each.signature.shape[2:] for each in node.inputs], *geometry[:3], strict=True)
    extra = [size - ((n - 1) * s - 2 * p + d * (k - 1) + 1) for size, n, k, s, p, d in sizes]
    if is_dynamic(*extra) or not all(0 <= each < s for each, s in zip(extra, geometry.stride, strict=True)):
        return None
    return out.op("ConvTranspose", x, weight, output_padding=extra, **_sliding(geometry))


def _max_pool(out: Builder, node: Node, x: str, slides: tuple[Any, ...]) -> str | None:
    size, stride, dilation, padding, overhang = (list(each) for each in zip(*slides, strict=True))
    if (
        len(node.signature.shape) != len(slides) + 2
        or is_dynamic(*size, *stride)
        or not all(same(x, 0) for x in overhang)
    ):
        return None
    return out.op("MaxPool", x, kernel_shape=size, strides=stride, dilations=dilation, pads=padding * 2)


def _softmax(out: Builder, node: Node, x: str, axes: tuple[int]) -> str | None:
    """A row of `-inf` gives zeros here, and NaN in ONNX."""
    dtype = numpy_dtype(node.signature.dtype)
    is_masked = out.op("Equal", out.op("ReduceMax", x, out.constant(axes)), out.constant(-math.inf, dtype))
    return out.op("Where", is_masked, out.constant(0, dtype), out.op("Softmax", x, axis=axes[0]))


def _layer_norm(out: Builder, node: Node, x: str, weight: str, bias: str, norm: Any) -> str | None:
    shape = node.signature.shape
    first = len(shape) - len(norm.axes)
    is_plain = norm.centred and not norm.space and norm.axes == tuple(range(first, len(shape))) and norm.axes
    own = [each.signature.shape for each in node.inputs[1:]]
    if not is_plain or not all(not each or same(each, shape[first:]) for each in own):
        return None
    affine = [
        name if each else out.op("Expand", name, out.vector(shape[first:]))
        for name, each in zip((weight, bias), own, strict=True)
    ]
    return out.op("LayerNormalization", x, *affine, axis=first, epsilon=norm.eps)


_WHOLE: dict[str, Callable[..., str | None]] = {
    "shaped.ops.convolution.conv": _conv,
    "shaped.ops.convolution.conv_transpose": _conv_transpose,
    "shaped.functional.pooling._greatest": _max_pool,
    "shaped.functional.activation._softmax": _softmax,
    "shaped.functional.normalization._affine_norm": _layer_norm,
}


def whole(out: Builder, node: Node, inputs: list[str]) -> str | None:
    """A call as one ONNX op. Runtimes have these for f32."""
    (composite,), dtype = node.params, numpy_dtype(node.signature.dtype)
    name = (
        f"{composite.function.__module__}.{composite.function.__name__}"
        if isinstance(composite, Fused)
        else ""
    )
    if name not in _WHOLE or carrier(dtype).name != "float32":
        return None
    made = _WHOLE[name](out, node, *inputs, *composite.params)
    return made and out.rounded(made, carrier(dtype), dtype)
