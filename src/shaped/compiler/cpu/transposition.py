"""Transposes a square block in registers."""

from dataclasses import dataclass

from shaped.compiler.codegen.builder import I64, POINTER, Function, IRValue, Type, as_value


@dataclass(frozen=True)
class Transposition:
    """A function of `(source, its stride, target, its stride)`, for as many rows as `vector` has lanes.

    A `ragged` one also takes how many rows and columns the source has. The target's lanes beyond those rows
    get any value.
    """

    vector: Type
    ragged: bool = False

    @property
    def parameters(self) -> tuple[Type, ...]:
        return (POINTER, I64, POINTER, I64, *[I64, I64] * self.ragged)

    def emit(self, code: Function) -> None:
        source, source_stride, target, target_stride, *counts = code.parameters
        scalar, size = self.vector
        lasts = [code.binary("sub", count, 1) for count in counts]

        def line(first: IRValue, stride: IRValue, number: int, side: int) -> IRValue:
            if not self.ragged:
                return code.offset(first, scalar, code.scale(stride, number))
            existing = code.intrinsic("smin", lasts[side], as_value(number))
            return code.offset(first, scalar, code.binary("mul", stride, existing))

        places = [line(source, source_stride, number, 0) for number in range(size)]
        mask = code.first_lanes(counts[1], size) if self.ragged else None
        rows = [code.masked_load(scalar, x, mask) if mask else code.load(self.vector, x) for x in places]
        # Each round interleaves the two halves of the rows, which rotates the bits of each element's place.
        halves = [[lane // 2 + start + size * (lane % 2) for lane in range(size)] for start in (0, size // 2)]
        for _ in range(size.bit_length() - 1):
            pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
            rows = [code.shuffle(first, half, second) for first, second in pairs for half in halves]
        # Rows that do not exist land on the last one that does, so that is written after them.
        for number in range(size)[:: -1 if self.ragged else 1]:
            code.store(rows[number], line(target, target_stride, number, 1))
