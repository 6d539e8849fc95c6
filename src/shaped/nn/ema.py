"""An exponential moving average of a model's weights."""

import copy
from typing import Generic, TypeVar

from shaped.core.cell import assign_together
from shaped.core.modes import no_grad, untraced
from shaped.dtypes import accumulator
from shaped.nn.cells import AnyBuffer, AnyCell, Buffer, Write, current, refined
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

    _is_weights = True

    def __init__(self, model: M, decay: float = 0.999) -> None:
        require_fraction("EMA", "decay", decay)
        self.decay = decay
        self.module = copy.deepcopy(model)
        own = {id(each) for each in self.module._cells().values()}
        if shared := [name for name, each in model._cells().items() if id(each) in own]:
            raise ValueError(
                f"cannot average {type(model).__name__}: its copies share {shared[0]}; set that in __init__"
            )
        self.module.freeze().eval()
        self._model = model
        self._masters: dict[str, AnyBuffer] = {}
        self._averages()

    def _averages(self) -> list[tuple[AnyCell, AnyBuffer | None]]:
        """Each average and, in f16 or bf16, where a change of `1 - decay` would round to nothing, its f32 copy."""
        pairs: list[tuple[AnyCell, AnyBuffer | None]] = []
        for name, average in self.module.named_parameters():
            wide, master = accumulator(average.dtype), self._masters.get(name)
            if wide is average.dtype:
                master = None
            elif master is None or master.device is not average.device:
                with untraced():
                    kept = current(average if master is None else master)
                    master = self._masters[name] = Buffer(kept.to_dtype(wide).to(average.device))
            pairs.append((average, master))
        return pairs

    def update(self) -> None:
        """Move the averages towards the model. Call it after each step of the optimizer."""
        buffers = zip(self.module.buffers(), self._model.buffers(), strict=True)
        writes: list[Write] = [(own, current(theirs).to_dtype(own.dtype)) for own, theirs in buffers]
        with no_grad():
            for (average, master), parameter in zip(self._averages(), self._model.parameters(), strict=True):
                old = average if master is None else refined(average, master)
                new = old + (parameter.to_dtype(old.dtype) - old) * (1 - self.decay)
                writes.append((average, new.to_dtype(average.dtype)))
                if master is not None:
                    writes.append((master, new))
        assign_together(writes)

    def _cells(self) -> dict[str, AnyCell]:
        cells = {f"module.{name}": cell for name, cell in self.module._cells().items()}
        kept = {id(master) for _, master in self._averages()}
        return cells | {f"master.{name}": cell for name, cell in self._masters.items() if id(cell) in kept}
