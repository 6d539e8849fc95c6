"""Small eager work as a sequence of kernels, which becomes a table of NumPy's loops once it has run often."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shaped.core.device import Array
from shaped.core.native import tabulator
from shaped.core.op import Kernel

# Making a table takes about as long as this many runs save.
TABULATED_AFTER = 256
# And loading LLVM, as long as tables would save on this many kernels.
LOADS_AFTER = 100_000

_kernels_run = 0


class Call(NamedTuple):
    """A kernel, a function from an array library to the same kernel, and the slots of its operands."""

    kernel: Kernel
    bind: Callable[[Any], Kernel]
    operands: Sequence[int]


class Script:
    """Its slots hold the arguments, the constants, and then the result of each call.

    `counted` is `run`, and in the end passes `on_change` a kernel to use in its place, which gives the same bits.
    """

    def __init__(
        self,
        constants: Sequence[Array],
        calls: Sequence[Call],
        results: Sequence[int],
        on_change: Callable[[Kernel], object],
        run: Kernel | None = None,
    ) -> None:
        self.constants, self.calls, self.results, self._on_change = constants, calls, results, on_change
        self._left = TABULATED_AFTER
        self.run: Kernel = run or self._in_turn

    def _in_turn(self, *arrays: Array) -> Array:
        """The only result, or a list of several."""
        slots = [*arrays, *self.constants]
        for kernel, _, operands in self.calls:
            if len(operands) == 1:
                slots.append(kernel(slots[operands[0]]))
            elif len(operands) == 2:
                slots.append(kernel(slots[operands[0]], slots[operands[1]]))
            else:
                slots.append(kernel(*[slots[number] for number in operands]))
        return slots[self.results[0]] if len(self.results) == 1 else [slots[x] for x in self.results]

    def counted(self, *arrays: Array) -> Array:
        global _kernels_run
        result = self.run(*arrays)
        self._left -= 1
        if self._left <= 0:
            self._left = TABULATED_AFTER
            _kernels_run += TABULATED_AFTER * len(self.calls)
            if _kernels_run >= LOADS_AFTER or "llvmlite.binding" in sys.modules:
                self._on_change(self.run)
                # A small op needs no native code, so it must not fail for want of that.
                with suppress(Exception):
                    self._on_change(tabulator()(self, arrays))
        return result
