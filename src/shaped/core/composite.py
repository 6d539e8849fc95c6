"""Library code that is worth running as one native kernel, even outside `jit`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from shaped.core.modes import compiling, recording, tracer
from shaped.core.native import NATIVE_FROM, native_runner
from shaped.core.op import Derivative, Rule
from shaped.core.replay import replayed
from shaped.core.value import AnyTensor, Record, Value, wrap

F = TypeVar("F", bound=Callable[..., Any])


def _elements(*args: Any) -> int:
    return sum([each._signature.size for each in args if isinstance(each, Value)])


def fused(*, derivative: Derivative | None = None, work: Callable[..., int] = _elements) -> Callable[[F], F]:
    """Mark a pure function of tensors and hashable positional arguments, which returns one tensor.

    A large eager call, by the measure `work`, is compiled; any other runs as written. Without `derivative`
    the body is differentiated. With it the tensors come first, and it is given as for a primitive.
    """

    def decorate(function: F) -> F:
        def run_in_full(*args: Any) -> Any:
            if tracer.get() is not None or work(*args) < NATIVE_FROM or not compiling.get():
                return function(*args)
            return native_runner()(function, args)[0]

        run = replayed(function, lambda *args: work(*args) < NATIVE_FROM, run_in_full)
        rule = Rule(function.__name__.lstrip("_"), derivative=derivative)

        def run_with_derivative(*args: Any) -> AnyTensor:
            for each in args:
                if isinstance(each, Value) and each._record is not None:
                    return run_and_record(*args)
            return run(*args)

        def run_and_record(*args: Any) -> AnyTensor:
            inputs = tuple([each._snapshot() for each in args if isinstance(each, Value)])
            params = args[len(inputs) :]
            out = run(*[wrap(each._data, each._signature) for each in inputs], *params)
            return wrap(out._data, out._signature, Record(rule, inputs, params) if recording.get() else None)

        return cast(F, wraps(function)(run if derivative is None else run_with_derivative))

    return decorate
