"""The functions that a C program calls: `open`, `run` and `close`."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from hashlib import blake2b

from shaped.compiler.artifact import ALIGNMENT
from shaped.compiler.codegen.builder import (
    I32,
    I64,
    POINTER,
    SIZES,
    VOID,
    Function,
    IRModule,
    IRValue,
    Type,
    as_value,
    constant,
)
from shaped.compiler.cpu.engine import module_of
from shaped.compiler.cpu.machine import Machine
from shaped.core.size_scope import Guard, SizeScope
from shaped.core.sizes import polynomial_of
from shaped.export.formulas import Formulas, Operation
from shaped.export.to_native.plan import Plan
from shaped.export.to_native.stages import NULL, Caller, Places
from shaped.export.tracing import Exported
from shaped.shapes import polynomials as algebra
from shaped.shapes.polynomials import Variable

# A product of sizes beyond this is refused, so that no sum of them overflows.
LARGEST_SIZE = 1 << 52


class Status(IntEnum):
    OK = 0
    BAD_SIZE = 1
    CHECK_FAILED = 2
    OUT_OF_MEMORY = 3
    CANNOT_READ = 4
    WRONG_WEIGHTS = 5


class _Word(IntEnum):
    """The start of a model's memory, once the fingerprint has been compared."""

    BLOCK = 0
    WORKSPACE = 1
    WORKSPACE_BYTES = 2


def _at(code: Function, model: IRValue, word: int) -> IRValue:
    return code.offset(model, "i64", word)


def _unless(code: Function, holds: IRValue, status: Status, *freed: IRValue) -> None:
    with code.when(code.compare("eq", holds, 0)):
        for each in freed:
            code.call("free", VOID, each)
        code.leave(constant(I32, status))


def _is_set(code: Function, pointer: IRValue) -> IRValue:
    return code.compare("ne", pointer, NULL)


def _aligned(code: Function, block: IRValue) -> IRValue:
    gap = code.binary("sub", as_value(0), code.convert("ptrtoint", block, I64))
    return code.offset(block, "i8", code.binary("and", gap, ALIGNMENT - 1))


class _Sizes(Formulas[IRValue]):
    def __init__(self, code: Function, scope: SizeScope, inputs: Mapping[Variable, IRValue]) -> None:
        super().__init__(scope, inputs)
        self._code = code
        for value in inputs.values():
            _unless(code, code.compare("ult", code.binary("sub", value, 1), LARGEST_SIZE), Status.BAD_SIZE)

    def require(self, guards: Sequence[Guard]) -> None:
        for guard in guards:
            _unless(self._code, self.holds(*guard), Status.BAD_SIZE)

    def number(self, value: int) -> IRValue:
        return as_value(value)

    def combined(self, operation: Operation, left: IRValue, right: IRValue) -> IRValue:
        code = self._code
        if operation == "+":
            return code.binary("add", left, right)
        if operation == "*":
            product = code.call("llvm.smul.fix.sat.i64", I64, left, right, constant(I32, 0))
            _unless(
                code,
                code.compare("ult", code.binary("add", product, LARGEST_SIZE), 2 * LARGEST_SIZE),
                Status.BAD_SIZE,
            )
            return product
        if operation == "//":
            is_rounded_up = code.compare("slt", code.binary("srem", left, right), 0)
            return code.binary(
                "sub", code.binary("sdiv", left, right), code.convert("zext", is_rounded_up, I64)
            )
        if operation in ("min", "max"):
            return code.intrinsic(f"s{operation}", left, right)
        return code.compare({"==": "eq", "!=": "ne", ">=": "sge"}[operation], left, right)


