"""The native function that runs a table, and the few strided loops that NumPy does not have.

A loop takes `(context, pointers, count, strides, data)`, as NumPy's do. It gives 0, or -1 with an exception set,
or 1 if the table does not apply to these elements.
"""

from collections.abc import Callable, Sequence
from functools import partial

from shaped.compiler.codegen.builder import (
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Index,
    IRModule,
    IRValue,
    Type,
    as_value,
    constant,
)
from shaped.runtime.cpu.loop_tables.layout import MOST_OPERANDS, Argument, Header, Step

_BYTE, _NULL = Type("i8"), IRValue(POINTER, "null")
# NumPy's ABI puts an array's data address, rank, shape and strides straight after the object header.
_TYPE, _DATA, _STRIDES = (object.__basicsize__ // 8 + word for word in (-1, 0, 3))


def generate() -> IRModule:
    module = IRModule()

    def loop(name: str, operands: int, body: Callable[..., object]) -> None:
        _each_element(module.function(name, I32, [POINTER] * 5), operands, body)

    for size in (1, 2, 4, 8):
        for name, operands, body in (("fetch", 2, _fetch), ("put", 2, _put), ("choose", 4, _choose)):
            loop(f"{name}{size}", operands, partial(body, Type(f"i{8 * size}")))
    loop("refuse", 1, _refuse)
    loop("update", 2, _update)
    _call_python(module.function("call_python", I32, [POINTER] * 5))
    _take_arguments(module.function("take_arguments", I32, [POINTER, POINTER, I64]))
    _run_steps(module.function("run_steps", I32, [POINTER]))
    _run_table(module.function("run_table", POINTER, [POINTER, POINTER, I64]))
    return module


def _at(code: Function, base: IRValue, word: Index) -> IRValue:
    return code.offset(base, "i64", word)


def _word(code: Function, base: IRValue, word: Index, type: Type = I64) -> IRValue:
    return code.load(type, _at(code, base, word))


def _leave_if(code: Function, condition: IRValue, status: int) -> None:
    with code.when(condition):
        code.leave(constant(I32, status))


def _each_element(code: Function, operands: int, body: Callable[..., object]) -> None:
    _, pointers, count, strides, _ = code.parameters
    steps = [(_word(code, pointers, each, POINTER), _word(code, strides, each)) for each in range(operands)]

    def element(index: Index) -> None:
        body(code, *[code.offset(first, "i8", code.binary("mul", step, index)) for first, step in steps])

    code.each((0, _word(code, count, 0), 1), element)
    code.finish(constant(I32, 0))


def _fetch(type: Type, code: Function, address: IRValue, out: IRValue) -> None:
    code.store(code.load(type, code.load(POINTER, address)), out)


def _put(type: Type, code: Function, address: IRValue, value: IRValue) -> None:
    code.store(code.load(type, value), code.load(POINTER, address))


def _choose(type: Type, code: Function, condition: IRValue, yes: IRValue, no: IRValue, out: IRValue) -> None:
    code.store(code.load(type, code.select(code.compare("ne", code.load(_BYTE, condition), 0), yes, no)), out)


def _refuse(code: Function, flag: IRValue) -> None:
    _leave_if(code, code.compare("ne", code.load(_BYTE, flag), 0), 1)


def _call_loop(code: Function, step: IRValue, pointers: IRValue) -> None:
    loop, context, data = (_word(code, step, x, POINTER) for x in (Step.LOOP, Step.CONTEXT, Step.DATA))
    count, strides = _at(code, step, Step.COUNT), _at(code, step, Step.STRIDES)
    status = code.call(loop, I32, context, pointers, count, strides, data)
    with code.when(code.compare("ne", status, 0)):
        code.leave(status)


def _update(code: Function, address: IRValue, value: IRValue) -> None:
    """`ufunc.at`. The context is a step that applies the ufunc to one pair of elements."""
    pointers, target = code.reserve("ptr", 3), code.load(POINTER, address)
    for position, pointer in enumerate((target, value, target)):
        code.store(pointer, _at(code, pointers, position))
    _call_loop(code, code.parameters[0], pointers)


def _call_python(code: Function) -> None:
    """The context is a Python function of no arguments."""
    result = code.call("PyObject_CallNoArgs", POINTER, code.parameters[0])
    _leave_if(code, code.compare("eq", result, _NULL), -1)
    code.call("Py_DecRef", VOID, result)
    code.finish(constant(I32, 0))


def _take_arguments(code: Function) -> None:
    table, arguments, count = code.parameters

    def take(position: Index, carried: list[IRValue]) -> Sequence[IRValue]:
        (row,), array = carried, _word(code, arguments, position, POINTER)
        _leave_if(
            code, code.compare("ne", _word(code, array, _TYPE), _word(code, table, Header.ARRAY_TYPE)), 1
        )
        strides, words = _word(code, array, _STRIDES, POINTER), code.scale(_word(code, row, Argument.AXES), 2)

        def compare(word: Index) -> None:
            axis, stride = (_word(code, row, code.add(word, Argument.PAIRS + each)) for each in range(2))
            _leave_if(code, code.compare("ne", _word(code, strides, axis), stride), 1)

        code.each((0, words, 2), compare, empty=True)
        source = code.offset(_word(code, array, _DATA, POINTER), "i8", _word(code, row, Argument.OFFSET))
        buffer, size = _word(code, row, Argument.BUFFER, POINTER), _word(code, row, Argument.BYTES)
        code.call(_word(code, table, Header.MEMMOVE, POINTER), POINTER, buffer, source, size)
        return [_at(code, row, code.add(words, Argument.PAIRS))]

    code.fold_any((0, count, 1), [_at(code, table, Header.ARGUMENTS)], take)
    code.finish(constant(I32, 0))


def _run_steps(code: Function) -> None:
    (table,), pointers = code.parameters, code.reserve("ptr", MOST_OPERANDS)

    def run(word: Index) -> None:
        step = _at(code, table, word)

        def repeat(turn: Index) -> None:
            for each in range(MOST_OPERANDS):
                moved = code.binary("mul", _word(code, step, Step.ADVANCES + each), turn)
                first = _word(code, step, Step.POINTERS + each)
                code.store(code.binary("add", first, moved), _at(code, pointers, each))
            _call_loop(code, step, pointers)

        code.each((0, _word(code, step, Step.REPEATS), 1), repeat)

    code.each((_word(code, table, Header.FIRST_STEP), _word(code, table, Header.END), Step.SIZE), run)
    code.finish(constant(I32, 0))


def _run_table(code: Function) -> None:
    """A built-in function in CPython's fast convention. Its `self` is a tuple that starts with the table."""
    own, arguments, count = code.parameters
    table = _word(code, _word(code, own, tuple.__basicsize__ // 8, POINTER), _DATA, POINTER)
    # A step that calls Python lets other threads in, and the table has one set of buffers.
    busy = _at(code, table, Header.BUSY)
    with code.when(code.compare_and_swap(busy, as_value(0), as_value(1))):
        status = code.call("take_arguments", I32, table, arguments, count)
        status = code.unless(
            code.compare("eq", status, 0), status, lambda: code.call("run_steps", I32, table)
        )
        finish = partial(
            code.call, "PyObject_CallNoArgs", POINTER, _word(code, table, Header.FINISH, POINTER)
        )
        result = code.unless(code.compare("eq", status, 0), _NULL, finish)
        code.atomic_store(0, busy)
        with code.when(code.compare("sle", status, 0)):
            code.leave(result)
    fallback = _word(code, table, Header.FALLBACK, POINTER)
    code.finish(code.call("PyObject_Vectorcall", POINTER, fallback, arguments, count, _NULL))
