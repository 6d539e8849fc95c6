"""Links object files into this process. Each stays for as long as something refers to its engine."""

import ctypes
import re
from typing import TypeAlias
from weakref import WeakValueDictionary

import llvmlite.binding as llvm

from shaped.compiler.cpu.machine import host, target_machine
from shaped.errors import DeviceError

Engine: TypeAlias = llvm.ExecutionEngine

_linked: WeakValueDictionary[bytes, Engine] = WeakValueDictionary()


def link(code: bytes) -> Engine:
    engine = _linked.get(code)
    if engine is None:
        # An engine that had compiled the module itself would keep ten times the memory.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host()))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        if not ctypes.c_void_p.from_address(engine.get_global_value_address("canary")).value:
            raise DeviceError(
                f"cannot load code for this processor: it calls {_missing(code, engine)}, which this process lacks"
            )
        _linked[code] = engine
    return engine


def _missing(code: bytes, engine: Engine) -> str:
    """From the names in the object file. LLVM itself adds calls for what a processor has no instruction for."""
    names = {each.decode() for each in re.findall(rb"(?<=\0)[A-Za-z_]\w{3,}(?=\0)", code)}
    own = re.compile(r"(sub)?routine\d+|canary")
    lacking = [
        x
        for x in names
        if not (own.fullmatch(x) or llvm.address_of_symbol(x) or engine.get_function_address(x))
    ]
    return " or ".join(sorted(lacking)) or "a function"


def provide(library: ctypes.CDLL, *names: str) -> None:
    """Let generated code call these functions of a library."""
    for name in names:
        llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)


provide(ctypes.pythonapi, "Py_IncRef")
