"""A small typed builder of LLVM IR.

`llvmlite.ir` has no vector constants or structured loops, and building and printing with it takes longer
than LLVM needs to compile the result, which the first call of a jitted function would pay.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeAlias

from shaped.core.sizes import Size


class Type(NamedTuple):
    """A scalar type, or a vector of `width` of them."""

    scalar: str
    width: int = 1

    def __str__(self) -> str:
        return self.scalar if self.width == 1 else f"<{self.width} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in _FLOAT_BITS

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        name = (
            f"f{_FLOAT_BITS[self.scalar]}" if self.is_float else "p0" if self.scalar == "ptr" else self.scalar
        )
        return name if self.width == 1 else f"v{self.width}{name}"

    def of(self, scalar: str) -> Type:
        """The same width with another element type."""
        return Type(scalar, self.width)


_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
VOID, BIT, I32, I64, POINTER = Type("void"), Type("i1"), Type("i32"), Type("i64"), Type("ptr")


class IRValue(NamedTuple):
    """A register or a constant."""

    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


# Index arithmetic takes Python ints and dynamic sizes too, and folds them.
Index: TypeAlias = IRValue | int


# The parameter through which a function reads dynamic sizes.
SIZES = IRValue(POINTER, "%sizes")


def constant(type: Type, number: float) -> IRValue:
    """`number` in every lane. A float must be exact in the type."""
    text = f"0x{struct.pack('>d', number).hex()}" if type.is_float else str(int(number))
    return IRValue(type, text if type.width == 1 else f"splat ({type.scalar} {text})")


def vector(scalar: str, numbers: Sequence[int]) -> IRValue:
    """A constant with one integer per lane."""
    if len(numbers) == 1:
        return constant(Type(scalar), numbers[0])
    return IRValue(Type(scalar, len(numbers)), "<" + ", ".join(f"{scalar} {int(n)}" for n in numbers) + ">")


def as_value(index: Index, type: Type = I64) -> IRValue:
    """A dynamic size is a register that the function loads on entry, from the array `%sizes`."""
    if isinstance(index, Size):
        assert type == I64
        return IRValue(I64, f"%size.{index.slot}")
    return index if isinstance(index, IRValue) else constant(type, index)


class Subroutine(Protocol):
    """A hashable description of a function with no result. A module holds equal ones once."""

    @property
    def parameters(self) -> Sequence[Type]: ...

    def emit(self, code: Function) -> None: ...


class IRModule:
    """Functions that are compiled together, for a processor with these `features` in LLVM's spelling."""

    def __init__(self, features: str = "") -> None:
        self.features = frozenset(features.split(","))
        self.declarations: dict[str, str] = {}
        self.functions: list[Function] = []
        self.subroutines: dict[Subroutine, str] = {}

    def function(self, name: str, result: Type, parameters: Sequence[Type], convention: str = "") -> Function:
        self.functions.append(Function(self, name, result, parameters, convention))
        return self.functions[-1]

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        declared = [text for name, text in self.declarations.items() if name not in defined]
        return "\n".join([*declared, *map(str, self.functions)])


