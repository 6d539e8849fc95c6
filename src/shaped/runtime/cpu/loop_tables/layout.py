"""The words of a table: a header, a row for each argument, and a row for each step."""

from enum import IntEnum

MOST_OPERANDS = 4


class Header(IntEnum):
    """`FINISH` and `FALLBACK` are Python functions: of nothing, to give the result, and of the arguments."""

    BUSY = 0
    FINISH = 1
    FALLBACK = 2
    ARRAY_TYPE = 3
    MEMMOVE = 4
    FIRST_STEP = 5
    END = 6
    ARGUMENTS = 7


class Argument(IntEnum):
    """`BYTES` from `OFFSET` on are copied to `BUFFER`. There follow `AXES` pairs of an axis and its stride."""

    BUFFER = 0
    OFFSET = 1
    BYTES = 2
    AXES = 3
    PAIRS = 4


class Step(IntEnum):
    """`REPEATS` calls of a strided loop over `COUNT` elements, between which the `POINTERS` move by `ADVANCES`."""

    LOOP = 0
    CONTEXT = 1
    DATA = 2
    REPEATS = 3
    COUNT = 4
    POINTERS = 5
    STRIDES = POINTERS + MOST_OPERANDS
    ADVANCES = STRIDES + MOST_OPERANDS
    SIZE = ADVANCES + MOST_OPERANDS
