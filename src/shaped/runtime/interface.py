"""What `jit` needs of a device to run a graph there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from shaped.compiler.artifact import Source
from shaped.core.device import Array, Device
from shaped.core.signature import Signature
from shaped.core.size_scope import SizeScope
from shaped.graph.nodes import Graph

if TYPE_CHECKING:
    from shaped.compiler.ir.kernels import Action

# 1 if a kernel found that its eager op would raise, and then no state has changed. Otherwise 0; or a tuple that starts
# with the arrays that were passed, where an eager kernel's own result may have taken the place of an output.
Outcome: TypeAlias = int | tuple[Array, ...]
# Runs with the arrays of a call's inputs, then outputs. With dynamic sizes, the call's `Layout` comes before them.
Launch: TypeAlias = Callable[..., Outcome]


class Timing(NamedTuple):
    """Actions that run as one, and the seconds that they take."""

    actions: Sequence[Action]
    seconds: float


class Layout(NamedTuple):
    """All that depends on the values of a graph's dynamic sizes, which are `inputs`."""

    inputs: Sequence[int]
    table: Array
    scratch_bytes: int
    output_strides: Sequence[tuple[int, ...]]


class Executable(Protocol):
    """A compiled graph, which is bound to no memory."""

    def layout(self, inputs: Sequence[int]) -> Layout | str:
        """For these values of the inputs of the graph's scope; or else the guard that they fail, in words."""

    @property
    def packs(self) -> Mapping[int, Mapping[str, int]]:
        """The copies that `bind` keeps of its arrays, which must then never be updated in place.

        For an array's position, it has the size of the copy in each layout.
        """

    @property
    def actions(self) -> Sequence[Action]: ...

    def bind(self, arrays: Sequence[Array]) -> Launch:
        """Fix the arrays of the graph's state and constants. The caller keeps them alive."""

    def profile(self, layout: Layout, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        """Run several times, and time the parts."""


class Runtime(Protocol):
    """The module `device` in the package with the device's name."""

    # Whether subgraphs run as native loops and branches.
    HAS_LOOPS: bool
    # Whether its code takes sizes at run time. If not, it is only given graphs with constant ones.
    HAS_DYNAMIC_SIZES: bool

    def build(self, graph: Graph, sources: Sequence[Source], scope: SizeScope) -> Executable: ...

    def allocator(self, signature: Signature, strides: tuple[int, ...]) -> Callable[[], Array]:
        """A function that makes uninitialised dense arrays; `strides` count elements."""

    def is_ready(self, array: Array, private: bool) -> bool:
        """Whether a cell's array is laid out as `allocator` would, row-major.

        If `private`, also whether no other array shares its memory.
        """


def runtime_of(device: Device) -> Runtime:
    runtime: Runtime = import_module(f"shaped.runtime.{device.name.partition(':')[0]}.device")
    return runtime
