"""What one step of a loop nest does. Each variant ends in a tag, so that no two of them are equal tuples."""

from typing import Any, Literal, NamedTuple, TypeAlias

from shaped.core.op import Op


class Number(NamedTuple):
    """The constant with these bytes."""

    bits: bytes
    kind: Literal["number"] = "number"


class Clip(NamedTuple):
    """The terms of a product are 0 unless a position is in `range(size)`, as it is for a `share` of them.

    That holds only if the nest's last step loads a 0.
    """

    size: int
    share: float


class Position(NamedTuple):
    """The step's place, as an integer."""

    clip: Clip | None = None
    kind: Literal["position"] = "position"


class Load(NamedTuple):
    """The element at the step's place. A gather moves on from there by operand 0 times `index_stride`."""

    index_stride: int | None = None
    kind: Literal["load"] = "load"


class Store(NamedTuple):
    """Writes or `adds` operand 0 at the step's place. A scatter moves on by operand 1 times `index_stride`."""

    index_stride: int | None = None
    adds: bool = False
    kind: Literal["store"] = "store"


class Apply(NamedTuple):
    """An elementwise op."""

    op: Op
    params: tuple[Any, ...] = ()
    kind: Literal["apply"] = "apply"


class Reduce(NamedTuple):
    """Operand 0 combined over the reduced loops by the NumPy function that `combiner` names.

    A `running` result is stored at every point.
    """

    combiner: str
    running: bool = False
    kind: Literal["reduce"] = "reduce"


class Product(NamedTuple):
    """The sum of operand 0 times operand 1 over the reduced loops.

    If `in_pairs`, the bits of each operand are two bf16, and both products count.
    """

    in_pairs: bool = False
    kind: Literal["product"] = "product"


Instruction: TypeAlias = Number | Position | Load | Store | Apply | Reduce | Product
