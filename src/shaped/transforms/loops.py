"""The op behind `scan`: its kernel, and its rules for pruning, batching and gradients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, TypeVar

from shaped.autograd.joint import Joint, is_recorded
from shaped.core.device import CPU
from shaped.core.modes import compiling, recording, setting
from shaped.core.native import native_runner
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, wrap
from shaped.graph.composite import CALL
from shaped.graph.interpreter import interpret, replay, replay_node
from shaped.graph.nodes import Graph, Node, ancestors
from shaped.graph.structured import Pruned, Structured, apply_structured
from shaped.graph.subgraphs import subgraph
from shaped.ops import views
from shaped.ops.contraction import CONTRACT
from shaped.transforms.batching import Examples, batched_replay, item, item_type, stacked
from shaped.transforms.hoisting import Sum, hoisted
from shaped.transforms.linearisation import detached, pulled_back, zero_gradient

T = TypeVar("T")

# An eager loop of this many ops in all is compiled.
NATIVE_OPS = 512


class Loop(NamedTuple):
    """The body's inputs are the `carries`, an item of each of `scanned` sequences, and then what stays fixed.

    Its outputs are the next carries, and then items to stack. The op's inputs and results are in that order too.
    """

    body: Graph
    carries: int
    scanned: int
    reverse: bool

    def split(self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        end = self.carries + self.scanned
        return inputs[: self.carries], inputs[self.carries : end], inputs[end:]


def scan_lists(
    step: Callable[..., Sequence[AnyTensor]],
    init: Sequence[AnyTensor],
    xs: Sequence[AnyTensor],
    reverse: bool,
) -> list[AnyTensor]:
    """The last carries and the stacks, for a function from `(*carries, *items)` to the same as a list."""
    graph, written, captured = subgraph(step, [*init, *map(item_type, xs)])
    # A cell that the body assigns to is one more carry.
    own, arguments, results = len(init), len(init) + len(xs), len(graph.outputs) - len(written)
    inputs, outputs, end = graph.inputs, graph.outputs, arguments + len(written)
    body = Graph(
        (*inputs[:own], *inputs[arguments:end], *inputs[own:arguments], *inputs[end:]),
        (*outputs[:own], *outputs[results:], *outputs[own:results]),
        graph.checks,
    )
    loop = Loop(body, own + len(written), len(xs), reverse)
    made = _optimised(loop, [*init, *[cell._snapshot() for cell in written], *xs, *captured])
    for cell, value in zip(written, made[own:], strict=False):
        cell._assign(value)
    return [*made[:own], *made[loop.carries :]]


def _optimised(loop: Loop, inputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    """Whatever does not depend on the carries is computed before the loop, for all steps at once."""
    init, xs, fixed = loop.split(inputs)
    step, xs, ready = hoisted(loop.body, len(init), xs, fixed)
    graph, _, captured = subgraph(step, [*init, *map(item_type, xs)])
    made = iter(_recorded(*init, *xs, *captured, Loop(graph, len(init), len(xs), loop.reverse)))
    return [ready[at] if at in ready else next(made) for at in range(len(loop.body.outputs))]


def _types(*arguments: Any) -> list[Signature]:
    loop: Loop = arguments[-1]
    length = arguments[loop.carries].shape[0]
    made = [each.signature for each in loop.body.outputs]
    return [
        *made[: loop.carries],
        *[signature(x.dtype, (length, *x.shape), x.device) for x in made[loop.carries :]],
    ]


def unrolled(*arguments: Any) -> list[AnyTensor]:
    loop: Loop = arguments[-1]
    carries, xs, fixed = loop.split(arguments[:-1])
    direction, steps = -1 if loop.reverse else 1, []
    for position in range(xs[0].shape[0])[::direction]:
        made = replay(loop.body, [*carries, *[item(x, position) for x in xs], *fixed])
        carries = made[: loop.carries]
        steps.append(made[loop.carries :])
    if not steps:
        types = _types(*[each._signature for each in arguments[:-1]], loop)
        return [*carries, *[views.blank(x, x.shape) for x in types[loop.carries :]]]
    return [*carries, *[stacked(each[::direction]) for each in zip(*steps, strict=True)]]


def natively(op: Structured, *arguments: Any) -> list[AnyTensor] | None:
    """The results of an eager call from compiled code, unless this is the wrong place for that."""
    if not compiling.get() or any(each._signature.device is not CPU for each in arguments[:-1]):
        return None
    return list(native_runner()(_applied, (op, *arguments)))


def _applied(op: Structured, *arguments: Any) -> list[AnyTensor]:
    return apply_structured(op, arguments[:-1], arguments[-1])


def _kernel(*arguments: Any) -> list[AnyTensor]:
    loop: Loop = arguments[-1]
    is_long = arguments[loop.carries].shape[0] * len(loop.body.nodes) >= NATIVE_OPS
    return (natively(SCAN, *arguments) if is_long else None) or unrolled(*arguments)


def _pruned(used: Collection[int], loop: Loop) -> Pruned:
    body, kept = loop.body, set(used)
    while True:
        needed = set(ancestors([*[body.outputs[at] for at in kept], *body.checks]))
        carries = {at for at in range(loop.carries) if at in kept or body.inputs[at] in needed}
        if carries <= kept:
            break
        kept |= carries
    others = [at for at in range(loop.carries, len(body.inputs)) if body.inputs[at] in needed]
    scanned = [at for at in others if at < loop.carries + loop.scanned]
    # Some sequence must give the length.
    inputs = [*sorted(carries), *([] if scanned else [loop.carries]), *others]
    smaller = Graph(
        tuple([body.inputs[at] for at in inputs]),
        tuple([body.outputs[at] for at in sorted(kept)]),
        body.checks,
    )
    return Pruned(inputs, sorted(kept), (Loop(smaller, len(carries), len(scanned) or 1, loop.reverse),))


def batched_carries(
    body: Graph, carries: int, batched: Sequence[bool], size: int
) -> tuple[list[bool], list[bool]]:
    """Which of a body's inputs and outputs are batched, once each carry that will become so starts so."""
    flags, made = list(batched), list[bool]()

    def probe(*inputs: AnyTensor) -> list[AnyTensor]:
        made[:] = [each.is_batched for each in batched_replay(body, inputs, flags)]
        return []

    while True:
        types = [node.signature for node in body.inputs]
        subgraph(
            probe,
            [
                signature(x.dtype, (size,) * flag + x.shape, x.device)
                for x, flag in zip(types, flags, strict=True)
            ],
        )
        wider = [*map(max, flags[:carries], made), *flags[carries:]]
        if wider == flags:
            return flags, [*flags[:carries], *made[carries:]]
        flags = wider


