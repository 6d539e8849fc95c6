"""Derivatives of functions, which nest."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from shaped.autograd.backward import propagate, require_loss
from shaped.autograd.graph import ancestry
from shaped.core.modes import recording, setting
from shaped.core.op import Rule
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import DTypeError
from shaped.ops.views import filled

if TYPE_CHECKING:
    from shaped.tensors import Tensor

X = TypeVar("X", bound="AnyTensor")
Y = TypeVar("Y", bound="Tensor[Any]")
Rest = ParamSpec("Rest")

_ARGUMENT = Rule("argument", derivative=lambda grad, out, x: grad)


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
        source = x._snapshot()
        # A record of its own keeps this derivative apart from an enclosing one of the same tensor.
        mark = Record(_ARGUMENT, (source,)) if source._record else Record()
        argument: Any = wrap(source._data, source._signature, mark)
        with setting(recording, True):
            value: AnyTensor = function(argument, *args, **kwargs)
        require_loss(value, "grad")
        order = ancestry([value._snapshot()], stop=lambda tensor: tensor._record is mark)
        others = (t._record for t in order if t._record is not mark)
        nested = recording.get() and (mark.op is not None or any(r and r.op is None for r in others))
        found = propagate(order, filled(value, 1, ()), [mark], differentiable=nested) if order else {}
        gradient = found[mark] if mark in found else filled(source, 0, source.shape)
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
