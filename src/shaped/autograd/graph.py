"""The order in which a recorded graph is walked."""

from collections.abc import Callable, Collection, Iterable, Sequence

from shaped.core.value import AnyTensor, Record


def ancestry(roots: Iterable[AnyTensor], stop: Callable[[AnyTensor], bool] | None = None) -> list[AnyTensor]:
    """One tensor for each record that the roots depend on, inputs first. It goes no further at `stop`."""
    order: list[AnyTensor] = []
    seen: set[Record] = set()
    stack = [(root, False) for root in roots]
    while stack:
        tensor, finished = stack.pop()
        record = tensor._record
        if finished:
            order.append(tensor)
        elif record is not None and record not in seen:
            seen.add(record)
            stack.append((tensor, True))
            if stop is None or not stop(tensor):
                stack.extend([(each, False) for each in reversed(record.inputs)])
    return order


def leading_to(targets: Collection[Record], order: Sequence[AnyTensor]) -> set[Record]:
    """The targets, and the records of an `ancestry` that depend on them."""
    found = set(targets)
    for tensor in order:
        record = tensor._record
        if record is not None and any(x._record in found for x in record.inputs):
            found.add(record)
    return found
