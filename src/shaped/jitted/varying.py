"""Which sizes of a function's arguments become run-time inputs, and the symbols that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from operator import le
from typing import NamedTuple, TypeAlias

from shaped.core.device import Array
from shaped.core.size_scope import SizeScope
from shaped.core.sizes import present
from shaped.core.traced_size import TracedSize
from shaped.runtime.cpu.arrays import row_major

# Code is planned for sizes of at least this, since a size that has been small may well grow.
LEAST_TYPICAL = 24
# Code that is bounded serves sizes of up to this many times those that it was planned for.
HEADROOM = 16

KEPT_CALLS = 8

Sizes: TypeAlias = tuple[int, ...]
Free: TypeAlias = Callable[[int], int]


class Measures(NamedTuple):
    """A call's `numbers` are the dims of its arrays, its ints, and then the arrays' strides in elements."""

    numbers: Sizes
    ranks: Sizes

    @classmethod
    def of(cls, arrays: Sequence[Array], ints: Sequence[int] = ()) -> Measures:
        dims: list[int] = []
        strides: list[int] = []
        for array in arrays:
            dims += array.shape
            size = array.itemsize
            strides += [stride // size for stride in array.strides] if array.size else row_major(array.shape)
        return cls((*dims, *ints, *strides), tuple([array.ndim for array in arrays]))

    @property
    def first_stride(self) -> int:
        return len(self.numbers) - sum(self.ranks)

    @property
    def axes(self) -> list[range]:
        """The positions of each array's dims."""
        return [range(*each) for each in pairwise(accumulate(self.ranks, initial=0))]

    def strides_for(self, shapes: Sequence[Sizes], known: Sequence[Sizes]) -> list[Sizes]:
        """The strides in terms of these shapes. `known` has a guess for the first arrays."""
        first = self.first_stride
        own = [self.numbers[first + axes.start : first + axes.stop] for axes in self.axes]
        guesses = [*known, *[None] * (len(own) - len(known))]
        return [
            guess
            if guess is not None and tuple(map(present, guess)) == strides
            else strides_like(shape, strides)
            for shape, strides, guess in zip(shapes, own, guesses, strict=True)
        ]

    def agrees_with(self, expected: Sizes) -> bool:
        """A stride does not matter on an axis that is never stepped along."""
        numbers = self.numbers
        if numbers == expected:
            return True
        first = self.first_stride
        strides = zip(numbers[first:], expected[first:], numbers, strict=False)
        return numbers[:first] == expected[:first] and all(x == y or size < 2 for x, y, size in strides)


class Symbols:
    """A call's numbers with sizes of a new scope at some positions. Positions with one label share a variable."""

    def __init__(
        self, measures: Measures, labels: Mapping[int, Hashable], typical: Sizes, is_bounded: bool
    ) -> None:
        self.scope, self.measures, self.labels, self._typical = SizeScope(), measures, labels, typical
        # Where each input of the scope is found among a call's numbers, and its sign there.
        self._places: list[tuple[int, int]] = []
        self._variables: dict[Hashable, int] = {}
        sizes = [*map(self._number, range(measures.first_stride))]
        self.shapes = [tuple(sizes[axes.start : axes.stop]) for axes in measures.axes]
        self.ints = sizes[sum(measures.ranks) :]
        self.strides = []
        for shape, axes in zip(self.shapes, measures.axes, strict=True):
            places = range(measures.first_stride + axes.start, measures.first_stride + axes.stop)
            self.strides.append(
                strides_like(shape, [measures.numbers[x] for x in places], places, self._number)
            )
        self.numbers = (*sizes, *[stride for strides in self.strides for stride in strides])
        self.is_dynamic = bool(self._places)
        self.first_values = [measures.numbers[position] * sign for position, sign in self._places]
        self._limits = [
            HEADROOM * self.scope.typical[x] if is_bounded else 1 << 48 for x in self.scope.inputs
        ]

    def values_in(self, measures: Measures) -> list[int] | None:
        """Those of the scope's inputs, if the call has any that they can take."""
        if not self._places:
            return [] if measures.agrees_with(self.numbers) else None
        values = [measures.numbers[position] * sign for position, sign in self._places]
        return values if min(values) > 0 and all(map(le, values, self._limits)) else None

    def _number(self, position: int) -> int:
        value = self.measures.numbers[position]
        # 0 and 1 behave unlike other sizes so often that code for them would serve no others.
        if position not in self.labels or abs(value) < 2:
            return value
        if (label := self.labels[position]) not in self._variables:
            sign = 1 if value > 0 else -1
            self._places.append((position, sign))
            typical = max(LEAST_TYPICAL, self._typical[position])
            self._variables[label] = sign * TracedSize.new(self.scope, abs(value), typical)
        return self._variables[label]


def strides_like(
    shape: Sizes, strides: Sequence[int], places: Sequence[int] = (), free: Free | None = None
) -> Sizes:
    """Strides that equal these at present, and that keep the array as dense at other sizes.

    After a gap, as in a slice of a larger array, the stride is `free(place)`, or else constant.
    """
    found = list(row_major(shape))
    stepped = [axis for axis, size in enumerate(shape) if present(size) > 1]
    if not all(map(present, shape)) or all(present(found[axis]) == strides[axis] for axis in stepped):
        return tuple(found)
    dense = 1
    for axis in sorted(stepped, key=lambda each: abs(strides[each])):
        stride = strides[axis]
        if stride and abs(stride) == present(dense):
            stride = dense if stride > 0 else -dense
        elif stride and free:
            stride = free(places[axis])
        found[axis] = stride
        dense = (stride if strides[axis] > 0 else -stride) * shape[axis] if strides[axis] else dense
    return tuple(found)


class History:
    """The calls that were compiled for, among those that differ only in their numbers."""

    def __init__(self) -> None:
        self._calls: list[Sizes] = []
        self._labels: Mapping[int, Hashable] = {}

    def symbols(self, measures: Measures, free: Callable[[], Iterable[int]]) -> Symbols:
        """For one more call. First all is constant, then what has varied is dynamic, and then all `free` dims."""
        calls = [*self._calls, measures.numbers]
        labels, earlier = varied(calls), self._labels
        # The earlier choice has room if it holds all that has varied, and has not joined sizes that now differ.
        pairs = {(earlier.get(x), label) for x, label in labels.items() if x < measures.first_stride}
        has_room = all(old is not None for old, _ in pairs) and len(pairs) == len(dict(pairs))
        if earlier and not has_room:
            labels = {
                x: x
                for x in (*earlier, *labels, *free(), *range(measures.first_stride, len(measures.numbers)))
            }
        elif earlier:
            labels = {**labels, **earlier}
        return Symbols(measures, labels, greatest(calls), is_bounded=not earlier)

    def add(self, symbols: Symbols) -> None:
        self._calls = [*self._calls[:1], *self._calls[1:][-KEPT_CALLS:], symbols.measures.numbers]
        self._labels = symbols.labels if symbols.is_dynamic else self._labels


def varied(calls: Sequence[Sizes]) -> dict[int, Hashable]:
    """The positions at which calls differ. Those that have always been equal get one label."""
    return {at: values for at, values in enumerate(zip(*calls, strict=True)) if len(set(values)) > 1}


def greatest(calls: Sequence[Sizes]) -> Sizes:
    return tuple([max(map(abs, values)) for values in zip(*calls, strict=True)])
