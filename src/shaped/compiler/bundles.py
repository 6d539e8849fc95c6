"""Lets one step of the autograd graph have several results, so that one backward pass serves them all.

The step's only tensor is a bundle with no meaningful value, and each result is recorded as taken from that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import shaped.tensors  # noqa: F401 (constants are cached, so none may be made before Tensor exists)
from shaped.core.conversion import constant
from shaped.core.op import Rule
from shaped.core.value import AnyTensor, Record, wrap
from shaped.dtypes import f32

_BLANK = constant(0, f32)


class Parts(dict[int, AnyTensor]):
    """The gradient of a bundle: that of each result which has one, by its number."""

    _signature = _BLANK._signature

    def __add__(self, other: Parts) -> Parts:
        # Each result has one record, and so comes once.
        self.update(other)
        return self


def _parts(grad: AnyTensor, out: AnyTensor, bundle: AnyTensor, number: int) -> Any:
    return Parts({number: grad})


_TAKE = Rule("result", derivative=_parts)


def bundle(record: Record) -> AnyTensor:
    return wrap(_BLANK._data, _BLANK._signature, record)


def taken(bundled: AnyTensor, number: int) -> Record:
    return Record(_TAKE, (bundled,), (number,))


def seeding(results: Sequence[AnyTensor], seeds: Sequence[AnyTensor]) -> Record:
    """A last step, whose backward pass gives each result its seed."""
    derivative = tuple([lambda *_, seed=seed: seed for seed in seeds])
    return Record(Rule("seeds", derivative=derivative), tuple(results))
