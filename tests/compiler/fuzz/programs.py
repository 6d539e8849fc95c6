"""A random program as lines of Python, and the builder that steps draw their operands from."""

import math
import random
from dataclasses import dataclass, field, replace

import numpy as np

import shaped as sh
from shaped.core.device import numpy_dtype

FLOATS = (sh.f32,) * 7 + (sh.f64, sh.f16, sh.bf16)
INTEGERS = (sh.i8, sh.i16, sh.i32, sh.i64, sh.u8, sh.u16, sh.u32, sh.u64)
NUMBERS = FLOATS * 2 + INTEGERS
DTYPES = (*NUMBERS, sh.boolean, sh.boolean)

SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 33, 63, 65)
LARGE = (1, 2, 3, 8, 15, 17, 24, 32, 63, 64, 65, 96, 127, 128, 130, 257, 384, 513, 1100, 4099)
SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, 1.0, -1.0, 3e4, -300.0)
# What a step may raise on account of its operands' values.
FAULTS = (IndexError, ZeroDivisionError, ValueError)


@dataclass(eq=False)
class Variable:
    """A line of a program. An input has a `role`; any other has an expression in each library.

    `value` is eager's, or None if eager code raises here. An `exact` value is the same however it is computed.
    A step is `tame` if the libraries need only agree on it for finite operands.
    """

    name: str
    value: sh.Tensor | None
    exact: bool = True
    role: str | None = None
    ours: str = ""
    theirs: str | None = None
    rounds: bool = False
    tame: bool = False
    operands: tuple["Variable", ...] = ()

    shape = property(lambda self: self.value.shape)
    dtype = property(lambda self: self.value.dtype)
    rank = property(lambda self: self.value.ndim)
    is_float = property(lambda self: self.value is not None and self.dtype.kind == "float")

    def __str__(self):
        return self.name


