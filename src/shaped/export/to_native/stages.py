"""A schedule as code that calls its routines in turn. Under `jit`, a table and the thread pool do that."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from shaped.compiler.artifact import MOST_ADDRESSES
from shaped.compiler.codegen.builder import I64, POINTER, SIZES, Function, Index, IRValue, Type, as_value
from shaped.compiler.cpu.engine import Routine
from shaped.compiler.cpu.schedule import Control, Part, Region
from shaped.compiler.cpu.stages import Stage
from shaped.compiler.ir.nests import Allocation

# An address, and an offset from it in bytes.
Places: TypeAlias = Mapping[Allocation | None, tuple[IRValue, Index]]

NULL = IRValue(POINTER, "null")


class Caller:
    """Writes into a function that has `SIZES`, and that returns 1 if a check fails."""

    def __init__(self, code: Function, routines: Sequence[Routine]) -> None:
        self._code, self._addresses = code, code.reserve("ptr", MOST_ADDRESSES)
        self._names = {routine: f"routine{number}" for number, routine in enumerate(routines)}

    def run(self, parts: Iterable[Part], places: Places) -> None:
        places = {**places, None: (NULL, 0)}
        for part in parts:
            if isinstance(part, Control):
                for region in part.regions:
                    self._region(region, places, places[part.scratch])
            else:
                assert isinstance(part, Stage)
                self._stage(part, places)

    def _address(self, place: tuple[IRValue, Index], *offsets: Index) -> IRValue:
        base, total = place
        for each in offsets:
            total = self._code.add(total, each)
        return self._code.offset(base, "i8", total)

    def _stage(self, stage: Stage, places: Places) -> None:
        code = self._code

        def task(number: Index) -> None:
            for routine, addresses, step, length, _ in stage.calls:
                for at, (buffer, offset, per_task, _) in enumerate(addresses):
                    address = self._address(places[buffer], offset, code.scale(number, per_task))
                    code.store(address, code.offset(self._addresses, "ptr", at))
                begin = code.scale(number, step)
                end = code.intrinsic("smin", as_value(code.add(begin, length)), as_value(routine.grid))
                fault = code.call(self._names[routine], I64, self._addresses, as_value(begin), end, SIZES)
                with code.when(code.compare("ne", fault, 0)):
                    code.leave(as_value(1))

        code.each((0, stage.tasks, 1), task, empty=True)

    def _region(self, region: Region, outer: Places, arena: tuple[IRValue, Index]) -> None:
        code, flag = self._code, region.flag

        def places(turn: Index) -> Places:
            own: dict[Allocation | None, tuple[IRValue, Index]] = {
                buffer: (arena[0], code.add(arena[1], at)) for buffer, at in region.schedule.offsets.items()
            }
            for inner, (buffer, offset, per_turn) in region.windows.items():
                own[inner] = (self._address(outer[buffer], offset, code.scale(turn, per_turn)), 0)
            return own

        def turn(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
            (number,) = carried
            goes_on = code.compare("slt", number, region.turns)
            if flag:
                held = code.load(Type("i8"), self._address(outer[flag.buffer], flag.offset))
                goes_on = code.binary(
                    "and", goes_on, code.compare("ne" if region.expected else "eq", held, 0)
                )
            with code.when(goes_on):
                self.run(region.schedule.parts, places(number))
            return [code.binary("add", number, 1)], goes_on

        self.run(region.schedule.packings, places(0))
        code.repeat([as_value(0)], turn)
