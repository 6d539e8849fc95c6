"""Derivatives of functions, which nest. Arguments and results are tensors, or trees of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import (
    Any,
    Concatenate,
    ParamSpec,
    TypeVar,
    TypeVarTuple,
)

from shaped.autograd.backward import require_loss, unit_seed
from shaped.core.value import AnyTensor
from shaped.ops import views
from shaped.ops.elementwise import cast
from shaped.transforms.batching import each_example
from shaped.transforms.linearisation import Linearisation
from shaped.transforms.structure import require_alike, tensors_of

X = TypeVar("X")
R = TypeVar("R")
Primals = TypeVarTuple("Primals")
Rest = ParamSpec("Rest")


def _at_first(call: str, function: Any, x: object, args: Any, kwargs: Any, has_aux: bool) -> Linearisation:
    return Linearisation(call, lambda x: function(x, *args, **kwargs), {"the first argument": x}, has_aux)


# A gradient is `Any` to other checkers. They cannot tell a lambda of a module from a lambda of a tensor.
def value_and_grad(function: Callable[..., R], has_aux: bool = False) -> Callable[..., tuple[R, Any]]:
    """A function that returns what `function` does, and then the gradient that `grad` would give.

    >>> value, slope = sh.value_and_grad(lambda x: x * x)(sh.tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """

    @wraps(function, updated=())
    def differentiated(x: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        linear = _at_first("grad", function, x, args, kwargs, has_aux)
        require_loss(linear.returned, "grad")
        (gradient,) = linear.as_primals(linear.pull([unit_seed(linear.returned)]))
        return (linear.value(), linear.aux()) if has_aux else linear.value(), gradient

    return differentiated


def grad(function: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """A function that returns the gradient of the rank-0 result of `function` for its first argument.

    That is a tensor, a module, or a tuple, list, dict or dataclass of those. The gradient has the same
    structure, with `Gradients` for a module. With `has_aux`, `function` returns `(result, aux)`, and the new
    function `(gradient, aux)`.

    >>> sh.grad(sh.grad(lambda x: x * x * x))(sh.tensor(2.0)).item()
    12.0
    >>> sh.grad(lambda p: p["a"] * p["b"])({"a": sh.tensor(2.0), "b": sh.tensor(5.0)})["a"].item()
    5.0
    """
    both = value_and_grad(function, has_aux)

    @wraps(function, updated=())
    def differentiated(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        value, gradient = both(x, *args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def _at_all(call: str, function: Callable[..., Any], primals: Sequence[object]) -> Linearisation:
    return Linearisation(call, function, {f"primals[{at}]": each for at, each in enumerate(primals)})


def vjp(function: Callable[[*Primals], R], *primals: *Primals) -> tuple[R, Callable[[R], tuple[*Primals]]]:
    """The result, and a function from a cotangent like it to the gradient of each primal: reverse mode.

    >>> value, pull_back = sh.vjp(lambda x, y: x * y, sh.tensor([1.0, 2.0]), sh.tensor(3.0))
    >>> [each.tolist() for each in pull_back(sh.tensor([1.0, 10.0]))]
    [[3.0, 30.0], 21.0]
    """
    linear = _at_all("vjp", function, primals)

    def pull_back(cotangent: R) -> Any:
        given = require_alike("pull back", linear.result, tensors_of(cotangent, "the cotangent"))
        return linear.as_primals(linear.pull(given))

    return linear.value(), pull_back


def jvp(
    function: Callable[[*Primals], R], primals: tuple[*Primals], tangents: tuple[*Primals]
) -> tuple[R, R]:
    """The result, and its derivative in the direction of `tangents`: forward mode.

    >>> value, slope = sh.jvp(lambda x: x * x, (sh.tensor([1.0, 2.0]),), (sh.tensor([1.0, 10.0]),))
    >>> slope.tolist()
    [2.0, 40.0]
    """
    for name, each in (("primals", primals), ("tangents", tangents)):
        if not isinstance(each, tuple | list):
            raise TypeError(f"cannot take jvp: {name} must be a tuple, as in (x,), not {type(each).__name__}")
    linear = _at_all("jvp", function, primals)
    return linear.value(), linear.result.rebuilt(linear.push(linear.from_primals(tangents)))


def jacobian(function: Callable[Concatenate[X, Rest], Any]) -> Callable[Concatenate[X, Rest], Any]:
    """A function that gives the derivative of each element of the result by each of the first argument.

    Its dims are the result's, and then the argument's. For trees, it is the result's tree of the argument's.

    >>> sh.jacobian(lambda x: x * x[0])(sh.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """

    @wraps(function, updated=())
    def differentiated(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        linear = _at_first("jacobian", function, x, args, kwargs, False)
        outputs, inputs = linear.result.leaves, linear.sources
        # One pass for each element of the smaller side.
        if sum(each.size for each in outputs) <= sum(each.size for each in inputs):
            blocks = [_on_basis(linear.pull, outputs, at) for at in range(len(outputs))]
        else:
            columns = [_on_basis(linear.push, inputs, at) for at in range(len(inputs))]
            blocks = [
                [_rotated(column[row], x.ndim) for column, x in zip(columns, inputs, strict=True)]
                for row in range(len(outputs))
            ]
        return linear.result.rebuilt([linear.as_primals(row)[0] for row in blocks])

    return differentiated


def hessian(function: Callable[Concatenate[X, Rest], Any]) -> Callable[Concatenate[X, Rest], Any]:
    """The Jacobian of the Jacobian: the result's dims, and then the first argument's twice.

    >>> sh.hessian(lambda x: x[0] * x[0] * x[1])(sh.tensor([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    return jacobian(jacobian(function))


def _on_basis(
    linear_map: Callable[[list[AnyTensor | None]], list[AnyTensor]], like: Sequence[AnyTensor], at: int
) -> list[AnyTensor]:
    """The map's results for each unit tensor in the place of `like[at]`, whose dims come first."""
    x = like[at]

    def mapped(unit: AnyTensor) -> list[AnyTensor]:
        return linear_map([unit if position == at else None for position in range(len(like))])

    if not x.shape:
        return mapped(views.filled(x, 1, ()))
    positions = views.iota(x.size, x.device)
    basis = cast(views.reshape(positions, (x.size, 1)) == views.reshape(positions, (1, x.size)), x.dtype)
    results = each_example(mapped, [views.reshape(basis, (x.size, *x.shape))], [True], x.size)
    return [views.reshape(each, (*x.shape, *each.shape[1:])) for each in results]


def _rotated(x: AnyTensor, count: int) -> AnyTensor:
    return views.permute(x, (*range(count, x.ndim), *range(count)))
