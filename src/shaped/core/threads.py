"""How many threads compiled code uses."""

from shaped.core import cell, system

_chosen: int | None = None
version = [object()]


def get_num_threads() -> int:
    """The number of threads that compiled code runs on: by default, the cores that this process may use.

    >>> get_num_threads() >= 1
    True
    """
    global _chosen
    if _chosen is None:
        _chosen = system.usable_cores()
    return _chosen


def set_num_threads(count: int) -> None:
    """Run compiled code on `count` threads from now on. Results can differ in their last bits between counts.

    >>> before = get_num_threads()
    >>> set_num_threads(1)
    >>> get_num_threads()
    1
    >>> set_num_threads(before)
    """
    global _chosen
    if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= 1024:
        raise ValueError(f"cannot set_num_threads to {count!r}: it must be an int from 1 to 1024")
    _chosen = count
    renew()


def renew() -> None:
    """Have all compiled code look for its threads again."""
    version[0] = cell.latest[0] = object()
