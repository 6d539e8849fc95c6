"""Makes the mean of the ranks' gradients that of one loss over their batches joined, or raises.

`backward` starts from the rank's share of the rows, which is right for a mean over rows. The rank-0 steps at the
end of the graph show what else a loss may be. A sum that is divided by something, such as the number of labels,
is weighed by that instead. A sum that is not, or a curve of a mean, has no weight that would make it right.
"""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from shaped.autograd.graph import ancestry
from shaped.core.conversion import constant
from shaped.core.device import Array, Device
from shaped.core.dispatch import apply
from shaped.core.op import Op, Rule
from shaped.core.value import AnyTensor, Record, wrap
from shaped.distributed import world
from shaped.distributed.exchanges import ALL_REDUCE, row_share
from shaped.dtypes import f64
from shaped.errors import GradientError
from shaped.functional.arithmetic import ADD, DIV, MUL, SUB
from shaped.functional.unary import NEG
from shaped.graph.nodes import Literal
from shaped.jitted.compiled import Compiled
from shaped.nn.cells import current
from shaped.ops import views
from shaped.ops.elementwise import CAST
from shaped.ops.reduction import SUM

# While gradients are taken for the ranks to average, it numbers the means, so that each meets its own twin.
numbering: ContextVar[Iterator[int] | None] = ContextVar("numbering", default=None)

_LINEAR = (ADD, SUB, NEG, MUL, DIV, CAST, views.RESHAPE)
_A_SUM = (
    "is a sum over each rank's own rows, and their gradients are averaged: take a mean, "
    "or call backward on shaped.distributed.sum(loss)"
)
_A_CURVE = (
    "applies {} to a sum or mean of each rank's own rows: pass that through shaped.distributed.sum or mean "
    "first, or train on the mean of the ranks' losses with shaped.distributed.mean(loss)"
)
_HIDDEN = "divides by a count of each rank's own inside a jitted function: call backward inside it too"


def _weight(xp: Any, divisor: Array, share: Array, device: Device, number: int) -> Array:
    """What turns a rank's share of the rows into its share of the divisor."""
    own, rows = float(device.download(divisor)), float(device.download(share))
    whole = world.meet(f"adds up the divisor of mean {number}", number=own if rows else 0.0) * rows
    return device.upload(np.array(own * world.size() / whole if whole else 0.0))


_WEIGHT = Op("weight_among_ranks", lambda divisor, *_: divisor, _weight, may_raise=lambda *_: True)


def _weighed(grad: AnyTensor, out: AnyTensor, loss: AnyTensor, divisor: AnyTensor) -> AnyTensor:
    numbers, device = numbering.get(), divisor.device
    if numbers is None:
        return grad
    weight = apply(_WEIGHT, (divisor.to_dtype(f64), row_share().to(device)), device, next(numbers))
    return grad * weight.to_dtype(grad.dtype)


_MEAN = Rule("mean over the ranks", derivative=(_weighed, None), widens=False)
_SUM = Rule("sum over rows", derivative=(lambda grad, *_: grad, None), widens=False)


def mean_over(loss: AnyTensor, divisor: AnyTensor) -> AnyTensor:
    """`loss`, whose gradient counts in proportion to `divisor`."""
    return wrap(loss._data, loss._signature, Record(_MEAN, (loss, current(divisor))))


def sum_over(loss: AnyTensor, terms: AnyTensor) -> AnyTensor:
    """`loss`, known to be a sum although its graph does not show it."""
    return wrap(loss._data, loss._signature, Record(_SUM, (loss, current(terms))))


class _Term(NamedTuple):
    """A rank-0 tensor, and the reductions that it is made of."""

    value: AnyTensor
    # Each sum that nothing has divided, with the shape that it reduced.
    sums: tuple[tuple[AnyTensor, tuple[int, ...]], ...] = ()
    means: tuple[AnyTensor, ...] = ()
    # What is wrong if the data behind a reduction differs between the ranks.
    faults: tuple[tuple[str, AnyTensor], ...] = ()


def weighed(loss: AnyTensor) -> AnyTensor:
    """`loss` with its means marked. Raises if no weights can make it the loss of one process."""
    term = _term(loss, is_inner=False)
    if term.sums:
        sizes = {size for _, shape in term.sums for size in shape}
        _require_alike(_A_SUM, [each for each, _ in term.sums], sizes)
    for why in dict.fromkeys(why for why, _ in term.faults):
        _require_alike(why, [each for other, each in term.faults if other == why], None)
    return term.value