def widened(values: Sequence[Examples], flags: Sequence[bool], size: int) -> list[AnyTensor]:
    return [x.spread(size) if flag else x.tensor for x, flag in zip(values, flags, strict=False)]


def _batch(
    inputs: Sequence[AnyTensor], batched: Sequence[bool], loop: Loop
) -> tuple[list[AnyTensor], list[bool]]:
    size = inputs[batched.index(True)].shape[0]
    flags, made = batched_carries(loop.body, loop.carries, batched, size)
    init, xs, fixed = loop.split(widened([*map(Examples, inputs, batched)], flags, size))

    def swapped(stacks: Sequence[AnyTensor], flags: Sequence[bool]) -> list[AnyTensor]:
        return [
            views.permute(x, (1, 0, *range(2, x.ndim))) if flag else x
            for x, flag in zip(stacks, flags, strict=True)
        ]

    def step(*given: AnyTensor) -> list[AnyTensor]:
        return widened(batched_replay(loop.body, [*given, *fixed], flags), made, size)

    results = scan_lists(step, init, swapped(xs, loop.split(flags)[1]), loop.reverse)
    return [*results[: loop.carries], *swapped(results[loop.carries :], made[loop.carries :])], made


def _recorded(*arguments: Any) -> list[AnyTensor]:
    *inputs, loop = arguments
    if not is_recorded(inputs):
        return apply_structured(SCAN, inputs, loop)
    body: Graph = loop.body
    # The backward pass gets the carries and the products of each step, and computes the rest again.
    costly = [x for x in body.nodes if x.op in (CONTRACT, CALL) and x.signature.dtype.kind == "float"]
    saved = [*body.inputs[: loop.carries], *costly]
    saving = loop._replace(body=Graph(body.inputs, (*body.outputs, *saved), body.checks))
    results = apply_structured(SCAN, inputs, saving)
    return _Scanned(loop, saved, results).recorded(results, inputs)[: len(body.outputs)]


