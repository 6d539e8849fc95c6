"""What `backward()` returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from shaped.autograd.rows import RowGradient
from shaped.core.modes import recording, tracer
from shaped.core.value import GRADIENT, AnyTensor, Record, is_tracked, wrap
from shaped.dtypes import DType, accumulator
from shaped.errors import GradientError
from shaped.ops.elementwise import cast
from shaped.ops.views import filled

if TYPE_CHECKING:
    from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")

_UNTRACKED = Record(GRADIENT)


class Gradients:
    """The gradient of one loss with respect to each parameter, or other leaf, that it depends on.

    Those of f16 leaves are kept in f32, in which small ones do not vanish, and `grads[x]` rounds them.

    >>> import shaped as sh
    >>> x = sh.tensor([1.0, 2.0], requires_grad=True)
    >>> grads = (x * x).sum().backward()
    >>> grads[x].tolist(), ((grads + grads) / 4)[x].tolist()
    ([2.0, 4.0], [1.0, 2.0])
    """

    __slots__ = ("_kept",)

    def __init__(self, by_leaf: Mapping[Record, AnyTensor | RowGradient] | None = None) -> None:
        self._kept: Any = by_leaf or {}

    @property
    def _by_leaf(self) -> dict[Record, AnyTensor]:
        kept: dict[Record, Any] = self._kept
        return {leaf: self._dense(leaf) for leaf in kept} if RowGradient in map(type, kept.values()) else kept

    def _dense(self, leaf: Record) -> Any:
        found = self._kept.get(leaf)
        if type(found) is RowGradient:
            found = found.dense()
            if tracer.get() is None:
                self._kept[leaf] = found
        return found

    def _rows(self, leaf: AnyTensor) -> RowGradient | None:
        """The gradient for `leaf`, if it is kept as the rows that were looked up."""
        found = self._kept.get(leaf._record)
        return found if type(found) is RowGradient else None

    def __getitem__(self, leaf: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        """The gradient for `leaf`: zeros if the loss does not depend on it."""
        found, dtype = self.unrounded(leaf), leaf._signature.dtype
        return self._given(found if accumulator(dtype) is dtype else cast(found, dtype))

    def unrounded(self, leaf: AnyTensor) -> AnyTensor:
        """The gradient for `leaf` as it is kept, and as a constant: what an optimizer steps with."""
        record = leaf._record
        if record is None or not is_tracked(leaf):
            raise GradientError("cannot give the gradient of a tensor that does not require grad")
        if record.op is not None:
            raise GradientError(
                f"cannot give the gradient of the result of {record.op.name}: only parameters and tensors "
                "made with requires_grad=True have one here; use shaped.grad for any other"
            )
        found: AnyTensor | None = self._dense(record)
        return filled(leaf, 0, leaf._signature.shape) if found is None else found

    def __contains__(self, leaf: AnyTensor) -> bool:
        """Whether the loss depends on `leaf`."""
        return leaf._record in self._kept

    def __len__(self) -> int:
        return len(self._kept)

    def __add__(self, other: Gradients) -> Gradients:
        """Both sets accumulated, those of half precision in f32."""
        total = dict(self._by_leaf)
        for leaf, gradient in other._by_leaf.items():
            total[leaf] = _widened(total[leaf]) + _widened(gradient) if leaf in total else gradient
        return (type(self) if type(other) is type(self) else Gradients)(total)

    def __mul__(self, factor: float) -> Gradients:
        return self.map(lambda gradient: gradient * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Gradients:
        return self.map(lambda gradient: gradient / divisor)

    def __repr__(self) -> str:
        return f"Gradients({', '.join(str(gradient.shape) for gradient in self.values())})"

    def values(self) -> list[AnyTensor]:
        """Every gradient, in an order that depends only on the program."""
        return [*map(self._given, self._by_leaf.values())]

    def with_values(self, values: Sequence[AnyTensor]) -> Gradients:
        """The same leaves with other gradients, in the order of `values()`."""
        return type(self)(dict(zip(self._kept, values, strict=True)))

    def map(self, function: Callable[[AnyTensor], AnyTensor]) -> Gradients:
        """Each gradient passed through `function`."""
        return self.with_values([function(gradient) for gradient in self._by_leaf.values()])

    def _given(self, gradient: AnyTensor) -> AnyTensor:
        return _marked(gradient)


class RecordedGradients(Gradients):
    """What `grad` gives for a module. They can be differentiated again."""

    __slots__ = ()

    def _given(self, gradient: AnyTensor) -> AnyTensor:
        return gradient


def _widened(gradient: AnyTensor) -> AnyTensor:
    return cast(gradient, accumulator(gradient._signature.dtype))


def _marked(gradient: AnyTensor) -> AnyTensor:
    """A gradient depends on the leaves in a way that was not recorded, so differentiating it must fail."""
    if not recording.get():
        return gradient
    record = _UNTRACKED if gradient._record is None else Record(GRADIENT, (gradient,))
    return wrap(gradient._data, gradient._signature, record)