def _term(loss: AnyTensor, is_inner: bool) -> _Term:
    terms: dict[Record | None, _Term] = {}
    for x in ancestry([loss], stop=lambda each: not _is_arithmetic(each)):
        if _is_arithmetic(x):
            assert x._record is not None
            inputs = [terms.get(each._record) or _Term(each) for each in x._record.inputs]
            terms[x._record] = _combined(x, x._record, inputs, is_inner)
        else:
            terms[x._record] = _reduction(x)
    return terms[loss._record]


def _is_arithmetic(x: AnyTensor) -> bool:
    """Whether `x` is computed from single numbers alone."""
    record = x._record
    if record is None or not isinstance(record.op, Op) or not (record.op.elementwise or record.op in _LINEAR):
        return False
    return all(each.size == 1 for each in record.inputs)


def _reduction(x: AnyTensor) -> _Term:
    record = x._record
    if record is None or record.op is None or record.op is ALL_REDUCE:
        return _Term(x)
    if record.op is SUM or record.op is _SUM:
        return _Term(x, sums=((x, record.inputs[-1].shape),))
    if isinstance(record.op, Compiled):
        inner = _term(record.op._results[record.params[0]], is_inner=True)
        is_fed = any(each._record and each._record.op for each in record.inputs)
        sums = tuple([(x, shape) for each, shape in inner.sums if is_fed or _data([each])])
        faults = tuple([(why, x) for why, each in inner.faults if is_fed or _data([each])])
        return _Term(x, sums, (x,) if inner.means else (), faults)
    return _Term(x, means=(x,))


def _combined(x: AnyTensor, record: Record, inputs: Sequence[_Term], is_inner: bool) -> _Term:
    op = record.op
    assert op is not None
    value = wrap(x._data, x._signature, Record(op, tuple([each.value for each in inputs]), record.params))
    straight = () if op not in _LINEAR else inputs[:1] if op is DIV else inputs
    faults = [fault for each in inputs for fault in each.faults]
    for each in inputs[len(straight) :]:
        reductions = (*each.means, *[reduced for reduced, _ in each.sums])
        faults += [(_A_CURVE.format(op.name), reduced) for reduced in reductions]
    sums = tuple([one for each in straight for one in each.sums])
    means = tuple([one for each in straight for one in each.means])
    if op is DIV and sums and not (divisor := record.inputs[1]).requires_grad:
        if is_inner and not isinstance(divisor._data, np.ndarray | Literal):
            faults.append((_HIDDEN, x))
        elif not (is_inner or means):
            value = mean_over(value, views.reshape(divisor, ()))
        sums, means = (), (*means, x)
    return _Term(value, sums, means, tuple(faults))


def _refuse_unless_alike(xp: Any, x: Array, device: Device, why: str) -> Array:
    digests = np.zeros(world.size())
    digests[world.rank()] = device.download(x)
    digests = world.summed(digests, "checks its loss with")
    if (digests != digests[0]).any():
        raise GradientError(f"cannot call backward on {world.size()} ranks: the loss {why}")
    return x


_ALIKE = Op("alike_on_all_ranks", lambda x, *_: x, _refuse_unless_alike, may_raise=lambda *_: True)


def _data(reductions: Sequence[AnyTensor]) -> list[AnyTensor]:
    """The arrays, other than trained ones, that these were computed from."""
    inputs = [x for each in ancestry(reductions) if each._record for x in each._record.inputs]
    return list({id(x._data): x for x in inputs if x._record is None and x.ndim and x.size}.values())


def _require_alike(why: str, reductions: Sequence[AnyTensor], sizes: set[int] | None) -> None:
    """Raise unless the ranks have computed these from the same data, as they do a penalty on the weights.

    With `sizes`, only data counts whose rows could lie along an axis of one of those sizes.
    """
    if data := _data(reductions):
        digest = constant(0, f64, device := reductions[0].device)
        for x in data:
            if sizes is None or any(size % x.shape[0] == 0 for size in sizes):
                flat = x.flatten().to_dtype(f64).nan_to_num(0.0, 1.0, -1.0).to(device)
                digest = digest + (flat * (views.iota(flat.size, device) + 1).to_dtype(f64).sqrt()).sum()
        apply(_ALIKE, (digest,), device, why)
