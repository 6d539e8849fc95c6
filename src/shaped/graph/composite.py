"""Library code that is worth running as one native kernel, even outside `jit`, and is one call in a subgraph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from shaped.core.modes import compiling, no_grad, recording, tracer
from shaped.core.native import NATIVE_FROM, native_runner
from shaped.core.op import Derivative, Differentiable, Rule, on_kernel_change
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.graph.nodes import Graph
from shaped.graph.replay import Faithful, NotReplayable, Replay
from shaped.graph.structured import Structured, apply_structured
from shaped.graph.subgraphs import subgraph

F = TypeVar("F", bound=Callable[..., Any])

REPLAYS_PER_FUNCTION = 128

_TENSOR = object()


class Composite(Protocol):
    """A pure function from tensors to one tensor. Equal ones compute the same."""

    def __hash__(self) -> int: ...

    def body(self, *inputs: AnyTensor) -> AnyTensor: ...

    def derivative(self) -> tuple[Differentiable, tuple[Any, ...]] | None:
        """Its own derivative and the parameters for that, unless the body is to be differentiated."""


class Fused(NamedTuple):
    """A `fused` function, and its arguments with a marker in the place of each tensor."""

    function: Callable[..., AnyTensor]
    rule: Rule
    arguments: tuple[object, ...]

    @property
    def params(self) -> tuple[Any, ...]:
        return tuple([each for each in self.arguments if each is not _TENSOR])

    def body(self, *inputs: AnyTensor) -> AnyTensor:
        remaining = iter(inputs)
        return self.function(*[next(remaining) if each is _TENSOR else each for each in self.arguments])

    def derivative(self) -> tuple[Differentiable, tuple[Any, ...]] | None:
        return None if self.rule.derivative is None else (self.rule, self.params)

    def __str__(self) -> str:
        return self.rule.name


def call(composite: Composite, inputs: Sequence[AnyTensor]) -> AnyTensor:
    """A composite's result, with its gradient recorded."""
    active, own = tracer.get(), composite.derivative()
    inputs = tuple([each._snapshot() for each in inputs])
    is_tracked = recording.get() and any(each._record for each in inputs)
    if is_tracked and own is None:
        return composite.body(*inputs)
    if active is not None and active.keeps_calls:
        (out,) = apply_structured(CALL, inputs, composite)
    else:
        out = composite.body(*[wrap(each._data, each._signature) for each in inputs])
    return wrap(out._data, out._signature, Record(own[0], inputs, own[1]) if is_tracked and own else None)


@lru_cache(maxsize=1024)
def body_of(composite: Composite, signatures: tuple[Signature, ...]) -> tuple[Graph, list[AnyTensor]]:
    """A call's own graph, and the constants that follow its arguments."""
    with no_grad():
        graph, _, constants = subgraph(lambda *inputs: [composite.body(*inputs)], signatures)
    return graph, constants


def _body(*arguments: Any) -> Graph:
    return body_of(arguments[-1], arguments[:-1])[0]


def _inlined(*arguments: Any) -> list[AnyTensor]:
    return [arguments[-1].body(*arguments[:-1])]


CALL = Structured(
    "call",
    lambda *arguments: [_body(*arguments).outputs[0].signature],
    _inlined,
    may_raise=lambda *arguments: bool(_body(*arguments).checks),
    expansion=_inlined,
    recorded=lambda *arguments: [call(arguments[-1], arguments[:-1])],
)


def _elements(*args: Any) -> int:
    return sum([each._signature.size for each in args if isinstance(each, Value)])


def fused(*, derivative: Derivative | None = None, work: Callable[..., int] = _elements) -> Callable[[F], F]:
    """Mark a pure function of tensors and hashable positional arguments, which returns one tensor.

    A large eager call, by the measure `work`, is compiled; any other runs as written. Without `derivative`
    the body is differentiated. With it the tensors come first, and it is given as for a primitive.
    """

    def decorate(function: F) -> F:
        rule = Rule(function.__name__.lstrip("_"), derivative=derivative)

        replays: dict[object, Replay] = {}
        on_kernel_change.append(replays.clear)

        def marked(args: tuple[Any, ...]) -> Fused:
            return Fused(function, rule, tuple([_TENSOR if isinstance(x, Value) else x for x in args]))

        def run(*args: Any) -> Any:
            key: tuple[object, ...] = ()
            tensors: list[Any] = []
            for each in args:
                if isinstance(each, Value):
                    tensors.append(each)
                    each = each._signature
                key += (each,)
            if (active := tracer.get()) is not None:
                if isinstance(active, Faithful) and work(*args) >= NATIVE_FROM:
                    raise NotReplayable
                return call(marked(args), tensors)
            replay = replays.get(key)
            if replay and replay.kernel and (result := replay.run(tensors)) is not None:
                return result
            if work(*args) >= NATIVE_FROM:
                return native_runner()(function, args)[0] if compiling.get() else function(*args)
            result = function(*args)
            if replay is None:
                if len(replays) >= REPLAYS_PER_FUNCTION:
                    replays.clear()
                replays[key] = Replay()
            elif replay.is_due(tensors):
                replay.trace(marked(args).body, tensors)
            return result

        def run_with_derivative(*args: Any) -> Any:
            for each in args:
                if isinstance(each, Value) and each._record is not None and tracer.get() is None:
                    return run_and_record(*args)
            return run(*args)

        def run_and_record(*args: Any) -> AnyTensor:
            inputs = tuple([each._snapshot() for each in args if isinstance(each, Value)])
            params = args[len(inputs) :]
            out = run(*[wrap(each._data, each._signature) for each in inputs], *params)
            return wrap(out._data, out._signature, Record(rule, inputs, params) if recording.get() else None)

        return cast(F, wraps(function)(run if derivative is None else run_with_derivative))

    return decorate
