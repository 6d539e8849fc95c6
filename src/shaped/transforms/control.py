"""Loops and branches that stay loops and branches in compiled code, and `recompute`.

Their functions are traced, eagerly too: Python runs each once, on tensors that have no elements.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

from shaped.core.conversion import constant
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import boolean
from shaped.errors import DTypeError, ShapeError
from shaped.ops import views
from shaped.transforms.branches import cond_lists, recompute_lists, while_lists
from shaped.transforms.loops import scan_lists
from shaped.transforms.structure import Tree, common_size, require_alike, tensors_of, values_of

Carry = TypeVar("Carry")
R = TypeVar("R")
P = ParamSpec("P")
Operands = TypeVarTuple("Operands")


def scan(
    function: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    reverse: bool = False,
    *,
    length: int | None = None,
) -> tuple[Carry, Any]:
    """Run `carry, y = function(carry, x)` for each `x` along the first axis of `xs`: the last carry, and every `y`.

    All three may be trees of tensors, and `xs` and `y` may be None. Without `xs`, give a `length`.
    A carry keeps its structure, shapes and dtypes. With `reverse` the steps run from the last to the first.

    >>> total, running = sh.scan(lambda total, x: (total + x, total), sh.zeros(()), sh.tensor([1.0, 2.0, 3.0]))
    >>> total.item(), running.tolist()
    (6.0, [0.0, 1.0, 3.0])
    """
    carry, sequences = values_of(init, "init"), tensors_of(xs, "xs")
    for name, x in sequences.named():
        if not x.shape:
            raise ShapeError(f"cannot scan over {name}, of shape (): it needs a first axis")
    if length is not None and (not hasattr(length, "__index__") or length < 0):
        raise ValueError(f"cannot scan with length={length!r}: it must be an int, and not negative")
    sizes = [(name, x.shape[0]) for name, x in sequences.named()] + (
        [] if length is None else [("length", length)]
    )
    if (steps := common_size("scan", sizes)) is None or (xs is not None and not sequences.leaves):
        raise TypeError(
            f"cannot scan over {type(xs).__name__}: xs needs a tensor, or to be None with a length"
        )
    own, outputs = len(carry.leaves), list[Tree]()

    def step(*given: AnyTensor) -> list[AnyTensor]:
        returned = function(carry.rebuilt(given[:own]), sequences.rebuilt(given[own:]))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            given_type = type(returned).__name__
            raise TypeError(f"cannot scan: the function must return a pair, (carry, y), not a {given_type}")
        following = require_alike("scan", carry, values_of(returned[0], "the next carry"))
        outputs.append(values_of(returned[1], "y"))
        return [*following, *outputs[0].leaves]

    made = scan_lists(step, carry.leaves, sequences.leaves or [views.iota(steps)], bool(reverse))
    return carry.rebuilt(made[:own]), outputs[0].rebuilt(made[own:])


def while_loop(condition: Callable[[Carry], Any], body: Callable[[Carry], Carry], init: Carry) -> Carry:
    """Run `carry = body(carry)` for as long as `condition(carry)`, a rank-0 boolean, holds. It has no gradient.

    >>> sh.while_loop(lambda x: x < 100, lambda x: x * 3, sh.tensor(1)).item()
    243
    """
    carry = values_of(init, "init")

    def tested(leaves: Sequence[AnyTensor]) -> list[AnyTensor]:
        return [_predicate("run while_loop", "the condition", condition(carry.rebuilt(leaves))), *leaves]

    def step(_: AnyTensor, *given: AnyTensor) -> list[AnyTensor]:
        following = values_of(body(carry.rebuilt(given)), "the body's result")
        return tested(require_alike("run while_loop", carry, following))

    made: Carry = carry.rebuilt(while_lists(step, tested(carry.leaves))[1:])
    return made


def cond(
    predicate: Any,
    if_true: Callable[[*Operands], R],
    if_false: Callable[[*Operands], R],
    *operands: *Operands,
) -> R:
    """`if_true(*operands)` or `if_false(*operands)`, by a rank-0 boolean. Only the chosen branch's ops run.

    The branches give the same structure, shapes and dtypes. Under `vmap`, a predicate that differs between
    the examples runs both.

    >>> x = sh.tensor(-4.0)
    >>> sh.cond(x > 0, sh.sqrt, sh.neg, x).item()
    4.0
    """
    flag, given, results = (
        _predicate("run cond", "the predicate", predicate),
        tensors_of(operands, ""),
        list[Tree](),
    )

    def branch(name: str, function: Callable[..., Any]) -> Callable[..., list[AnyTensor]]:
        def run(*leaves: AnyTensor) -> list[AnyTensor]:
            results.append(values_of(function(*given.rebuilt(leaves)), f"the result of {name}"))
            return require_alike("run cond", results[0], results[-1])

        return run

    made = cond_lists(flag, [branch("if_true", if_true), branch("if_false", if_false)], given.leaves)
    result: R = results[0].rebuilt(made)
    return result


def recompute(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, keeping only its inputs for the backward pass, which computes the rest again.

    Dropout draws the same masks the second time, and buffers change only once.

    >>> block = sh.recompute(lambda x: x.sin().exp())
    >>> sh.grad(block)(sh.tensor(0.0)).item()
    1.0
    """

    @wraps(function, updated=())
    def forgetful(*args: P.args, **kwargs: P.kwargs) -> R:
        given, results = tensors_of((args, kwargs), ""), list[Tree]()

        def run(*leaves: AnyTensor) -> list[AnyTensor]:
            args, kwargs = given.rebuilt(leaves)
            results.append(tensors_of(function(*args, **kwargs), "the result"))
            return results[0].leaves

        made = recompute_lists(run, given.leaves)
        result: R = results[0].rebuilt(made)
        return result

    return forgetful


def _predicate(action: str, name: str, value: Any) -> AnyTensor:
    if isinstance(value, bool):
        return constant(value, boolean)
    if not isinstance(value, Value) or value._signature.dtype is not boolean:
        given = value._signature.dtype if isinstance(value, Value) else type(value).__name__
        raise DTypeError(f"cannot {action}: {name} must be a boolean tensor, not {given}")
    if value._signature.shape:
        raise ShapeError(
            f"cannot {action}: {name} has shape {value._signature.shape}, not (); "
            "reduce it with any() or all(), or choose by element with where"
        )
    return value._snapshot()
