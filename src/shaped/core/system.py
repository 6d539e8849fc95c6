"""All that depends on the operating system."""

import ctypes
import math
import mmap
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path

# Below this size a huge page would be mostly waste.
_HUGE_PAGES_FROM = 4 << 20


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, which a system that cannot fork has no need of."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def yield_function() -> tuple[ctypes.CDLL, str]:
    """The library and name of the C function that gives up the rest of a thread's time slice."""
    if sys.platform == "win32":
        return ctypes.windll.kernel32, "SwitchToThread"
    return ctypes.CDLL(None), "sched_yield"


def pages(size: int) -> mmap.mmap:
    """Memory straight from the system. A forked process gets a copy of it."""
    block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if (
        size >= _HUGE_PAGES_FROM
        and sys.platform == "linux"
        and Path("/sys/kernel/mm/transparent_hugepage").exists()
    ):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def is_private(status: os.stat_result) -> bool:
    """Whether a file is a plain one that no other user can have written. On Windows, its folder sees to that."""
    if sys.platform == "win32":
        return stat.S_ISREG(status.st_mode)
    return stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o022


def usable_cores() -> int:
    """By this process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cgroup_cores(Path("/sys/fs/cgroup")) or cores)


def cgroup_cores(root: Path) -> int | None:
    """The cores' worth of time that a container may use, under either version of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((root / name).read_text() for name in names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None


def cache_bytes() -> int | None:
    """The size of one core's L2 cache, if the system tells."""
    try:
        return (
            int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K"))
            << 10
        )
    except (OSError, ValueError):
        return None