def program(function: Exported, plan: Plan, machine: Machine, name: str) -> tuple[IRModule, bytes]:
    """All the code, and the fingerprint that its weights start with."""
    routines = [*dict.fromkeys(call.routine for stage in plan.schedule.stages() for call in stage.calls)]
    module = module_of(routines, machine)

    def body(title: str, parameters: int) -> tuple[Function, Places]:
        code = module.function(title, I64, [POINTER] * parameters)
        code.parameters.append(SIZES)
        return code, {buffer: (code.parameters[0], at) for buffer, at in plan.held.items()}

    code, places = body("pack", 1)
    Caller(code, routines).run(plan.schedule.packings, places)
    code.finish(as_value(0))
    code, places = body("stages", 2 + len(plan.passed))
    _, arena, *passed, _ = code.parameters
    temporaries = {buffer: (arena, at) for buffer, at in plan.schedule.offsets.items()}
    given = {buffer: (pointer, 0) for buffer, pointer in zip(plan.passed, passed, strict=True)}
    Caller(code, routines).run(plan.schedule.parts, {**places, **temporaries, **given})  # type: ignore[dict-item]
    code.finish(as_value(0))
    fingerprint = blake2b(str(module).encode(), digest_size=16).digest()
    _open(module.function(f"{name}_open", I32, [POINTER] * 2), plan, fingerprint)
    types = [POINTER, *[I64] * len(function.free_dims()), *[POINTER] * len(plan.passed)]
    _run(module.function(f"{name}_run", I32, types), function, plan)
    _close(module.function(f"{name}_close", VOID, [POINTER]))
    return module, fingerprint


def _open(code: Function, plan: Plan, fingerprint: bytes) -> None:
    path, result = code.parameters
    code.store(NULL, result)
    block = code.call("malloc", POINTER, as_value(plan.memory_bytes + ALIGNMENT))
    _unless(code, _is_set(code, block), Status.OUT_OF_MEMORY)
    model, mode = _aligned(code, block), code.reserve("i32", 1)
    code.store(constant(I32, int.from_bytes(b"rb", "little")), mode)
    file = code.call("fopen", POINTER, path, mode)
    _unless(code, _is_set(code, file), Status.CANNOT_READ, block)
    count = code.call("fread", I64, model, as_value(1), as_value(plan.file_bytes), file)
    code.call("fclose", I32, file)
    _unless(code, code.compare("eq", count, plan.file_bytes), Status.WRONG_WEIGHTS, block)
    found = code.load(Type("i128"), model)
    _unless(
        code, code.compare("eq", found, int.from_bytes(fingerprint, "little")), Status.WRONG_WEIGHTS, block
    )
    for word, value in zip(_Word, (block, NULL, as_value(-1)), strict=True):
        code.store(value, _at(code, model, word))
    code.call("pack", I64, model, NULL)
    code.store(model, result)
    code.finish(constant(I32, Status.OK))


def _run(code: Function, function: Exported, plan: Plan) -> None:
    """The function's dims give the compiler's variables, and those give the sizes that routines read."""
    free, scope = function.free_dims(), plan.renaming.scope
    model, dims, passed = (
        code.parameters[0],
        code.parameters[1 : 1 + len(free)],
        code.parameters[1 + len(free) :],
    )
    given = {algebra.of_atom(variable): value for variable, value in zip(free, dims, strict=True)}
    declared = {each: function.declared(algebra.of_atom(each)) for each in function.dims}
    inputs = {x: given.get(size) or as_value(algebra.as_constant(size) or 0) for x, size in declared.items()}
    traced = _Sizes(code, function.scope, inputs)
    traced.require([guard for guard, _ in function.guards()])
    values = [traced.value(algebra.of_atom(each)) for each in plan.renaming.variables]
    sizes = _Sizes(code, scope, dict(zip(scope.inputs, values, strict=True)))
    sizes.require([*scope.guards])
    table = code.reserve("i64", max(1, len(scope.slots)))
    for polynomial, slot in scope.slots.items():
        code.store(sizes.value(polynomial), code.offset(table, "i64", slot))
    needed, kept = sizes.value(polynomial_of(plan.schedule.scratch_bytes)), _at(code, model, _Word.WORKSPACE)
    with code.when(code.compare("sgt", needed, code.load(I64, _at(code, model, _Word.WORKSPACE_BYTES)))):
        larger = code.call("malloc", POINTER, code.binary("add", needed, ALIGNMENT))
        _unless(code, _is_set(code, larger), Status.OUT_OF_MEMORY)
        code.call("free", VOID, code.load(POINTER, kept))
        code.store(larger, kept)
        code.store(needed, _at(code, model, _Word.WORKSPACE_BYTES))
    fault = code.call("stages", I64, model, _aligned(code, code.load(POINTER, kept)), *passed, table)
    _unless(code, code.compare("eq", fault, 0), Status.CHECK_FAILED)
    code.finish(constant(I32, Status.OK))


def _close(code: Function) -> None:
    (model,) = code.parameters
    with code.when(_is_set(code, model)):
        for word in (_Word.WORKSPACE, _Word.BLOCK):
            code.call("free", VOID, code.load(POINTER, _at(code, model, word)))
    code.finish()
