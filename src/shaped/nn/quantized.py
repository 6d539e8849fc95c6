"""A matrix that is stored as codes and scales."""

from __future__ import annotations

import copy
import math
from typing import Any

from shaped.core.device import Array
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor
from shaped.dtypes import DType
from shaped.functional.creation import zeros
from shaped.functional.indexing import embedding
from shaped.graph.checked import planned
from shaped.nn import codes
from shaped.nn.cells import AnyBuffer, Buffer
from shaped.nn.members import Composite
from shaped.ops import views
from shaped.ops.elementwise import cast
from shaped.shapes import rules
from shaped.tensors import Tensor

_check_linear = planned(rules.linear)


class _Scales(Buffer[Any, Any, Any]):
    __slots__ = ()

    def _dtype_in(self, dtype: type[DType]) -> type[DType]:
        kept: type[DType] = self.dtype
        return kept


class QuantizedWeight(Composite, Tensor[Any, Any, Any]):
    """A frozen weight, with the shape and dtype of the one that it replaced. Any op on it decodes it.

    Its state is `codes` and `scales`, as `shaped.nn.codes` describes them.
    """

    _record = None

    def __init__(self, packed: AnyTensor, scales: AnyTensor, bits: int, like: Signature) -> None:
        self.bits, self._shape = bits, like.shape
        self.codes: AnyBuffer = Buffer(packed)
        self.scales: AnyBuffer = _Scales(scales)
        # It follows the module to other dtypes and devices.
        self._element: AnyBuffer = Buffer(zeros((), like.dtype, device=like.device), persistent=False)

    def _members(self) -> Any:
        return vars(self).items()

    @property
    def _signature(self) -> Signature:  # type: ignore[override]
        return signature(self._element.dtype, self._shape, self._element.device)

    @property
    def _data(self) -> Array:
        return self._snapshot()._data

    def _snapshot(self) -> AnyTensor:
        return self._decoded(self.codes, self.scales)

    def _decoded(self, packed: AnyTensor, scales: AnyTensor) -> AnyTensor:
        return cast(codes.decoded(packed, scales, self.bits, self._shape[1]), self._element.dtype)

    def _applied(self, x: AnyTensor, bias: AnyTensor | None) -> AnyTensor:
        """`shaped.linear(x, self, bias)`."""
        _check_linear(x, self, bias)
        *batch, width = x.shape
        made = codes.product(views.reshape(x, (math.prod(batch), width)), self.codes, self.scales, self.bits)
        made = views.reshape(made, (*batch, self._shape[0]))
        return made if bias is None else made + bias

    def _rows(self, positions: AnyTensor) -> AnyTensor:
        """`shaped.embedding(positions, self)`."""
        scales = embedding(positions, self.scales)
        return self._decoded(self.codes[positions], scales)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __copy__(self) -> QuantizedWeight:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> QuantizedWeight:
        made = object.__new__(type(self))
        vars(made).update(copy.deepcopy(vars(self), memo))
        return made
