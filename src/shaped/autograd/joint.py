"""One step of the autograd graph with several results, whose gradients it takes all at once."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from shaped.core.modes import recording
from shaped.core.value import AnyTensor, Record, wrap


class Joint:
    """The records of one step's results share one tuple of inputs, and each has its position as its parameter."""

    name: str

    def recorded(self, results: Sequence[AnyTensor], inputs: Sequence[AnyTensor]) -> list[AnyTensor]:
        """The results, of which the floats lead back to `inputs` if gradients are being recorded."""
        if not is_recorded(inputs):
            return list(results)
        held = tuple([each._snapshot() for each in inputs])
        return [
            wrap(x._data, x._signature, Record(self, held, (at,)))
            if x._signature.dtype.kind == "float"
            else x
            for at, x in enumerate(results)
        ]

    def pull_back_all(
        self, needed: Sequence[bool], grads: Mapping[int, AnyTensor], inputs: tuple[AnyTensor, ...]
    ) -> Sequence[AnyTensor | None]:
        """The gradient of each needed input, from those of the results that have one, by position."""
        raise NotImplementedError

    def pull_back(self, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("the walk gathers the gradients of all results first")


def is_recorded(inputs: Sequence[AnyTensor]) -> bool:
    return recording.get() and any(each._record is not None for each in inputs)
