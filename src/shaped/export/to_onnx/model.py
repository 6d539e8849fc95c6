"""Puts an ONNX model together, checks it, and writes it."""

import os
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from shaped import __version__
from shaped.core.device import numpy_dtype
from shaped.export.to_onnx.builder import Builder, carrier, element_type
from shaped.export.to_onnx.graphs import translated
from shaped.export.tracing import Exported
from shaped.io.atomic import AnyPath, replacing, spelled_out

OPSET, IR_VERSION = 18, 8
# A protocol buffer holds 2 GiB. With more weights than this, the large ones go to a second file.
MOST_INLINE_BYTES = 1800 << 20
LARGEST_INLINE_WEIGHT = 1024


def write(function: Exported, path: AnyPath) -> None:
    model, weights = _without_weights(function)
    is_split = sum(each.nbytes for each in weights.values()) > MOST_INLINE_BYTES
    beside = f"{spelled_out(path)}.data"
    with ExitStack() as stack:
        main = stack.enter_context(replacing(path))
        data = stack.enter_context(open(stack.enter_context(replacing(beside)), "wb")) if is_split else None
        for name, array in weights.items():
            model.graph.initializer.append(
                _external(name, array, data, os.path.basename(beside))
                if data
                else numpy_helper.from_array(array, name)
            )
        with open(main, "wb") as file:
            file.write(model.SerializeToString())


def _external(name: str, array: NDArray[Any], file: IO[bytes], location: str) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, data_type=element_type(array.dtype), dims=array.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    file.write(bytes(-file.tell() % 4096))  # so that a runtime can map it
    for key, value in {"location": location, "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.reshape(-1).view(np.uint8).data)
    return tensor


def _without_weights(function: Exported) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The checked model, and the large initializers that it still lacks."""
    graph, names, out = function.graph, function.names, Builder(function)
    out.initializers |= {names[node]: array for node, array in function.values.items()}
    dtypes = {node: numpy_dtype(node.signature.dtype) for node in (*graph.sources, *graph.roots)}
    sources = {node: out.cast(names[node], dtypes[node], carrier(dtypes[node])) for node in graph.sources}
    results = [*graph.outputs, *graph.updates.values()]
    made = translated(out, sources, results)
    made[0] = _guarded(out, made[0])
    titles = [*function.outputs, *[f"next.{names[node]}" for node in graph.updates]]
    for node, value, title in zip(results, made, titles, strict=True):
        value = out.cast(value, carrier(dtypes[node]), dtypes[node])
        out.outermost.append(helper.make_node("Identity", [value], [title], title))
    inputs = [out.typed(names[node], node.signature, False) for node in (*graph.inputs, *graph.state)]
    outputs = [out.typed(title, node.signature, False) for title, node in zip(titles, results, strict=True)]
    used = {*out.used, *made, *[each.name for each in inputs]}
    kept = {name: array for name, array in out.initializers.items() if name in used}
    large = {name: array for name, array in kept.items() if array.nbytes > LARGEST_INLINE_WEIGHT}
    small = [numpy_helper.from_array(x, name) for name, x in kept.items() if name not in large]
    model = helper.make_model(
        helper.make_graph(out.outermost, "model", inputs, outputs, small),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="shaped",
        producer_version=__version__,
    )
    # The checker copies a model, so it is shown the large weights as inputs.
    for name in large.keys() - {each.name for each in inputs}:
        model.graph.input.append(
            helper.make_tensor_value_info(name, element_type(large[name].dtype), large[name].shape)
        )
    onnx.checker.check_model(model)
    del model.graph.input[len(inputs) :]
    return model, large


def _guarded(out: Builder, value: str) -> str:
    """ONNX has no assertions. So a size that breaks a guard makes a `Gather`, named after it, read out of range."""
    zeros = [
        out.op(
            "Gather",
            out.constant([0]),
            out.cast(out.op("Not", out.sizes.holds(*guard)), bool, np.int64),
            name=f"requires {words}",
        )
        for guard, words in out.function.guards()
    ]
    if not zeros:
        return value
    shape = out.op("Shape", value)
    for zero in zeros:
        shape = out.op("Add", shape, zero)
    return out.op("Reshape", value, shape, allowzero=1)
