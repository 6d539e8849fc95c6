from collections.abc import Sequence

from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.stages import Stage, stages_of
from shaped.compiler.ir.kernels import Action, HostCall


def plan_stages(actions: Sequence[Action], machine: Machine, threads: int) -> list[Stage | HostCall]:
    return [x for a in actions for x in ([a] if isinstance(a, HostCall) else stages_of(a, machine, threads))]
