"""The record that defines a primitive: its shape rule, its kernel and its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from shaped.core.device import Array
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.errors import GradientError
from shaped.shapes.types import TensorType

Kernel: TypeAlias = Callable[..., Array]
Partial: TypeAlias = Callable[..., AnyTensor]
# One function per input, each `(grad, out, *inputs, *params)`. None stands for an input with no gradient.
Derivative: TypeAlias = Partial | tuple[Partial | None, ...]

# For one call's types: the result, the fastest kernel, whether it has a gradient, and the uncompiled kernel.
Plan: TypeAlias = tuple[Signature, Kernel, bool, Kernel]

# Called when a kernel is registered or withdrawn, so that the compiler can drop its programs.
on_kernel_change: list[Callable[[], None]] = []


class Differentiable(Protocol):
    """What the autograd walk needs of a recorded step."""

    @property
    def name(self) -> str: ...

    def pull_back(
        self,
        needed: Sequence[bool],
        grad: AnyTensor,
        out: AnyTensor,
        inputs: tuple[AnyTensor, ...],
        params: tuple[Any, ...],
    ) -> Sequence[AnyTensor | None]:
        """The gradient of each needed input. It may still have the shape that the input was broadcast to."""


@dataclass(eq=False)
class Rule:
    """A named derivative, given as one function per input."""

    name: str
    derivative: Derivative | None = field(default=None, kw_only=True)
    # It computes, and so its kernel gets f16 and bf16 as f32, and its derivative f16. Moving elements does not.
    widens: bool = field(default=True, kw_only=True)

    def pull_back(
        self,
        needed: Sequence[bool],
        grad: AnyTensor,
        out: AnyTensor,
        inputs: tuple[AnyTensor, ...],
        params: tuple[Any, ...],
    ) -> Sequence[AnyTensor | None]:
        if self.derivative is None:
            raise GradientError(f"cannot differentiate {self.name}: it has no derivative; detach its inputs")
        partials = self.derivative if isinstance(self.derivative, tuple) else (self.derivative,)
        return [
            partial(grad, out, *inputs, *params) if need and partial else None
            for need, partial in zip(needed, partials, strict=True)
        ]


@dataclass(eq=False, repr=False)
class Op(Rule):
    """A primitive. `rule` takes `(*types, *params)` and `kernel` takes `(xp, *arrays, *params)`."""

    rule: Callable[..., TensorType]
    kernel: Kernel
    # The kernel of an elementwise op also runs on symbols, which is how the compiler fuses it.
    elementwise: bool = False
    # Whether the kernel can raise on these input types: it must then run before compiled code changes state.
    may_raise: Callable[..., bool] | None = None
    # The same op in terms of other primitives, for the compiler.
    expansion: Callable[..., AnyTensor] | None = None
    # From `(inputs, batched, *params)`, the op on each example: the inputs that are `batched`, and the result,
    # have one more axis in front. An elementwise op needs none.
    batch: Callable[..., Any] | None = None
    # From `(xp, *types, *params)`, a quicker kernel of the arrays alone, with all that shapes decide done.
    specialise: Callable[..., Kernel] | None = None
    # The cost of the kernel on `(result, *types, *params)`, in elements read. A large call is compiled.
    work: Callable[..., int] | None = None
    # Its kernel is a user's, and so may read the user's variables.
    foreign: bool = False
    # The positions of the parameters whose sizes may be dynamic. In all others, the compiler needs the values.
    sized: tuple[int, ...] = ()
    alternatives: list[tuple[Callable[..., bool], Kernel]] = field(default_factory=list)
    plans: dict[tuple[Any, ...], Plan] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.name

    def set_alternatives(self, alternatives: list[tuple[Callable[..., bool], Kernel]]) -> None:
        """Replace the registered kernels, and forget every choice made among the old ones."""
        self.alternatives = alternatives
        self.plans.clear()
        for forget in on_kernel_change:
            forget()

    def alternative(self, signatures: Sequence[Signature], params: tuple[Any, ...]) -> Kernel | None:
        """The latest registered kernel that says it suits this call."""
        for suits, kernel in self.alternatives[::-1]:
            if suits(*signatures, *params):
                return kernel
        return None
