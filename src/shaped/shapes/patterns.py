"""The patterns of `rearrange`, such as `"b t (h k) -> b h t k"`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shaped.errors import ShapeError
from shaped.shapes.dims import Dim, Dims, differ, product
from shaped.shapes.requirements import kind_of, refusal, require_size
from shaped.shapes.types import TensorType

LONGEST_PATTERN = 512

_TOKEN = re.compile(r"\.\.\.|\w+|\S")

Groups = list[list[str]]
Refuse = Callable[[str], ShapeError]


@dataclass(frozen=True)
class Rearrangement:
    """Reshape to `split`, permute by `order`, and reshape to `shape`."""

    split: Dims
    order: tuple[int, ...]
    shape: Dims


def read_pattern(x: TensorType, pattern: object, given: Mapping[str, object]) -> Rearrangement:
    """Parse a pattern and check it against a tensor and the sizes that the caller names."""
    if not isinstance(pattern, str):
        raise TypeError(f"cannot call rearrange with {kind_of(pattern)}: it takes a tensor, then a pattern")
    if len(pattern) > LONGEST_PATTERN:
        raise refusal("rearrange", f"the limit of a pattern is {LONGEST_PATTERN} characters")

    def refuse(cause: str) -> ShapeError:
        return refusal(f"rearrange {pattern!r}", cause, x)

    if pattern.count("->") != 1:
        raise refuse("it needs exactly one ->")
    left, right = pattern.split("->")
    if ("..." in left) != ("..." in right):
        raise refuse("... must be on both sides or on neither")
    dotted = len(x.shape) - len(_groups(left, 0, refuse))
    source, target = _groups(left, dotted, refuse), _groups(right, dotted, refuse)
    if len(source) != len(x.shape):
        raise refuse(f"the left side has {len(source)} axes, and the tensor {len(x.shape)}")
    before, after = ([name for group in side for name in group] for side in (source, target))
    for name in (*before, *after, *given):
        if before.count(name) != 1 or after.count(name) != 1:
            raise refuse(f"{name} must stand exactly once on each side")
    sizes = {name: require_size("rearrange", name, size) for name, size in given.items()}
    for group, size in zip(source, x.shape, strict=True):
        _solve(group, size, sizes, refuse)
    return Rearrangement(
        tuple(sizes[name] for name in before),
        tuple(map(before.index, after)),
        tuple(product(sizes[name] for name in group) for group in target),
    )


def _groups(side: str, dotted: int, refuse: Refuse) -> Groups:
    """The names within each axis. `1` and `()` are axes with none."""
    if side.count("...") > 1:
        raise refuse("a side has more than one ...")
    groups: Groups = []
    inside = False
    for token in _TOKEN.findall(side):
        if token in "()":
            if inside == (token == "("):
                raise refuse("parentheses must pair up, and cannot nest")
            inside = not inside
            groups += [[]] if inside else []
        elif token == "...":
            names = [f"...{position}" for position in range(dotted)]
            if inside:
                groups[-1] += names
            else:
                groups += [[name] for name in names]
        elif token == "1":
            groups += [] if inside else [[]]
        elif not token.isidentifier():
            raise refuse(f"{token!r} is not a name, 1, ... or a parenthesis")
        elif inside:
            groups[-1].append(token)
        else:
            groups.append([token])
    if inside:
        raise refuse("a parenthesis is not closed")
    return groups


def _solve(group: list[str], size: Dim, sizes: dict[str, Dim], refuse: Refuse) -> None:
    spelled = f"({' '.join(group)})"
    missing = [name for name in group if name not in sizes]
    given = product(sizes[name] for name in group if name in sizes)
    if len(missing) > 1 or (missing and given == 0):
        raise refuse(f"the sizes in {spelled} cannot be inferred: pass {missing[0]}=")
    if missing:
        sizes[missing[0]] = size // given
        if differ(sizes[missing[0]] * given, size):
            raise refuse(f"{spelled} has size {size}, which does not divide evenly by {given}")
    elif differ(given, size):
        raise refuse(f"{spelled} has size {size}, not {given}")
