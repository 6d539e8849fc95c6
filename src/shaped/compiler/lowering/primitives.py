"""Walks a graph, and decides for each value whether it stays lazy or goes to memory."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

from shaped.compiler.backend import Backend
from shaped.compiler.codegen.elementwise import cost
from shaped.compiler.ir.instructions import Apply, Position
from shaped.compiler.ir.kernels import HostCall, View, instructions
from shaped.compiler.ir.nests import Nest, Step
from shaped.compiler.lowering import indexing, reductions, views
from shaped.compiler.lowering.values import Emitter, Patches, dense_view, loaded, number
from shaped.core.op import Op
from shaped.core.sizes import typical
from shaped.core.spans import counted, lengths, whole
from shaped.core.traced_size import SIZE
from shaped.dtypes import i64
from shaped.functional.arithmetic import ADD
from shaped.functional.selection import WHERE
from shaped.graph.nodes import Literal, Node
from shaped.ops import views as ops
from shaped.ops.chain_rule import CHAIN_DIV, CHAIN_MUL
from shaped.ops.contraction import CONTRACT
from shaped.ops.indexing import GATHER, NARROWEST_ROW, SCATTER
from shaped.ops.reduction import CUMSUM

# A lazy value is copied into each use, so its length bounds the work per op.
LONGEST_LAZY = 48
# A value with several users is computed for each if it takes at most this many instructions.
CHEAP = 4
# An operand of this many products is packed once for all of them.
REUSED_FROM = 8
# Patches within patches are walked by recursion.
DEEPEST_PATCHES = 32

_VIEWS: dict[Op, Callable[..., Nest | None]] = {
    ops.RESHAPE: lambda nest, shape, target: nest,
    ops.PERMUTE: views.permuted,
    ops.BROADCAST: views.broadcast,
    ops.SLICE: views.sliced,
    ops.WINDOWS: views.windowed,
}
_STRUCTURAL = {
    *_VIEWS,
    *reductions.COMBINERS,
    ops.PLACE,
    ops.CONCAT,
    SIZE,
    ops.IOTA,
    CONTRACT,
    GATHER,
    SCATTER,
}


def runs_on_host(node: Node, scans: bool = False) -> bool:
    """Whether a node has no generated form, or has a registered kernel that asks for the call."""
    if node.op is None:
        return False
    if node.op.alternative([each.signature for each in node.inputs], node.params):
        return True
    if node.op.elementwise:
        dtypes = tuple([each.signature.dtype for each in node.inputs])
        return cost(node.op, node.params, dtypes, node.signature.dtype) is None
    return node.op not in _STRUCTURAL and not (scans and node.op is CUMSUM)


class Lowering:
    """Lowers `nodes`, a graph in order. `results` end up in memory, and `row_major` ones in that layout."""

    def __init__(
        self,
        nodes: Sequence[Node],
        sources: Mapping[Node, View],
        results: Collection[Node],
        row_major: Collection[Node],
        backend: Backend,
    ) -> None:
        self.out = Emitter()
        self._backend = backend
        # One kernel computes equal operands once, but each part of a join has a kernel of its own.
        self._users = Counter(
            each for node in nodes for each in (node.inputs if node.op is ops.CONCAT else set(node.inputs))
        )
        self._users.update(results)
        self._products = Counter(each for node in nodes if node.op is CONTRACT for each in node.inputs)
        self._hosted = {node for node in nodes if runs_on_host(node, backend.scans())}
        self._calls: dict[object, HostCall] = {}
        needed = self._needed_in_memory(nodes, results)
        self._values: dict[Node, Nest | Patches] = {node: loaded(view) for node, view in sources.items()}
        for node in nodes:
            if node not in sources:
                self.out.line = node.line
                value = self._lowered(node)
                if isinstance(value, Nest) and node.op not in _VIEWS and not value.is_load and value.size:
                    if node.may_raise:
                        value = self.out.in_memory(value, may_raise=True)
                    elif node in row_major:
                        value = self.out.row_major(value)
                    elif node in needed or self._is_worth_storing(node, value):
                        value = self.out.in_memory(value)
                self._values[node] = value

    def value(self, node: Node) -> Nest:
        value = self._values[node]
        if isinstance(value, Patches):
            value = self._values[node] = self.out.assembled(value)
        return value

    def _needed_in_memory(self, nodes: Sequence[Node], results: Collection[Node]) -> set[Node]:
        """Values that are read out of order or many times over. The need passes through views."""
        needed = set(results)
        summed = {each for node in nodes if node.op is ADD for each in node.inputs}
        for node in reversed(nodes):
            if node in self._hosted or node.op is CONTRACT or (node.op in _VIEWS and node in needed):
                needed.update(node.inputs)
            elif node.op is GATHER:
                needed.add(node.inputs[0])
            elif node.op and (node.op.elementwise or node.op in _VIEWS):
                needed.update(
                    x for x in node.inputs if typical(x.signature.size) < typical(node.signature.size)
                )
            is_whole_view = node.op in _VIEWS and node.inputs[0].signature.size == node.signature.size
            # Each sum that a placed value joins writes it again.
            if is_whole_view or (node.op is ops.PLACE and node in summed):
                self._users[node.inputs[0]] += self._users[node] - 1
        return {node for node in needed if not isinstance(node, Literal) and node.op is not SIZE}

    def _is_worth_storing(self, node: Node, value: Nest) -> bool:
        if len(value.steps) > LONGEST_LAZY:
            return True
        if self._users[node] < 2 or _repeats_rows(node):
            return False
        loads, points = [step for step in value.steps if step.kind == "load"], value.typical().size
        large = [step for step in loads if value.footprint(step.strides or ()) == points]
        return len(large) > 1 or any(step.is_indirect for step in loads) or instructions(value) > CHEAP

    def _lowered(self, node: Node) -> Nest | Patches:
        op, signature, out = node.op, node.signature, self.out
        if isinstance(node, Literal):
            return number(signature.device.download(node.array), signature.dtype, 1)
        assert op is not None
        if node in self._hosted:
            return loaded(self._host_call(node).outputs[node.index])
        if not signature.size:
            return number(0, signature.dtype, 0)
        if op is ADD and (joined := self._joined_patches(node)):
            return joined
        if (sparse := self._within_patches(node)) is not None:
            return sparse
        if op is ops.PLACE:
            (_, ranges, fill), box = node.params, self._box(node.inputs[0])
            return Patches(signature.shape, signature.dtype, ((ranges, box),) if box.size else (), fill)
        if op is ops.CONCAT:
            return _concatenated(node, [*map(self._box, node.inputs)])
        values, shapes = [*map(self.value, node.inputs)], [each.signature.shape for each in node.inputs]
        if op.elementwise:
            operands = [
                out.viewed(views.broadcast, *each, signature.shape)
                for each in zip(values, shapes, strict=True)
            ]
            return out.combined(operands, signature.shape, Step(Apply(op, node.params), signature.dtype))
        if op in _VIEWS:
            return out.viewed(_VIEWS[op], values[0], shapes[0], *node.params)
        if op is ops.IOTA:
            return Nest(signature.shape, (Step(Position(), i64, strides=(1,)),))
        if op is SIZE:
            size = Nest((1,), (Step(Position(), i64, offset=node.params[0], strides=(0,)),))
            return reductions.converted(size, signature.dtype)
        if op is GATHER:
            return indexing.gather(out, node, *values)
        if op is SCATTER:
            return indexing.scatter(out, node, *values)
        if op is CONTRACT:
            for operand, value in zip(node.inputs, values, strict=True):
                if self._products[operand] >= REUSED_FROM and value.is_load and value.steps[0].buffer:
                    value.steps[0].buffer.is_reused = True
            return reductions.contract(out, node, values, self._backend)
        if op is CUMSUM:
            return reductions.running_sum(out, node, values[0])
        return reductions.reduce(out, node, values[0])

    def _host_call(self, node: Node) -> HostCall:
        """One call makes all the results of an op."""
        if (key := node.group or node) not in self._calls:
            assert node.op is not None
            given = [each.signature for each in node.inputs]
            made: Any = node.op.rule(*given, *node.params) if node.group else [node.signature]
            inputs = tuple(
                [self.out.as_array(self.value(each), each.signature.shape) for each in node.inputs]
            )
            outputs = tuple([dense_view(each.dtype, each.shape) for each in made])
            self._calls[key] = HostCall(node, inputs, outputs, node.may_raise or not node.group)
            self.out.actions.append(self._calls[key])
        return self._calls[key]

    def _box(self, node: Node) -> Nest | Patches:
        """Patches that nothing else uses are written straight to their place in the larger value."""
        value = self._values[node]
        is_nested = isinstance(value, Patches) and self._users[node] == 1 and value.depth < DEEPEST_PATCHES
        return value if is_nested else self.value(node)

    def _within_patches(self, node: Node) -> Patches | None:
        """An op that keeps a gradient's zeros is applied to its boxes alone, and fuses with what makes them."""
        position = _keeps_zeros_of(node)
        if position is None or node.op is None:
            return None
        sparse, shape, out = node.inputs[position], node.signature.shape, self.out
        patches = self._values[sparse]
        if not isinstance(patches, Patches) or patches.fill or patches.depth > 1 or self._users[sparse] > 1:
            return None
        if sparse.signature is not node.signature or node.inputs.count(sparse) > 1:
            return None
        step = Step(Apply(node.op, node.params), node.signature.dtype)

        def part(each: Node, ranges: ops.Ranges) -> Nest:
            spread = out.viewed(views.broadcast, self.value(each), each.signature.shape, shape)
            return out.viewed(views.sliced, spread, shape, ranges)

        def applied(ranges: ops.Ranges, box: Any) -> Nest:
            operands = [box if each is sparse else part(each, ranges) for each in node.inputs]
            return out.combined(operands, lengths(ranges), step)

        return patches._replace(
            boxes=tuple([(ranges, applied(ranges, box)) for ranges, box in patches.boxes])
        )

    def _joined_patches(self, node: Node) -> Patches | None:
        first, second = (
            self._values[x] if self._users[x] == 1 or x.op is ops.PLACE else None for x in node.inputs
        )
        return first.plus(second) if isinstance(first, Patches) and isinstance(second, Patches) else None


