"""The state of a stream of random numbers."""

from __future__ import annotations

import operator
import os
from weakref import WeakSet

from shaped.core import claims
from shaped.core.cell import Cell
from shaped.core.conversion import constant
from shaped.core.device import Device
from shaped.core.dispatch import apply
from shaped.core.modes import example, untraced
from shaped.core.system import at_fork
from shaped.core.value import AnyTensor
from shaped.dtypes import u64
from shaped.ops.random_bits import KEY, STATE_STEP


def _seeded(seed: int) -> AnyTensor:
    if isinstance(seed, bool) or not hasattr(seed, "__index__"):
        raise TypeError(f"cannot seed a generator with {type(seed).__name__}: it needs an int")
    return apply(KEY, (constant(operator.index(seed) % 2**64, u64),))


class Generator:
    """A stream of random numbers, the same eagerly and under `jit`. Without a seed, the system gives one.

    In a forked process it goes on with a stream of its own, which follows from the seed.

    >>> first, second = sh.Generator(7), sh.Generator(7)
    >>> sh.normal((2,), generator=first).tolist() == sh.normal((2,), generator=second).tolist()
    True
    """

    def __init__(self, seed: int | None = None) -> None:
        self.state = Cell()
        self.state._start(_seeded(int.from_bytes(os.urandom(8)) if seed is None else seed), None)
        self._offset = Cell()
        self._offset._start(_seeded(0), None)
        # Like `_offset`, for the draws that are not dropout masks.
        self._own = Cell()
        self._own._start(constant(0, u64), None)
        self._forks = 0
        _generators.add(self)

    def seed(self, seed: int) -> None:
        """Start the stream that `seed` names."""
        self.state._assign(_seeded(seed))
        self._forks = 0

    def set_stream(self, stream: int) -> None:
        """Draw other dropout masks from the same state, as each replica of a model must. The default is 0."""
        self._offset._assign(_seeded(stream))

    def _part_ways(self, stream: int) -> None:
        """Draw other numbers of every kind from the same state. Stream 0 draws what it would have."""
        self._own._assign(_seeded(stream) ^ _seeded(0))

    def get_state(self) -> AnyTensor:
        """The place in the stream, as a rank-0 u64."""
        return self.state._snapshot()

    def set_state(self, state: AnyTensor) -> None:
        """Go on from a place that `get_state` gave."""
        self.state._assign(state)

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (0,), (self.get_state(), self._offset._snapshot(), self._own._snapshot())

    def __setstate__(self, state: tuple[AnyTensor, ...]) -> None:
        for held, value in zip((self.state, self._offset, self._own), state, strict=False):
            held._assign(value)


_generators: WeakSet[Generator] = WeakSet()

default_generator = Generator()

# The default generator as rank 0 draws from it. The two share their state.
shared_generator = Generator()
shared_generator.state = default_generator.state
_generators.remove(shared_generator)


def _count_fork() -> None:
    for generator in list(_generators):
        generator._forks += 1


def _leave_parent() -> None:
    with untraced():
        for generator in list(_generators):
            branch = apply(KEY, (generator.get_state(),)) + generator._forks * STATE_STEP % 2**64
            generator.set_state(apply(KEY, (branch,)))


at_fork(before=_count_fork, after_in_child=_leave_parent)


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
    with claims.writing([generator.state]):
        state = generator.get_state() + STATE_STEP
        generator.set_state(state)
    state ^= (generator._offset if mask else generator._own)._snapshot()
    return apply(KEY, (state if (own := example.get()) is None else state ^ own,)).to(device)
