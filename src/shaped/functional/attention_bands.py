"""How attention is cut up: into bands that skip unseen keys, and for long inputs into heads and blocks."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from shaped.core.sizes import ceil_divide, is_dynamic, same, typical
from shaped.core.spans import counted, whole
from shaped.core.value import AnyTensor
from shaped.dtypes import boolean
from shaped.functional.random import dropped_at
from shaped.ops import views
from shaped.transforms.mapping import mapped

# Long causal attention runs in bands of queries, each of which skips the keys that it cannot see.
CAUSAL_BANDS = 4
# From this many queries and keys on, loops take one head and one block of queries at a time.
BLOCKS_FROM, BLOCK_ROWS = 1024, 64


class Attention(NamedTuple):
    """One call. With dropout, `noise` is its key, and `matrices` numbers each matrix of scores."""

    query: AnyTensor
    key: AnyTensor
    value: AnyTensor
    mask: AnyTensor | None
    matrices: AnyTensor | None
    noise: AnyTensor | None
    dropout_p: float
    causal: bool
    scale: float

    @property
    def is_long(self) -> bool:
        sizes = (self.query.shape[-2], self.key.shape[-2], self.query.size)  # An empty batch is never long.
        return min(map(typical, sizes)) >= BLOCKS_FROM


def attended(call: Attention) -> AnyTensor:
    tensors = {name: getattr(call, name) for name in ("query", "key", "value", "mask", "matrices")}
    by_head = {name: x for name, x in tensors.items() if x is not None and _varies(x, -3)}
    if not (call.is_long and by_head):
        return _banded(call)
    made = mapped(
        lambda *heads: _banded(call._replace(**dict(zip(by_head, heads, strict=True)))),
        [_cut(x, -3, 1) for x in by_head.values()],
    )
    return _joined(made, -3)


def _banded(call: Attention) -> AnyTensor:
    rows = call.query.shape[-2]
    if not call.causal or typical(rows) < CAUSAL_BANDS * BLOCK_ROWS:
        return _band(call, 0, rows)
    if not is_dynamic(rows):
        starts = [*range(0, rows, -(-rows // (CAUSAL_BANDS * BLOCK_ROWS)) * BLOCK_ROWS)]
    else:
        starts = [
            rows // CAUSAL_BANDS * number for number in range(CAUSAL_BANDS if rows >= CAUSAL_BANDS else 1)
        ]
    bands = [_band(call, start, stop) for start, stop in pairwise([*starts, rows])]
    return views.concat(bands, bands[0].ndim - 2)


def _band(call: Attention, start: int, stop: int) -> AnyTensor:
    query, key, value, mask, matrices, noise, dropout_p, causal, scale = call
    rows, columns = query.shape[-2], key.shape[-2]
    seen = stop if causal and not same(stop, rows) and stop <= columns else columns
    keys, values = _part(key, -2, 0, seen), _part(value, -2, 0, seen)
    mask = None if mask is None else _part(mask, -1, 0, seen)

    def attend(queries: AnyTensor, positions: AnyTensor, mask: AnyTensor | None = mask) -> AnyTensor:
        scores, places = (queries @ keys.transpose()) * scale, views.iota(seen, query.device)[None, :]
        if mask is not None:
            scores = mask.where(scores, -math.inf) if mask.dtype is boolean else scores + mask
        if causal:
            scores = (places <= positions).where(scores, -math.inf)
        weights = scores.softmax(-1)
        if (
            noise is not None and matrices is not None
        ):  # The same weights are dropped however they are cut up.
            lines = views.broadcast(matrices, (*weights.shape[:-1], 1)) * rows + positions
            weights = dropped_at(
                weights, views.broadcast(lines * columns, weights.shape) + places, noise, dropout_p
            )
        return weights @ values

    masks = [mask] if mask is not None and _varies(mask, -2) else []
    by_row = [_part(x, -2, start, stop) for x in (query, views.iota(rows, query.device)[:, None], *masks)]
    if not call.is_long:
        return attend(*by_row)
    return _part(_joined(mapped(attend, [_cut(x, -2, BLOCK_ROWS) for x in by_row]), -2), -2, 0, stop - start)


def _varies(x: AnyTensor, axis: int) -> bool:
    return x.ndim >= -axis and not same(x.shape[axis], 1)


def _part(x: AnyTensor, axis: int, start: int, stop: int) -> AnyTensor:
    """Some positions of an axis, unless it is broadcast."""
    if x.ndim < -axis or same(x.shape[axis], stop - start) or same(x.shape[axis], 1):
        return x
    return views.narrow(x, x.ndim + axis, counted(start, stop - start))


def _cut(x: AnyTensor, axis: int, size: int) -> AnyTensor:
    """A stack of pieces with `size` positions of an axis. The last is filled up with zeros."""
    count, at = ceil_divide(x.shape[axis], size), x.ndim + axis
    padded = views.place(x, views.resized(x.shape, at, count * size), tuple(map(whole, x.shape)))
    pieces = views.reshape(padded, views.resized(x.shape, at, count, size))
    return views.permute(pieces, (at, *range(at), *range(at + 1, pieces.ndim)))


def _joined(pieces: AnyTensor, axis: int) -> AnyTensor:
    """The inverse of `_cut`."""
    at = pieces.ndim + axis
    return views.permute(pieces, (*range(1, at), 0, *range(at, pieces.ndim))).flatten(axis - 1, axis)
