"""`Parameter` and `Buffer`: the tensors that change."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, TypeVarTuple

from shaped.core.cell import Cell
from shaped.core.device import Array, Device
from shaped.core.modes import tracer
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import DType, accumulator
from shaped.errors import DTypeError, GradientError, TraceError
from shaped.functional.selection import where
from shaped.nn.unloaded import Unloaded, absence, initializing, unloaded
from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")


def _in_place(operation: Callable[[Any, Any], AnyTensor], symbol: str) -> Callable[[Any, Any], Any]:
    def method(self: AnyCell, other: Any) -> AnyCell:
        self._assign_untracked(operation(self, other), f"use {symbol} on a {type(self).__name__}")
        return self

    return method


class Assignable(Cell, Tensor[DT, *Dims]):
    """A tensor whose value can be replaced. Tensors computed from it earlier keep theirs.

    `+=` and its like assign. As in PyTorch, they need `no_grad` where the result would take a gradient.
    """

    __slots__ = ()

    def assign(self, value: Tensor[DT, *Dims]) -> None:
        """Hold `value`, which has this dtype, shape and device, from now on. Autograd records nothing."""
        self._assign(_require_tensor(value, "assign"))

    if not TYPE_CHECKING:  # Checkers go on to `+` and its like, whose shapes they follow.
        __iadd__, __isub__ = _in_place(Tensor.__add__, "+="), _in_place(Tensor.__sub__, "-=")
        __imul__, __itruediv__ = _in_place(Tensor.__mul__, "*="), _in_place(Tensor.__truediv__, "/=")
        __ifloordiv__, __imod__ = _in_place(Tensor.__floordiv__, "//="), _in_place(Tensor.__mod__, "%=")
        __ipow__, __imatmul__ = _in_place(Tensor.__pow__, "**="), _in_place(Tensor.__matmul__, "@=")
        __iand__, __ior__ = _in_place(Tensor.__and__, "&="), _in_place(Tensor.__or__, "|=")
        __ixor__ = _in_place(Tensor.__xor__, "^=")

    def _assign_untracked(self, value: AnyTensor, action: str) -> None:
        if value.requires_grad:
            raise GradientError(
                f"cannot {action} while gradients are recorded, since they would stop there: to change it, "
                "do so under shaped.no_grad(); to compute with it, give the result another name"
            )
        self._assign(value)

    def _replace_with(self, value: AnyTensor, name: str) -> None:
        """What happens when the attribute that holds this cell is set to a plain tensor."""
        raise TypeError(
            f"cannot set {name} to a plain tensor, which would be neither trained nor saved: "
            f"call its assign(value), or set it to another nn.{type(self).__name__}"
        )

    def _dtype_in(self, dtype: type[DType]) -> type[DType]:
        """The dtype that this cell has in a module of `dtype`."""
        return dtype if self.dtype.kind == "float" else self.dtype

    def _convert(self, value: AnyTensor) -> None:
        """Hold `value` although it has another dtype or device."""
        self._start(value, self._record)

    def __copy__(self) -> Self:
        rebuild, arguments = self.__reduce__()
        return rebuild(*arguments)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        raise NotImplementedError


class Parameter(Assignable[DT, *Dims]):
    """A tensor that an optimizer trains.

    >>> weight = Parameter(sh.tensor([1.0, 2.0]))
    >>> (weight * weight).sum().backward()[weight].tolist()
    [2.0, 4.0]
    >>> weight.assign(weight + 1)
    >>> weight.tolist()
    [2.0, 3.0]
    """

    # One leaf for life, so that gradients taken before a freeze still find the parameter after it.
    # `_name` is the one that a module last listed it under, which an optimizer stores its state by.
    __slots__ = ("_leaf", "_name")

    def __init__(self, value: Tensor[DT, *Dims], requires_grad: bool = True) -> None:
        if _require_tensor(value, "make a Parameter of").dtype.kind != "float":
            raise DTypeError(f"cannot make a Parameter of {value.dtype}: it needs a float; use a Buffer")
        self._leaf, self._name = Record(), ""
        if absence(value) or not initializing.get():
            value = unloaded(value._signature, value)
        self._start(value, self._leaf if requires_grad else None)

    @property
    def _data(self) -> Array:
        if (active := tracer.get()) is not None:
            return active.read(self)
        array = self._lend()
        return array.blank(self._signature) if type(array) is Unloaded and not initializing.get() else array

    def _assign(self, value: AnyTensor) -> None:
        if initializing.get() or not absence(self):
            super()._assign(value)
        else:
            self._require_like(value)

    def freeze(self) -> None:
        """Take no gradient, so that optimizers leave this parameter alone."""
        self._set_record(None)

    def unfreeze(self) -> None:
        """Take gradients again."""
        self._set_record(self._leaf)

    def _set_record(self, record: Record | None) -> None:
        if tracer.get() is not None:
            raise TraceError("cannot freeze or unfreeze a Parameter inside jit: do it between calls")
        self._track(record)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (current(self), self._record is not None)


class Buffer(Assignable[DT, *Dims]):
    """A tensor that changes without gradients, such as a running mean.

    One that is not `persistent`, such as a cache, moves with its module but stays out of `state_dict()`.
    One with `full_precision` stays f32 when its module is converted to f16 or bf16.

    >>> calls = Buffer(sh.tensor(0))
    >>> calls.assign(calls + 1)
    >>> calls.item()
    1
    """

    __slots__ = ("full_precision", "persistent")

    def __init__(
        self, value: Tensor[DT, *Dims], persistent: bool = True, full_precision: bool = False
    ) -> None:
        self._start(_require_tensor(value, "make a Buffer of"), None)
        self.persistent, self.full_precision = persistent, full_precision

    def _replace_with(self, value: AnyTensor, name: str) -> None:
        if value._signature is not self._signature:
            super()._replace_with(value, f"{name}, which is {self.dtype} {self.shape} on {self.device},")
        self._assign_untracked(value, f"set the Buffer {name}")

    def _dtype_in(self, dtype: type[DType]) -> type[DType]:
        return super()._dtype_in(accumulator(dtype) if self.full_precision else dtype)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (current(self), self.persistent, self.full_precision)


AnyCell: TypeAlias = Assignable[Any, *tuple[Any, ...]]
AnyParameter: TypeAlias = Parameter[Any, *tuple[Any, ...]]
AnyBuffer: TypeAlias = Buffer[Any, *tuple[Any, ...]]
Write: TypeAlias = tuple[AnyCell, AnyTensor]


def current(tensor: AnyTensor) -> AnyTensor:
    """The present value, which no later assignment changes and no gradient reaches."""
    return wrap(tensor._data, tensor._signature)


def converted(tensor: AnyTensor, dtype: type[DType], device: Device) -> AnyTensor:
    """The present value in a dtype and on a device. That of an unloaded weight is unloaded too."""
    if absence(tensor):
        return unloaded(signature(dtype, tensor.shape, device), tensor)
    return current(tensor).to_dtype(dtype).to(device)


def refined(narrow: AnyTensor, master: AnyTensor) -> AnyTensor:
    """A half-precision value with the digits that its f32 `master` copy has kept.

    An element that was assigned or loaded since the copy was made overrules it.
    """
    return where(master.to_dtype(narrow.dtype) == narrow, master, narrow.to_dtype(master.dtype))


def _require_tensor(value: AnyTensor, call: str) -> AnyTensor:
    if not isinstance(value, Value):
        raise TypeError(f"cannot {call} {type(value).__name__}: convert it with shaped.tensor")
    return value
