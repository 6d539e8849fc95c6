"""`shaped.jit`: a function with a cache of compiled variants."""

from __future__ import annotations

import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload
from weakref import WeakSet

import numpy as np

from shaped.core.device import Array
from shaped.core.modes import recording, tracer
from shaped.core.op import on_kernel_change
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Value, wrap
from shaped.dtypes import f64
from shaped.errors import TraceError
from shaped.jitted import reports
from shaped.jitted.calls import TracedCall
from shaped.jitted.variants import Variant
from shaped.tensors import Tensor
from shaped.transforms import trees

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
Owner = TypeVar("Owner")

MOST_VARIANTS = 64
# After this many calls in a row that each compiled for a reason other than shapes, the user is told.
PATIENCE = 16
# After this many calls in a row that had effects, the user is told, and the function runs as it is for twice as
# many calls after each trace, up to a limit.
EAGER_PATIENCE, MOST_PLAIN_CALLS = 4, 255

_FLOAT = signature(f64, ())

_everyone: WeakSet[Jitted[..., Any]] = WeakSet()


def _forget_variants() -> None:
    for each in list(_everyone):
        with each._lock:
            each._variants.clear()
            each._by_age.clear()


on_kernel_change.append(_forget_variants)


class Jitted(Generic[P, R]):
    """What `jit` returns: call it as you would the function."""

    def __init__(self, function: Callable[P, R]) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._variants: dict[tuple[Any, ...], list[Variant]] = {}
        self._by_age: deque[tuple[tuple[Any, ...], Variant]] = deque()
        self._causes: deque[str] = deque(maxlen=MOST_VARIANTS)
        self._misses = 0
        self._last: tuple[Variant, Sequence[Array]] | None = None
        self._last_at_trace: object = None
        self._effects = self._plain_calls = 0
        self._last_statics: object = None
        # Held to compile, so that threads which arrive together do so once.
        self._lock = threading.RLock()
        _everyone.add(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if tracer.get() is not None:
            return self.__wrapped__(*args, **kwargs)
        # The usual call, with plain tensors alone, has no structure to take apart.
        tensors: Sequence[Any] = args
        key: tuple[Any, ...] = (None, recording.get())
        arrays: list[Array] = []
        for x in tensors:
            if kwargs or type(x) is not Tensor or x._record is not None:
                key, tensors, arrays = _taken_apart(args, kwargs)
                break
            arrays.append(array := x._data)
            key += (x._signature, array.strides)
        if kwargs and not args:
            key, tensors, arrays = _taken_apart(args, kwargs)
        variants = self._variants.get(key, ())
        for variant in variants:
            if variant.may_be_stale() and variant.stale_reason(tensors):
                continue
            outputs: Any = variant.compiled.run(tensors, arrays)
            if outputs is not None:
                self._last = (variant, arrays)
                return outputs[0] if variant.is_single else variant.result(tensors, outputs)  # type: ignore[no-any-return]
        result: R = self._without_variant(args, kwargs, key, variants, tensors)
        return result

    def _without_variant(
        self,
        args: Any,
        kwargs: Any,
        key: tuple[Any, ...],
        tried: Sequence[Variant],
        tensors: Sequence[AnyTensor],
    ) -> Any:
        if self._plain_calls > 0:
            self._plain_calls -= 1
            return self.__wrapped__(*args, **kwargs)
        cause = (tried[0].stale_reason(tensors) or "a parameter was frozen or converted") if tried else None
        # No lock is held: the function may wait for another thread that uses tensors.
        call = TracedCall(self.__wrapped__, args, kwargs, tensors)
        in_a_row = self._last is self._last_at_trace
        if call.effect:
            result = call.finish_eagerly()
            self._ran_eagerly(call, in_a_row)
            return result
        with self._lock:
            variant = Variant(call) if self._variants.get(key, ()) is tried else None
            if variant:
                self._causes.append(cause or reports.describe_call(args, kwargs, recording.get()))
                self._keep(key, variant)
        outputs = variant.compiled.run(tensors, arrays := [x._data for x in tensors]) if variant else None
        if variant is None or outputs is None:  # Another thread has compiled one, or converted a parameter.
            return self(*args, **kwargs)
        # New shapes are expected, but a step number among the arguments is a mistake.
        is_needless = cause is not None or key[0] != self._last_statics
        self._misses = self._misses + 1 if is_needless and in_a_row else int(is_needless)
        self._last = self._last_at_trace = (variant, arrays)
        self._last_statics, self._effects = key[0], 0
        if self._misses == PATIENCE:
            why = cause or f"{self._causes[-1]}; pass a number that changes as a float or a tensor"
            message = f"jit traces {call.name} again on every call, which is slow: {why}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return variant.result(tensors, outputs)

    def _ran_eagerly(self, call: TracedCall, in_a_row: bool) -> None:
        self._causes.append(f"it ran eagerly, because {call.effect}")
        self._effects, self._last_at_trace = self._effects + 1 if in_a_row else 1, self._last
        self._plain_calls = min(MOST_PLAIN_CALLS, (1 << min(max(0, self._effects - EAGER_PATIENCE), 8)) - 1)
        if self._effects == EAGER_PATIENCE:
            message = f"jit cannot compile {call.name}, and runs it eagerly: {call.effect}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _keep(self, key: tuple[Any, ...], variant: Variant) -> None:
        # Other threads may be going through the lists, so they are replaced and never changed.
        self._variants[key] = [variant, *self._variants.get(key, ())]
        self._by_age.append((key, variant))
        if len(self._by_age) > MOST_VARIANTS:
            key, oldest = self._by_age.popleft()
            self._variants[key] = [each for each in self._variants[key] if each is not oldest]
            if not self._variants[key]:
                del self._variants[key]

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Owner, Rest], R], instance: Owner, owner: type, /
    ) -> Jitted[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        function: Any = self.__wrapped__
        named: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            named = getattr(named, name, None)
        return function.__qualname__ if named is self else (Jitted, (function,))

    def explain(self) -> str:
        """The last call's kernels, what each fuses, their memory, and why each compile happened."""
        return reports.explanation(self._last_call("explain")[0].compiled, self._causes)

    def profile(self) -> str:
        """The time and source lines of the last call's kernels. It reruns on copies, changing nothing."""
        variant, arrays = self._last_call("profile")
        if not variant.compiled.program.fits():
            raise TraceError(
                "cannot profile the last call: its parameters have been frozen or converted since"
            )
        return reports.timings(variant.compiled.program.profile(arrays))

    def _last_call(self, call: str) -> tuple[Variant, Sequence[Array]]:
        if self._last is None:
            why = f": {self._causes[-1]}" if self._causes else " before its first call"
            raise TraceError(f"cannot {call} a jitted function{why}")
        return self._last


def _taken_apart(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], list[AnyTensor], list[Array]]:
    """The key of any call, its tensors and floats as tensors, and their arrays."""
    tensors: list[Any] = []
    statics = (trees.flatten_each(args, tensors), trees.flatten(kwargs, tensors) if kwargs else None)
    key: list[Any] = [statics, recording.get()]
    arrays = []
    first_use: dict[object, int] = {}
    for position, x in enumerate(tensors):
        if isinstance(x, Value):
            record = x._record
            origin = record and ("computed" if record.op else first_use.setdefault(record, position))
            key += (x._signature, x._data.strides, origin)
        else:
            tensors[position] = x = wrap(np.array(x, np.float64), _FLOAT)
            key.append(float)
        arrays.append(x._data)
    return tuple(key), tensors, arrays


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Compile a function, a whole training step included, to native code for the shapes it is given.

    It gives what the plain function would on every call: it sees the current parameters, buffers, modes and
    variables. Floats are run-time inputs; a new shape, dtype or other argument compiles again.

    >>> import shaped as sh
    >>> @sh.jit
    ... def norm(x, scale):
    ...     return (x * x).sum().sqrt() * scale
    >>> norm(sh.tensor([3.0, 4.0]), 2.0).item()
    10.0
    """
    if not callable(function):
        raise TypeError(f"cannot jit a {type(function).__name__}: it needs a function or a module")
    return Jitted(function)
