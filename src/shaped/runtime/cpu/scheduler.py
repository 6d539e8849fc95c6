"""The native code that runs a table of stages, and shares their tasks among threads.

Each thread has a queue: the range of tasks that it is next to do. It takes them from the front, so that
consecutive stages find their data in its cache, and then takes others' from the back, so that a thread
that has lost its core holds nobody up. Idle threads spin briefly, then sleep on a lock.

Threads share no counter: each queue counts its own unfinished tasks, and a worker takes from only a few others.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial

from shaped.compiler.artifact import CALL_HEADER, LOOP_HEADER, MOST_ADDRESSES
from shaped.compiler.codegen.builder import (
    BIT,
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
from shaped.compiler.cpu.machine import host
from shaped.core.system import yield_function
from shaped.runtime.cpu.pool import LINE, Pool, Queue

# Pauses that an idle thread spins for before it sleeps, and that a waiting one does before it yields.
IDLE_SPINS, WAITING_SPINS = 1 << 13, 1 << 10


class Context(IntEnum):
    """Words of the argument of `run`, which it only reads.

    The first `PASSED` slots come with each call, the next `BOUND` from `BASES`, and `WINDOWS` more follow.
    After the passed arrays comes the table, which starts with the dynamic sizes. `FIRST` and `END` count its words.
    """

    POOL = 0
    FIRST = 1
    END = 2
    PASSED = 3
    BOUND = 4
    WINDOWS = 5
    BASES = 6


def generate() -> IRModule:
    # NumPy's ABI puts an array's data address straight after the object header.
    return runtime_module(host().is_x86, tuple.__basicsize__, object.__basicsize__)


def runtime_module(is_x86: bool, items_offset: int, data_offset: int) -> IRModule:
    """`run(context, arrays)`, `work(queue)`, and `builtin` for `shaped.runtime.cpu.pool.as_builtin`.

    `arrays` is a Python tuple of NumPy arrays; the offsets locate its items, and an array's data address.
    """
    module = IRModule()
    _task(module.function("task", I64, [POINTER, POINTER, I64, I64]))
    _drain(module.function("drain", VOID, [POINTER, I64]))
    _share(module.function("share", I64, [POINTER, POINTER, POINTER]), is_x86)
    _stages(module.function("stages", I64, [POINTER] * 4))
    _turns(module.function("turns", I64, [POINTER] * 3))
    _run(module.function("run", I64, [POINTER, POINTER]), items_offset, data_offset)
    _work(module.function("work", VOID, [POINTER]), is_x86)
    _builtin(module.function("builtin", I64, [POINTER, POINTER]), items_offset, data_offset)
    return module


def _builtin(code: Function, items_offset: int, data_offset: int) -> None:
    """A `PyCFunction`. Its `self` is a tuple, which starts with an array of a function and its first argument."""
    own, argument = code.parameters
    array = code.load(POINTER, code.offset(own, "i8", items_offset))
    words = code.load(POINTER, code.offset(array, "i8", data_offset))
    function, first = (code.load(POINTER, _at(code, words, word)) for word in (0, 1))
    result = code.call(function, I64, first, argument)
    succeeded = code.compare("eq", code.call("PyErr_Occurred", I64), 0)
    code.finish(code.unless(succeeded, as_value(0), lambda: code.call("PyLong_FromLongLong", I64, result)))


def _at(code: Function, base: IRValue, word: Index) -> IRValue:
    return code.offset(base, "i64", word)


def _words(code: Function, base: IRValue, count: int) -> list[IRValue]:
    return [code.load(I64, _at(code, base, word)) for word in range(count)]


def _queue(code: Function, pool: IRValue, thread: Index) -> IRValue:
    return _at(code, pool, code.add(code.scale(thread, LINE), Pool.QUEUES))


def _pause(code: Function, is_x86: bool) -> None:
    if is_x86:
        code.call("llvm.x86.sse2.pause", VOID)
    else:
        code.call("llvm.aarch64.hint", VOID, constant(I32, 1))


def _task(code: Function) -> None:
    """Make the calls of one task of a stage."""
    stage, bases, turn, thread = code.parameters
    addresses = code.reserve("i64", MOST_ADDRESSES)
    end, sizes = _at(code, stage, code.load(I64, stage)), code.load(POINTER, _at(code, bases, -1))

    def call(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
        entry, faults = carried
        function, step, length, grid, first, tasks, count = _words(code, entry, CALL_HEADER)
        task = code.binary("sub", turn, first)

        def address(number: Index) -> None:
            slot, offset, per_task, per_thread = _words(
                code, _at(code, entry, code.add(code.scale(number, 4), CALL_HEADER)), 4
            )
            moved = code.binary(
                "add", code.binary("mul", per_task, task), code.binary("mul", per_thread, thread)
            )
            start = code.binary("add", code.load(I64, _at(code, bases, slot)), offset)
            code.store(code.binary("add", start, moved), _at(code, addresses, number))

        def make() -> IRValue:
            code.each((0, count, 1), address)
            begin = code.binary("mul", task, step)
            stop = code.intrinsic("smin", code.binary("add", begin, length), grid)
            return code.call(code.convert("inttoptr", function, POINTER), I64, addresses, begin, stop, sizes)

        fault = code.unless(code.compare("ult", task, tasks), as_value(0), make)
        following = _at(code, entry, code.add(code.scale(count, 4), CALL_HEADER))
        return [following, code.binary("or", faults, fault)], code.compare("ult", following, end)

    code.finish(code.repeat([_at(code, stage, 3), as_value(0)], call)[1])


def _drain(code: Function) -> None:
    """Empty a thread's own queue, and then others: the caller all, and a worker those 1, 2, 4, ... further on.

    A claimed task keeps its stage alive, so the stage is read after.
    """
    pool, thread = code.parameters
    threads = code.load(I64, _at(code, pool, Pool.THREADS))

    def visit(distances: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
        (distance,) = distances
        other = code.binary("urem", code.binary("add", thread, distance), threads)
        place, own = _queue(code, pool, other), code.compare("eq", other, thread)

        def attempt(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
            seen = code.atomic_load(place)
            first, end = code.binary("and", seen, (1 << 32) - 1), code.binary("lshr", seen, 32)
            left = code.compare("ult", first, end)
            claimed = code.binary("add", seen, code.select(own, as_value(1), -(1 << 32)))
            won = code.unless(left, constant(BIT, 0), lambda: code.compare_and_swap(place, seen, claimed))
            with code.when(won):
                task = code.select(own, first, code.binary("sub", end, 1))
                stage, bases = (
                    code.load(POINTER, _at(code, pool, word)) for word in (Pool.STAGE, Pool.BASES)
                )
                with code.when(code.compare("ne", code.call("task", I64, stage, bases, task, thread), 0)):
                    code.atomic_store(1, _at(code, pool, Pool.FAULT))
            return [code.binary("add", carried[0], code.convert("zext", won, I64))], left

        (done,) = code.repeat([as_value(0)], attempt)
        with code.when(code.compare("ne", done, 0)):
            code.atomic("sub", _at(code, place, Queue.UNFINISHED), done)
        stride = code.select(
            code.compare("eq", thread, 0), as_value(1), code.intrinsic("smax", distance, as_value(1))
        )
        following = code.binary("add", distance, stride)
        return [following], code.compare("ult", following, threads)

    code.repeat([as_value(0)], visit)
    code.finish()


def _share(code: Function, is_x86: bool) -> None:
    """Run one stage on several threads."""
    pool, stage, bases = code.parameters
    _, tasks, threads = _words(code, stage, 3)
    for word, value in (
        (Pool.STAGE, stage),
        (Pool.BASES, bases),
        (Pool.FAULT, as_value(0)),
    ):
        code.store(value, _at(code, pool, word))

    def deal(thread: Index) -> None:
        queue = _queue(code, pool, thread)
        first, end = (
            code.binary("udiv", code.binary("mul", tasks, x), threads) for x in (thread, code.add(thread, 1))
        )
        code.atomic_store(code.binary("sub", end, first), _at(code, queue, Queue.UNFINISHED))
        code.atomic_store(code.binary("or", first, code.binary("shl", end, 32)), queue)
        asleep = _at(code, queue, Queue.ASLEEP)
        with code.when(code.compare("ne", code.atomic_load(asleep), 0)):
            code.atomic_store(0, asleep)
            code.call("PyThread_release_lock", VOID, code.load(POINTER, _at(code, queue, Queue.LOCK)))

    def wait(thread: Index, carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
        busy = code.compare(
            "ne", code.atomic_load(_at(code, _queue(code, pool, thread), Queue.UNFINISHED)), 0
        )
        with code.when(busy):
            _pause(code, is_x86)
            with code.when(code.compare("sgt", carried[0], WAITING_SPINS)):
                code.call(yield_function()[1], I32)
        return [code.binary("add", carried[0], 1)], busy

    code.each((0, threads, 1), deal)
    code.call("drain", VOID, pool, as_value(0))
    code.each((0, threads, 1), lambda thread: code.repeat([as_value(0)], partial(wait, thread)))
    code.finish(code.atomic_load(_at(code, pool, Pool.FAULT)))


def _stop_on(code: Function, fault: IRValue) -> None:
    with code.when(code.compare("ne", fault, 0)):
        code.leave(as_value(1))


def _times(code: Function, count: IRValue, body: Callable[[Index], object]) -> None:
    with code.when(code.compare("sgt", count, 0)):
        code.each((0, count, 1), body)


def _run(code: Function, items_offset: int, data_offset: int) -> None:
    """Run a table's stages until one reports a fault, and give whether one did."""
    context, arrays = code.parameters
    pool = code.load(POINTER, context)
    first, end, passed, bound, windows = _words(code, _at(code, context, Context.FIRST), 5)
    slots = code.binary("add", code.binary("add", passed, bound), windows)
    # The table's address goes before the first slot.
    bases = _at(code, code.reserve_dynamically("i64", code.binary("add", slots, 1)), 1)

    def data(position: Index) -> IRValue:
        array = code.load(POINTER, _at(code, code.offset(arrays, "i8", items_offset), position))
        return code.load(POINTER, code.offset(array, "i8", data_offset))

    def locate(slot: Index) -> None:
        code.store(data(slot), _at(code, bases, slot))

    def copy(slot: Index) -> None:
        address = code.load(I64, _at(code, context, code.add(slot, Context.BASES)))
        code.store(address, _at(code, bases, code.add(passed, slot)))

    _times(code, passed, locate)
    _times(code, bound, copy)
    code.store(table := data(passed), _at(code, bases, -1))
    code.finish(code.call("stages", I64, pool, _at(code, table, first), _at(code, table, end), bases))


