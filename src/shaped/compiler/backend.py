"""What the compiler needs of a device. Everything before this last step is the same for all of them."""

from typing import Protocol

from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Nest


class Backend(Protocol):
    """A module under `shaped.compiler` with the name of its device, such as `cpu.backend`."""

    def product_layout(self, nest: Nest, reduced: int) -> int | None:
        """The kept loop to store innermost, for a product of two loads; None to treat it as a plain sum."""

    def scans(self) -> bool:
        """Whether its kernels can store the running result of a reduction."""

    def multiplies_pairs(self) -> bool:
        """Whether a product of bf16 is faster on pairs of them than on f32."""

    def multiplies_halves(self) -> bool:
        """Whether a product takes f16 and bf16 operands as they are, and sums in f32."""

    def accepts(self, merged: LoopKernel, first: LoopKernel) -> bool:
        """Whether `first` is still fast with more steps merged into it."""

    def split_count(self, kernel: LoopKernel) -> int:
        """Into about how many partial results to split a reduction."""
