"""Ranges whose bounds may be dynamic sizes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from shaped.core.sizes import is_dynamic, same


@dataclass(frozen=True, slots=True)
class Span:
    """`count` positions from `start` on. It passes for a `range`, and `length` is its `len`."""

    start: int
    count: int
    step: int

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __bool__(self) -> bool:
        return bool(self.count)

    def __len__(self) -> int:
        return int(self.count)

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))


def counted(start: int, count: int, step: int = 1) -> range:
    """`count` positions, which must not be negative."""
    if is_dynamic(start, count):
        return cast(range, Span(start, count, int(step)))
    return range(start, start + count * step, step)


def whole(size: int) -> range:
    """`range(size)`."""
    return counted(0, size)


def span(start: int, stop: int, step: int = 1) -> range:
    """`range(start, stop, step)`."""
    if not is_dynamic(start, stop):
        return range(start, stop, step)
    step = int(step)
    count = (stop - start + step - (1 if step > 0 else -1)) // step
    return counted(start, count if count >= 0 else 0, step)


def length(positions: range) -> int:
    return positions.count if isinstance(positions, Span) else len(positions)


def lengths(ranges: tuple[range, ...]) -> tuple[int, ...]:
    return tuple(map(length, ranges))


def bounds(positions: range) -> tuple[int, int]:
    """The least and the greatest of some positions."""
    last = positions.start + (length(positions) - 1) * positions.step
    return (positions.start, last) if positions.step > 0 else (last, positions.start)


def is_whole(positions: range, size: int) -> bool:
    """Whether they are `range(size)` for all values."""
    return same(positions.start, 0) and same(length(positions), size) and positions.step == 1