class _Scanned(Joint):
    name = "scan"

    def __init__(self, loop: Loop, saved: Sequence[Node], results: Sequence[AnyTensor]) -> None:
        self._loop, self._saved, self._results = loop, saved, [*map(detached, results)]

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        """A loop the other way, which carries the carries' gradients."""
        loop, body = self._loop, self._loop.body
        outputs, (_, xs, fixed) = [*body.outputs, *self._saved], loop.split(inputs)
        stacks = self.recorded(self._results, inputs)[len(body.outputs) :]
        carried = [at for at in range(loop.carries) if inputs[at].dtype.kind == "float"]
        seeded = [at for at in sorted(grads) if at >= loop.carries]
        wanted = [*carried, *compress(range(loop.carries, len(inputs)), needed[loop.carries :])]
        reached: list[int] = []

        def step(*given: AnyTensor) -> list[AnyTensor]:
            cotangents, rest = given[: len(carried) + len(seeded)], given[len(carried) + len(seeded) :]
            saved = dict(zip(self._saved, rest, strict=False))
            sources = [*rest[: loop.carries], *rest[len(stacks) :]]

            def remembered(node: Node, operands: list[AnyTensor]) -> Sequence[AnyTensor]:
                made = replay_node(node, operands)
                return [wrap(saved[node]._data, node.signature, made[0]._record)] if node in saved else made

            chosen = [outputs[at] for at in (*carried, *seeded)]
            with setting(recording, True):
                made = interpret(
                    ancestors(chosen), dict(zip(body.inputs, sources, strict=True)), remembered, chosen
                )
            found = dict(
                zip(wanted, pulled_back(made, cotangents, [sources[at] for at in wanted]), strict=True)
            )
            reached[:] = [at for at in wanted if at < loop.carries or found[at] is not None]
            return [zero_gradient(sources[at]) if (x := found[at]) is None else x for at in reached]

        init = [grads[at] if at in grads else zero_gradient(inputs[at]) for at in carried]
        sequences = [*[grads[at] for at in seeded], *stacks, *xs]
        graph, _, captured = subgraph(step, [*init, *map(item_type, sequences), *fixed])
        stacked_count = sum(at < loop.carries + loop.scanned for at in reached)
        results = _with_sums(graph, stacked_count, init, sequences, [*fixed, *captured], not loop.reverse)
        found = dict(zip(reached, results, strict=True))
        return [found.get(at) if need else None for at, need in enumerate(needed)]


def _with_sums(
    graph: Graph,
    kept: int,
    init: Sequence[AnyTensor],
    xs: Sequence[AnyTensor],
    fixed: Sequence[AnyTensor],
    reverse: bool,
) -> list[AnyTensor]:
    """A scan whose outputs after the first `kept` are added up over the steps, and not stacked."""
    total, own = Sum(graph.outputs[kept:]), len(init)
    needed = (*graph.outputs[:own], *total.terms, *graph.outputs[own:kept], *total.factors)

    def step(*given: AnyTensor) -> list[AnyTensor]:
        end = own + len(total.terms)
        made = replay(Graph(graph.inputs, needed), [*given[:own], *given[end:], *fixed])
        return [
            *made[:own],
            *[x + y for x, y in zip(given[own:end], made[own:end], strict=True)],
            *made[end:],
        ]

    zeros = [views.blank(each.signature, each.signature.shape) for each in total.terms]
    made = scan_lists(step, [*init, *zeros], xs, reverse)
    sums, stacks = made[own : own + len(zeros)], made[own + len(zeros) :]
    return [*made[:own], *stacks[: kept - own], *total.finished(sums, stacks[kept - own :])]


SCAN = Structured(
    "scan",
    _types,
    _kernel,
    may_raise=lambda *arguments: bool(arguments[-1].body.checks),
    batch=_batch,
    recorded=_recorded,
    prune=_pruned,
)
