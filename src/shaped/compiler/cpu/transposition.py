"""Transposes a square block in registers."""

from dataclasses import dataclass

from shaped.compiler.codegen.builder import I64, POINTER, Function, Type


@dataclass(frozen=True)
class Transposition:
    """A function of `(source, its stride, target, its stride)`, for as many rows as `vector` has lanes."""

    vector: Type
    parameters = (POINTER, I64, POINTER, I64)

    def emit(self, code: Function) -> None:
        source, source_stride, target, target_stride = code.parameters
        scalar, size = self.vector
        rows = [
            code.load(self.vector, code.offset(source, scalar, code.scale(source_stride, x)))
            for x in range(size)
        ]
        # Each round interleaves the two halves of the rows, which rotates the bits of each element's place.
        halves = [[lane // 2 + start + size * (lane % 2) for lane in range(size)] for start in (0, size // 2)]
        for _ in range(size.bit_length() - 1):
            pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
            rows = [code.shuffle(first, half, second) for first, second in pairs for half in halves]
        for number, row in enumerate(rows):
            code.store(row, code.offset(target, scalar, code.scale(target_stride, number)))
