"""The ops behind `cond`, `while_loop` and `recompute`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

from shaped.autograd.joint import Joint
from shaped.core.cell import Cell
from shaped.core.conversion import to_numpy
from shaped.core.modes import recording, setting
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.errors import GradientError
from shaped.graph.interpreter import replay
from shaped.graph.nodes import Graph, Node
from shaped.graph.structured import Structured, apply_structured
from shaped.graph.subgraphs import Subgraph, subgraph
from shaped.ops import views
from shaped.ops.reduction import maximum
from shaped.ops.repeating import again
from shaped.transforms.batching import Examples, batched_replay
from shaped.transforms.linearisation import pulled_back, zero_gradient
from shaped.transforms.loops import NATIVE_OPS, batched_carries, natively, widened

Function = Callable[..., Sequence[AnyTensor]]


def _output_types(graph: Graph) -> list[Signature]:
    return [each.signature for each in graph.outputs]


def _holds(flag: AnyTensor) -> bool:
    return bool(to_numpy(flag, "branch"))


def _assigned(written: Sequence[Cell], made: Sequence[AnyTensor]) -> list[AnyTensor]:
    """The results that are left when the last ones have gone to their cells."""
    own = len(made) - len(written)
    for cell, value in zip(written, made[own:], strict=True):
        cell._assign(value)
    return list(made[:own])


def _gradient_function(graph: Graph, seeded: Sequence[int], needed: Sequence[bool]) -> Function:
    """From the cotangents of some outputs, and then all inputs, to the gradients of the needed inputs."""

    def gradients(*given: AnyTensor) -> list[AnyTensor]:
        cotangents, inputs = given[: len(seeded)], given[len(seeded) :]
        with setting(recording, True):
            made = replay(Graph(graph.inputs, tuple([graph.outputs[at] for at in seeded])), inputs)
        wanted = [*compress(inputs, needed)]
        found = pulled_back(made, cotangents, wanted)
        return [zero_gradient(x) if each is None else each for x, each in zip(wanted, found, strict=True)]

    return gradients


def _spaced(values: Sequence[AnyTensor], needed: Sequence[bool]) -> list[AnyTensor | None]:
    remaining = iter(values)
    return [next(remaining) if need else None for need in needed]


class Branches(NamedTuple):
    """Two graphs with the same types of inputs and outputs. The op's inputs are the predicate and then theirs."""

    if_true: Graph
    if_false: Graph


def cond_lists(
    predicate: AnyTensor, functions: Sequence[Function], operands: Sequence[AnyTensor]
) -> list[AnyTensor]:
    traced = [subgraph(each, operands) for each in functions]
    written = list({id(cell): cell for each in traced for cell in each.written}.values())
    captured = [x for each in traced for x in each.captured]
    inputs = [*operands, *[cell._snapshot() for cell in written], *captured]
    start = count(len(operands) + len(written))

    def over_all_inputs(branch: Subgraph) -> Graph:
        """A branch ignores what only the other uses, and passes on the cells that only the other assigns."""
        graph, own, results = (
            branch.graph,
            [*map(id, branch.written)],
            len(branch.graph.outputs) - len(branch.written),
        )
        places = [len(operands) + [*map(id, written)].index(each) for each in own]
        positions = [*range(len(operands)), *places, *[next(start) for _ in branch.captured]]
        nodes = dict(zip(positions, graph.inputs, strict=True))
        sources = tuple([nodes.get(at) or Node(x._signature) for at, x in enumerate(inputs)])
        updates = dict(zip(places, graph.outputs[results:], strict=True))
        cells = [updates.get(at, sources[at]) for at in range(len(operands), len(operands) + len(written))]
        return Graph(sources, (*graph.outputs[:results], *cells), graph.checks)

    return _assigned(written, _cond(predicate, *inputs, Branches(*map(over_all_inputs, traced))))


def _cond(*arguments: Any) -> list[AnyTensor]:
    *inputs, branches = arguments
    return _Chosen(branches).recorded(apply_structured(COND, inputs, branches), inputs)


class _Chosen(Joint):
    name = "cond"

    def __init__(self, branches: Branches) -> None:
        self._branches = branches

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        functions = [_gradient_function(graph, list(grads), needed[1:]) for graph in self._branches]
        return _spaced(cond_lists(inputs[0], functions, [*grads.values(), *inputs[1:]]), needed)


def _chosen(predicate: AnyTensor, if_true: AnyTensor, if_false: AnyTensor) -> AnyTensor:
    """By example."""
    return views.reshape(predicate, (*predicate.shape, *[1] * (if_true.ndim - 1))).where(if_true, if_false)


def _batched_cond(
    inputs: Sequence[AnyTensor], batched: Sequence[bool], branches: Branches
) -> tuple[list[AnyTensor], list[bool]]:
    size, (predicate, *operands) = inputs[batched.index(True)].shape[0], inputs
    if batched[0]:  # The examples go different ways, so both branches run.
        yes, no = (
            [x.spread(size) for x in batched_replay(graph, operands, batched[1:])] for graph in branches
        )
        return [_chosen(predicate, *pair) for pair in zip(yes, no, strict=True)], [True] * len(yes)
    flags = [*map(max, *[batched_carries(graph, 0, batched[1:], size)[1] for graph in branches])]

    def function(graph: Graph) -> Function:
        return lambda *given: widened(batched_replay(graph, given, batched[1:]), flags, size)

    return cond_lists(predicate, [*map(function, branches)], operands), flags


