"""Probability distributions, whose types hold the dtype and shape of `loc`, `low` or `probs`: batch dims first.

`sample` draws without a gradient, and `rsample` with one for the parameters. Both take a `shape` to put in
front. `log_prob` broadcasts as arithmetic does, so values of `(N, 1)` against a batch of `(N,)` are an error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple, overload

from shaped import linalg
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, DType, i64
from shaped.errors import DTypeError
from shaped.functional.annotations import Operand, TensorOf
from shaped.functional.creation import tensor
from shaped.functional.generator import Generator
from shaped.functional.random import normal, uniform
from shaped.ops.assertion import refuse
from shaped.tensors import Tensor

__all__ = ["Bernoulli", "Categorical", "MultivariateNormal", "Normal", "Uniform", "kl_divergence"]

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")

_LOG_ROOT_TAU = math.log(math.tau) / 2


def _pair(first: Any, second: Any) -> tuple[AnyTensor, AnyTensor]:
    """Two parameters as float tensors of one shape."""
    if not isinstance(first, Tensor) and not isinstance(second, Tensor):
        first = tensor(first * 1.0)
    zeros = (first + second).zeros_like()
    if zeros.dtype not in FLOATS:
        raise DTypeError(
            f"cannot make a distribution of {zeros.dtype}: it needs floats; convert with to_dtype"
        )
    return first + zeros, second + zeros


def _weighted(share: AnyTensor, cost: AnyTensor) -> AnyTensor:
    """`share * cost`, where no share of an infinite cost is 0."""
    return share * ((share == 0) & cost.isinf()).where(0, cost)


def _one_of(name: str, probs: object, logits: object) -> None:
    if (probs is None) == (logits is None):
        raise TypeError(f"cannot make a {name} without exactly one of probs and logits")


class Normal(Generic[DT, *Dims]):
    """Independent normal variables with mean `loc` and standard deviation `scale`.

    >>> round(Normal(sh.zeros((3,)), 1.0).log_prob(sh.zeros((5, 3))).mean().item(), 4)
    -0.9189
    """

    @overload
    def __init__(self, loc: Tensor[DT, *Dims], scale: Operand[DT]) -> None: ...
    @overload
    def __init__(self, loc: float, scale: Tensor[DT, *Dims]) -> None: ...
    @overload
    def __init__(self: Normal[Any, *tuple[()]], loc: float, scale: float) -> None: ...
    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc: Tensor[DT, *Dims]
        self.scale: Tensor[DT, *Dims]
        self.loc, self.scale = _pair(loc, scale)
        refuse(self.scale <= 0, "cannot make a Normal: the scale{} is not positive")

    @property
    def mean(self) -> Tensor[DT, *Dims]:
        return self.loc

    @property
    def variance(self) -> Tensor[DT, *Dims]:
        return self.scale.square()

    def rsample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        loc: AnyTensor = self.loc
        return (
            normal((*shape, *loc.shape), dtype=loc.dtype, device=loc.device, generator=generator) * self.scale
            + loc
        )

    def sample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        return self.rsample(shape, generator=generator).detach()

    def log_prob(self, value: Operand[DT]) -> TensorOf[DT]:
        return ((value - self.loc) / self.scale).square() * -0.5 - self.scale.log() - _LOG_ROOT_TAU

    def entropy(self) -> Tensor[DT, *Dims]:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)

    def _divergence(self, other: Normal[DT, *tuple[Any, ...]]) -> TensorOf[DT]:
        ratio, gap = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio.square() + gap.square() - 1) * 0.5 - ratio.log()


class Uniform(Generic[DT, *Dims]):
    """Independent variables spread evenly from `low` up to `high`.

    >>> Uniform(0.0, 1.0).log_prob(sh.tensor([0.5, 2.0])).tolist()
    [0.0, -inf]
    """

    @overload
    def __init__(self, low: Tensor[DT, *Dims], high: Operand[DT]) -> None: ...
    @overload
    def __init__(self, low: float, high: Tensor[DT, *Dims]) -> None: ...
    @overload
    def __init__(self: Uniform[Any, *tuple[()]], low: float, high: float) -> None: ...
    def __init__(self, low: Any, high: Any) -> None:
        self.low: Tensor[DT, *Dims]
        self.high: Tensor[DT, *Dims]
        self.low, self.high = _pair(low, high)
        refuse(self.low >= self.high, "cannot make a Uniform: low{} is not below high")

    @property
    def mean(self) -> Tensor[DT, *Dims]:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor[DT, *Dims]:
        return (self.high - self.low).square() / 12

    def rsample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        low: AnyTensor = self.low
        share = uniform((*shape, *low.shape), dtype=low.dtype, device=low.device, generator=generator)
        drawn = share * (self.high - low) + low
        return (drawn >= self.high).where(low, drawn)  # Rounding can reach the excluded end.

    def sample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        return self.rsample(shape, generator=generator).detach()

    def log_prob(self, value: Operand[DT]) -> TensorOf[DT]:
        return ((self.low <= value) & (self.high > value)).where(0 - self.entropy(), -math.inf)

    def entropy(self) -> Tensor[DT, *Dims]:
        return (self.high - self.low).log()

    def _divergence(self, other: Uniform[DT, *tuple[Any, ...]]) -> TensorOf[DT]:
        is_inside = (other.low <= self.low) & (self.high <= other.high)
        return is_inside.where(other.entropy() - self.entropy(), math.inf)


class Bernoulli(Generic[DT, *Dims]):
    """Independent variables that are 1 with probability `probs`, or `sigmoid(logits)`, and otherwise 0.

    >>> Bernoulli(sh.tensor([0.0, 1.0])).sample().tolist()
    [0.0, 1.0]
    """

    def __init__(
        self, probs: Tensor[DT, *Dims] | float | None = None, logits: Tensor[DT, *Dims] | None = None
    ) -> None:
        _one_of("Bernoulli", probs, logits)
        if logits is not None:
            self.probs: Tensor[DT, *Dims] = logits.sigmoid()
            self._log_yes, self._log_no = logits.logsigmoid(), (-logits).logsigmoid()
        else:
            given: Any = _pair(probs, 0)[0]
            self.probs = given
            refuse(
                (self.probs < 0) | (self.probs > 1), "cannot make a Bernoulli: probs{} is not between 0 and 1"
            )
            self._log_yes, self._log_no = self.probs.log(), (-self.probs).log1p()

    @property
    def logits(self) -> Tensor[DT, *Dims]:
        return self._log_yes - self._log_no

    @property
    def mean(self) -> Tensor[DT, *Dims]:
        return self.probs

    @property
    def variance(self) -> Tensor[DT, *Dims]:
        return self.probs * self._log_no.exp()

    def sample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        probs: AnyTensor = self.probs
        share = uniform((*shape, *probs.shape), dtype=probs.dtype, device=probs.device, generator=generator)
        return (share < probs).to_dtype(self.probs.dtype)

    def log_prob(self, value: Operand[DT]) -> TensorOf[DT]:
        outcome = value + self.probs.zeros_like()
        return _weighted(outcome, self._log_yes) + _weighted(1 - outcome, self._log_no)

    def entropy(self) -> Tensor[DT, *Dims]:
        return 0 - _weighted(self.probs, self._log_yes) - _weighted(self._log_no.exp(), self._log_no)

    def _divergence(self, other: Bernoulli[DT, *tuple[Any, ...]]) -> TensorOf[DT]:
        cross = _weighted(self.probs, other._log_yes) + _weighted(self._log_no.exp(), other._log_no)
        return -cross - self.entropy()


class Categorical(Generic[DT, *Dims]):
    """A choice among the classes on the last axis of `probs` or `logits`, which need not be normalised.

    >>> Categorical(sh.tensor([[0.0, 2.0], [1.0, 0.0]])).sample().tolist()
    [1, 0]
    """

    def __init__(
        self, probs: Tensor[DT, *Dims] | None = None, logits: Tensor[DT, *Dims] | None = None
    ) -> None:
        _one_of("Categorical", probs, logits)
        if probs is not None:
            total = probs.sum(-1, keepdims=True)
            refuse(
                (probs < 0) | (total == 0),
                "cannot make a Categorical: probs{} is negative, or its row is all 0",
            )
            self.probs: TensorOf[DT] = probs / total
            self.logits: TensorOf[DT] = self.probs.log()
        elif logits is not None:
            self.logits = logits.log_softmax(-1)
            self.probs = self.logits.exp()

    def sample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[i64]:
        return self.logits.broadcast_like((*shape, *self.logits.shape)).categorical(generator=generator)

    def log_prob(self, value: TensorOf[Any] | int) -> TensorOf[DT]:
        value, count = tensor(value, device=self.logits.device), self.logits.shape[-1]
        refuse((value < 0) | (value >= count), "cannot call log_prob: the value{} is not a class", IndexError)
        labels = value + self.logits[..., 0].zeros_like().to_dtype(value.dtype)
        return self.logits.broadcast_like((*labels.shape, count)).gather(-1, labels[..., None])[..., 0]

    def entropy(self) -> TensorOf[DT]:
        return 0 - _weighted(self.probs, self.logits).sum(-1)

    def _divergence(self, other: Categorical[DT, *tuple[Any, ...]]) -> TensorOf[DT]:
        theirs = other.logits.unflatten(-1, self.logits.shape[-1:])  # A single class must not broadcast.
        return -_weighted(self.probs, theirs).sum(-1) - self.entropy()


class MultivariateNormal(Generic[DT, *Dims]):
    """A normal vector on the last axis of `loc`, with a covariance matrix or its lower Cholesky factor.

    >>> MultivariateNormal(sh.zeros((4, 2)), sh.eye(2)).log_prob(sh.ones((2,))).shape
    (4,)
    """

    def __init__(
        self,
        loc: Tensor[DT, *Dims],
        covariance_matrix: TensorOf[DT] | None = None,
        *,
        scale_tril: TensorOf[DT] | None = None,
    ) -> None:
        if scale_tril is not None and covariance_matrix is None:
            self.scale_tril = scale_tril.tril()
            refuse(
                scale_tril.diagonal() <= 0,
                "cannot make a MultivariateNormal: scale_tril's diagonal{} is not positive",
            )
        elif covariance_matrix is not None and scale_tril is None:
            self.scale_tril = linalg.cholesky(covariance_matrix)
        else:
            raise TypeError(
                "cannot make a MultivariateNormal without exactly one of covariance_matrix and scale_tril"
            )
        zeros = (self.scale_tril @ loc.detach()[..., None])[..., 0].zeros_like()
        self.loc: TensorOf[DT] = loc + zeros

    @property
    def mean(self) -> TensorOf[DT]:
        return self.loc

    @property
    def covariance_matrix(self) -> TensorOf[DT]:
        return self.scale_tril @ self.scale_tril.transpose()

    def rsample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        loc = self.loc
        noise = normal((*shape, *loc.shape, 1), dtype=loc.dtype, device=loc.device, generator=generator)
        return (self.scale_tril @ noise)[..., 0] + loc

    def sample(self, shape: Sequence[int] = (), *, generator: Generator | None = None) -> TensorOf[DT]:
        return self.rsample(shape, generator=generator).detach()

    def log_prob(self, value: TensorOf[DT]) -> TensorOf[DT]:
        gap = value.unflatten(-1, self.loc.shape[-1:]) - self.loc  # A single coordinate must not broadcast.
        return self._squares(gap[..., None]) * -0.5 - self._log_volume()

    def entropy(self) -> TensorOf[DT]:
        return (self.loc.zeros_like() + 0.5).sum(-1) + self._log_volume()

    def _log_volume(self) -> TensorOf[DT]:
        return (self.scale_tril.diagonal().log() + _LOG_ROOT_TAU).sum(-1)

    def _squares(self, columns: TensorOf[DT]) -> TensorOf[DT]:
        """The sum of the columns' squared Mahalanobis lengths."""
        return linalg.solve_triangular(self.scale_tril, columns[None], upper=False)[0].square().sum((-2, -1))

    def _divergence(self, other: MultivariateNormal[DT, *tuple[Any, ...]]) -> TensorOf[DT]:
        spread = other._squares(self.scale_tril.broadcast_like((*self.loc.shape, self.loc.shape[-1])))
        return spread * 0.5 - other.log_prob(self.loc) - self.entropy()


_Any = tuple[Any, ...]
Family = TypeVar(
    "Family",
    Normal[Any, *_Any],
    Uniform[Any, *_Any],
    Bernoulli[Any, *_Any],
    Categorical[Any, *_Any],
    MultivariateNormal[Any, *_Any],
)


def kl_divergence(p: Family, q: Family) -> TensorOf[Any]:
    """`E[log p(x) - log q(x)]` under `p`, for two distributions of one family.

    >>> kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0)).item()
    0.5
    """
    if type(p) is not type(q):
        raise TypeError(
            f"cannot call kl_divergence of {type(p).__name__} and {type(q).__name__}: they must be alike"
        )
    return p._divergence(q)
