"""LLVM IR as PTX, which the driver compiles for the card that it finds."""

from functools import cache

import llvmlite.binding as llvm

from shaped.compiler.cuda import libdevice

TRIPLE = "nvptx64-nvidia-cuda"
# The oldest card that CUDA 13 supports. Its PTX runs on every later one.
ARCHITECTURE = "sm_75"


def assemble(source: str) -> str:
    machine, context = _machine(), llvm.create_context()
    header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{TRIPLE}"\n'
    module = llvm.parse_assembly(header + source, context)
    if "@" + libdevice.PREFIX in source:
        library = llvm.parse_bitcode(libdevice.bitcode(), context)
        library.triple, library.data_layout = module.triple, module.data_layout
        # With this linkage only the functions that are called come along, and they go once inlined.
        for function in library.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        module.link_in(library)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    return str(machine.emit_assembly(module))


@cache
def _machine() -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(ARCHITECTURE, opt=3)
