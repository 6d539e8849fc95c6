"""A function as the compiler's schedule for one thread, and the places of its weights."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from shaped.compiler.artifact import Source
from shaped.compiler.cpu import backend
from shaped.compiler.cpu.schedule import Schedule
from shaped.compiler.ir.kernels import HostCall
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.lowered import lower
from shaped.compiler.lowering.primitives import runs_on_host
from shaped.compiler.memory import aligned
from shaped.core.size_formulas import formulas_of, formulas_source
from shaped.export.errors import unsupported
from shaped.export.tracing import Exported
from shaped.graph.nodes import Graph, Node
from shaped.graph.resizing import pin_parameters
from shaped.graph.structured import Structured
from shaped.jitted.dynamic import Renaming
from shaped.transforms.preparation import prepared

# A file of weights starts with a fingerprint of the code that it is for. In memory, the workspace is noted there.
HEADER_BYTES = 64


class Plan(NamedTuple):
    """`held` has the offsets, in a model's memory, of its weights and state and then of their packed copies."""

    schedule: Schedule
    renaming: Renaming
    # The inputs, and then the outputs.
    passed: list[Allocation]
    held: dict[Allocation, int]
    weights: dict[int, NDArray[Any]]
    file_bytes: int
    memory_bytes: int


def planned(function: Exported) -> Plan:
    """For sizes like the examples', unless that code refuses a dim of 1 and code for small sizes does not."""
    given, scope = function.graph, function.scope
    graph = prepared(given, True, {node: array for node, array in given.constants.items() if not array.ndim})
    pin_parameters(graph)
    small = dict(scope.typical)
    scope.typical = {each: max(size, scope.values[each]) for each, size in small.items()}
    first = _planned(function, graph)
    if _takes_ones(first):
        return first
    scope.typical = small
    second = _planned(function, graph)
    return second if _takes_ones(second) else first


def _takes_ones(plan: Plan) -> bool:
    scope = plan.renaming.scope
    formulas = formulas_of(formulas_source(scope, []))
    calls = [[1 if x == one else scope.values[x] for x in scope.inputs] for one in scope.inputs]
    return not any(isinstance(formulas(each), int) for each in calls)


def _planned(function: Exported, graph: Graph) -> Plan:
    given, renaming = function.graph, Renaming(function.scope)
    graph = renaming(graph)
    roles = [Source("input")] * len(graph.inputs) + [Source("state")] * len(graph.state)
    lowered = lower(graph, roles + [Source("constant")] * len(graph.constants), backend, row_major=True)
    schedule, count = Schedule(lowered.actions, 1), len(graph.inputs)
    for part in schedule.parts:
        if isinstance(part, HostCall):
            raise unsupported(_culprit(part.node), "native code")
    held, weights, end = {}, {}, HEADER_BYTES
    for node, view in zip(given.sources[count:], lowered.sources[count:], strict=True):
        held[view.buffer], weights[end] = end, function.values[node]
        end += aligned(view.buffer.bytes)
    file_bytes = end
    for buffer in schedule.packed:
        held[buffer] = end
        end += aligned(buffer.bytes)
    passed = [view.buffer for view in (*lowered.sources[:count], *lowered.outputs)]
    return Plan(schedule, renaming, passed, held, weights, file_bytes, end)


def _culprit(node: Node) -> Node:
    """The op that has no generated code, which may be within a loop or a branch."""
    if not isinstance(node.op, Structured):
        return node
    (described,) = node.params
    graphs = [
        each
        for each in (described if isinstance(described, tuple) else [described])
        if isinstance(each, Graph)
    ]
    within = [_culprit(x) for graph in graphs for x in graph.nodes if runs_on_host(x, backend.scans())]
    return next((each for each in within if not isinstance(each.op, Structured)), node)
