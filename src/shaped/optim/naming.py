"""The names under which an optimizer's state is stored, so that the order of parameters does not matter."""

from collections.abc import Mapping, Sequence
from typing import Any

from shaped.core.value import AnyTensor, Value
from shaped.nn.cells import AnyParameter
from shaped.optim.groups import ParameterGroup, Rate


class Names:
    """A name for each parameter: the one that its module last listed it under, or else its position.

    A group goes by the least of its parameters' names.
    """

    def __init__(self, groups: Sequence[ParameterGroup[Any]], own: Rate) -> None:
        self.parameters: dict[str, AnyParameter] = {}
        # By the prefix of their keys. A lone group with the optimizer's rate needs no entry.
        self.rates = {"": own}
        self._group_of: dict[str, str] = {}
        for group in groups:
            names = [self._add(parameter) for parameter in group.parameters]
            self._group_of |= dict.fromkeys(names, first := min(names, default=""))
            if names and (len(groups) > 1 or group.rate is not own):
                self.rates[f"group.{first}."] = group.rate

    def _add(self, parameter: AnyParameter) -> str:
        name = parameter._name or str(len(self.parameters))
        if name in self.parameters:
            name = f"{name}#{len(self.parameters)}"
        self.parameters[name] = parameter
        return name

    def adopted(self, state: Mapping[str, AnyTensor], known: Mapping[str, object]) -> dict[str, AnyTensor]:
        """A stored state under these names. `known` has the parameter that some of the stored names stand for."""
        own = {id(parameter): name for name, parameter in self.parameters.items()}
        stored = {_split(key)[1] for key in state} - {""}
        if not known and not stored <= self.parameters.keys() and all(map(str.isdigit, stored)):
            known = {str(position): each for position, each in enumerate(self.parameters.values())}
        adopted: dict[str, AnyTensor] = {}
        for key, value in state.items():
            kind, name, slot = _split(key)
            if name:
                name = own.get(id(known[name]), f"{name} (not optimized here)") if name in known else name
                key = f"{kind}.{self._group_of.get(name, name) if kind == 'group' else name}.{slot}"
            adopted[f"{key} (a second one)" if key in adopted else key] = value
        return adopted

    def with_groups(self, state: Mapping[str, AnyTensor], slots: Sequence[str]) -> dict[str, AnyTensor]:
        """A state that holds no rates of groups, with each group at its ratio to the optimizer's rate."""
        filled = dict(state)
        if not any(_split(key)[0] == "group" for key in state):
            for prefix, rate in list(self.rates.items())[1:]:
                for slot in slots:
                    if slot == "ratio":
                        filled[prefix + slot] = rate.ratio
                    elif isinstance(state.get(slot), Value):
                        filled[prefix + slot] = state[slot].to_dtype(rate.ratio.dtype) * rate.ratio
        return filled


def _split(key: object) -> tuple[str, str, str]:
    kind, _, rest = str(key).partition(".")
    name, _, slot = rest.rpartition(".")
    return kind, name, slot
