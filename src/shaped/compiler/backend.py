"""What the compiler needs of a device. Everything before this last step is the same for all of them."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Sizes
from shaped.core.device import Array, Device
from shaped.core.signature import Signature

# Runs with the arrays of a call's inputs, then outputs. It gives True, and changes no state, if a kernel
# found that its eager op would raise.
Launch = Callable[[tuple[Array, ...]], bool]


class Timing(NamedTuple):
    """Actions that run as one, and the seconds that they take."""

    actions: Sequence[Action]
    seconds: float


class Executable(Protocol):
    """A compiled list of actions."""

    @property
    def scratch_bytes(self) -> int:
        """The memory that all temporaries share."""

    def bind(self, arrays: Sequence[Array]) -> Launch:
        """Fix the arrays of the constant and state buffers. The caller keeps them alive."""

    def profile(self, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        """Run several times, and time the parts."""


class Backend(Protocol):
    """A module under `shaped.compiler` with the name of its device, such as `cpu.backend`."""

    def product_layout(self, nest: Nest, reduced: int) -> int | None:
        """The kept loop to store innermost, for a product of two loads; None to treat it as a plain sum."""

    def scans(self) -> bool:
        """Whether its kernels can store the running result of a reduction."""

    def multiplies_pairs(self) -> bool:
        """Whether a product of bf16 is faster on pairs of them than on f32."""

    def accepts(self, merged: LoopKernel, first: LoopKernel) -> bool:
        """Whether `first` is still fast with more steps merged into it."""

    def split_count(self, kernel: LoopKernel) -> int:
        """Into about how many partial results to split a reduction."""

    def build(
        self, actions: Sequence[Action], passed: Sequence[Allocation], bound: Sequence[Allocation]
    ) -> Executable:
        """Compile. `passed` buffers come with each call, and `bound` ones go to `Executable.bind`."""

    def allocator(self, signature: Signature, strides: Sizes) -> Callable[[], Array]:
        """A function that makes uninitialised dense arrays; `strides` count elements."""

    def is_ready(self, array: Array, private: bool) -> bool:
        """Whether a cell's array is laid out as `allocator` would, row-major.

        If `private`, also whether no other array shares its memory.
        """


def backend_of(device: Device) -> Backend:
    backend: Backend = import_module(f"shaped.compiler.{device.name.partition(':')[0]}.backend")
    return backend
