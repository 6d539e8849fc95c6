"""The storage of a tensor, and the record of how it was made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from shaped.errors import GradientError, TraceError

if TYPE_CHECKING:
    from shaped.core.device import Array
    from shaped.core.op import Differentiable
    from shaped.core.signature import Signature
    from shaped.tensors import Tensor

    AnyTensor: TypeAlias = Tensor[Any, *tuple[Any, ...]]
else:
    AnyTensor = Any


class Barrier:
    """A step of the autograd graph that no gradient can pass."""

    def __init__(self, name: str, reason: str) -> None:
        self.name = name
        self._reason = reason

    def pull_back(self, *_: Any, **__: Any) -> NoReturn:
        raise GradientError(f"cannot differentiate {self._reason}")


# Marks what `backward()` gave, and what was computed from that and constants alone.
GRADIENT = Barrier(
    "gradient",
    "a gradient that backward() gave: take it with shaped.grad to differentiate it again, "
    "or detach() it to use it as a constant",
)


class Record:
    """One step of the autograd graph. A leaf has no op, and its record is its identity in `Gradients`."""

    __slots__ = ("inputs", "op", "params")

    op: Differentiable | None
    inputs: tuple[AnyTensor, ...]

    def __init__(
        self,
        op: Differentiable | None = None,
        inputs: tuple[AnyTensor, ...] = (),
        params: tuple[Any, ...] = (),
    ) -> None:
        for each in inputs:
            record = each._record
            if record is not None and (record.op is not GRADIENT or record.inputs):
                break
        else:
            # A running sum of gradients must not keep every one of its terms.
            if any(each._record for each in inputs):
                op, inputs, params = GRADIENT, (), ()
        self.op = op
        self.inputs = inputs
        self.params = params


class Value:
    """What the layers below `Tensor` know of it."""

    __slots__ = ("__weakref__", "_data", "_record", "_signature")

    _data: Array
    _record: Record | None
    _signature: Signature

    def _snapshot(self: Any) -> AnyTensor:
        """This tensor as it is now: itself, unless it is a mutable cell."""
        return self  # type: ignore[no-any-return]


def is_tracked(tensor: Value) -> bool:
    """Whether a gradient can flow back through a tensor."""
    record = tensor._record
    return record is not None and (record.op is not GRADIENT or bool(record.inputs))


class Placeholder:
    """Stands for a tensor's elements while `jit` traces. It reaches an array library only by escaping."""

    __slots__ = ()

    def _escaped(self, *args: object, **kwargs: object) -> NoReturn:
        raise TraceError(
            "this tensor was made while jit traced a function, and has no values outside it: "
            "return it from the function, or assign it to a Buffer"
        )

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = _escaped
    reshape = transpose = astype = _escaped
    strides = shape = ndim = dtype = property(_escaped)


_tensor_class: Any = Value
_allocate = object.__new__


def wrap(data: Array, signature: Signature, record: Record | None = None) -> AnyTensor:
    """A tensor around `data`, which nothing may write to afterwards."""
    tensor: AnyTensor = _allocate(_tensor_class)
    tensor._data = data
    tensor._signature = signature
    tensor._record = record
    return tensor


def wrap_as(tensor_class: type[Value]) -> None:
    """Name the class that `wrap` makes. It is defined above this layer, with the ops as its methods."""
    global _tensor_class
    _tensor_class = tensor_class
