"""Traces a function for export, and names its inputs, outputs, weights and dynamic dims."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.contracts.forms import Demand, satisfy
from shaped.core.conversion import to_numpy
from shaped.core.device import CPU
from shaped.core.modes import no_grad, tracer
from shaped.core.signature import Signature, signature
from shaped.core.size_scope import Guard, SizeScope
from shaped.core.traced_size import TracedSize
from shaped.core.value import AnyTensor, wrap
from shaped.export.dims import annotated_forms, dim_names, patterns_in
from shaped.export.errors import ExportError
from shaped.export.formulas import spelled
from shaped.graph.nodes import Graph, Node
from shaped.graph.subgraphs import subgraph
from shaped.nn.cells import Assignable
from shaped.nn.members import Composite, walk
from shaped.nn.module import Module
from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Polynomial, Variable
from shaped.shapes.solving import UNKNOWN_RANK, Pattern
from shaped.transforms.structure import Tree, tensors_of

# Dynamic dims are traced as if they were this small, since the library's ways with large ones assume more of them.
TYPICAL_SIZE = 24
# A guard with a larger constant says that a size fits an i64.
BEYOND_ALL_SIZES = 1 << 62


@dataclass(frozen=True)
class Exported:
    """A graph whose `constants` are its weights. `names` has every source, and `values` all but the inputs."""

    graph: Graph
    names: dict[Node, str]
    values: dict[Node, NDArray[Any]]
    outputs: list[str]
    scope: SizeScope
    # The name of each dynamic dim, and the input and the axis that first have it.
    dims: dict[Variable, tuple[str, Node, int]]

    def free_dims(self) -> list[Variable]:
        """Those that a caller chooses."""
        return [each for each in self.dims if self.declared(algebra.of_atom(each)) == algebra.of_atom(each)]

    def declared(self, polynomial: Polynomial) -> Polynomial:
        """A size without the dims that the function has fixed, or has made equal to others."""

        def plain(variable: Variable) -> Polynomial:
            value = self.scope.resolved(algebra.of_atom(variable))
            is_plain = algebra.as_constant(value) is not None or algebra.as_atom(value) in self.dims
            return value if is_plain else algebra.of_atom(variable)

        return algebra.substitute(polynomial, plain)

    def spelled(self, polynomial: Polynomial) -> str:
        """A size as an expression in the names of the dims."""
        return spelled(
            self.declared(polynomial), self.scope, {x: name for x, (name, _, _) in self.dims.items()}
        )

    def guards(self) -> list[tuple[Guard, str]]:
        """What the dims must meet beyond their declared shapes, and the same in words."""
        found = {
            Guard(self.declared(x), relation): place for (x, relation), place in self.scope.guards.items()
        }
        return [
            (guard, f"{self.spelled(guard.polynomial)} {guard.relation} 0, for {place}")
            for guard, place in found.items()
            if algebra.as_constant(guard.polynomial) is None
            and dict(guard.polynomial).get((), 0) < BEYOND_ALL_SIZES
        ]


class Names:
    """Gives out distinct identifiers."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def new(self, wanted: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_") or "x"
        return self.exactly(f"x{stem}" if stem[0].isdigit() else stem)

    def exactly(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


class _Holder(Composite):
    """Lets a search for cells start at any callable."""

    def __init__(self, held: object) -> None:
        self._held = held

    def _members(self) -> Iterable[tuple[object, object]]:
        return [("", self._held)]


def _globals_of(function: Callable[..., Any]) -> dict[str, object]:
    """Those that its own code names. They only give weights better names."""
    written = inspect.unwrap(function)
    if not inspect.isfunction(written):
        return {}
    return {
        name: written.__globals__[name] for name in written.__code__.co_names if name in written.__globals__
    }


@contextmanager
def traced(function: Callable[..., Any], examples: tuple[object, ...]) -> Iterator[Exported]:
    """Within the block its sizes are symbols, and whatever is asked of them becomes a guard."""
    if not callable(function):
        raise TypeError(f"cannot export {type(function).__name__}: it needs a module or a function")
    if tracer.get() is not None:
        raise ExportError("cannot export inside jit or a transform")
    scope = SizeScope()
    try:
        yield (made := _trace(function, examples, scope))
        for variable, (name, _, _) in made.dims.items():
            _warn_if_read(scope, variable, name)
    finally:
        scope.close()


def _warn_if_read(scope: SizeScope, variable: Variable, name: str) -> None:
    """A dim that a layer's own size decides is no news, as one that a Python loop fixes is."""
    pinned = algebra.subtract(algebra.of_atom(variable), algebra.constant(scope.values[variable]))
    place = scope.guards.get(Guard(pinned, "=="), "")
    if place and "(in " not in place:
        message = f"{name} is exported as {scope.values[variable]}, since {place} needs its value"
        warnings.warn(message, RuntimeWarning, stacklevel=5)


def _trace(function: Callable[..., Any], examples: tuple[object, ...], scope: SizeScope) -> Exported:
    try:
        bound = inspect.signature(function).bind(*examples)
    except TypeError as error:
        raise TypeError(f"cannot export with these examples: {error}") from None
    names, sizes, results = Names(), dict[str, int](), list[Tree]()
    given = {name: tensors_of(value, name) for name, value in bound.arguments.items()}
    inputs = [(names.new(path), leaf) for tree in given.values() for path, leaf in tree.named()]
    types, places = list[Signature](), {}
    for (name, leaf), labels in zip(inputs, _labels(function, given), strict=True):
        shape = list(leaf.shape)
        for axis, label in enumerate(labels):
            if label is not None and (label := label or f"{name}_{axis}") not in sizes:
                # An example with one row says nothing of what the others do.
                sizes[label] = TracedSize.new(scope, max(2, shape[axis]), TYPICAL_SIZE)
                places[scope.inputs[-1]] = (names.new(label), len(types), axis)
            shape[axis] = shape[axis] if label is None else sizes[label]
        types.append(signature(leaf.dtype, tuple(shape), leaf.device))

    def run(*leaves: AnyTensor) -> list[AnyTensor]:
        remaining = iter(leaves)
        bound.arguments.update({name: tree.rebuilt(remaining) for name, tree in given.items()})
        results.append(tensors_of(function(*bound.args, **bound.kwargs), "output"))
        return results[0].leaves

    with no_grad():
        whole, written, captured = subgraph(run, types)
    count, made = len(types), len(results[0].leaves)
    if not made and not written:
        raise ExportError("cannot export a function that returns no tensor")
    if any(node.signature.device is not CPU for node in whole.nodes):
        raise ExportError("cannot export from a GPU: move the model and the examples with .to('cpu')")
    parts = walk(_Holder([function, *examples, _globals_of(function)]))
    if written and isinstance(function, Module) and function.training:
        raise ExportError(
            f"cannot export {type(function).__name__} in training mode, where it draws random numbers or "
            "updates its buffers: call eval() first"
        )
    known = {id(x._array): name.partition(".")[2] for name, x in reversed(parts) if isinstance(x, Assignable)}
    outputs = [names.new(path) for path, _ in results[0].named()]
    held = dict(zip(whole.inputs[count:], [*[x._snapshot() for x in written], *captured], strict=True))
    state = whole.inputs[count : count + len(written)]
    titles = {node: name for node, (name, _) in zip(whole.inputs, inputs, strict=False)}
    for number, (node, tensor) in enumerate(held.items()):
        usual = f"{'state' if node in state else 'constant'}_{number}"
        titles[node] = names.exactly(known.get(id(tensor._data)) or usual)
    values = {node: np.asarray(to_numpy(tensor, "export"), order="C") for node, tensor in held.items()}
    graph = replace(
        whole,
        inputs=whole.inputs[:count],
        outputs=whole.outputs[:made],
        state=state,
        updates=dict(zip(state, whole.outputs[made:], strict=True)),
        constants={node: array for node, array in values.items() if node not in state},
    )
    dims = {variable: (name, graph.inputs[at], axis) for variable, (name, at, axis) in places.items()}
    return Exported(graph, titles, values, outputs, scope, dims)


def _labels(function: Callable[..., Any], given: dict[str, Tree]) -> list[list[str | None]]:
    """The `dim_names` of each tensor. Raises if the examples do not fit the annotations."""
    forms, labels, demands = annotated_forms(function), [], list[Demand]()
    parameters = inspect.signature(function).parameters
    for name, tree in given.items():
        # Tensors of one type share their shape, and each needs its own to be found by.
        leaves = [wrap(x._data, Signature(x.dtype, (*x.shape,), x.device, x.size)) for x in tree.leaves]
        value, patterns = tree.rebuilt(leaves), dict[int, Pattern]()
        for each in value if parameters[name].kind is inspect.Parameter.VAR_POSITIONAL else [value]:
            if form := forms[name]:
                demands += form.demands(name, each)
            patterns |= patterns_in(form, name, each)
        labels += [[*dim_names(patterns.get(id(x.shape), (UNKNOWN_RANK,)), x.ndim)] for x in leaves]
    satisfy(demands)
    return labels
