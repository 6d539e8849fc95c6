"""Compiles routines with LLVM. Equal routines share their code for as long as a program uses it."""

import ctypes
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Protocol, TypeAlias
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from shaped.compiler.codegen.builder import BIT, I64, POINTER, Function, IRModule, IRValue
from shaped.compiler.cpu.machine import Machine, host
from shaped.errors import DeviceError

Engine: TypeAlias = llvm.ExecutionEngine

# Lines of IR that LLVM compiles in about half a second.
LONGEST_UNINTERRUPTED = 6000
# If one symbol is missing, LLVM links none and says nothing. This pointer then stays null.
_CANARY = "@canary = constant ptr @Py_IncRef\ndeclare void @Py_IncRef(ptr)"


class Routine(Protocol):
    """A hashable description of a native function `(addresses, begin, end) -> fault`.

    It does units `begin` to `end` of its `grid`, which are independent. `addresses` points to one address
    for each of its accesses.
    """

    @property
    def grid(self) -> int: ...

    @property
    def accesses(self) -> int: ...

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        """Write the function's body, and give its fault bit."""


@dataclass(eq=False)
class Native:
    """Machine code, which lives as long as its engine does."""

    address: int
    engine: Engine


_compiled: WeakValueDictionary[Routine, Native] = WeakValueDictionary()


def compile_routines(routines: Iterable[Routine]) -> dict[Routine, Native]:
    found = {routine: _compiled.get(routine) for routine in routines}
    missing = [routine for routine, native in found.items() if native is None]
    if missing:
        engine = _load_interruptibly(module_of(missing, host()))
        for number, routine in enumerate(missing):
            found[routine] = _compiled[routine] = Native(
                engine.get_function_address(f"routine{number}"), engine
            )
    return {routine: native for routine, native in found.items() if native}


def module_of(routines: Iterable[Routine], machine: Machine) -> IRModule:
    module = IRModule(machine.features)
    for number, routine in enumerate(routines):
        code = module.function(f"routine{number}", I64, [POINTER, I64, I64])
        table, begin, end = code.parameters
        addresses = [code.load(POINTER, code.offset(table, "ptr", each)) for each in range(routine.accesses)]
        fault = routine.emit(code, addresses, begin, end)
        assert fault.type == BIT
        code.finish(code.convert("zext", fault, I64))
    return module


def load(module: IRModule) -> Engine:
    """The module as code in this process. No optimisation pass runs: the generators emit what they mean."""
    source = f"{module}\n{_CANARY}"
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as parsed:
        code = _compiler(host()).emit_object(parsed)
    # An engine that had compiled the module itself would keep ten times the memory.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not ctypes.c_void_p.from_address(engine.get_global_value_address("canary")).value:
        raise DeviceError(
            f"cannot load code for this processor: it calls {_missing(source)}, which this process lacks"
        )
    return engine


def _missing(source: str) -> str:
    """LLVM itself adds calls for what a processor has no instruction for, so only the assembly lists them all."""
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as parsed:
        lines = _compiler(host()).emit_assembly(parsed).splitlines()
    defined = {line.partition(":")[0] for line in lines}
    named = re.findall(r"(?:\$|call\w*\s+|\bbl\s+|#:abs_g0\w*:)([A-Za-z_]\w*)", "\n".join(lines))
    found = ", ".join(sorted(x for x in set(named) - defined if not llvm.address_of_symbol(x)))
    return found or "a function"


def provide(library: ctypes.CDLL, *names: str) -> None:
    """Let generated code call these functions of a library."""
    for name in names:
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)


def _load_interruptibly(module: IRModule) -> Engine:
    """LLVM cannot be interrupted, but waiting for it can."""
    if sum(len(function.lines) for function in module.functions) < LONGEST_UNINTERRUPTED:
        return load(module)
    # Importing this takes 4 ms, which a small first call would feel.
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1)
    loading = executor.submit(load, module)
    executor.shutdown(wait=False)
    return loading.result()


def target_machine(machine: Machine) -> llvm.TargetMachine:
    # LLVM's other targets would take 10 MB more.
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.name, machine.features, opt=2, jit=True)


_compiler = cache(target_machine)
provide(ctypes.pythonapi, "Py_IncRef")
