"""What a checkpoint can hold, each kind as a `Stateful`."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.functional.generator import Generator, default_generator
from shaped.nn.cells import Assignable, current
from shaped.nn.members import Composite, Search
from shaped.nn.state import Stateful

Part: TypeAlias = Stateful | Generator | Mapping[str, Any]

RANDOM = "random"


class RandomState(Stateful):
    def __init__(self, generator: Generator) -> None:
        self._generator = generator

    def state_dict(self) -> dict[str, AnyTensor]:
        return {"state": current(self._generator.get_state())}

    def _restore(self, matched: Mapping[str, AnyTensor]) -> None:
        self._generator.set_state(matched["state"])


class Weights(Composite):
    """A dict of parameters, or anything else that holds them. Loading replaces a plain tensor in its container."""

    def __init__(self, name: str, held: object) -> None:
        self._held = held
        self._plain = {key: (container, item) for key, container, item in _plain_tensors(name, held, "")}

    def _members(self) -> Iterable[tuple[object, object]]:
        return [("", self._held)]

    def state_dict(self) -> dict[str, AnyTensor]:
        plain = {name: current(container[item]) for name, (container, item) in self._plain.items()}
        return super().state_dict() | plain

    def _restore(self, matched: Mapping[str, AnyTensor]) -> None:
        super()._restore({name: value for name, value in matched.items() if name not in self._plain})
        for name, (container, item) in self._plain.items():
            value, tracked = matched[name], container[item].requires_grad
            container[item] = wrap(value._data, value._signature, Record() if tracked else None)


def _plain_tensors(part: str, held: object, name: str) -> Iterator[tuple[str, Any, object]]:
    """The name, container and key of each tensor that is no cell. Raises for what could not be restored."""
    if not (isinstance(held, Mapping | list | tuple) and held):
        if not Search().among([("", held)]):
            raise TypeError(
                f"cannot keep {f'{part}.{name}' if name else part} in a checkpoint: it is "
                f"{type(held).__name__}, not a module, optimizer, schedule, EMA, batches, generator "
                "or dict of tensors"
            )
        return
    for item, each in held.items() if isinstance(held, Mapping) else enumerate(held):
        key = f"{name}.{item}" if name else str(item)
        if isinstance(each, Value) and not isinstance(each, Assignable):
            if not isinstance(held, MutableMapping | list):
                raise TypeError(
                    f"cannot keep {part}.{key} in a checkpoint: loading could not replace a tensor in a "
                    f"{type(held).__name__}; use a list, a dict or an nn.Parameter"
                )
            yield key, held, item
        else:
            yield from _plain_tensors(part, each, key)


def as_stateful(parts: Mapping[str, Part]) -> dict[str, Stateful]:
    """The checked parts."""
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"cannot make a checkpoint of a {type(parts).__name__}: name it, as in {{'model': model}}"
        )
    stateful: dict[str, Stateful] = {}
    for name, part in parts.items():
        is_reserved = name == RANDOM and part is not default_generator
        if is_reserved or not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"cannot name a part of a checkpoint {name!r}: choose another identifier")
        if isinstance(part, Generator):
            stateful[name] = RandomState(part)
        else:
            stateful[name] = part if isinstance(part, Stateful) else Weights(name, part)
    return stateful
