"""The order in which a recorded graph is walked."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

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


def leading_to(targets: Collection[Record], order: Sequence[AnyTensor]) -> set[Record]:
    """The targets, and the records of an `ancestry` that depend on them."""
    found = set(targets)
    for tensor in order:
        record = tensor._record
        if record is not None and any(x._record in found for x in record.inputs):
            found.add(record)
    return found
