"""What a checkpoint of version 1 leaves unsaid.

It numbers an optimizer's parameters, and holds only what modules kept in attributes, lists, tuples and dicts.
"""

import warnings
from collections.abc import Mapping

from shaped.core.value import AnyTensor
from shaped.nn.cells import AnyParameter
from shaped.nn.ema import EMA
from shaped.nn.members import Composite, Route, walk
from shaped.nn.state import Stateful


def upgraded(
    parts: Mapping[str, Stateful], states: Mapping[str, Mapping[str, AnyTensor]]
) -> dict[str, dict[str, AnyTensor]]:
    """Each part's state as version 2 has it. What the file could not hold keeps its present value."""
    unseen: set[int] = set()
    for part in parts.values():
        module = part.module if isinstance(part, EMA) else part
        if isinstance(module, Composite):
            unseen |= {id(each) for _, each in walk(module)}
            unseen -= {id(each) for _, each in walk(module, Route.DIRECT)}
    complete, kept = {}, []
    for name, state in states.items():
        part = parts[name]
        cells, parameters = part._cells(), part._parameter_names()
        numbered = _numbered(list(parameters.values()), state, unseen)
        complete[name] = state = part._adopted(state, numbered)
        for key in cells.keys() - state.keys():
            owner = parameters.get(key.removeprefix("state.").rpartition(".")[0])
            twin = cells.get(key.replace("master.", "module.", 1))
            if not unseen.isdisjoint(map(id, (cells[key], owner, twin))):
                state[key] = cells[key]
                kept.append(f"{name}/{key}")
    if kept:
        message = (
            f"checkpoint version 1 did not store these, which keep their values: {', '.join(sorted(kept))}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return complete


def _numbered(
    parameters: list[AnyParameter], state: Mapping[str, AnyTensor], unseen: set[int]
) -> dict[str, object]:
    """An optimizer had an unseen parameter only if that was listed by hand."""
    stored = {key.split(".")[1] for key in state if key.startswith("state.")}
    if len(stored) < len(parameters):
        parameters = [each for each in parameters if id(each) not in unseen]
    return {str(position): each for position, each in enumerate(parameters)}
