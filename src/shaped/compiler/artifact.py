"""What the compiler gives for the CPU. It is plain data, with no address in it, and so can be kept on disk.

Code finds its memory through *slots*: the inputs, the outputs, the arena, the state and constants, the packed
constants, a slot that is 0, and then windows onto one step of a loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

# A stage is `[words, tasks, threads, *calls]`, and each call
# `[routine, step, length, grid, its first task, its number of tasks, count, *addresses]`,
# with four words to an address: a slot, an offset, and the distances for each task and for each thread.
# With 0 threads it is a loop: `[words, turns, 0, flag's slot or -1, its offset, its value, count, *windows, *stages]`,
# with four words to a window: its slot, the slot and offset that it starts at, and its distance for each turn.
CALL_HEADER = LOOP_HEADER = 7
MOST_ADDRESSES = 256
# Arrays and temporaries start on a cache line, so that no vector straddles two.
ALIGNMENT = 64
# A constant of this many bytes is kept in one packed layout at most.
LARGE_WEIGHT = 256 << 10

# "input" is given with each call, "constant" seldom changes between calls, and "state" is a cell that the
# program updates in place. Each thread has its own copy of "scratch".
Role: TypeAlias = Literal["input", "constant", "state", "output", "temporary", "scratch"]
# A number; or in a tuple, the position of a dynamic one among the results of the artifact's `formulas`.
Extent: TypeAlias = int | tuple[int]


class Source(NamedTuple):
    """How one of a graph's sources lies in memory. Strides count elements, and None is row-major."""

    role: Role
    strides: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Symbol:
    """A function in an object file."""

    code: bytes
    name: str


class Strided(NamedTuple):
    """An array in a slot. The offset is in bytes, and the strides in elements."""

    slot: int
    offset: Extent
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]


class Part(NamedTuple):
    """Words `start` to `end` of the table, or else the eager kernel of the graph's node with this number."""

    start: int
    end: int
    node: int = -1
    inputs: tuple[Strided, ...] = ()
    outputs: tuple[Strided, ...] = ()


class Packing(NamedTuple):
    """A stage that copies the constant in a slot to `size` bytes in another layout. Equal layouts are shared."""

    part: Part
    slot: int
    layout: str
    size: int


def is_packed_twice(size: int, copies: Sequence[int]) -> bool:
    """Whether copies of these sizes repeat a large constant of `size` bytes. Those of its parts do not.

    Nor do much larger ones, such as Winograd's transforms, which would take too long to make in each call.
    """
    return size >= LARGE_WEIGHT and sum(each for each in copies if each <= 1.5 * size) > 1.5 * size


class Artifact(NamedTuple):
    """`routines` pairs each position in `table` that is to hold a function's address with that function."""

    table: tuple[int, ...]
    routines: tuple[tuple[int, Symbol], ...]
    parts: tuple[Part, ...]
    packings: tuple[Packing, ...]
    output_strides: tuple[tuple[Extent, ...], ...]
    windows: int
    scratch_bytes: Extent
    # How many threads its stages are cut for, or 1 if none is shared.
    threads: int
    # Whether it ends so soon that other threads need not run meanwhile.
    is_brief: bool
    # For a graph with dynamic sizes: the source of its `Formulas`, and what it means that each guard fails.
    # Routines read the results, which go before the table. Those at `patch_sources` also go to `patches` in it.
    formulas: str = ""
    size_count: int = 0
    causes: tuple[str, ...] = ()
    patches: tuple[int, ...] = ()
    patch_sources: tuple[int, ...] = ()