def _stages(code: Function) -> None:
    pool, first, end, bases = code.parameters

    def step(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
        (stage,) = carried
        size, tasks, threads = _words(code, stage, 3)
        # While another call has the workers, this one does its own tasks, which gives the same bits.
        owner = _at(code, pool, Pool.TAKEN)
        shares = code.unless(
            code.compare("sgt", threads, 1),
            constant(BIT, 0),
            lambda: code.compare_and_swap(owner, as_value(0), as_value(1)),
        )
        with code.when(shares):
            fault = code.call("share", I64, pool, stage, bases)
            code.atomic_store(0, owner)
            _stop_on(code, fault)
        is_loop = code.compare("eq", threads, 0)
        with code.when(is_loop):
            _stop_on(code, code.call("turns", I64, pool, stage, bases))
        alone = code.select(code.binary("or", shares, is_loop), as_value(0), tasks)
        _times(
            code,
            alone,
            lambda task: _stop_on(code, code.call("task", I64, stage, bases, as_value(task), as_value(0))),
        )
        following = _at(code, stage, size)
        return [following], code.compare("ult", following, end)

    with code.when(code.compare("ult", first, end)):
        code.repeat([first], step)
    code.finish(as_value(0))


def _turns(code: Function) -> None:
    """Run a loop's stages for as long as its flag allows, with its windows moved on for each turn."""
    pool, loop, bases = code.parameters
    size, turns, _, flag_slot, flag_offset, expected, count = _words(code, loop, LOOP_HEADER)
    windows = _at(code, loop, LOOP_HEADER)

    def turn(number: Index) -> None:
        with code.when(code.compare("sge", flag_slot, 0)):
            place = code.offset(code.load(POINTER, _at(code, bases, flag_slot)), "i8", flag_offset)
            holds = code.convert("zext", code.compare("ne", code.load(Type("i8"), place), 0), I64)
            with code.when(code.compare("ne", holds, expected)):
                code.leave(as_value(0))

        def move(window: Index) -> None:
            own, slot, offset, distance = _words(code, _at(code, windows, code.scale(window, 4)), 4)
            start = code.binary("add", code.load(I64, _at(code, bases, slot)), offset)
            code.store(code.binary("add", start, code.binary("mul", distance, number)), _at(code, bases, own))

        _times(code, count, move)
        first = _at(code, windows, code.scale(count, 4))
        _stop_on(code, code.call("stages", I64, pool, first, _at(code, loop, size), bases))

    _times(code, turns, turn)
    code.finish(as_value(0))


def _work(code: Function, is_x86: bool) -> None:
    """A worker thread's whole life."""
    (queue,) = code.parameters
    pool, lock = (code.load(POINTER, _at(code, queue, word)) for word in (Queue.POOL, Queue.LOCK))
    thread = code.load(I64, _at(code, queue, Queue.THREAD))

    def poll(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
        seen = code.atomic_load(queue)
        has_work = code.compare("ult", code.binary("and", seen, (1 << 32) - 1), code.binary("lshr", seen, 32))
        with code.when(has_work):
            code.call("drain", VOID, pool, thread)
        _pause(code, is_x86)
        idle = code.select(has_work, as_value(0), code.binary("add", carried[0], 1))
        tired = code.compare("sgt", idle, IDLE_SPINS)
        with code.when(tired):
            # Tasks that are dealt just now are taken by the other threads, and the next deal wakes this one.
            code.atomic("xchg", _at(code, queue, Queue.ASLEEP), 1)
            code.call("PyThread_acquire_lock", I32, lock, constant(I32, 1))
        return [code.select(tired, as_value(0), idle)], constant(BIT, 1)

    code.repeat([as_value(0)], poll)
    code.finish()
