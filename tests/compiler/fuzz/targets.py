"""Generates code for a processor that is not here. Use it in a process of its own, which it spoils."""

import sys
from contextlib import suppress
from unittest.mock import patch

import llvmlite.binding as llvm

import shaped as sh
from shaped.compiler.cpu import assembly as assembling
from shaped.compiler.cpu import engine, machine
from shaped.compiler.cpu.machine import Machine
from shaped.runtime.cpu.scheduler import runtime_module
from tests.compiler.fuzz.running import Run
from tests.compiler.fuzz.steps import generate

__all__ = ["Machine", "assembly"]


class _Generated(BaseException):
    """Stops a call before it runs anything."""


def assembly(target, seeds):
    """The thread pool and the random programs of these seeds."""
    programs = [generate(seed) for seed in seeds]
    modules = [runtime_module(target.is_x86, 24, 16)]

    def keep(routines):
        modules.append(engine.module_of(dict.fromkeys(routines), target))
        raise _Generated

    host = machine.host
    for module in list(sys.modules.values()):
        if (
            module.__name__.startswith("shaped.")
            and vars(module).get("host") is host
            and module not in (engine, machine)
            and not module.__name__.startswith("shaped.runtime")
        ):
            module.host = lambda: target
    with patch.object(assembling, "compile_routines", keep):
        for program in programs:
            with suppress(_Generated):
                Run(program, sh.jit)()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    compiler = machine.target_machine(target)
    return "\n".join(compiler.emit_assembly(llvm.parse_assembly(str(each))) for each in modules)
