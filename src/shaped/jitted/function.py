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

from shaped.core.device import Array
from shaped.core.modes import recording, tracer
from shaped.core.op import on_kernel_change
from shaped.core.value import AnyTensor
from shaped.errors import TraceError
from shaped.jitted import reports
from shaped.jitted.arguments import Arguments, Identity
from shaped.jitted.calls import TracedCall
from shaped.jitted.forms import Forms, Lifetimes
from shaped.jitted.variants import Form, Variant
from shaped.jitted.varying import Measures, Symbols
from shaped.tensors import Tensor

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
Owner = TypeVar("Owner")
Result = TypeVar("Result")

MOST_VARIANTS = 64
# What is remembered of calls at particular sizes: how many, and the bytes of their stage tables.
MOST_CALLS, MOST_TABLE_BYTES = 512, 8 << 20
# After this many calls in a row that each compiled, or twice as many in all, the user is told.
PATIENCE = 16
# After this many calls in a row that had effects, the user is told, and the function runs as it is for twice as
# many calls after each trace, up to a limit.
EAGER_PATIENCE, MOST_PLAIN_CALLS = 4, 255

_everyone: WeakSet[Jitted[..., Any]] = WeakSet()


def _forget_variants() -> None:
    for each in list(_everyone):
        with each._lock:
            each._variants.clear()
            each._forms.clear()


on_kernel_change.append(_forget_variants)


