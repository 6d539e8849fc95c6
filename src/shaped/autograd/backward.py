"""The reverse walk."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from shaped.autograd.gradients import Gradients
from shaped.autograd.graph import ancestry
from shaped.core.modes import recording
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.errors import DTypeError, GradientError, ShapeError
from shaped.ops.reduction import sum_to
from shaped.ops.views import filled
from shaped.shapes.rules import gradient as rule

_weight: AnyTensor | None = None


def backward(loss: AnyTensor) -> Gradients:
    """The gradient of a rank-0 float with respect to every leaf that it depends on.

    >>> import shaped as sh
    >>> x = sh.tensor(3.0, requires_grad=True)
    >>> (x * x).backward()[x].item()
    6.0
    """
    require_loss(loss, "backward")
    if loss._record is None:
        raise GradientError(
            "cannot call backward on a tensor that does not require grad: it depends on no parameter, "
            "or was computed under no_grad, or was returned by a jitted step that already updated them"
        )
    order = ancestry([loss._snapshot()])
    seed = filled(loss, 1, ()) if _weight is None else _weight.to_dtype(loss.dtype).to(loss.device)
    return Gradients(propagate(order, seed, None, differentiable=False))


def weigh_losses_by(weight: AnyTensor) -> None:
    """Name the rank-0 cell that `backward` starts from: a rank with less of a batch counts for less."""
    global _weight
    _weight = weight


def require_loss(loss: AnyTensor, call: str) -> None:
    """Refuse anything but a rank-0 float tensor."""
    if not isinstance(loss, Value):
        raise TypeError(f"cannot call {call} on {type(loss).__name__}: it needs a rank-0 tensor")
    rule.require_loss(call, loss._signature)


def propagate(
    order: Sequence[AnyTensor], seed: AnyTensor, targets: Collection[Record] | None, *, differentiable: bool
) -> dict[Record, AnyTensor]:
    """Carry `seed` from the last tensor of an `ancestry` back to `targets`, or to every leaf.

    If `differentiable`, the gradients are recorded in turn.
    """
    useful = None if targets is None else _leading_to(targets, order)
    found: dict[Record, AnyTensor] = {}
    pending = {order[-1]._record: seed}
    token = recording.set(differentiable)
    try:
        for out in reversed(order):
            record = out._record
            if record is None or (grad := pending.pop(record, None)) is None:
                continue
            if record.op is None or (targets is not None and record in targets):
                found[record] = grad if differentiable else wrap(grad._data, grad._signature)
                continue
            inputs = record.inputs
            needed = [x._record is not None if useful is None else x._record in useful for x in inputs]
            parts = record.op.pull_back(needed, grad, out, inputs, record.params)
            for x, part in zip(inputs, parts, strict=True):
                if part is not None:
                    if part._signature is not x._signature:
                        _require_stretched(part._signature, x._signature, record.op.name)
                        part = sum_to(part, x._signature.shape)
                    earlier = pending.get(x._record)
                    pending[x._record] = part if earlier is None else earlier + part
    finally:
        recording.reset(token)
    return found


def _leading_to(targets: Collection[Record], order: Sequence[AnyTensor]) -> set[Record]:
    useful = set(targets)
    for tensor in order:
        record = tensor._record
        if record is not None and any(x._record in useful for x in record.inputs):
            useful.add(record)
    return useful


@lru_cache(maxsize=1024)
def _require_stretched(gradient: Signature, x: Signature, name: str) -> None:
    extra = len(gradient.shape) - len(x.shape)
    if extra < 0 or any(
        size not in (1, full) for size, full in zip(x.shape, gradient.shape[extra:], strict=True)
    ):
        raise ShapeError(f"the derivative of {name} gave shape {gradient.shape} for an input of {x.shape}")
    if gradient.dtype is not x.dtype:
        raise DTypeError(f"the derivative of {name} gave {gradient.dtype} for an input of {x.dtype}")
