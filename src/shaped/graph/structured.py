"""Ops whose parameters hold subgraphs, such as loops. They have any number of results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shaped.core.modes import no_grad, tracer
from shaped.core.op import Op
from shaped.core.value import AnyTensor, wrap


class Pruned(NamedTuple):
    """An op's call with less work: the positions of the inputs and results that it keeps, and its parameters."""

    inputs: Sequence[int]
    results: Sequence[int]
    params: tuple[Any, ...]


@dataclass(eq=False, repr=False)
class Structured(Op):
    """Its `rule`, `kernel` and `expansion` give lists, and its `batch` also says which results are batched.

    The kernel takes `(*inputs, *params)` with tensors for inputs, since it runs a subgraph's ops on them.
    """

    rule: Callable[..., Any]
    expansion: Callable[..., Any] | None = None
    # From `(*inputs, *params)`, the results with their gradients recorded.
    recorded: Callable[..., Sequence[AnyTensor]] = field(kw_only=True)
    # From the positions of the results that are used, and the parameters.
    prune: Callable[[Collection[int], Any], Pruned] | None = field(default=None, kw_only=True)


def apply_structured(op: Structured, inputs: Sequence[AnyTensor], *params: Any) -> list[AnyTensor]:
    """The results, with no gradient recorded."""
    if (active := tracer.get()) is None:
        with no_grad():
            return [wrap(each._data, each._signature) for each in op.kernel(*inputs, *params)]
    signatures = op.rule(*[each._signature for each in inputs], *params)
    return [*map(wrap, active.apply_structured(op, tuple(inputs), params, signatures), signatures)]
