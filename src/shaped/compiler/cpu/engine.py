"""Compiles routines with LLVM. Equal routines share their code for as long as an artifact uses it."""

from collections.abc import Iterable
from functools import cache
from typing import Protocol
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from shaped.compiler.artifact import Symbol
from shaped.compiler.codegen.builder import BIT, I64, POINTER, SIZES, Function, IRModule, IRValue
from shaped.compiler.cpu.machine import Machine, host, target_machine

# Lines of IR that LLVM compiles in about half a second.
LONGEST_UNINTERRUPTED = 6000
# If one symbol is missing, LLVM links none and says nothing. This pointer then stays null.
_CANARY = "@canary = constant ptr @Py_IncRef\ndeclare void @Py_IncRef(ptr)"


class Routine(Protocol):
    """A hashable description of a native function `(addresses, begin, end, sizes) -> fault`.

    It does units `begin` to `end` of its `grid`, which are independent. `addresses` points to one address
    for each of its accesses.
    """

    @property
    def grid(self) -> int: ...

    @property
    def accesses(self) -> int: ...

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        """Write the function's body, and give its fault bit."""


_compiled: WeakValueDictionary[Routine, Symbol] = WeakValueDictionary()


def compile_routines(routines: Iterable[Routine]) -> dict[Routine, Symbol]:
    found = {routine: _compiled.get(routine) for routine in routines}
    missing = [routine for routine, symbol in found.items() if symbol is None]
    if missing:
        code = _interruptibly(module_of(missing, host()))
        for number, routine in enumerate(missing):
            found[routine] = _compiled[routine] = Symbol(code, f"routine{number}")
    return {routine: symbol for routine, symbol in found.items() if symbol}


def module_of(routines: Iterable[Routine], machine: Machine) -> IRModule:
    module = IRModule(machine.features)
    for number, routine in enumerate(routines):
        code = module.function(f"routine{number}", I64, [POINTER, I64, I64])
        table, begin, end = code.parameters
        code.parameters.append(SIZES)
        addresses = [code.load(POINTER, code.offset(table, "ptr", each)) for each in range(routine.accesses)]
        fault = routine.emit(code, addresses, begin, end)
        assert fault.type == BIT
        code.finish(code.convert("zext", fault, I64))
    return module


def object_code(module: IRModule) -> bytes:
    """For this processor. No optimisation pass runs: the generators emit what they mean."""
    with llvm.create_context() as context, llvm.parse_assembly(f"{module}\n{_CANARY}", context) as parsed:
        return _compiler(host()).emit_object(parsed)


def _interruptibly(module: IRModule) -> bytes:
    """LLVM cannot be interrupted, but waiting for it can."""
    if sum(len(function.lines) for function in module.functions) < LONGEST_UNINTERRUPTED:
        return object_code(module)
    # Importing this takes 4 ms, which a small first call would feel.
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(1)
    compiling = executor.submit(object_code, module)
    executor.shutdown(wait=False)
    return compiling.result()


_compiler = cache(target_machine)