class Jitted(Generic[P, R]):
    """What `jit` returns: call it as you would the function."""

    def __init__(self, function: Callable[P, R]) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        # By a call's key, oldest first. All of them can be made again from the forms.
        self._variants: dict[tuple[Any, ...], list[Variant]] = {}
        self._table_bytes = 0
        self._forms, self._lifetimes = Forms(MOST_VARIANTS), Lifetimes(self._forget)
        self._causes: deque[str] = deque(maxlen=MOST_VARIANTS)
        self._misses = self._compiles = 0
        self._last: tuple[Variant, Sequence[Array]] | None = None
        # What `_last` was after the last trace. While it still is, every call has been traced.
        self._last_at_trace: tuple[Variant, Sequence[Array]] | None = None
        self._effects = self._plain_calls = 0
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
        result: R = self._without_variant(args, kwargs, key)
        return result

    def _without_variant(self, args: Any, kwargs: Any, key: tuple[Any, ...]) -> Any:
        arguments = Arguments(args, kwargs)
        measures = Measures.of(arguments.arrays, arguments.ints)
        known = self._forms.of(arguments)
        self._lifetimes.watch(arguments.objects)
        found, tensors = self._forms.variant(known, arguments, measures), arguments.tensors
        if isinstance(found, Variant):
            variant: Variant | None = found
            self._last = (found, arguments.arrays)
        elif self._plain_calls > 0:
            self._plain_calls -= 1
            return self.__wrapped__(*args, **kwargs)
        else:
            cause = found or reports.describe_call(args, kwargs, recording.get())
            in_a_row = self._last is self._last_at_trace
            symbols = self._forms.symbols(arguments, measures, self.__wrapped__)
            call, variant = self._compile(arguments, symbols, known, cause)
            if call.effect:
                result = call.finish_eagerly()
                self._ran_eagerly(call, in_a_row)
                return result
            if variant:
                self._last = self._last_at_trace = (variant, arguments.arrays)
                self._compiled(call.name, cause, in_a_row)
        outputs = variant.compiled.run(tensors, arguments.arrays) if variant else None
        if variant is None or outputs is None:  # Another thread has compiled one, or converted a parameter.
            return self(*args, **kwargs)
        self._keep(key, variant)
        return variant.result(tensors, outputs)

    def _compile(
        self, arguments: Arguments, symbols: Symbols, known: Sequence[Form], cause: str
    ) -> tuple[TracedCall, Variant | None]:
        """Trace the call, and unless it has an effect or another thread was quicker, compile it."""
        try:
            # No lock is held: the function may wait for another thread that uses tensors.
            call = TracedCall(self.__wrapped__, arguments, symbols)
            with self._lock:
                if call.effect or self._forms.of(arguments) is not known:
                    return call, None
                variant = (form := Form(call)).first_variant(arguments)
                if self._forms.add(arguments, form):
                    self._variants = {}
                self._causes.append(cause + ", with dynamic sizes" * symbols.is_dynamic)
            return call, variant
        except Exception as error:
            if not symbols.is_dynamic:
                raise
            cause = f"{cause}, with constant sizes, since dynamic ones gave {type(error).__name__}: {error}"
        # With plain ints the function either works, or raises what it does eagerly.
        return self._compile(arguments, Symbols(symbols.measures, {}, (), is_bounded=False), known, cause)

    def _compiled(self, name: str, cause: str, in_a_row: bool) -> None:
        self._misses, self._effects = self._misses + 1 if in_a_row else 1, 0
        self._compiles += 1
        if self._misses == PATIENCE and self._compiles < 2 * PATIENCE:
            self._compiles = 2 * PATIENCE
        if self._compiles == 2 * PATIENCE:
            message = f"jit keeps compiling {name}, which is slow. The last cause: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _ran_eagerly(self, call: TracedCall, in_a_row: bool) -> None:
        self._causes.append(f"it ran eagerly, because {call.effect}")
        self._effects, self._last_at_trace = self._effects + 1 if in_a_row else 1, self._last
        self._plain_calls = min(MOST_PLAIN_CALLS, (1 << min(max(0, self._effects - EAGER_PATIENCE), 8)) - 1)
        if self._effects == EAGER_PATIENCE:
            message = f"jit cannot compile {call.name}, and runs it eagerly: {call.effect}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def _keep(self, key: tuple[Any, ...], variant: Variant) -> None:
        sizing = variant.compiled.sizing
        self._table_bytes += sizing.layout.table.nbytes if sizing else 0
        if len(self._variants) >= MOST_CALLS or self._table_bytes > MOST_TABLE_BYTES:
            self._variants, self._table_bytes = {}, 0
        # Other threads may be going through the lists, so they are replaced and never changed.
        others = [each for each in self._variants.get(key, ()) if each.form is not variant.form]
        self._variants[key] = [variant, *others[: MOST_VARIANTS - 1]]

    def _forget(self, gone: int) -> None:
        """All that was for the object with this id."""
        for key in list(self._variants):
            if any(type(part) is Identity and part[1] == gone for part in key):
                dropped = self._variants.pop(key, ())
                self._last, self._last_at_trace = (
                    (each[0].emptied(), ()) if each and each[0] in dropped else each
                    for each in (self._last, self._last_at_trace)
                )
        self._forms.forget(gone)

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Callable[Concatenate[Owner, Rest], Result], instance: Owner, owner: type, /
    ) -> Jitted[Rest, Result]: ...
    def __get__(self: Any, instance: object, owner: type | None = None, /) -> Any:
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
                "cannot profile the last call: its parameters have been frozen, converted or deleted since"
            )
        return reports.timings(variant.compiled.program.profile(arrays, variant.compiled.sizing))

    def _last_call(self, call: str) -> tuple[Variant, Sequence[Array]]:
        if self._last is None:
            why = f": {self._causes[-1]}" if self._causes else " before its first call"
            raise TraceError(f"cannot {call} a jitted function{why}")
        return self._last


def _taken_apart(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], list[AnyTensor], list[Array]]:
    arguments = Arguments(args, kwargs)
    return arguments.key, arguments.tensors, arguments.arrays


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Compile a function, a whole training step included, to native code.

    It gives what the plain function would on every call: it sees the current parameters, buffers, modes and
    variables. Floats are run-time inputs, and so are dims and ints once they have been seen to vary. A new dtype,
    rank or other argument compiles again.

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
