"""Collects the nodes of an ONNX graph.

Runtimes have few kernels for narrow dtypes. So values are *carried* in a wider one, and rounded after each op.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from shaped.core.device import numpy_dtype
from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic, polynomial_of
from shaped.export.formulas import Formulas, Operation
from shaped.export.tracing import Exported
from shaped.shapes import polynomials as algebra

_CARRIERS = {
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"),
    "uint32": "int64",
}


def carrier(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype(_CARRIERS.get(np.dtype(dtype).name, dtype))


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    """Values are known by their names. Constants and sizes belong to the outermost graph, which all others see."""

    def __init__(self, function: Exported) -> None:
        self.function = function
        self.outermost: list[NodeProto] = []
        self.initializers: dict[str, NDArray[Any]] = {}
        self.used: set[str] = set()
        self._nodes, self._numbers = self.outermost, count()
        self._constants: dict[object, str] = {}
        self.sizes = _Sizes(self)

    def fresh(self, stem: str) -> str:
        return f"{stem}:{next(self._numbers)}"

    def ops(self, kind: str, results: int, *inputs: str, **attributes: Any) -> list[str]:
        self.used.update(inputs)
        outputs = [self.fresh(kind) for _ in range(results)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, **{"name": outputs[0], **attributes}))
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def constant(self, value: Any, dtype: DTypeLike = np.int64) -> str:
        """A small array, as it is carried."""
        array = np.asarray(value, dtype).astype(carrier(dtype))
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.fresh("constant")
            self.initializers[self._constants[key]] = array
        return self._constants[key]

    def cast(self, value: str, source: DTypeLike, target: DTypeLike) -> str:
        return (
            value if np.dtype(source) == np.dtype(target) else self.op("Cast", value, to=element_type(target))
        )

    def rounded(self, value: str, source: DTypeLike, dtype: DTypeLike) -> str:
        """A value of the ONNX type `source`, converted to `dtype` and carried."""
        return self.cast(self.cast(value, source, dtype), dtype, carrier(dtype))

    def vector(self, sizes: Sequence[int]) -> str:
        """Sizes, which may be dynamic, as i64 of rank 1."""
        if not is_dynamic(*sizes):
            return self.constant(sizes)
        polynomials = tuple([self.function.declared(polynomial_of(each)) for each in sizes])
        if None not in (numbers := [*map(algebra.as_constant, polynomials)]):
            return self.constant(numbers)
        if polynomials not in self._constants:
            with self.within(self.outermost):
                parts = [*map(self.sizes.value, polynomials)]
                self._constants[polynomials] = self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return self._constants[polynomials]

    def scalar(self, size: int) -> str:
        return self.op("Squeeze", self.vector([size])) if is_dynamic(size) else self.constant(size)

    def positions(self, start: int, stop: int, step: int = 1) -> str:
        return self.op("Range", *map(self.scalar, (start, stop, step)))

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", value, self.vector(shape), allowzero=1)

    @contextmanager
    def within(self, nodes: list[NodeProto]) -> Iterator[list[NodeProto]]:
        """Add to another graph's nodes in this block."""
        before, self._nodes = self._nodes, nodes
        try:
            yield nodes
        finally:
            self._nodes = before

    def typed(self, name: str, signature: Signature, is_carried: bool = True) -> ValueInfoProto:
        """Dynamic dims have their names, or their formulas."""
        sizes = [self.function.declared(polynomial_of(each)) for each in signature.shape]
        shape = [self.function.spelled(x) if (n := algebra.as_constant(x)) is None else n for x in sizes]
        dtype = numpy_dtype(signature.dtype)
        return helper.make_tensor_value_info(
            name, element_type(carrier(dtype) if is_carried else dtype), shape
        )

    def subgraph(
        self,
        nodes: list[NodeProto],
        inputs: Sequence[ValueInfoProto],
        outputs: Sequence[tuple[str, Signature]],
    ) -> GraphProto:
        with self.within(nodes):  # A subgraph has to make its own outputs.
            typed = [self.typed(self.op("Identity", name), signature) for name, signature in outputs]
        return helper.make_graph(nodes, self.fresh("body"), inputs, typed)


class _Sizes(Formulas[str]):
    """Each is i64 of shape (1,)."""

    def __init__(self, out: Builder) -> None:
        self._out, function = out, out.function
        inputs = {
            variable: out.op("Shape", function.names[node], start=axis, end=axis + 1)
            for variable, (_, node, axis) in function.dims.items()
        }
        super().__init__(function.scope, inputs)

    def number(self, value: int) -> str:
        return self._out.constant([value])

    def combined(self, operation: Operation, left: str, right: str) -> str:
        op = self._out.op
        if operation == "//":
            return op("Div", op("Sub", left, op("Mod", left, right)), right)
        if operation == "!=":
            return op("Not", op("Equal", left, right))
        kinds = {"+": "Add", "*": "Mul", "min": "Min", "max": "Max", "==": "Equal", ">=": "GreaterOrEqual"}
        return op(kinds[operation], left, right)
