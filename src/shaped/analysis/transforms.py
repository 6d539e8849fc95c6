"""`grad`, `vmap`, `scan` and the other transforms. Each evaluates its function once, as a run does."""

from collections.abc import Callable
from functools import partial

from shaped.analysis import calls, matching, tensors, trees
from shaped.analysis.machine import Machine
from shaped.analysis.paths import as_size
from shaped.analysis.sequences import items_of, spread
from shaped.analysis.specs import Spec
from shaped.analysis.values import (
    UNKNOWN,
    External,
    Function,
    ListValue,
    Native,
    Real,
    StaticTensor,
    Value,
    is_dim,
    is_layer,
    is_several,
)
from shaped.dtypes import boolean, f32, i64
from shaped.shapes.dims import DYNAMIC, Dim, differ, merge
from shaped.shapes.requirements import require_loss
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic, show_pattern
from shaped.shapes.types import TensorType


def _run(m: Machine, function: Value, *args: Value, **kwargs: Value) -> Value:
    node = m.frame.node
    result = calls.call(m, function, list(args), kwargs)
    m.frame.node = node
    return m.resolve(result)


def _transformed(run: Callable[..., Value]) -> Native:
    return Native(lambda m, args, kwargs: calls.call_native(m, partial(run, m), args, kwargs))


def _pair(m: Machine, value: Value) -> tuple[Value, ...]:
    items = spread(items_of(m, value)) if isinstance(value, tuple | ListValue) else ()
    return items if len(items) == 2 and not any(map(is_several, items)) else (UNKNOWN, UNKNOWN)


def _require_alike(m: Machine, name: str, found: Value, wanted: Value) -> None:
    def check(label: str, model: Value, value: Value) -> None:
        if isinstance(model, StaticTensor):
            spec = Spec("tensor", (model.dtype, model.shape, False))
            matching.conform(m, [matching.Claim(label, spec, value)], {})

    trees.mapped(m, wanted, check, found, name)


def _gradient_like(m: Machine, primal: Value) -> Value:
    def leaf(name: str, value: Value, _: Value) -> Value:
        return (
            External(path="shaped.Gradients")
            if is_layer(value)
            else value
            if type(value) is StaticTensor
            else UNKNOWN
        )

    return trees.mapped(m, primal, leaf)


def _require_loss(loss: TensorType) -> None:
    require_loss("grad", loss)


def _grad(with_value: bool, m: Machine, function: Value, has_aux: Value = False) -> Value:
    def run(m: Machine, x: Value, /, *args: Value, **kwargs: Value) -> Value:
        result = _run(m, function, x, *args, **kwargs)
        loss, aux = _pair(m, result) if has_aux else (result, None)
        tensors.apply(m, _require_loss, [loss], {})
        gradient = _gradient_like(m, x)
        return (result, gradient) if with_value else (gradient, aux) if has_aux else gradient

    spec = calls.result_spec(m, function) if isinstance(function, Function) else None
    if spec and spec.kind == "tensor" and any(map(is_dim, shape := spec.parts[1])):
        m.fail(f"cannot call grad on shape {show_pattern(shape)}: reduce it to rank 0 with sum or mean")
        return UNKNOWN
    return _transformed(run) if isinstance(has_aux, bool) else UNKNOWN


def _vjp(m: Machine, function: Value, *primals: Value) -> Value:
    result = _run(m, function, *primals)

    def pull_back(m: Machine, cotangent: Value) -> Value:
        _require_alike(m, "the cotangent", cotangent, result)
        return _gradient_like(m, primals)

    return result, _transformed(pull_back)


def _jvp(m: Machine, function: Value, primals: Value, tangents: Value) -> Value:
    _require_alike(m, "tangents", tangents, primals)
    return (_run(m, function, *spread(items_of(m, primals))),) * 2


def _joined(first: Pattern, second: Pattern) -> Pattern:
    several = sum(isinstance(each, Variadic) for each in first + second)
    return first + second if several < 2 else (UNKNOWN_RANK,)


def _jacobian(m: Machine, function: Value) -> Value:
    def run(m: Machine, x: Value, /, *args: Value, **kwargs: Value) -> Value:
        def blocks(y: StaticTensor) -> Value:
            return trees.tensors(m, x, lambda each: StaticTensor(each.dtype, _joined(y.shape, each.shape)))

        return trees.tensors(m, _run(m, function, x, *args, **kwargs), blocks)

    return _transformed(run)


