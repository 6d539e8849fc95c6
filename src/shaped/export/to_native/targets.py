"""The processors that an object file can be made for, and LLVM's work on it."""

import llvmlite.binding as llvm

from shaped.compiler.codegen.builder import IRModule
from shaped.compiler.cpu.machine import Machine, host

_V2 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"
_V3 = f"{_V2},+avx,+avx2,+fma,+f16c,+bmi,+bmi2"
# The architecture, LLVM's name for the processor, and the features that the generators ask about.
_TARGETS = {
    "x86-64": ("x86_64", "x86-64", "-f16c"),
    "x86-64-v2": ("x86_64", "x86-64-v2", f"{_V2},-f16c"),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", f"{_V3},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"),
    "aarch64": ("aarch64", "generic", "+neon"),
}


def machine_for(cpu: str) -> Machine:
    """A processor, under this operating system."""
    if cpu == "native":
        return host()
    if cpu not in _TARGETS:
        raise ValueError(f"cannot export for the cpu {cpu!r}: choose among native, {', '.join(_TARGETS)}")
    architecture, name, features = _TARGETS[cpu]
    return Machine(f"{architecture}-{host().triple.partition('-')[2]}", name, features)


def object_file(module: IRModule, machine: Machine, public: list[str]) -> bytes:
    """Position-independent code that shows a linker only these functions."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    compiler = llvm.Target.from_triple(machine.triple).create_target_machine(
        machine.name, machine.features, opt=2, reloc="pic", codemodel="small"
    )
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(compiler.target_data)
        for function in parsed.functions:
            if not function.is_declaration and function.name not in public:
                function.linkage = "internal"
        code: bytes = compiler.emit_object(parsed)
    return code
