"""The GPU's side of `shaped.compiler.backend.Backend`."""

import math

from shaped.compiler.cuda.gemm import roles_of
from shaped.compiler.cuda.grids import ENOUGH_THREADS, team_of
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Nest

# A second launch takes about as long as one thread does over this many terms.
TERMS_PER_LAUNCH = 64


def product_layout(nest: Nest, reduced: int) -> int | None:
    roles = roles_of(LoopKernel(nest, reduced))
    return roles.columns[-1] if roles else None


def scans() -> bool:
    return False


def multiplies_pairs() -> bool:
    return False


def multiplies_halves() -> bool:
    return True


def accepts(merged: LoopKernel, first: LoopKernel) -> bool:
    """Every merge saves a launch. What is merged into a product runs as one kernel after cuBLAS."""
    return True


def split_count(kernel: LoopKernel) -> int:
    """A team is at most one block, so a few long reductions would leave most of the card idle."""
    if roles_of(kernel):
        return 1
    threads = math.prod(kernel.nest.extents[: kernel.kept]) * team_of(kernel)[0]
    terms = kernel.nest.size // threads
    return min(ENOUGH_THREADS // threads, terms // 8) if terms > TERMS_PER_LAUNCH else 1
