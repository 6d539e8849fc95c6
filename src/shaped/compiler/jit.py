"""`shaped.jit`: a function with a cache of compiled variants."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload
from weakref import WeakSet

import numpy as np

from shaped.compiler import reports, trees
from shaped.compiler.variants import Variant
from shaped.core import cell
from shaped.core.device import Array
from shaped.core.modes import recording, tracer
from shaped.core.op import on_kernel_change
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Value, wrap
from shaped.dtypes import f64
from shaped.errors import TraceError
from shaped.tensors import Tensor

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
Owner = TypeVar("Owner")

MOST_VARIANTS = 64
# After this many calls in a row that each compiled for a reason other than shapes, the user is told.
PATIENCE = 16

_FLOAT = signature(f64, ())

_everyone: WeakSet[Jitted[..., Any]] = WeakSet()


def _forget_variants() -> None:
    for each in _everyone:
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
        _everyone.add(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if tracer.get() is not None:
            return self.__wrapped__(*args, **kwargs)
        # The usual call, with plain tensors alone, has no structure to take apart.
        tensors: Sequence[Any] = args
        key: list[Any] = [None, recording.get()]
        arrays = []
        for x in tensors:
            if type(x) is not Tensor or x._record is not None:
                break
            arrays.append(x._data)
            key += (x._signature, x._data.strides)
        if kwargs or len(arrays) < len(args):
            key[0], tensors = _taken_apart(args, kwargs)
            arrays = [x._data for x in tensors]
            key[2:] = [part for x in tensors for part in (x._signature, x._data.strides)]
        cause = None
        for variant in self._variants.get(tuple(key), ()):
            objection = variant.objection(tensors)
            if objection is None and (outputs := variant.compiled(tensors, arrays)) is not None:
                self._last, self._misses = (variant, arrays), 0
                return variant.result(tensors, outputs)  # type: ignore[no-any-return]
            cause = cause or objection or "a parameter was frozen, unfrozen or converted"
        with cell.lock:
            variant = self._compile(tuple(key), args, kwargs, tensors, cause)
            outputs = variant.compiled(tensors, arrays)
        assert outputs is not None
        self._last = (variant, arrays)
        return variant.result(tensors, outputs)  # type: ignore[no-any-return]

    def _compile(
        self, key: tuple[Any, ...], args: Any, kwargs: Any, tensors: Sequence[AnyTensor], cause: str | None
    ) -> Variant:
        leaves: list[Any] = []
        variant = Variant(self.__wrapped__, trees.flatten((args, kwargs), leaves), leaves, tensors)
        # Python effects are not replayed, so a function that has some is traced on each call.
        effect = variant.guards.change()
        if effect is None:
            self._variants[key] = [variant, *self._variants.get(key, ())]
            self._by_age.append((key, variant))
        if len(self._by_age) > MOST_VARIANTS:
            old_key, oldest = self._by_age.popleft()
            self._variants[old_key] = [each for each in self._variants[old_key] if each is not oldest]
            if not self._variants[old_key]:
                del self._variants[old_key]
        cause = f"the function itself has an effect: {effect}" if effect else cause
        self._causes.append(cause or reports.describe_call(args, kwargs, recording.get()))
        self._misses = self._misses + 1 if cause else 0
        if self._misses == PATIENCE:
            message = f"jit traces {variant.compiled.name} again on every call, which is slow: {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return variant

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
        named = getattr(function, "__globals__", {}).get(getattr(function, "__qualname__", None))
        return function.__qualname__ if named is self else (Jitted, (function,))

    def explain(self) -> str:
        """The kernels of the last call, what each fuses, the memory they use, and why each compile happened."""
        return reports.explanation(self._last_call("explain")[0].compiled, self._causes)

    def profile(self) -> str:
        """The time and source lines of each kernel of the last call. It reruns on copies, and changes nothing."""
        variant, arrays = self._last_call("profile")
        with cell.lock:
            if variant.compiled.program.bind() is None:
                raise TraceError(
                    "cannot profile the last call: its parameters have been frozen or converted since"
                )
            return reports.timings(variant.compiled.program.profile(arrays))

    def _last_call(self, call: str) -> tuple[Variant, Sequence[Array]]:
        if self._last is None:
            raise TraceError(f"cannot {call} a jitted function before its first call")
        return self._last


def _taken_apart(args: Any, kwargs: Any) -> tuple[object, list[AnyTensor]]:
    """All that is static in a call, and its tensors and floats as tensors."""
    leaves: list[Any] = []
    shape = trees.flatten((args, kwargs), leaves)
    tensors = [x if isinstance(x, Value) else wrap(np.array(x, np.float64), _FLOAT) for x in leaves]
    records = [x._record for x in tensors]
    kinds = [
        "float" if leaf is not x else x._record and ("computed" if x._record.op else records.index(x._record))
        for leaf, x in zip(leaves, tensors, strict=True)
    ]
    return (shape, *kinds), tensors


def jit(function: Callable[P, R]) -> Jitted[P, R]:
    """Compile a function, a whole training step included, to native code for the shapes that it is called with.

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
