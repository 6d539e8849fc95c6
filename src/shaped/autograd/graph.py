"""The order in which a recorded graph is walked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from shaped.core.escapes import differentiations
from shaped.core.value import AnyTensor, Record


def ancestry(roots: Iterable[AnyTensor], stop: Callable[[AnyTensor], bool] | None = None) -> list[AnyTensor]:
    """One tensor for each record that the roots depend on, inputs first. It goes no further at `stop`."""
    order: list[AnyTensor] = []
    seen: set[Record] = set()
    # The tensors on the way down from a root, each with the inputs that remained where it was found.
    path: list[tuple[AnyTensor, Iterator[AnyTensor]]] = []
    remaining = iter(roots)
    while True:
        for tensor in remaining:
            record = tensor._record
            if record is not None and record not in seen:
                seen.add(record)
                if record.inputs and not (stop and stop(tensor)):
                    path.append((tensor, remaining))
                    remaining = iter(record.inputs)
                    break
                order.append(tensor)
        else:
            if not path:
                return order
            tensor, remaining = path.pop()
            order.append(tensor)


def note_read(x: AnyTensor, call: str) -> None:
    """Tell each running `grad` whose argument `x` depends on that its elements are leaving the graph."""
    if unread := [each for each in differentiations.get() if not each.read]:
        behind = {each._record for each in ancestry([x])}
        reached = [each for each in unread if each.argument._record in behind]
        for each in reached[:1]:
            each.note_read(call)
        for each in reached[1:]:
            each.read, each.older = reached[0].read, reached[0].older


def leading_to(targets: Collection[Record], order: Sequence[AnyTensor]) -> set[Record]:
    """The targets, and the records of an `ancestry` that depend on them."""
    found = set(targets)
    for tensor in order:
        record = tensor._record
        if record is not None and any(x._record in found for x in record.inputs):
            found.add(record)
    return found
