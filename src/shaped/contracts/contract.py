"""The annotations of one function, and the calls that are known to meet them."""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

from typing_extensions import Format

from shaped.contracts.forms import Demand, Form, satisfy
from shaped.contracts.reading import read_form, resolve
from shaped.shapes.dims import Dim, variable
from shaped.shapes.solving import Expectation

MOST_VERDICTS = 4096

# The sizes that an object's `__init__` gave to its classes' variables, by the object's id and the class's name.
_constructed: dict[int, dict[str, tuple[tuple[str, Dim], ...]]] = {}


class Admission(NamedTuple):
    """Arguments that fit, and the keys of the results that have fitted them."""

    demands: list[Demand]
    results: set[object]


class Contract:
    def __init__(self, function: Callable[..., Any], local: Mapping[str, Any]) -> None:
        written = inspect.unwrap(function)
        self._owner = written.__qualname__.rpartition(".")[0]
        self._constructs = written.__name__ == "__init__"
        self._name = written.__qualname__.rpartition("<locals>.")[2].removesuffix(".__call__")
        local = {**local, **{each.__name__: each for each in getattr(written, "__type_params__", ())}}

        def read(subject: str, annotation: object) -> Form | None:
            return read_form(subject, resolve(subject, annotation, written.__globals__, local))

        if sys.version_info >= (3, 14):
            # Annotations are lazy there, and one may name what exists only for type checkers.
            signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        else:
            signature = inspect.signature(function)
        self._positional: list[tuple[int, str, Form]] = []
        self._named: dict[str, Form | None] = {}
        self._more_positional: tuple[int, str, Form] | None = None
        self._more_named: Form | None = None
        for position, (name, parameter) in enumerate(signature.parameters.items()):
            form = read(self._subject(name), parameter.annotation)
            if form and parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD:
                self._positional.append((position, name, form))
            if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                self._named[name] = form
            elif form and parameter.kind is Parameter.VAR_POSITIONAL:
                self._more_positional = (position, name, form)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                self._more_named = form
        self._outcome = f'the result of "{self._name}"'
        self._result = read(self._outcome, signature.return_annotation)
        self._admitted: dict[object, Admission] = {}

    def _subject(self, name: str) -> str:
        return f'argument "{name}" of "{self._name}"'

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Form, Any]]:
        given = [
            (name, form, args[position]) for position, name, form in self._positional if position < len(args)
        ]
        if self._more_positional:
            start, name, more = self._more_positional
            given += [(f"{name}[{position}]", more, value) for position, value in enumerate(args[start:])]
        for name, value in kwargs.items():
            if form := self._named.get(name, self._more_named):
                given.append((name, form, value))
        return given

    def admit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Admission:
        """Raise unless the arguments fit their annotations."""
        given = self._given(args, kwargs)
        own = _constructed.get(id(args[0])) if args and not self._constructs else None
        sizes = own.get(self._owner, ()) if own else ()
        key = (sizes, *[(name, form.key(value)) for name, form, value in given])
        admission = self._admitted.get(key)
        if admission is None:
            demands: list[Demand] = [Expectation("self", variable(name), size) for name, size in sizes]
            demands += (
                each for name, form, value in given for each in form.demands(self._subject(name), value)
            )
            satisfy(demands)
            if len(self._admitted) >= MOST_VERDICTS:
                self._admitted.clear()
            admission = self._admitted[key] = Admission(demands, set())
        if self._constructs and args:
            self._remember(args[0], admission.demands)
        return admission

    def release(self, admission: Admission, result: object) -> None:
        """Raise unless the result fits its annotation, given the arguments."""
        if self._result is None or (key := self._result.key(result)) in admission.results:
            return
        satisfy(admission.demands, list(self._result.demands(self._outcome, result)))
        if len(admission.results) >= MOST_VERDICTS:
            admission.results.clear()
        admission.results.add(key)

    def _remember(self, instance: object, demands: list[Demand]) -> None:
        variables = set(self._class_variables(type(instance)))
        sizes = tuple(
            (each.name, size) for each, size in satisfy(demands).sizes.items() if each.name in variables
        )
        if sizes and type(instance).__weakrefoffset__:
            if id(instance) not in _constructed:
                weakref.finalize(instance, _constructed.pop, id(instance))
            _constructed.setdefault(id(instance), {})[self._owner] = sizes

    def _class_variables(self, kind: type) -> Iterator[str]:
        for each in kind.__mro__:
            if each.__qualname__ == self._owner:
                yield from (parameter.__name__ for parameter in getattr(each, "__parameters__", ()))
