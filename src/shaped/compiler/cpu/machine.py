"""The processor that code is generated for."""

import os
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

from shaped.compiler.cpu.costs import NARROW_VECTORS, NEON, WIDE_VECTORS, Costs
from shaped.core import system

# Assumed where the system does not tell.
USUAL_CACHE_BYTES = 512 << 10


@dataclass(frozen=True)
class Machine:
    """`features` is in LLVM's spelling, such as "+avx2,-avx512f"; `cache_bytes` is one core's L2."""

    triple: str
    name: str
    features: str
    cache_bytes: int = USUAL_CACHE_BYTES
    tuned: Costs | None = None

    @cached_property
    def costs(self) -> Costs:
        """The `tuned` constants, or else those fitted for vectors of this kind."""
        for_x86 = WIDE_VECTORS if self.vector_bytes == 64 else NARROW_VECTORS
        return self.tuned or (for_x86 if self.is_x86 else NEON)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @cached_property
    def vector_bytes(self) -> int:
        offered = self.features.split(",")
        return 64 if "+avx512f" in offered else 32 if "+avx" in offered else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32


# Another processor, while code is exported for it.
target: ContextVar[Machine | None] = ContextVar("target", default=None)


def host() -> Machine:
    """The processor that is to run the code."""
    return target.get() or _detected()


@cache
def _detected() -> Machine:
    """This processor, less the features that `SHAPED_DISABLE_FEATURES` lists by prefix, such as "avx512"."""
    disabled = tuple(filter(None, os.environ.get("SHAPED_DISABLE_FEATURES", "").split(",")))
    features = llvm.get_host_cpu_features()
    for name in features:
        features[name] = features[name] and not name.startswith(disabled)
    if not features.get("avx", True):  # Its instructions are encoded as AVX's are.
        features["f16c"] = False
    cache = system.cache_bytes() or USUAL_CACHE_BYTES
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), cache)


def target_machine(machine: Machine) -> llvm.TargetMachine:
    # LLVM's other targets would take 10 MB more.
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.name, machine.features, opt=2, jit=True
    )