class _Axis:
    """The axis that `vmap` or `scan` takes out of its arguments, and puts into its results."""

    def __init__(self, m: Machine, call: str) -> None:
        self._m, self._call = m, call
        self._first = ""
        self.size: Dim = DYNAMIC

    def meet(self, name: str, size: Dim) -> None:
        if differ(self.size, size):
            self._m.fail(f"cannot {self._call}: {self._first} has size {self.size}, and {name} has {size}")
        self._first, self.size = self._first or name, merge(self.size, size)

    def _place(self, name: str, x: StaticTensor, axis: Value, added: int) -> int | None:
        if not isinstance(axis, int):
            return None
        rank = len(x.shape) + added
        if all(map(is_dim, x.shape)) and not -rank <= axis < rank:
            self._m.fail(f"cannot {self._call}: {name}, of shape {x.shape}, has no axis {axis}")
        passed = x.shape[: axis + 1 - added] if axis >= 0 else x.shape[max(0, rank + axis) :]
        return axis % rank if -rank <= axis < rank and all(map(is_dim, passed)) else None

    def take(self, name: str, x: Value, axis: Value) -> Value:
        if axis is None or not isinstance(x, StaticTensor):
            return (
                x
                if axis is None or is_layer(x) or x is None or isinstance(x, int | float | Real)
                else UNKNOWN
            )
        if (at := self._place(name, x, axis, 0)) is None:
            return StaticTensor(x.dtype, (UNKNOWN_RANK,))
        self.meet(name, as_size(self._m, x.shape[at]))
        return StaticTensor(x.dtype, x.shape[:at] + x.shape[at + 1 :])

    def put(self, name: str, x: Value, axis: Value) -> Value:
        if axis is None or not isinstance(x, StaticTensor):
            return x if axis is None or x is None else UNKNOWN
        at = self._place(name, x, axis, 1)
        return StaticTensor(
            x.dtype, (UNKNOWN_RANK,) if at is None else (*x.shape[:at], self.size, *x.shape[at:])
        )


def _vmap(m: Machine, function: Value, in_axes: Value = 0, out_axes: Value = 0) -> Value:
    def run(m: Machine, *args: Value, **kwargs: Value) -> Value:
        axis = _Axis(m, "vmap")
        listed = (
            spread(items_of(m, in_axes)) if isinstance(in_axes, tuple | ListValue) else (in_axes,) * len(args)
        )
        if len(listed) != len(args) or any(map(is_several, listed)):
            return UNKNOWN
        examples = [
            x if spec is None else trees.mapped(m, x, axis.take, spec, f"argument {at}")
            for at, (x, spec) in enumerate(zip(args, listed, strict=True))
        ]
        return trees.mapped(m, _run(m, function, *examples, **kwargs), axis.put, out_axes, "the result")

    return _transformed(run)


def _carried(m: Machine, value: Value) -> Value:
    """A number in a carry or a result is made a tensor."""

    def leaf(name: str, each: Value, _: Value) -> Value:
        if isinstance(each, int | float):
            return StaticTensor(
                boolean if isinstance(each, bool) else i64 if isinstance(each, int) else f32, ()
            )
        return each if each is None or isinstance(each, StaticTensor) or is_layer(each) else UNKNOWN

    return trees.mapped(m, value, leaf)


def _scan(
    m: Machine,
    function: Value,
    init: Value,
    xs: Value = None,
    reverse: Value = False,
    *,
    length: Value = None,
) -> Value:
    axis, carry = _Axis(m, "scan"), _carried(m, init)
    x = trees.mapped(m, xs, axis.take, 0, "xs")
    if length is not None:
        axis.meet("length", as_size(m, length))
    following, y = _pair(m, _run(m, function, carry, x))
    _require_alike(m, "the next carry", following, carry)
    return carry, trees.mapped(m, _carried(m, y), axis.put, 0, "y")


def _require_predicate(m: Machine, name: str, value: Value) -> None:
    _require_alike(m, name, value, StaticTensor(boolean, ()))


def _while_loop(m: Machine, condition: Value, body: Value, init: Value) -> Value:
    carry = _carried(m, init)
    _require_predicate(m, "the condition", _run(m, condition, carry))
    _require_alike(m, "the body's result", _run(m, body, carry), carry)
    return carry


def _cond(m: Machine, predicate: Value, if_true: Value, if_false: Value, *operands: Value) -> Value:
    _require_predicate(m, "the predicate", predicate)
    first = _carried(m, _run(m, if_true, *operands))
    _require_alike(m, "the result of if_false", _run(m, if_false, *operands), first)
    return first


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "shaped.cond": _cond,
    "shaped.grad": partial(_grad, False),
    "shaped.hessian": lambda m, function: _jacobian(m, _jacobian(m, function)),
    "shaped.jacobian": _jacobian,
    "shaped.jvp": _jvp,
    "shaped.recompute": lambda m, function: function,
    "shaped.scan": _scan,
    "shaped.value_and_grad": partial(_grad, True),
    "shaped.vjp": _vjp,
    "shaped.vmap": _vmap,
    "shaped.while_loop": _while_loop,
}
