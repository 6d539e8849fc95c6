"""A function over the items of sequences, one at a time in both passes, so that its temporaries stay small."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

from shaped.autograd.joint import Joint
from shaped.core.value import AnyTensor
from shaped.graph.structured import Structured, apply_structured
from shaped.graph.subgraphs import subgraph
from shaped.transforms.batching import batched_replay, item_type
from shaped.transforms.branches import _gradient_function, _spaced
from shaped.transforms.linearisation import zero_gradient
from shaped.transforms.loops import SCAN, Loop


def mapped(function: Callable[..., AnyTensor], xs: Sequence[AnyTensor]) -> AnyTensor:
    """The stacked results of a pure function. Unlike a scan, it hoists nothing and keeps only its inputs."""
    graph, _, captured = subgraph(lambda *items: [function(*items)], [*map(item_type, xs)])
    return _recorded(*xs, *captured, Loop(graph, 0, len(xs), False))[0]


def _recorded(*arguments: Any) -> list[AnyTensor]:
    *inputs, loop = arguments
    return _Mapped(loop).recorded(apply_structured(MAP, inputs, loop), inputs)


def _batch(
    inputs: Sequence[AnyTensor], batched: Sequence[bool], loop: Loop
) -> tuple[list[AnyTensor], list[bool]]:
    size, (_, xs, fixed) = inputs[batched.index(True)].shape[0], loop.split(inputs)
    made = mapped(
        lambda *items: batched_replay(loop.body, [*items, *fixed], batched)[0].spread(size),
        [x.transpose(0, 1) if flag else x for x, flag in zip(xs, batched, strict=False)],
    )
    return [made.transpose(0, 1)], [True]


class _Mapped(Joint):
    name = "mapped"

    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        """Each step computes its item again, and adds to the gradients of what all steps share."""
        (_, xs, fixed), gradients = self._loop.split(inputs), _gradient_function(self._loop.body, [0], needed)
        sums = [*map(zero_gradient, compress(fixed, needed[len(xs) :]))]
        own, count = sum(needed[: len(xs)]), len(sums)

        def step(*given: AnyTensor) -> list[AnyTensor]:
            made = gradients(*given[count:])
            return [*[x + y for x, y in zip(given, made[own:], strict=False)], *made[:own]]

        sequences = [grads[0], *xs]
        graph, _, captured = subgraph(step, [*sums, *map(item_type, sequences), *fixed])
        made = SCAN.recorded(*sums, *sequences, *fixed, *captured, Loop(graph, count, len(sequences), False))
        return _spaced([*made[count:], *made[:count]], needed)


# It runs as a scan, and is an op of its own so that a subgraph which holds it differentiates as it does.
MAP = Structured(
    "map",
    SCAN.rule,
    SCAN.kernel,
    expansion=lambda *arguments: apply_structured(SCAN, arguments[:-1], arguments[-1]),
    may_raise=SCAN.may_raise,
    batch=_batch,
    recorded=_recorded,
)
