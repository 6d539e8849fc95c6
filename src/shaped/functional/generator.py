"""The state of a stream of random numbers."""

from __future__ import annotations

import operator
import os

from shaped.core import cell
from shaped.core.cell import Cell
from shaped.core.conversion import constant
from shaped.core.device import Device
from shaped.core.dispatch import apply
from shaped.core.value import AnyTensor
from shaped.dtypes import u64
from shaped.ops.random_bits import KEY, STATE_STEP


def _seeded(seed: int) -> AnyTensor:
    if isinstance(seed, bool) or not hasattr(seed, "__index__"):
        raise TypeError(f"cannot seed a generator with {type(seed).__name__}: it needs an int")
    return apply(KEY, (constant(operator.index(seed) % 2**64, u64),))


class Generator:
    """A stream of random numbers, the same eagerly and under `jit`. Without a seed, the system gives one.

    >>> first, second = sh.Generator(7), sh.Generator(7)
    >>> sh.normal((2,), generator=first).tolist() == sh.normal((2,), generator=second).tolist()
    True
    """

    def __init__(self, seed: int | None = None) -> None:
        self.state = Cell()
        self.state._start(_seeded(int.from_bytes(os.urandom(8)) if seed is None else seed), None)
        self._offset = Cell()
        self._offset._start(_seeded(0), None)

    def seed(self, seed: int) -> None:
        """Start the stream that `seed` names."""
        self.state._assign(_seeded(seed))

    def set_stream(self, stream: int) -> None:
        """Draw other dropout masks from the same state, as each replica of a model must. The default is 0."""
        self._offset._assign(_seeded(stream))

    def get_state(self) -> AnyTensor:
        """The place in the stream, as a rank-0 u64."""
        return self.state._snapshot()

    def set_state(self, state: AnyTensor) -> None:
        """Go on from a place that `get_state` gave."""
        self.state._assign(state)

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (0,), (self.get_state(), self._offset._snapshot())

    def __setstate__(self, state: tuple[AnyTensor, AnyTensor]) -> None:
        self.set_state(state[0])
        self._offset._assign(state[1])


default_generator = Generator()


def seed(seed: int) -> None:
    """Seed the default generator, which initialises layers and drives dropout.

    >>> sh.seed(0); first = sh.uniform(()).item()
    >>> sh.seed(0); first == sh.uniform(()).item()
    True
    """
    default_generator.seed(seed)


def next_key(generator: Generator | None, device: Device, mask: bool = False) -> AnyTensor:
    """Advance a generator, or the default one, and give the key of one draw, or of one dropout mask."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"cannot draw from {type(generator).__name__}: it needs a shaped.Generator")
    with cell.lock:
        state = generator.get_state() + STATE_STEP
        generator.set_state(state)
    return apply(KEY, (state ^ generator._offset._snapshot() if mask else state,)).to(device)
