"""All that has been compiled for one function, and the choice of what to compile next."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

from shaped.core.value import Value
from shaped.errors import ShapeError
from shaped.jitted.arguments import Arguments
from shaped.jitted.variants import Form, Variant
from shaped.jitted.varying import History, Measures, Symbols
from shaped.shapes.annotations import read_pattern, without_alias
from shaped.shapes.dims import Symbolic
from shaped.tensors import Tensor

# With more tensors than this among the arguments, most are likely to be parameters.
FEW_TENSORS = 8


class Forms:
    """At most `limit` of them, by family. Other threads may be going through a list, so it is never changed."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_family: dict[object, Sequence[Form]] = {}
        self._histories: dict[object, History] = {}
        self._by_age: list[tuple[object, Form]] = []

    def of(self, arguments: Arguments) -> Sequence[Form]:
        return self._by_family.get(arguments.family, ())

    def variant(
        self, forms: Sequence[Form], arguments: Arguments, measures: Measures
    ) -> Variant | str | None:
        """From the oldest form that fits, so that equal calls give equal bits; or else why the newest does not."""
        cause = None
        for form in forms:
            if isinstance(found := form.variant(arguments, measures), Variant):
                return found
            cause = found or cause
        return cause

    def symbols(self, arguments: Arguments, measures: Measures, function: Callable[..., Any]) -> Symbols:
        history = self._histories.get(arguments.family) or History()
        return history.symbols(measures, lambda: _free_dims(arguments, measures, function))

    def add(self, arguments: Arguments, form: Form) -> bool:
        """It gives whether an older form had to go."""
        family = arguments.family
        self._histories.setdefault(family, History()).add(form.symbols)
        self._by_family[family] = [*self._by_family.get(family, ()), form]
        self._by_age.append((family, form))
        if len(self._by_age) <= self._limit:
            return False
        family, oldest = self._by_age.pop(0)
        self._drop(family, oldest)
        if family not in self._by_family:
            self._histories.pop(family, None)
        return True

    def _drop(self, family: object, form: Form) -> None:
        self._by_family[family] = [each for each in self._by_family.get(family, ()) if each is not form]
        if not self._by_family[family]:
            self._by_family.pop(family, None)

    def forget(self, gone: int) -> None:
        for entry in list(self._by_age):
            if not entry[1].forget(gone):
                self._drop(*entry)
                with suppress(ValueError):
                    self._by_age.remove(entry)

    def clear(self) -> None:
        self._by_family, self._histories, self._by_age = {}, {}, []


class Lifetimes:
    """Calls a method with the id of each watched object once that has died. It keeps neither alive."""

    def __init__(self, method: Callable[[int], None]) -> None:
        self._method = weakref.WeakMethod(method)
        self._references: dict[int, weakref.ref[object]] = {}

    def watch(self, objects: Sequence[object]) -> None:
        for each in objects:
            if id(each) not in self._references:
                self._references[id(each)] = weakref.ref(
                    each, _Notice(self._references, self._method, id(each))
                )


class _Notice:
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, references: dict[int, Any], method: weakref.WeakMethod[Any], gone: int) -> None:
        self._references, self._method, self._gone = references, method, gone

    def __call__(self, _: object) -> None:
        self._references.pop(self._gone, None)
        # At exit, the modules that the method needs may be gone.
        if not self._is_finalizing() and (method := self._method()):
            method(self._gone)


def _free_dims(arguments: Arguments, measures: Measures, function: Callable[..., Any]) -> Iterator[int]:
    """The dims that may vary, as far as the function's annotations tell."""
    if len(arguments.tensors) > FEW_TENSORS:
        return
    constant = _constant_axes(arguments, function)
    for tensor, axes in zip(arguments.tensors, measures.axes, strict=True):
        yield from (at for axis, at in enumerate(axes) if (id(tensor), axis) not in constant)


def _constant_axes(arguments: Arguments, function: Callable[..., Any]) -> set[tuple[int, int]]:
    """The id and the axis of each argument's dim that is annotated `L[n]`."""
    args, kwargs = arguments.rebuilt(iter(arguments.tensors), iter(arguments.ints))
    found: set[tuple[int, int]] = set()
    written = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    # Annotations that cannot be read say nothing.
    with suppress(TypeError, ValueError, NameError, AttributeError, ShapeError):
        hints = get_type_hints(written)
        for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
            hint = without_alias(hints.get(name))
            if isinstance(value, Value) and get_origin(hint) is Tensor:
                pattern = read_pattern("jit", get_args(hint)[1:])
                found |= {(id(value), axis) for axis in _constants_of(pattern, len(value._signature.shape))}
    return found


def _constants_of(pattern: Sequence[object], rank: int) -> Iterator[int]:
    """Dims after a variadic one count from the end."""
    shift = 0
    for axis, dim in enumerate(pattern):
        if isinstance(dim, int):
            yield axis + shift
        elif not isinstance(dim, Symbolic):
            shift = rank - len(pattern)
