"""Normalisation layers. Each `weight` starts as ones, and each `bias` as zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Generic

from shaped.dtypes import i64
from shaped.functional.annotations import DT, Dims, PerAxis, TensorOf
from shaped.functional.creation import full, zeros
from shaped.functional.normalization import batch_norm, group_norm, layer_norm, rms_norm
from shaped.nn import initial
from shaped.nn.cells import AnyBuffer, AnyParameter, Buffer
from shaped.nn.module import Module
from shaped.nn.sizes import Groups, Size, Width, check_call, require_divisible, require_sizes
from shaped.shapes.requirements import require_fraction
from shaped.tensors import Tensor


def _learned(value: float, shape: PerAxis, wanted: bool) -> AnyParameter | None:
    return (
        initial.all_of(value, tuple(shape) if isinstance(shape, Sequence) else (shape,)) if wanted else None
    )


def _statistic(value: float, channels: int) -> AnyBuffer:
    return Buffer(full((channels,), float(value)), full_precision=True)


class _BatchNorm(Module):
    _rule: ClassVar[str]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        require_sizes(self, num_features=num_features)
        require_fraction(self._rule, "momentum", momentum)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.weight, self.bias = _learned(1, num_features, affine), _learned(0, num_features, affine)
        tracked = track_running_stats
        self.running_mean = _statistic(0, num_features) if tracked else None
        self.running_var = _statistic(1, num_features) if tracked else None
        self.num_batches_tracked: AnyBuffer | None = Buffer(zeros((), i64)) if tracked else None

    def _normalized(self, x: TensorOf[DT]) -> TensorOf[DT]:
        check_call(self._rule, self, x)
        by_batch = self.training or self.running_mean is None
        out = batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, by_batch, self.momentum, self.eps
        )
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.assign(self.num_batches_tracked + 1)
        return out


class BatchNorm1d(_BatchNorm, Generic[Width]):
    """Each channel of `(N, C)` or `(N, C, L)` standardised: by the batch, or in eval mode by its history.

    >>> BatchNorm1d(1, eps=0)(sh.tensor([[1.0], [5.0]])).tolist()
    [[-1.0], [1.0]]
    """

    _rule = "BatchNorm1d"

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return self._normalized(x)


class BatchNorm2d(_BatchNorm, Generic[Width]):
    """`BatchNorm1d` for `(N, C, H, W)`."""

    _rule = "BatchNorm2d"

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return self._normalized(x)


class LayerNorm(Module, Generic[Size]):
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axes, which have `normalized_shape`.

    >>> LayerNorm(2, eps=0)(sh.tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self, normalized_shape: PerAxis, eps: float = 1e-5, elementwise_affine: bool = True, bias: bool = True
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = _learned(1, normalized_shape, elementwise_affine)
        self.bias = _learned(0, normalized_shape, elementwise_affine and bias)

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module, Generic[Size]):
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axes, which have `normalized_shape`.

    >>> RMSNorm(2)(sh.tensor([[2.0, -2.0]])).tolist()
    [[1.0, -1.0]]
    """

    def __init__(
        self, normalized_shape: PerAxis, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = _learned(1, normalized_shape, elementwise_affine)

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module, Generic[Groups, Width]):
    """`(N, C, ...)` standardised within each group of channels of each sample.

    >>> GroupNorm(2, 4, eps=0)(sh.tensor([[1.0, 5.0, 2.0, 0.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        require_sizes(self, 1, num_groups=num_groups, num_channels=num_channels)
        require_divisible(self, num_groups, "groups", num_channels=num_channels)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight, self.bias = _learned(1, num_channels, affine), _learned(0, num_channels, affine)

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        check_call("GroupNorm", self, x)
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
