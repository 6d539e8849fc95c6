"""Derivatives of functions, which nest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from shaped.autograd.backward import propagate, require_loss, unit_seed
from shaped.autograd.graph import ancestry
from shaped.autograd.retention import FREED, note_walk
from shaped.core import cell
from shaped.core.escapes import Differentiation, differentiations
from shaped.core.modes import recording, setting
from shaped.core.op import Rule
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import DTypeError
from shaped.ops.elementwise import cast
from shaped.ops.views import filled

if TYPE_CHECKING:
    from shaped.tensors import Tensor

X = TypeVar("X", bound="AnyTensor")
Y = TypeVar("Y", bound="Tensor[Any]")
Rest = ParamSpec("Rest")

_ARGUMENT = Rule("argument", derivative=lambda grad, out, x: grad, widens=False)


@contextmanager
def _followed(x: Any) -> Iterator[tuple[Any, bool]]:
    """What to pass for `x`, whose record is the one to differentiate for, and whether `x` was in a graph."""
    if not isinstance(x, cell.Cell):
        # A record of its own keeps this derivative apart from an enclosing one of the same tensor.
        mark = Record()
        if x._record is not None:
            mark.op, mark.inputs = _ARGUMENT, (x,)
        yield wrap(x._data, x._signature, mark), x._record is not None
    elif x._record is not None:
        # A parameter is itself wherever the function meets it: as the argument, or in its module.
        yield x, True
    else:
        _set_record(x, Record())
        try:
            yield x, False
        finally:
            _set_record(x, None)


def _set_record(held: cell.Cell, record: Record | None) -> None:
    with cell.lock:
        held._record = record
        cell.bindings.clear()


def note_read(x: AnyTensor, call: str) -> None:
    """Tell each running `grad` whose argument `x` depends on that its elements are leaving the graph."""
    for each in differentiations.get():
        if not each.read and any(t._record is each.argument._record for t in ancestry([x])):
            each.note_read(call)


def value_and_grad(
    function: Callable[Concatenate[X, Rest], Y],
) -> Callable[Concatenate[X, Rest], tuple[Y, X]]:
    """A function that returns the rank-0 result of `function` and its gradient for the first argument.

    >>> import shaped as sh
    >>> value, slope = sh.value_and_grad(lambda x: x * x)(sh.tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """

    @wraps(function)
    def differentiated(x: Any, /, *args: Rest.args, **kwargs: Rest.kwargs) -> tuple[Any, Any]:
        if not isinstance(x, Value) or x._signature.dtype.kind != "float":
            given = x._signature.dtype if isinstance(x, Value) else type(x).__name__
            raise DTypeError(f"cannot take grad with respect to {given}: it needs a float tensor")
        with _followed(x) as (argument, is_recorded), setting(recording, True):
            source = argument._snapshot()
            with setting(differentiations, (*differentiations.get(), Differentiation(source))):
                value: AnyTensor = function(argument, *args, **kwargs)
            require_loss(value, "grad")
            value = value._snapshot()
        mark = source._record
        order = ancestry([value], stop=lambda tensor: tensor._record is mark)
        if isinstance(x, cell.Cell) and any(t._record and t._record.op is FREED for t in order):
            FREED.pull_back()  # The parameter may have had a part in what was freed.
        others = (t._record for t in order if t._record is not mark)
        nested = recording.get() and (is_recorded or any(r and not r.inputs for r in others))
        found = propagate(order, unit_seed(value), [mark], differentiable=nested) if order else {}
        if nested:
            # Any number of derivatives may go into one loss, so their graphs must not expire.
            note_walk(order, expires=False)
        gradient = cast(found[mark], source.dtype) if mark in found else filled(source, 0, source.shape)
        return value if nested else wrap(value._data, value._signature), gradient

    return differentiated


def grad(function: Callable[Concatenate[X, Rest], Y]) -> Callable[Concatenate[X, Rest], X]:
    """A function that returns the gradient of `function` for its first argument.

    >>> import shaped as sh
    >>> sh.grad(sh.grad(lambda x: x * x * x))(sh.tensor(2.0)).item()
    12.0
    """
    both = value_and_grad(function)

    @wraps(function)
    def differentiated(x: X, /, *args: Rest.args, **kwargs: Rest.kwargs) -> X:
        return both(x, *args, **kwargs)[1]

    return differentiated
