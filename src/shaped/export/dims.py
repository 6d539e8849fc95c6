"""Which dims of a function's arguments its annotations make dynamic, and what they call them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shaped.contracts.forms import Form
from shaped.contracts.reading import read_form, resolve
from shaped.shapes.dims import Symbolic
from shaped.shapes.polynomials import Variable, as_atom
from shaped.shapes.solving import UNKNOWN_RANK, Expectation, Pattern, Variadic
from shaped.tensors import Tensor


def annotated_forms(function: Callable[..., Any]) -> Mapping[str, Form | None]:
    """What each parameter's annotation asks of it."""
    written = inspect.unwrap(function)
    written = written if inspect.isroutine(written) else inspect.unwrap(type(written).__call__)
    # A module may import `Tensor` for checkers alone.
    module = {"Tensor": Tensor, **getattr(written, "__globals__", {})}
    local = {each.__name__: each for each in getattr(written, "__type_params__", ())}
    return {
        name: read_form(name, resolve(name, each.annotation, module, local))
        for name, each in inspect.signature(function).parameters.items()
    }


def patterns_in(form: Form | None, name: str, value: object) -> dict[int, Pattern]:
    """The annotated shape of each tensor within an argument, by the id of its shape."""
    demands = form.demands(name, value) if form and not isinstance(value, int) else ()
    return {
        id(each.actual): each.expected
        for each in demands
        if isinstance(each, Expectation) and isinstance(each.expected, tuple)
    }


def dim_names(pattern: Pattern, rank: int) -> Iterator[str | None]:
    """For each axis, the name of its dynamic dim: empty if it has none, and None if the dim is constant."""
    for dim in pattern:
        count = rank - len(pattern) + 1 if isinstance(dim, Variadic) else 1
        for position in range(count):
            if isinstance(dim, Variadic):
                yield None if dim == UNKNOWN_RANK else f"{dim.name}_{position}"
            elif isinstance(dim, Symbolic):
                atom = as_atom(dim.polynomial) if dim.polynomial else None
                yield atom.name if isinstance(atom, Variable) else ""
            else:
                yield None
