"""How much memory there is and has been used, and advice to glibc's allocator. Other allocators get none."""

import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of mallopt's options


def installed_bytes() -> int:
    """Return the machine's memory."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which begins with its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    if sys.platform == "win32":
        counters, own = (ctypes.c_uint64 * 9)(), ctypes.c_void_p(-1)  # PROCESS_MEMORY_COUNTERS, and this process
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(own, counters, ctypes.sizeof(counters))
        return counters[1]
    if sys.platform == "linux":  # there, getrusage reports the parent's peak if that was higher
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed() -> None:
    """For the rest of the process, keep large maps when they are freed, so that no step faults them in again."""
    if glibc := _glibc():
        glibc.mallopt(_TRIM_THRESHOLD, 2**30)
        glibc.mallopt(_MMAP_THRESHOLD, 2**25)


def release_freed() -> None:
    """Give freed memory back now. Each thread has a heap of its own, whose holes the others cannot use."""
    if glibc := _glibc():
        glibc.malloc_trim(0)