COND = Structured(
    "cond",
    lambda *arguments: _output_types(arguments[-1].if_true),
    lambda predicate, *rest: replay(rest[-1][not _holds(predicate)], rest[:-1]),
    may_raise=lambda *arguments: any(graph.checks for graph in arguments[-1]),
    batch=_batched_cond,
    recorded=_cond,
)


def while_lists(step: Function, init: Sequence[AnyTensor]) -> list[AnyTensor]:
    """Repeat `step` on the carries for as long as the first, a rank-0 boolean, holds.

    The op's parameter is the body, whose inputs are the carries and then what stays fixed.
    """
    graph, written, captured = subgraph(step, init)
    return _assigned(written, _while(*init, *[cell._snapshot() for cell in written], *captured, graph))


def _while(*arguments: Any) -> list[AnyTensor]:
    *inputs, body = arguments
    return _Repeated().recorded(apply_structured(WHILE, inputs, body), inputs)


class _Repeated(Joint):
    name = "while_loop"

    def pull_back_all(self, *_: Any, **__: Any) -> Sequence[AnyTensor | None]:
        raise GradientError(
            "cannot differentiate while_loop, whose steps are not kept: use scan with a fixed length, "
            "or detach() the result"
        )


def _while_kernel(*arguments: Any) -> list[AnyTensor]:
    """A loop that turns out to be long goes on in compiled code."""
    *inputs, body = arguments
    carries, fixed = inputs[: len(body.outputs)], inputs[len(body.outputs) :]
    for turn in count():
        if not _holds(carries[0]):
            break
        if turn == 16 * NATIVE_OPS // len(body.nodes) and (made := natively(WHILE, *carries, *fixed, body)):
            return made
        carries = replay(body, [*carries, *fixed])
    return carries


def _batched_while(
    inputs: Sequence[AnyTensor], batched: Sequence[bool], body: Graph
) -> tuple[list[AnyTensor], list[bool]]:
    size, carries = inputs[batched.index(True)].shape[0], len(body.outputs)
    flags, _ = batched_carries(body, carries, batched, size)
    flags = [*[flags[0] or each for each in flags[:carries]], *flags[carries:]]
    given = widened([*map(Examples, inputs, batched)], flags, size)

    def step(*state: AnyTensor) -> list[AnyTensor]:
        return widened(batched_replay(body, [*state, *given[carries:]], flags), flags, size)

    def masked(_: AnyTensor, *state: AnyTensor) -> list[AnyTensor]:
        """An example that has finished stays as it is."""
        made = [_chosen(state[0], new, old) for new, old in zip(step(*state), state, strict=True)]
        return [maximum(made[0], (0,)), *made]

    if not flags[0]:
        return while_lists(step, given[:carries]), flags[:carries]
    made = while_lists(masked, [maximum(given[0], (0,)), *given[:carries]])[1:] if size else given[:carries]
    return made, flags[:carries]


WHILE = Structured(
    "while_loop",
    lambda *arguments: _output_types(arguments[-1]),
    _while_kernel,
    may_raise=lambda *arguments: bool(arguments[-1].checks),
    batch=_batched_while,
    recorded=_while,
)


def recompute_lists(function: Function, inputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    graph, written, captured = subgraph(function, inputs)
    return _assigned(written, _recompute(*inputs, *[cell._snapshot() for cell in written], *captured, graph))


def _recompute(*arguments: Any) -> list[AnyTensor]:
    *inputs, graph = arguments
    return _Forgotten(graph).recorded(apply_structured(RECOMPUTE, inputs, graph), inputs)


class _Forgotten(Joint):
    name = "recompute"

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        # One new operand is enough to set an op apart, and weights are best left where they are.
        is_weight = [x._record is not None and x._record.op is None for x in inputs]
        operands = [
            x if kept and at else again(x) for at, (x, kept) in enumerate(zip(inputs, is_weight, strict=True))
        ]
        given = [*grads.values(), *operands]
        graph, _, captured = subgraph(_gradient_function(self._graph, list(grads), needed), given)
        return _spaced(replay(graph, [*given, *captured]), needed)


def _batched_recompute(
    inputs: Sequence[AnyTensor], batched: Sequence[bool], graph: Graph
) -> tuple[list[AnyTensor], list[bool]]:
    made: list[Examples] = []

    def function(*given: AnyTensor) -> list[AnyTensor]:
        made.extend(batched_replay(graph, given, batched))
        return [each.tensor for each in made]

    return recompute_lists(function, inputs), [each.is_batched for each in made]


def _replayed(*arguments: Any) -> list[AnyTensor]:
    return replay(arguments[-1], arguments[:-1])


RECOMPUTE = Structured(
    "recompute",
    lambda *arguments: _output_types(arguments[-1]),
    _replayed,
    expansion=_replayed,
    may_raise=lambda *arguments: bool(arguments[-1].checks),
    batch=_batched_recompute,
    recorded=_recompute,
)
