"""Compiles an elementwise op by running its one kernel on symbols."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from shaped.compiler.codegen import transcendental
from shaped.compiler.codegen.arithmetic import FUNCTIONS
from shaped.compiler.codegen.builder import VOID, IRModule, IRValue, Type
from shaped.compiler.codegen.symbol import F32, Lanes, Symbol, is_half, register_type
from shaped.core.device import numpy_dtype
from shaped.core.op import Kernel, Op
from shaped.dtypes import DType
from shaped.ops import error_function


def emit(
    op: Op,
    params: tuple[Any, ...],
    operands: Sequence[Symbol],
    dtype: type[DType],
    fault: Callable[[IRValue], None],
) -> Symbol:
    """The op's result. `fault` gets the lanes for which the kernel's `if xp.any(...)` would raise."""

    def check(condition: Symbol) -> Any:
        fault(condition.value)
        return False

    plain = operands[0].lanes
    lanes = replace(plain, functions={**plain.functions, "any": check}) if op.may_raise else plain
    arguments = [Symbol(lanes, x.value, F32 if op.widens and is_half(x.dtype) else x.dtype) for x in operands]
    kernel: Kernel = transcendental.erf if op.kernel is error_function.erf else op.kernel
    result = kernel(np, *arguments, *params).astype(numpy_dtype(dtype))
    return Symbol(plain, result.value, result.dtype)


@lru_cache(maxsize=4096)
def cost(op: Op, params: tuple[Any, ...], inputs: tuple[type[DType], ...], dtype: type[DType]) -> int | None:
    """How many instructions the op usually takes, or None if its kernel needs real arrays."""
    code = IRModule().function("probe", VOID, [])
    lanes = Lanes(code, 1, FUNCTIONS)
    operands = [
        Symbol(lanes, IRValue(Type(register_type(each)), "%x"), each) for each in map(numpy_dtype, inputs)
    ]
    try:
        emit(op, params, operands, dtype, lambda _: None)
    except Exception:  # A user's kernel may fail on symbols in any way. It then runs on arrays.
        return None
    return len(code.lines) - code.rare_lines
