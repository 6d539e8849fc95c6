"""A user's own ops, and faster kernels for existing ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from shaped.core.conversion import dtype_of
from shaped.core.device import Array, numpy_dtype
from shaped.core.dispatch import apply
from shaped.core.op import Derivative, Kernel, Op, Partial
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Value
from shaped.errors import ShapeError
from shaped.ops import chain_rule, contraction, elementwise, indexing, reduction, views
from shaped.ops.elementwise import plain_number
from shaped.shapes.catalog import FAMILIES
from shaped.shapes.requirements import require_dtype, require_sizes
from shaped.shapes.types import TensorType


def _by_name(*modules: ModuleType) -> dict[str, Op]:
    named: dict[str, Op] = {}
    for module in modules:
        for op in vars(module).values():
            if isinstance(op, Op) and named.setdefault(op.name, op) is not op:
                raise ValueError(f"two primitives are named {op.name!r}, so a kernel could reach only one")
    return named


@cache
def _primitives() -> dict[str, Op]:
    families = [import_module(f"shaped.functional.{family}") for family in FAMILIES]
    return _by_name(chain_rule, contraction, elementwise, indexing, reduction, views, *families)


class CustomOp:
    """What `register_op` returns. Call it with tensors, followed by hashable positional parameters."""

    def __init__(self, op: Op) -> None:
        self.op = op

    def __call__(self, *arguments: Any) -> AnyTensor:
        count = sum(isinstance(each, Value) for each in arguments)
        inputs, params = arguments[:count], tuple(map(plain_number, arguments[count:]))
        if not count or not all(isinstance(each, Value) for each in inputs):
            raise TypeError(f"cannot call {self.op.name}: it takes one or more tensors, then its parameters")
        try:
            hash(params)
        except TypeError as error:
            raise TypeError(f"cannot call {self.op.name} with a parameter of {error}; use a tuple") from None
        return apply(self.op, inputs, *params)

    def __repr__(self) -> str:
        return f"<op {self.op.name}>"


def register_op(
    name: str,
    *,
    rule: Callable[..., TensorType],
    kernel: Kernel,
    derivative: Derivative | None = None,
    elementwise: bool = False,
) -> CustomOp:
    """A new primitive, which runs eagerly, differentiates and works under `jit`.

    `rule(*types, *params)` gives the result's `TensorType`, and `kernel(xp, *arrays, *params)` its elements,
    where `xp` is the device's NumPy. `derivative(grad, out, *inputs, *params)` is written in tensor ops; give
    a tuple of them for several inputs. `jit` fuses an `elementwise` kernel with its neighbours.

    >>> cube = sh.register_op(
    ...     "cube",
    ...     rule=lambda x: x,
    ...     kernel=lambda xp, x: x * x * x,
    ...     derivative=lambda grad, out, x: grad * 3 * x * x,
    ...     elementwise=True,
    ... )
    >>> [each.item() for each in sh.value_and_grad(cube)(sh.tensor(2.0))]
    [8.0, 12.0]
    """

    def checked_rule(*arguments: Any) -> TensorType:
        made = rule(*arguments)
        if not isinstance(made, TensorType):
            raise TypeError(f"the rule of {name} gave {type(made).__name__}, not a TensorType")
        return TensorType(require_dtype(name, made.dtype), require_sizes(name, made.shape))

    if elementwise and derivative is not None:
        partials = derivative if isinstance(derivative, tuple) else (derivative,)
        derivative = tuple([each and _zero_preserving(each) for each in partials])
    op = Op(name, checked_rule, kernel, derivative=derivative, elementwise=elementwise, foreign=True)
    op.kernel = _guarded(op, kernel)
    op.may_raise = None if elementwise else lambda *_: True
    return CustomOp(op)


def register_kernel(op: str | CustomOp, kernel: Kernel, *, suits: Callable[..., bool]) -> Callable[[], None]:
    """Run `kernel` for a primitive whenever `suits(*types, *params)` holds. The result undoes this.

    `suits` is asked once for each combination of dtypes, shapes and devices, and the latest kernel wins.

    >>> undo = sh.register_kernel("square", lambda xp, x: xp.square(x), suits=lambda x: x.size > 2)
    >>> sh.arange(4).square().tolist()
    [0, 1, 4, 9]
    >>> undo()
    """
    if not isinstance(op, CustomOp) and op not in _primitives():
        raise ValueError(
            f"cannot register a kernel for {op!r}: the primitives are {', '.join(_primitives())}"
        )
    target = op.op if isinstance(op, CustomOp) else _primitives()[op]
    entry = (suits, _guarded(target, kernel))
    target.set_alternatives([*target.alternatives, entry])

    def undo() -> None:
        target.set_alternatives([each for each in target.alternatives if each is not entry])

    return undo


def _zero_preserving(derivative: Partial) -> Partial:
    """An elementwise op's derivative, in which a gradient of 0 stays 0 whatever the slope."""

    def preserving(grad: AnyTensor, *arguments: Any) -> AnyTensor:
        part = derivative(grad, *arguments)
        if part is None or part.shape != grad.shape:
            return part
        return ((grad == 0) & part.isnan()).where(0, part)

    return preserving


def _guarded(op: Op, kernel: Kernel) -> Kernel:
    """`kernel`, kept from writing to its inputs, and held to the type that the rule promises."""

    def run(xp: Any, *arguments: Any) -> Array:
        arrays = [_read_only(each) for each in arguments if isinstance(each, xp.ndarray)]
        if not arrays:  # The compiler's symbols.
            return kernel(xp, *arguments)
        params = arguments[len(arrays) :]
        promised = op.rule(*[signature(dtype_of(each), each.shape) for each in arrays], *params)
        result = xp.asarray(kernel(xp, *arrays, *params))
        if result.shape != promised.shape:
            raise ShapeError(
                f"a kernel of {op.name} gave shape {result.shape}, and its rule {promised.shape}"
            )
        return result.astype(numpy_dtype(promised.dtype), copy=False)

    return run


def _read_only(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