class Function:
    """One function under construction. Instructions go to the end of the current block."""

    def __init__(
        self, module: IRModule, name: str, result: Type, parameters: Sequence[Type], convention: str
    ) -> None:
        self.module = module
        self.name = name
        self.parameters = [IRValue(type, f"%p{position}") for position, type in enumerate(parameters)]
        self._header = f"define {convention} {result} @{name}"
        self._stack: list[str] = []
        self.lines: list[str] = []
        # How many of them are in rare blocks.
        self.rare_lines = 0
        self._block = "entry"
        self._count = 0

    def __str__(self) -> str:
        header = f"{self._header}({', '.join(map(str, self.parameters))}) nounwind {{"
        body = "\n".join([*self._stack, *self.lines, "}"])
        loads = [
            f"%slot.{slot} = getelementptr i64, {SIZES}, i64 {slot}\n%size.{slot} = load i64, ptr %slot.{slot}"
            for slot in (dict.fromkeys(re.findall(r"%size\.(\d+)", body)) if SIZES in self.parameters else ())
        ]
        return "\n".join([header, "entry:", *loads, body])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _emit(self, type: Type, text: str) -> IRValue:
        name = self._fresh("%v")
        self.lines.append(text if type is VOID else f"{name} = {text}")
        return IRValue(type, name)

    # Arithmetic

    def binary(self, operation: str, left: IRValue, right: Index) -> IRValue:
        return self._emit(left.type, f"{operation} {left}, {as_value(right, left.type).name}")

    def negate(self, value: IRValue) -> IRValue:
        return self._emit(value.type, f"fneg {value}")

    def compare(self, predicate: str, left: IRValue, right: Index) -> IRValue:
        kind = "fcmp" if left.type.is_float else "icmp"
        return self._emit(left.type.of("i1"), f"{kind} {predicate} {left}, {as_value(right, left.type).name}")

    def select(self, condition: IRValue, yes: IRValue, no: Index) -> IRValue:
        return self._emit(yes.type, f"select {condition}, {yes}, {as_value(no, yes.type)}")

    def convert(self, operation: str, value: IRValue, type: Type) -> IRValue:
        return self._emit(type, f"{operation} {value} to {type}")

    def add(self, left: Index, right: Index) -> Index:
        if not isinstance(left, IRValue):
            return self.add(right, left) if isinstance(right, IRValue) else left + right
        return left if right == 0 else self.binary("add nsw", left, right)

    def scale(self, index: Index, factor: int) -> Index:
        if not isinstance(index, IRValue):
            return index * factor
        return 0 if factor == 0 else index if factor == 1 else self.binary("mul nsw", index, factor)

    def remaining(self, extent: Index, start: Index, most: int) -> IRValue:
        """How many of the `most` positions from `start` on lie before `extent`."""
        return self.intrinsic("smin", self.binary("sub", as_value(extent), start), as_value(most))

    def unflatten(self, flat: Index, extents: Sequence[int]) -> list[Index]:
        """The coordinates of position `flat` in a row-major grid."""
        coordinates: list[Index] = []
        for extent in reversed(extents[1:]):
            coordinates.append(self.binary("urem", as_value(flat), extent))
            flat = self.binary("udiv", as_value(flat), extent)
        return [flat, *reversed(coordinates)][: len(extents)]

    def call(self, callee: str | IRValue, result: Type, *arguments: IRValue) -> IRValue:
        """Call a function by name or through a pointer."""
        if isinstance(callee, str) and callee not in self.module.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[callee] = f"declare {result} @{callee}({types})"
        target = f"@{callee}" if isinstance(callee, str) else callee.name
        return self._emit(result, f"call {result} {target}({', '.join(map(str, arguments))})")

    def invoke(self, subroutine: Subroutine, *arguments: Index) -> None:
        names, sizes = self.module.subroutines, [SIZES] * (SIZES in self.parameters)
        if subroutine not in names:
            names[subroutine] = f"subroutine{len(names)}"
            code = self.module.function(names[subroutine], VOID, subroutine.parameters, "private")
            subroutine.emit(code)
            code.finish()
            code.parameters += sizes
        self.call(names[subroutine], VOID, *map(as_value, arguments), *sizes)

    def opaque(self, value: IRValue) -> IRValue:
        """The same value, never undefined, and hidden from the analysis of loops, which is slow on many addresses."""
        return self._emit(value.type, f"freeze {value}")

    def intrinsic(self, name: str, *arguments: IRValue) -> IRValue:
        """Call an intrinsic whose result has the type of its first argument."""
        return self.call(f"llvm.{name}.{arguments[0].type.suffix}", arguments[0].type, *arguments)

    # Lanes

    def splat(self, value: IRValue, width: int) -> IRValue:
        if width == 1:
            return value
        type = Type(value.type.scalar, width)
        if not value.name.startswith("%"):
            return IRValue(type, f"splat ({value})")
        first = self._emit(type, f"insertelement {type} poison, {value}, i32 0")
        return self._emit(type, f"shufflevector {first}, {type} poison, {Type('i32', width)} zeroinitializer")

    def lane(self, value: IRValue, position: int) -> IRValue:
        if value.type.width == 1:
            return value
        return self._emit(Type(value.type.scalar), f"extractelement {value}, i32 {position}")

    def pack(self, values: Sequence[IRValue]) -> IRValue:
        """Scalars as the lanes of one vector."""
        if len(values) == 1:
            return values[0]
        packed = IRValue(Type(values[0].type.scalar, len(values)), "poison")
        for position, value in enumerate(values):
            packed = self._emit(packed.type, f"insertelement {packed}, {value}, i32 {position}")
        return packed

    def widen(self, value: IRValue, width: int, filler: IRValue) -> IRValue:
        """`value` followed by as many of the scalar `filler` as make `width` lanes."""
        own = value.type.width
        if own == width:
            return value
        if own == 1:
            return self.pack([value, *[filler] * (width - 1)])
        return self.shuffle(value, [min(lane, own) for lane in range(width)], self.splat(filler, own))

    def by_register(self, lanes: int, function: Callable[..., IRValue], *vectors: IRValue) -> IRValue:
        """`function` of each `lanes` lanes in turn, for instructions that take one whole register."""
        width = vectors[0].type.width
        if spare := -width % lanes:
            padded = [self.widen(x, width + spare, constant(Type(x.type.scalar), 0)) for x in vectors]
            return self.shuffle(self.by_register(lanes, function, *padded), range(width))
        result = IRValue(vectors[0].type, "poison")
        for first in range(0, width, lanes):
            part = function(*[self.shuffle(each, range(first, first + lanes)) for each in vectors])
            spread = self.shuffle(part, [lane % lanes for lane in range(width)])
            result = self.shuffle(
                result, [x + width * (first <= x < first + lanes) for x in range(width)], spread
            )
        return result

    def shuffle(self, left: IRValue, positions: Sequence[int], right: IRValue | None = None) -> IRValue:
        """The lanes at `positions` of `left` followed by `right`."""
        if len(positions) == 1:
            return self.lane(left, positions[0])
        second = right or IRValue(left.type, "poison")
        type = Type(left.type.scalar, len(positions))
        return self._emit(type, f"shufflevector {left}, {second}, {vector('i32', positions)}")

    def any(self, bits: IRValue) -> IRValue:
        return (
            bits
            if bits.type.width == 1
            else self.call(f"llvm.vector.reduce.or.{bits.type.suffix}", BIT, bits)
        )

    # Memory

    def reserve(self, scalar: str, count: int) -> IRValue:
        """Stack space for `count` elements."""
        name = self._fresh("%v")
        self._stack.append(f"{name} = alloca {scalar}, i32 {count}, align 64")
        return IRValue(POINTER, name)

    def reserve_dynamically(self, scalar: str, count: IRValue) -> IRValue:
        """Room on the stack until the function returns."""
        return self._emit(POINTER, f"alloca {scalar}, {count}")

    def offset(self, pointer: IRValue, scalar: str, index: Index) -> IRValue:
        """The address `index` elements on."""
        return (
            pointer
            if index == 0
            else self._emit(POINTER, f"getelementptr {scalar}, {pointer}, {as_value(index)}")
        )

    def load(self, type: Type, pointer: IRValue) -> IRValue:
        return self._emit(type, f"load {type}, {pointer}, align {_alignment(type)}")

    def store(self, value: IRValue, pointer: IRValue) -> None:
        self._emit(VOID, f"store {value}, {pointer}, align {_alignment(value.type)}")

    def first_lanes(self, count: Index, width: int) -> IRValue:
        """The mask of the first `count` lanes."""
        limit = self.splat(self.convert("trunc", as_value(count), I32), width)
        return self.compare("slt", vector("i32", range(width)), limit)

    def lane_offsets(self, stride: int, width: int) -> IRValue:
        """0, `stride`, twice that and so on."""
        if not isinstance(stride, Size):
            return vector("i64", [lane * stride for lane in range(width)])
        return self.binary("mul", self.splat(as_value(stride), width), vector("i64", range(width)))

    def masked_load(self, scalar: str, pointer: IRValue, mask: IRValue, at: IRValue | None = None) -> IRValue:
        """Adjacent elements, or those `at` some offsets. Lanes outside the mask are 0, and touch no memory."""
        type, places = mask.type.of(scalar), self._places(scalar, pointer, at)
        name = f"llvm.masked.{'gather' if at else 'load'}.{type.suffix}.{places.type.suffix}"
        return self.call(name, type, places, constant(I32, _alignment(type)), mask, constant(type, 0))

    def masked_store(
        self, value: IRValue, pointer: IRValue, mask: IRValue, at: IRValue | None = None
    ) -> None:
        places = self._places(value.type.scalar, pointer, at)
        name = f"llvm.masked.{'scatter' if at else 'store'}.{value.type.suffix}.{places.type.suffix}"
        self.call(name, VOID, value, places, constant(I32, _alignment(value.type)), mask)

    def _places(self, scalar: str, pointer: IRValue, at: IRValue | None) -> IRValue:
        return self._emit(at.type.of("ptr"), f"getelementptr {scalar}, {pointer}, {at}") if at else pointer

    def prefetch(self, pointer: IRValue) -> None:
        self.call("llvm.prefetch.p0", VOID, pointer, constant(I32, 0), constant(I32, 2), constant(I32, 1))

    def atomic_load(self, pointer: IRValue) -> IRValue:
        return self._emit(I64, f"load atomic i64, {pointer} seq_cst, align 8")

    def atomic_store(self, value: Index, pointer: IRValue) -> None:
        """A store that publishes all earlier ones."""
        self._emit(VOID, f"store atomic {as_value(value)}, {pointer} release, align 8")

    def atomic(self, operation: str, pointer: IRValue, operand: Index) -> IRValue:
        """Apply `operation` ("add", "xchg", ...) in place, and give the old value."""
        value = as_value(operand)
        return self._emit(value.type, f"atomicrmw {operation} {pointer}, {value} seq_cst")

    def compare_and_swap(self, pointer: IRValue, expected: IRValue, replacement: IRValue) -> IRValue:
        """Whether `expected` was there, and was replaced."""
        pair = self._emit(
            Type("{ i64, i1 }"), f"cmpxchg {pointer}, {expected}, {replacement} seq_cst seq_cst"
        )
        return self._emit(BIT, f"extractvalue {pair}, 1")

    # Control

    def _enter(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._block = label

    def leave(self, result: IRValue | None = None) -> None:
        """Return. Whatever is emitted next, up to the end of the enclosing block, is dead."""
        self.lines.append(f"ret {result or VOID}")
        self._enter(self._fresh("dead"))

    def finish(self, result: IRValue | None = None) -> None:
        self.lines.append(f"ret {result or VOID}")

    @contextmanager
    def when(self, condition: IRValue, is_rare: bool = False) -> Iterator[None]:
        """Run the block only if `condition` holds. A rare block lies aside, and does any spilling itself."""
        inside, after = self._fresh("then"), self._fresh("after")
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.lines.append(f"br {condition}, label %{inside}, label %{after}{weights}")
        usual = len(self.lines) - self.rare_lines
        self._enter(inside)
        yield
        self.lines.append(f"br label %{after}")
        self._enter(after)
        if is_rare:
            self.rare_lines = len(self.lines) - usual

    def unless(self, condition: IRValue, usual: IRValue, exception: Callable[[], IRValue]) -> IRValue:
        """`usual`, unless `condition` holds: only then is `exception` computed."""
        return self.updated(condition, [usual], lambda: [exception()])[0]

    def updated(
        self,
        condition: IRValue,
        values: Sequence[IRValue],
        update: Callable[[], Sequence[IRValue]],
        is_rare: bool = False,
    ) -> list[IRValue]:
        """`values`, or what `update` makes in their place if `condition` holds."""
        before = self._block
        with self.when(condition, is_rare):
            others, source = update(), self._block
        return [
            self._emit(old.type, f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{source}]")
            for old, new in zip(values, others, strict=True)
        ]

    def repeat(
        self, initial: Sequence[IRValue], body: Callable[[list[IRValue]], tuple[Sequence[IRValue], IRValue]]
    ) -> list[IRValue]:
        """Run `body` once, and again for as long as it says so. It maps the carried values to their next."""
        before, head, after = self._block, self._fresh("loop"), self._fresh("after")
        self.lines.append(f"br label %{head}")
        self._enter(head)
        first = len(self.lines)
        carried = [self._emit(value.type, "") for value in initial]
        following, again = body(carried)
        for line, (start, end) in enumerate(zip(initial, following, strict=True), first):
            self.lines[line] += f"phi {start.type} [{start.name}, %{before}], [{end.name}, %{self._block}]"
        self.lines.append(f"br {again}, label %{head}, label %{after}")
        self._enter(after)
        return list(following)

    def fold(
        self,
        span: tuple[Index, Index, int],
        initial: Sequence[IRValue],
        body: Callable[[Index, list[IRValue]], Sequence[IRValue]],
    ) -> list[IRValue]:
        """Carry values through `for index in range(*span)`, which must not be empty."""
        start, stop, step = span
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            return list(body(start, list(initial)))

        def iteration(carried: list[IRValue]) -> tuple[Sequence[IRValue], IRValue]:
            following = body(carried[0], carried[1:])
            index = self.binary("add nsw", carried[0], step)
            return [index, *following], self.compare("slt", index, stop)

        return self.repeat([as_value(start), *initial], iteration)[1:]

    def fold_any(
        self,
        span: tuple[Index, Index, int],
        initial: Sequence[IRValue],
        body: Callable[[Index, list[IRValue]], Sequence[IRValue]],
    ) -> list[IRValue]:
        """`fold` over a range that may be empty."""
        start, stop, _ = span
        if isinstance(start, int) and isinstance(stop, int):
            return self.fold(span, initial, body) if start < stop else list(initial)
        has_turns = self.compare("slt", as_value(start), stop)
        return self.updated(has_turns, initial, lambda: self.fold(span, initial, body))

    def each(
        self, span: tuple[Index, Index, int], body: Callable[[Index], object], empty: bool = False
    ) -> None:
        """`fold` with nothing carried, or `fold_any` if the range may be `empty`."""

        def iteration(index: Index, _: list[IRValue]) -> list[IRValue]:
            body(index)
            return []

        (self.fold_any if empty else self.fold)(span, [], iteration)


def _alignment(type: Type) -> int:
    return 8 if type.scalar == "ptr" else (_FLOAT_BITS.get(type.scalar) or int(type.scalar[1:])) // 8
