"""Layers that hold one matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, overload

from typing_extensions import TypeVar

from shaped.core.value import AnyTensor
from shaped.dtypes import DType, Float, f32, i64
from shaped.functional.annotations import DT, Dims
from shaped.functional.creation import arange
from shaped.functional.generator import shared_generator
from shaped.functional.indexing import embedding
from shaped.functional.products import linear
from shaped.functional.random import normal
from shaped.nn import initial
from shaped.nn.cells import Parameter
from shaped.nn.module import Module
from shaped.nn.quantized import QuantizedWeight
from shaped.nn.sizes import In, Out, Width, require_sizes
from shaped.shapes import rules
from shaped.shapes.types import TensorType
from shaped.tensors import Tensor

Element = TypeVar("Element", bound=DType, default=Any)


class Linear(Module, Generic[In, Out]):
    """`x @ weight.transpose() + bias`, from `(*batch, in_features)` to `(*batch, out_features)`.

    >>> layer = Linear(3, 7)
    >>> layer.weight.shape, layer(sh.ones((2, 3))).shape
    ((7, 3), (2, 7))
    """

    weight: Parameter[Any, Out, In]
    bias: Parameter[Any, Out] | None

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        require_sizes(self, in_features=in_features, out_features=out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = initial.by_fan_in((out_features, in_features), in_features)
        self.bias = initial.by_fan_in((out_features,), in_features) if bias else None

    # Only a tensor of unknown rank fits the first. Given one, as in `linear(relu(x))`, pyright would leave
    # `Dims` unsolved in the second, and then reject correct code. Its last axis suits any override.
    @overload
    def __call__(self, x: Tensor[DT, None, None, None, None, None, Any]) -> Tensor[DT, *tuple[Any, ...]]: ...
    @overload
    def __call__(self, x: Tensor[DT, *Dims, In]) -> Tensor[DT, *Dims, Out]: ...
    def __call__(self, x: AnyTensor) -> AnyTensor:
        if not TYPE_CHECKING and type(self.weight) is QuantizedWeight:  # It has the types of the plain call.
            return self.weight._applied(x, self.bias)
        return linear(x, self.weight, self.bias)


class Embedding(Module, Generic[In, Width, Element]):
    """A row of `weight` for each integer, from `(*batch,)` to `(*batch, embedding_dim)`.

    Rows start as standard normal. The row `padding_idx` starts as zeros and takes no gradient.

    >>> Embedding(100, 8)(sh.tensor([[5, 7, 5]])).shape
    (1, 3, 8)
    """

    weight: Parameter[Element, In, Width]

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: type[Float] = f32,
    ) -> None:
        require_sizes(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        shape = (num_embeddings, embedding_dim)
        if padding_idx is not None:
            rules.embedding(TensorType(i64, ()), TensorType(dtype, shape), padding_idx)

        def rows() -> AnyTensor:
            drawn: AnyTensor = normal(shape, dtype=dtype, generator=shared_generator)
            if padding_idx is None:
                return drawn
            return drawn.masked_fill(arange(num_embeddings)[:, None] == padding_idx % num_embeddings, 0)

        self.weight = initial.drawn(rows, shape, dtype)

    def __call__(self, x: Tensor[Any, *Dims]) -> Tensor[Element, *Dims, Width]:
        if not TYPE_CHECKING and type(self.weight) is QuantizedWeight:
            return self.weight._rows(x)
        return embedding(x, self.weight, self.padding_idx)
