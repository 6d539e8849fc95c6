"""Reads chosen rows of a tensor, an array or a data set as a batch."""

from __future__ import annotations

import mmap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shaped.core.conversion import adopt, from_data
from shaped.core.device import CPU
from shaped.core.value import AnyTensor, Value
from shaped.functional.creation import tensor
from shaped.functional.joining import stack
from shaped.ops.indexing import gather
from shaped.shapes.requirements import refusal, require_fit


class Padded(NamedTuple):
    """Sequences as `(batch, longest, ...)`, and a mask of `(batch, longest)` that is true at their own elements."""

    values: AnyTensor
    mask: AnyTensor


def read_rows(source: Any, rows: NDArray[np.int64], pad: float | None) -> Any:
    if isinstance(source, Value):
        x = source._snapshot()
        return gather(x, adopt(rows.reshape(-1, *[1] * (x.ndim - 1)), x.device), 0)
    if isinstance(source, np.ndarray) and source.dtype.kind not in "OU":
        batch = from_data(source[rows], None, CPU)
        _release_pages(source)
        return batch
    return _collated([source[row] for row in rows.tolist()], pad)


def _release_pages(array: Any) -> None:
    """What was read of a memory map stays in the system's cache, and stops counting as this process's memory."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    # A copy-on-write map would lose its changes, and Windows has no such call.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        pages: Any = array.base
        pages.madvise(mmap.MADV_DONTNEED)


def _layout(item: object) -> object:
    return set(item) if isinstance(item, Mapping) else len(item) if isinstance(item, tuple) else None


def _collated(items: Sequence[Any], pad: float | None) -> Any:
    """Tuples and dicts keep their structure, strings stay a list, and anything else is stacked."""
    first = items[0]
    if any(_layout(each) != _layout(first) for each in items):
        raise TypeError("cannot make a batch: its items differ in their keys, or in their number of parts")
    if isinstance(first, Mapping):
        return {key: _collated([each[key] for each in items], pad) for key in first}
    if isinstance(first, tuple):
        parts = [_collated(part, pad) for part in zip(*items, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    if isinstance(first, str | bytes):
        return list(items)
    shapes = [np.shape(each) for each in items]
    is_padded = pad is not None and all(shapes)
    for shape in shapes:
        if shape[is_padded:] != shapes[0][is_padded:]:
            advice = "only their first axis is padded" if is_padded else "pass pad=0 to pad their first axis"
            raise refusal("batches", f"items have shapes {shapes[0]} and {shape}; {advice}")
    if pad is not None and is_padded:
        return _padded(items, np.array([shape[0] for shape in shapes]), pad)
    return (
        stack(items) if all(isinstance(each, Value) for each in items) else from_data(list(items), None, CPU)
    )


def _padded(items: Sequence[Any], lengths: NDArray[np.int64], fill: float) -> Padded:
    if all(
        isinstance(each, list) for each in items
    ):  # Together, so that an empty list has no say in the dtype.
        elements = tensor([element for each in items for element in each]).numpy()
    else:
        elements = np.concatenate([np.asarray(each) for each in items if len(each)] or [np.asarray(items[0])])
    mask = np.arange(lengths.max()) < lengths[:, None]
    require_fit("batches", fill, adopt(elements[:0]).dtype)
    values = np.full((*mask.shape, *elements.shape[1:]), fill, elements.dtype)
    values[mask] = elements
    device = items[0]._signature.device if isinstance(items[0], Value) else CPU
    return Padded(adopt(values, device), adopt(mask, device))
