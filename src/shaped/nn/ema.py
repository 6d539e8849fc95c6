"""An exponential moving average of a model's weights."""

import copy
from typing import Generic, TypeVar

from shaped.core.modes import no_grad
from shaped.dtypes import accumulator
from shaped.nn.cells import AnyCell, Buffer, Write, assign_together, current, refined
from shaped.nn.module import Module
from shaped.nn.state import Stateful
from shaped.shapes.requirements import require_fraction

M = TypeVar("M", bound=Module)


class EMA(Stateful, Generic[M]):
    """Keeps `module`, a frozen copy of `model` in eval mode whose parameters trail the model's.

    Each `update()` sets `average = decay * average + (1 - decay) * parameter`, and copies the buffers.

    >>> model = sh.nn.PReLU(init=1.0)
    >>> ema = EMA(model, decay=0.75)
    >>> model.weight.assign(sh.tensor([5.0]))
    >>> ema.update()
    >>> ema.module.weight.tolist()
    [2.0]
    """

    def __init__(self, model: M, decay: float = 0.999) -> None:
        require_fraction("EMA", "decay", decay)
        self.decay = decay
        self.module = copy.deepcopy(model).freeze().eval()
        self._model = model
        # In f16 or bf16, a change of `1 - decay` would round to nothing.
        self._masters = {
            name: Buffer(current(average).to_dtype(accumulator(average.dtype)))
            for name, average in self.module.named_parameters()
            if accumulator(average.dtype) is not average.dtype
        }

    def update(self) -> None:
        """Move the averages towards the model. Call it after each step of the optimizer."""
        writes: list[Write] = list(
            zip(self.module.buffers(), map(current, self._model.buffers()), strict=True)
        )
        pairs = zip(self.module.named_parameters(), self._model.parameters(), strict=True)
        with no_grad():
            for (name, average), parameter in pairs:
                master = self._masters.get(name)
                old = average if master is None else refined(average, master)
                new = old + (parameter.to_dtype(old.dtype) - old) * (1 - self.decay)
                writes.append((average, new.to_dtype(average.dtype)))
                if master is not None:
                    writes.append((master, new))
        assign_together(writes)

    def _cells(self) -> dict[str, AnyCell]:
        cells = {f"module.{name}": cell for name, cell in self.module._cells().items()}
        return cells | {f"master.{name}": cell for name, cell in self._masters.items()}
