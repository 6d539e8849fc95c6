"""State dicts: named tensors out of an object, and strictly back in."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from shaped.core import claims
from shaped.core.cell import assign_together, finish
from shaped.core.mapped import evict
from shaped.core.value import AnyTensor, Value
from shaped.errors import StateError
from shaped.nn.cells import AnyCell, AnyParameter, converted, current
from shaped.nn.unloaded import absence, unloaded


class Stateful:
    """Something that a checkpoint can hold: a module, an optimizer, a schedule or batches."""

    # Weights are also loaded for their own sake. Loading anything else means that a run is resumed.
    _is_weights: ClassVar[bool] = False

    def _cells(self) -> dict[str, AnyCell]:
        """The cells to save. A tied cell appears under each of its names."""
        return {}

    def _parameter_names(self) -> dict[str, AnyParameter]:
        """The parameters of others that it keeps state for, by the names in its keys."""
        return {}

    def _adopted(self, state: Mapping[str, AnyTensor], known: Mapping[str, object]) -> dict[str, AnyTensor]:
        """A stored state under this object's keys. `known` has the parameter behind some of the stored names."""
        return dict(state)

    def _expected(self) -> dict[str, AnyTensor]:
        """A tensor of the right type for each key."""
        return self.state_dict()

    def state_dict(self) -> dict[str, AnyTensor]:
        """The present state by name. Further training does not change it."""
        with claims.reading():
            return {
                name: unloaded(held._signature, held, name) if absence(held) else current(held)
                for name, held in self._cells().items()
            }

    def load_state_dict(self, state: Mapping[str, AnyTensor]) -> None:
        """Take all of `state`, or none of it and raise a `StateError` that lists every key at fault.

        Floats are converted to the dtype they replace, which must have the range for them. A tied weight
        needs only one of its names.

        >>> sh.nn.Linear(2, 3).load_state_dict({"weight": sh.zeros((2, 3)), "scale": sh.ones((3,))})
        Traceback (most recent call last):
        shaped.errors.StateError: cannot load the state of Linear:
          weight has shape (2, 3), not (3, 2)
          bias is missing
          scale is unexpected
        """
        self._load(state, keep_dtype=False)

    def _load(self, state: Mapping[str, AnyTensor], keep_dtype: bool) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(
                f"cannot load a state from {type(state).__name__}: pass a dict of tensors, "
                "such as other.state_dict() or io.load_safetensors(path)"
            )
        matched, faults = self._match(self._adopted(state, {}), keep_dtype)
        if faults:
            raise StateError(f"cannot load the state of {type(self).__name__}", faults)
        if not keep_dtype:
            return self._restore(matched)
        cells = self._cells()

        def convert() -> None:
            for name, value in matched.items():
                cells[name]._convert(value)

        finish(convert, cells.values())

    def _match(
        self, state: Mapping[str, AnyTensor], keep_dtype: bool = False
    ) -> tuple[dict[str, AnyTensor], list[str]]:
        """The values that `_restore` needs, and what is wrong with `state`. It changes nothing."""
        expected, cells = self._expected(), self._cells()
        aliases: dict[object, list[str]] = {}
        for name in expected:
            aliases.setdefault(id(cells[name]) if name in cells else name, []).append(name)
        matched: dict[str, AnyTensor] = {}
        faults: list[str] = []
        for names in aliases.values():
            held = expected[names[0]]
            given = [name for name in names if name in state]
            if not given:
                faults.append(f"{' or '.join(names)} is missing")
            elif misfits := [f"{name} {why}" for name in given if (why := _misfit(state[name], held))]:
                faults += misfits
            else:
                first, *others = [name for name in given if not absence(state[name])] or given[:1]
                faults += [
                    f"{name} differs from {first}, to which it is tied"
                    for name in others
                    if state[name]._data is not state[first]._data
                    and not np.array_equal(state[name].numpy(), state[first].numpy(), equal_nan=True)
                ]
                dtype = cells[first]._dtype_in(state[first].dtype) if keep_dtype else held.dtype
                value = converted(state[first], dtype, held.device)
                if why := overflow(state[first], value):
                    faults.append(f"{first} {why}")
                # In C order, as a checkpoint would restore it: the layout decides how a product rounds.
                matched[first] = value if absence(value) else value.flatten().reshape_like(held.shape)
                for name in given:
                    evict(state[name]._data)
        return matched, faults + [f"{name} is unexpected" for name in state if name not in expected]

    def _restore(self, matched: Mapping[str, AnyTensor]) -> None:
        cells = self._cells()
        assign_together([(cells[name], value) for name, value in matched.items()])


def overflow(before: AnyTensor, after: AnyTensor) -> str | None:
    """What is wrong, if converting a tensor has made a finite element infinite."""
    if absence(after) or after.dtype is before.dtype or after.dtype.bits > before.dtype.bits:
        return None
    infinite = np.isinf(after.numpy())
    lost = before.numpy()[infinite].astype(np.float64)
    lost = lost[np.isfinite(lost)]
    return (
        f"holds {lost[np.abs(lost).argmax()]:g}, which is too large for {after.dtype}" if lost.size else None
    )


def _misfit(given: AnyTensor, held: AnyTensor) -> str | None:
    if not isinstance(given, Value):
        return f"is {type(given).__module__}.{type(given).__name__}: convert it with shaped.tensor"
    if given.shape != held.shape:
        return f"has shape {given.shape}, not {held.shape}"
    if given.dtype is not held.dtype and not given.dtype.kind == held.dtype.kind == "float":
        return f"has dtype {given.dtype}, not {held.dtype}"
    return None
