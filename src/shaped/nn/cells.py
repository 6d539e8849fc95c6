"""`Parameter` and `Buffer`: the tensors that change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self, TypeAlias, TypeVar, TypeVarTuple

from shaped.core import cell
from shaped.core.cell import Cell, finish
from shaped.core.modes import tracer
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import DType
from shaped.errors import DTypeError, TraceError
from shaped.functional.selection import where
from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")


class Assignable(Cell, Tensor[DT, *Dims]):
    """A tensor whose value can be replaced. Tensors computed from it earlier keep theirs."""

    __slots__ = ()

    def assign(self, value: Tensor[DT, *Dims]) -> None:
        """Hold `value`, which has this dtype, shape and device, from now on. Autograd records nothing."""
        self._assign(_require_tensor(value, "assign"))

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
    __slots__ = ("_leaf",)

    def __init__(self, value: Tensor[DT, *Dims], requires_grad: bool = True) -> None:
        if _require_tensor(value, "make a Parameter of").dtype.kind != "float":
            raise DTypeError(f"cannot make a Parameter of {value.dtype}: it needs a float; use a Buffer")
        self._leaf = Record()
        self._start(value, self._leaf if requires_grad else None)

    def freeze(self) -> None:
        """Take no gradient, so that optimizers leave this parameter alone."""
        self._set_record(None)

    def unfreeze(self) -> None:
        """Take gradients again."""
        self._set_record(self._leaf)

    def _set_record(self, record: Record | None) -> None:
        if tracer.get() is not None:
            raise TraceError("cannot freeze or unfreeze a Parameter inside jit: do it between calls")
        with cell.lock:
            self._record = record
            cell.bindings.clear()

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (current(self), self._record is not None)


class Buffer(Assignable[DT, *Dims]):
    """A tensor that changes without gradients, such as a running mean.

    One that is not `persistent`, such as a cache, moves with its module but stays out of `state_dict()`.

    >>> calls = Buffer(sh.tensor(0))
    >>> calls.assign(calls + 1)
    >>> calls.item()
    1
    """

    __slots__ = ("persistent",)

    def __init__(self, value: Tensor[DT, *Dims], persistent: bool = True) -> None:
        self._start(_require_tensor(value, "make a Buffer of"), None)
        self.persistent = persistent

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (current(self), self.persistent)


AnyCell: TypeAlias = Assignable[Any, *tuple[Any, ...]]
AnyParameter: TypeAlias = Parameter[Any, *tuple[Any, ...]]
AnyBuffer: TypeAlias = Buffer[Any, *tuple[Any, ...]]
Write: TypeAlias = tuple[AnyCell, AnyTensor]


def current(tensor: AnyTensor) -> AnyTensor:
    """The present value, which no later assignment changes and no gradient reaches."""
    return wrap(tensor._data, tensor._signature)


def refined(narrow: AnyTensor, master: AnyTensor) -> AnyTensor:
    """A half-precision value with the digits that its f32 `master` copy has kept.

    An element that was assigned or loaded since the copy was made overrules it.
    """
    return where(master.to_dtype(narrow.dtype) == narrow, master, narrow.to_dtype(master.dtype))


def assign_together(writes: Sequence[Write]) -> None:
    """Make every assignment, even if Ctrl-C arrives among them."""

    def assign() -> None:
        for target, value in writes:
            target._assign(value)

    finish(assign)


def _require_tensor(value: AnyTensor, call: str) -> AnyTensor:
    if not isinstance(value, Value):
        raise TypeError(f"cannot {call} {type(value).__name__}: convert it with shaped.tensor")
    return value