def _keeps_zeros_of(node: Node) -> int | None:
    """The operand whose zeros are the result's, whatever the others hold."""
    if node.op in (CHAIN_MUL, CHAIN_DIV):
        return 0
    for position, other in ((1, 2), (2, 1)) if node.op is WHERE else ():
        each = node.inputs[other]
        if isinstance(each, Literal) and not any(each.signature.device.download(each.array).tobytes()):
            return position
    return None


def _repeats_rows(node: Node) -> bool:
    """Whether it spreads a few rows over a table, so that reading them again beats reading the table."""
    if node.op is not GATHER or node.params[0]:
        return False
    source, index, result = (typical(each.signature.size) for each in (*node.inputs, node))
    return 3 * source <= 2 * result and NARROWEST_ROW * index <= result


def _concatenated(node: Node, values: Sequence[Nest | Patches]) -> Patches:
    (axis,), shape = node.params, node.signature.shape
    sizes = [each.signature.shape[axis] for each in node.inputs]
    boxes = [
        (tuple(counted(end - size, size) if i == axis else whole(n) for i, n in enumerate(shape)), value)
        for value, size, end in zip(values, sizes, accumulate(sizes), strict=True)
        if value.size
    ]
    return Patches(shape, node.signature.dtype, tuple(boxes))
