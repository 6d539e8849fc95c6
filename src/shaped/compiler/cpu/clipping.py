"""The turns of its reduced loops that one tile needs, where the others would multiply by padding."""

from collections.abc import Mapping
from typing import NamedTuple

from shaped.compiler.codegen.builder import I64, Function, IRValue, as_value, constant
from shaped.compiler.codegen.points import Point
from shaped.compiler.ir.nests import Sizes


class Clipped(NamedTuple):
    """By reduced loop, the first turn and how many follow. `is_empty` is given if a tile can need none."""

    firsts: dict[int, IRValue]
    counts: dict[int, IRValue]
    is_empty: IRValue | None = None


def clipped(corner: Point, depth: Sizes, clips: Mapping[int, Sizes]) -> Clipped:
    """For the tile at `corner`. `clips` has the strides of position steps along the loops `depth`."""
    code, found = corner.code, Clipped({}, {})
    for at, strides in clips.items():
        flag = corner.value(len(corner.steps) - 1).value
        may_skip = code.compare("oeq", flag, constant(flag.type, 0))
        clip = corner.steps[at].clip
        assert clip is not None
        place, size = code.convert("ptrtoint", corner.addresses[at], I64), clip.size
        if not any(strides):
            found = found._replace(is_empty=code.binary("and", may_skip, code.compare("uge", place, size)))
            continue
        loop = strides.index(max(strides))
        first = code.select(may_skip, _turns_until(code, place, strides[loop], 0, depth[loop] - 1), 0)
        end = code.select(may_skip, _turns_until(code, place, strides[loop], size, depth[loop]), depth[loop])
        # A loop runs at least once, if only over padding.
        found.firsts[loop] = first
        found.counts[loop] = code.intrinsic("smax", code.binary("sub", end, first), as_value(1))
    return found


def _turns_until(code: Function, place: IRValue, stride: int, limit: int, most: int) -> IRValue:
    distance = code.intrinsic("smax", code.binary("sub", as_value(limit + stride - 1), place), as_value(0))
    return code.intrinsic("smin", code.binary("udiv", distance, stride), as_value(most))
