"""All that depends on the operating system."""

import ctypes
import math
import mmap
import os
import stat
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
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
    """The size of one core's L2 cache, or of its share of one, if the system tells."""
    if sys.platform == "win32":
        return _windows_cache_bytes()
    if sys.platform == "darwin":
        # Apple's processors list each kind of core apart, the fastest first, and several cores share an L2.
        shared, cores = _sysctl("hw.perflevel0.l2cachesize"), _sysctl("hw.perflevel0.cpusperl2")
        return shared // cores if shared and cores else _sysctl("hw.l2cachesize")
    try:
        text = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(text.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return None


def memory_bytes() -> int:
    """The machine's memory, or a container's limit if that is less."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX starts with its own size, and its second word is the physical memory.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_bytes()))
    return min(limits)


def _sysctl(name: str) -> int | None:
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t()
    )
    return None if failed else value.value


if sys.platform == "win32":

    def _windows_cache_bytes() -> int | None:
        query, size = ctypes.windll.kernel32.GetLogicalProcessorInformation, ctypes.c_uint32()
        query(None, ctypes.byref(size))
        entries = ctypes.create_string_buffer(size.value)
        query(entries, ctypes.byref(size))
        # Of each SYSTEM_LOGICAL_PROCESSOR_INFORMATION: the relationship, which is 2 for a cache, its level and size.
        fields = struct.iter_unpack("8xi4xB3xI8x", entries.raw)
        return next((size for relationship, level, size in fields if (relationship, level) == (2, 2)), None)
