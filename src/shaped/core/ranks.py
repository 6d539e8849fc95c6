"""The way from losses and batch norm to the other ranks, whose code lies above this layer."""

from typing import Protocol

from shaped.core.value import AnyTensor, Record


class Replicas(Protocol):
    """What data-parallel training changes in the ops that look at a whole batch."""

    def backward(self, loss: AnyTensor, retain_graph: bool) -> dict[Record, AnyTensor]:
        """This rank's gradients, whose mean over the ranks is that of their batches joined."""

    def mean_over(self, loss: AnyTensor, divisor: AnyTensor) -> AnyTensor:
        """`loss`, marked as a sum that has been divided by `divisor`."""

    def sum_over(self, loss: AnyTensor, terms: AnyTensor) -> AnyTensor:
        """`loss`, marked as a sum over the rows of `terms`."""

    def total(self, x: AnyTensor) -> AnyTensor:
        """The sum over the ranks, with its gradient."""


# None until an optimizer has been built on several ranks.
replicas: Replicas | None = None
