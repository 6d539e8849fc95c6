"""The reverse walk."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

from shaped.autograd.gradients import Gradients
from shaped.autograd.graph import ancestry, leading_to
from shaped.autograd.joint import Joint
from shaped.autograd.retention import note_walk
from shaped.autograd.rows import RowGradient
from shaped.core import ranks
from shaped.core.conversion import constant
from shaped.core.escapes import differentiations
from shaped.core.modes import recording
from shaped.core.op import Rule
from shaped.core.signature import Signature, signature
from shaped.core.sizes import same
from shaped.core.value import GRADIENT, AnyTensor, Record, Value, wrap
from shaped.dtypes import f16, gradient_dtype
from shaped.errors import DTypeError, GradientError, ShapeError
from shaped.ops.elementwise import cast
from shaped.ops.indexing import GATHER, takes_few_rows
from shaped.ops.reduction import sum_to
from shaped.shapes import requirements


def backward(loss: AnyTensor, *, retain_graph: bool = False) -> Gradients:
    """The gradient of a rank-0 float with respect to every leaf that it depends on.

    The graph can be walked again until later steps outdate it, or with `retain_graph` for as long as it lives.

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
    if ranks.replicas is not None:
        return Gradients(ranks.replicas.backward(loss._snapshot(), retain_graph))
    rows: dict[Record, RowGradient] | None = None if differentiations.get() else {}
    found = leaf_gradients(loss._snapshot(), unit_seed(loss), retain_graph, rows)
    return Gradients({**found, **rows} if rows else found)


def leaf_gradients(
    loss: AnyTensor, seed: AnyTensor, retain_graph: bool, rows: dict[Record, RowGradient] | None = None
) -> dict[Record, AnyTensor]:
    """The gradient of every leaf, if that of `loss` is `seed`. For `rows`, see `propagate`."""
    order = ancestry([loss])
    found = propagate(order, {loss._record: seed}, None, differentiable=False, rows=rows)
    note_walk(order, retain_graph)
    if running := differentiations.get():
        # An enclosing `grad` must not take these gradients for constants.
        walked = {each._record for each in order}
        if sources := tuple([each.argument for each in running if each.argument._record in walked]):
            found = {
                leaf: wrap(x._data, x._signature, Record(GRADIENT, sources)) for leaf, x in found.items()
            }
    return found


def unit_seed(loss: AnyTensor) -> AnyTensor:
    """The gradient of a loss with respect to itself."""
    return constant(1, gradient_dtype(loss._signature.dtype), loss._signature.device)


def require_loss(loss: AnyTensor, call: str) -> None:
    """Refuse anything but a rank-0 float tensor."""
    if not isinstance(loss, Value):
        raise TypeError(f"cannot call {call} on {type(loss).__name__}: it needs a rank-0 tensor")
    requirements.require_loss(call, loss._signature)


def propagate(
    order: Sequence[AnyTensor],
    seeds: Mapping[Any, AnyTensor],
    targets: Collection[Record] | None,
    *,
    differentiable: bool,
    rows: dict[Record, RowGradient] | None = None,
) -> dict[Record, AnyTensor]:
    """Carry the `seeds` of some records of an `ancestry` back to `targets`, or to every leaf.

    If `differentiable`, the gradients are recorded in turn. Those of f16 tensors are f32 throughout.
    Those of leaves that are only used by looking up a few rows go to `rows` instead, if it is given.
    """
    useful = None if targets is None else leading_to(targets, order)
    found: dict[Record, AnyTensor] = {}
    pending, joints = dict(seeds), _Joints(order)
    token = recording.set(differentiable)
    try:
        for out in reversed(order):
            record = out._record
            if record is None:
                continue
            op, grad = record.op, pending.pop(record, None)
            if op is None or (targets is not None and record in targets):
                if grad is not None:
                    if rows and record in rows:
                        grad = grad + rows.pop(record).dense()
                    found[record] = grad if differentiable else wrap(grad._data, grad._signature)
                continue
            given = inputs = record.inputs
            needed = [x._record is not None if useful is None else x._record in useful for x in inputs]
            if isinstance(op, Joint):
                grads = joints.gathered(record, grad)
                if not grads:
                    continue
                parts = op.pull_back_all(needed, grads, inputs)
            elif grad is None or (op is GATHER and rows is not None and _kept_as_rows(record, grad, rows)):
                continue
            else:
                if out._signature.dtype is f16 and isinstance(op, Rule) and op.widens:
                    out, given = _widened(out), tuple(map(_widened, inputs))
                parts = op.pull_back(needed, grad, out, given, record.params)
            for x, part in zip(inputs, parts, strict=True):
                if part is not None:
                    if part._signature is not x._signature:
                        part = fitted(part, x._signature, op.name)
                    earlier = pending.get(x._record)
                    pending[x._record] = part if earlier is None else earlier + part
    finally:
        recording.reset(token)
    return found


def _kept_as_rows(lookup: Record, grad: AnyTensor, rows: dict[Record, RowGradient]) -> bool:
    (table, index), leaf = lookup.inputs, lookup.inputs[0]._record
    if leaf is None or leaf.op is not None or not takes_few_rows(table.shape, index, *lookup.params):
        return False
    own = RowGradient(index, grad.detach(), table.shape)
    rows[leaf] = rows[leaf].joined(own) if leaf in rows else own
    return True


class _Joints:
    """Holds back the gradients of a joint's results until the walk reaches the last of those."""

    def __init__(self, order: Sequence[AnyTensor]) -> None:
        self._order = order
        self._last: dict[int, Record] = {}
        self._grads: dict[int, dict[int, AnyTensor]] = {}

    def gathered(self, record: Record, grad: AnyTensor | None) -> dict[int, AnyTensor] | None:
        self._last = self._last or {id(x.inputs): x for each in reversed(self._order) if (x := each._record)}
        step, (position,) = id(record.inputs), record.params
        grads = self._grads.setdefault(step, {})
        if grad is not None:
            grads[position] = grad
        return self._grads.pop(step) if self._last[step] is record else None


def _widened(x: AnyTensor) -> AnyTensor:
    return cast(x, gradient_dtype(x._signature.dtype))


def fitted(part: AnyTensor, x: Signature, name: str) -> AnyTensor:
    """What a derivative gave, as the gradient of an input."""
    if x.dtype is f16:
        part, x = _widened(part), signature(gradient_dtype(f16), x.shape, x.device)
        if part._signature is x:
            return part
    _require_stretched(part._signature, x, name)
    return sum_to(part, x.shape)


@lru_cache(maxsize=1024)
def _require_stretched(gradient: Signature, x: Signature, name: str) -> None:
    extra = len(gradient.shape) - len(x.shape)
    if extra < 0 or any(
        not same(size, 1) and size not in (full, 1)
        for size, full in zip(x.shape, gradient.shape[extra:], strict=True)
    ):
        raise ShapeError(f"the derivative of {name} gave shape {gradient.shape} for an input of {x.shape}")
    if gradient.dtype is not x.dtype:
        raise DTypeError(f"the derivative of {name} gave {gradient.dtype} for an input of {x.dtype}")
