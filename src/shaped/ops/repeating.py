"""Makes compiled code compute a value a second time, where keeping the first would take too much memory."""

from shaped.core.dispatch import apply
from shaped.core.modes import tracer
from shaped.core.op import Op
from shaped.core.value import AnyTensor

AGAIN = Op(
    "again",
    lambda x: x,
    lambda xp, x: x,
    derivative=lambda grad, out, x: grad,
    elementwise=True,
    widens=False,
)


def again(x: AnyTensor) -> AnyTensor:
    """`x`. The compiler shares equal work, and does not see that work on this equals work on `x`."""
    return x if tracer.get() is None else apply(AGAIN, (x,))
