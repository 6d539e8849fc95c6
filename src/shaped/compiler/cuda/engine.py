"""Loads grids onto the GPU. Equal grids share their code for as long as a program uses it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from shaped.compiler.cuda import ptx
from shaped.compiler.cuda.device import cupy
from shaped.compiler.cuda.grids import Grid, module_of


@dataclass(eq=False)
class Loaded:
    """CuPy's `function` keeps its module on the GPU."""

    function: Any
    blocks: int
    threads: int

    def launch(self, addresses: Sequence[int]) -> None:
        self.function((self.blocks,), (self.threads,), tuple(map(np.uint64, addresses)))


_loaded: WeakValueDictionary[Grid, Loaded] = WeakValueDictionary()


def load_grids(grids: Iterable[Grid]) -> dict[Grid, Loaded]:
    found = {grid: _loaded.get(grid) for grid in grids}
    missing = [grid for grid, loaded in found.items() if loaded is None]
    if missing:
        module = cupy().cuda.Module()
        module.load(ptx.assemble(str(module_of(missing))).encode())
        for position, grid in enumerate(missing):
            function = module.get_function(f"kernel{position}")
            found[grid] = _loaded[grid] = Loaded(function, grid.blocks, grid.threads)
    return {grid: loaded for grid, loaded in found.items() if loaded}
