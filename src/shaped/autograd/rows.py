"""The gradient of a table of which few rows were looked up, kept as those rows."""

from __future__ import annotations

from typing import NamedTuple

from shaped.core.value import AnyTensor
from shaped.ops import views
from shaped.ops.indexing import gathered_gradient, summed_by_place
from shaped.ops.views import Sizes


class RowGradient(NamedTuple):
    """Zeros of `shape`, with each row of `values` added at the row that `positions` gives."""

    positions: AnyTensor
    values: AnyTensor
    shape: Sizes

    def joined(self, other: RowGradient) -> RowGradient:
        positions, values = (views.concat(pair, 0) for pair in zip(self[:2], other[:2], strict=True))
        return RowGradient(positions, values, self.shape)

    def dense(self) -> AnyTensor:
        return gathered_gradient(self.values, self.shape, self.positions, 0)

    def at_positions(self) -> AnyTensor:
        """The rows of `dense` that were looked up."""
        return summed_by_place(self.values, self.shape[0], self.positions, self.positions)