@dataclass
class Program:
    """`use` says where gradients are taken: "nowhere", "inside" jit, "outside" it, or for an "update"."""

    seed: int
    use: str
    variables: list[Variable] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)
    # Ints that the lines use, and that are passed as arguments.
    numbers: dict[str, int] = field(default_factory=dict)

    inputs = property(lambda self: [each for each in self.variables if each.role])
    steps = property(lambda self: [each for each in self.variables if not each.role])

    def giving(self, results):
        """The part of the program that these results need."""
        needed = set(results)
        for each in reversed(self.variables):
            if each in needed:
                needed.update(each.operands)
        return replace(self, variables=[each for each in self.variables if each in needed], results=results)

    def __str__(self):
        lines = [
            f"# seed {self.seed}, gradients: {self.use}",
            *[f"{x} = {y}" for x, y in self.numbers.items()],
        ]
        for each in self.variables:
            form = "raises" if each.value is None else f"{each.dtype}{list(each.shape)}"
            if each.role:
                array = each.value._data
                strides = [stride // array.itemsize for stride in array.strides]
                lines.append(f"# {each}: {each.role}, {form}, strides {strides}")
            else:
                lines.append(f"{each} = {each.ours}  # {form}")
        return "\n".join([*lines, f"return {', '.join(map(str, self.results))}"])


class Builder(random.Random):
    """Grows a program, running each step eagerly to learn its type."""

    def __init__(self, seed):
        super().__init__(seed)
        self.program = Program(seed, self.choice(["nowhere", "inside", "inside", "outside", "update"]))
        self.is_large = self.chance(0.25)
        self.budget = 150_000 if self.is_large else 3000
        self._is_wild, self._has_empty = self.chance(0.3), self.chance(0.08)
        self.has_faults = self.chance(0.1)
        self._numbers = np.random.default_rng(seed)

    def chance(self, probability):
        return self.random() < probability

    def size(self, most=10**9):
        if self._has_empty and self.chance(0.2):
            return 0
        return self.choice([size for size in (LARGE if self.is_large else SMALL) if size <= max(most, 1)])

    def sizes(self, rank, budget=None):
        shape = []
        for _ in range(rank):
            shape.append(self.size((budget or self.budget) // max(math.prod(shape), 1)))
        return tuple(self.sample(shape, rank))

    def pick(self, dtypes=DTYPES, ranks=range(5), exact=False):
        """Most often the latest value that suits, so that programs are chains."""
        found = [
            each
            for each in self.program.variables
            if each.dtype in dtypes and each.rank in ranks and (each.exact or not exact)
        ]
        if found and self.chance(0.93):
            return found[-1] if self.chance(0.75) else self.choice(found)
        return self.input(self.sizes(self.choice(ranks)), self.choice(dtypes))

    def like(self, shape, dtype, exact=False):
        found = [
            each
            for each in self.program.variables
            if each.shape == tuple(shape) and each.dtype is dtype and (each.exact or not exact)
        ]
        return self.choice(found) if found and self.chance(0.6) else self.input(shape, dtype)

    def beside(self, x, dtype=None, exact=False):
        """An operand that broadcasts to `x`."""
        shape = x.shape
        if self.chance(0.5):
            shape = [1 if self.chance(0.3) else size for size in shape[self.randint(0, x.rank) :]]
        return self.like(shape, dtype or x.dtype, exact)

    def positions(self, shape, size, low=0):
        """Indices below `size`, unless this program is to fail."""
        dtype = self.choice([sh.i64, sh.i64, sh.i32])
        array = self._numbers.integers(low, max(size, 1), shape).astype(numpy_dtype(dtype))
        if self.has_faults and array.size and self.chance(0.6):
            limits = np.iinfo(array.dtype)
            array.flat[self.randrange(array.size)] = self.choice([size, -size - 1, limits.min, limits.max])
        return self.input(shape, dtype, array)

    def input(self, shape, dtype, array=None, scale=1):
        if math.prod(shape) > 8 * self.budget:
            raise sh.ShapeError("too large to test quickly")
        array = self._elements(tuple(shape), dtype) if array is None else array
        array = array if scale == 1 else array * scale
        role = self.choice(["argument", "argument", "captured", "cell"])
        return self._added(value=self.laid_out(np.asarray(array), dtype), role=role)

    def step(self, ours, theirs="", rounds=False, tame=False):
        """Add a line. `theirs` is PyTorch's spelling if that differs, and None if it has none."""
        known = {each.name: each for each in self.program.variables}
        operands = tuple(known[name] for name in compile(ours, "", "eval").co_names if name in known)
        try:
            sh.seed(len(known))
            value = eval(ours, {"sh": sh, **{each.name: each.value for each in operands}})
        except sh.ShapeError:
            raise
        except FAULTS:
            value = None
        if value is not None and value.size > 8 * self.budget:
            raise sh.ShapeError("too large to test quickly")
        rounds = rounds and value is not None and value.dtype.kind == "float"
        exact = not rounds and all(each.exact for each in operands)
        theirs = ours if theirs == "" else theirs
        fields = {"ours": ours, "theirs": theirs, "rounds": rounds, "tame": tame, "operands": operands}
        return self._added(value=value, exact=exact, **fields)

    def _added(self, **fields):
        self.program.variables.append(Variable(f"v{len(self.program.variables)}", **fields))
        return self.program.variables[-1]

    def _elements(self, shape, dtype):
        numbers = self._numbers
        if dtype is sh.boolean:
            return numbers.random(shape) < 0.6
        if dtype.kind == "float":
            array = numbers.integers(-4, 5, shape) / 2 if self.chance(0.15) else numbers.normal(size=shape)
            special = np.array(SPECIAL)
        else:
            low, high = np.iinfo(numpy_dtype(dtype)).min, np.iinfo(numpy_dtype(dtype)).max
            array = numbers.integers(max(low, -9), 10, shape, numpy_dtype(dtype))
            special = np.array([low, high, low + 1, high - 1, high // 2 + 1, 0, max(low, -1)], array.dtype)
        if self._is_wild and self.chance(0.6):
            share = self.choice([0.3, 2 / max(np.size(array), 2)])
            array = np.where(numbers.random(shape) < share, numbers.choice(special, shape), array)
        return array

    def laid_out(self, array, dtype):
        """A tensor of these elements that is dense, permuted, reversed, strided or broadcast in memory."""
        if not array.ndim or self.chance(0.6):
            return sh.tensor(array, dtype)
        axis = self.randrange(array.ndim)
        before = (slice(None),) * axis
        match self.choice(["permuted", "permuted", "reversed", "strided", "broadcast"]):
            case "permuted":
                order = self.sample(range(array.ndim), array.ndim)
                stored = sh.tensor(np.ascontiguousarray(array.transpose(order)), dtype)
                return stored.permute(tuple(np.argsort(order).tolist()))
            case "reversed":
                return sh.tensor(array, dtype).flip(axis)
            case "strided":
                return sh.tensor(array.repeat(2, axis), dtype)[(*before, slice(1, None, 2))]
        # The rounding errors of many equal terms do not average out.
        kept = slice(1 if array.shape[axis] <= 65 else None)
        return sh.tensor(array[(*before, kept)], dtype).broadcast_like(array.shape)
