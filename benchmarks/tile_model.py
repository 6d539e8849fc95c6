"""The GEMM's register tiles on Arm cores, as LLVM's scheduling models see them. It needs no such core.

python -m benchmarks.tile_model [--mca llvm-mca-19] [--every-tile]

Each figure is the share of the multiply-add pipes that the inner loop keeps busy, with all data in the L1 cache.
"""

import argparse
import re
import subprocess

import llvmlite.binding as llvm

from benchmarks.rounds import print_row
from shaped.compiler.codegen.builder import VOID, IRModule, Type
from shaped.compiler.cpu.machine import Machine, target
from shaped.compiler.cpu.tiles import Tile
from shaped.compiler.cpu.tiling import best_tiles

# Their pipes for multiply-adds. LLVM describes Apple's cores by the model of the first of them, which had three.
CORES = {"neoverse-n1": 2, "neoverse-n2": 2, "neoverse-v1": 4, "neoverse-v2": 4, "apple-m1": 3}
TRIPLE, LANES, DEPTH, ITERATIONS = "aarch64-unknown-linux-gnu", 4, 240, 100


def inner_loop(core: str, rows: int, vectors: int, is_packed: bool) -> str:
    width, module = vectors * LANES, IRModule("+neon")
    row_stride, turn_stride = (1, rows) if is_packed else (DEPTH, 1)
    tile = Tile(
        Type("float", LANES),
        rows,
        width,
        row_stride,
        width,
        (DEPTH,),
        ((turn_stride,), (width,)),
        False,
        False,
    )
    tile.emit(code := module.function("tile", VOID, tile.parameters))
    code.finish()
    compiler = llvm.Target.from_triple(TRIPLE).create_target_machine(core, "+neon", opt=2)
    text = compiler.emit_assembly(llvm.parse_assembly(str(module)))
    return re.search(r"^(\.LBB\w+):.*?\n\s+b\.\w+\s+\1\n", text, re.DOTALL | re.MULTILINE)[0]


def busy_share(mca: str, core: str, rows: int, vectors: int, is_packed: bool) -> float:
    loop = inner_loop(core, rows, vectors, is_packed)
    command = [mca, f"-mtriple={TRIPLE}", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    return loop.count("fmla") * ITERATIONS / CORES[core] / int(re.search(r"Total Cycles:\s+(\d+)", report)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mca", default="llvm-mca-19")
    parser.add_argument(
        "--every-tile", action="store_true", help="and not only those that the compiler prefers"
    )
    options = parser.parse_args()
    target.set(machine := Machine(TRIPLE, "generic", "+neon"))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    tiles = [each[1:] for each in best_tiles(840, 1680, DEPTH, LANES, machine)[:4]]
    if options.every_tile:
        tiles = [(m, n) for n in range(1, 7) for m in range(1, 13) if m * n + n < 32]
    print_row("Rows x vectors", *[f"{core}, packed / in place" for core in CORES], is_header=True)
    for rows, vectors in tiles:
        shares = [[busy_share(options.mca, core, rows, vectors, x) for x in (True, False)] for core in CORES]
        print_row(f"{rows}x{vectors}", *[f"{packed:.0%} / {in_place:.0%}" for packed, in_place in shares])


if __name__ == "__main__":
    main()
