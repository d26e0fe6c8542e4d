"""How many threads this process can keep busy.

joblib counts much the same, but programs must run where only NumPy and safetensors are installed.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def available_threads() -> int:
    """Return the number of cores that this process may use, or its container's CPU quota if that is less.

    A quota is rounded down: threads that spin past it get the whole process throttled.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([cores, *_quotas()])))


def _quotas() -> Iterator[float]:
    """Yield the quota, in cores, of each control group above this process that has one."""
    for folder in _own_groups():
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # versions 2 and 1
            with suppress(OSError, ValueError):  # most groups lack the file, or say "max"
                quota, period = (int(word) for name in names for word in (folder / name).read_bytes().split())
                if quota > 0:
                    yield quota / period


def _own_groups() -> Iterator[Path]:
    # A container may see its own group as the root, under a path that names it as the host does.
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                root = _GROUPS / "cpu" if controllers else _GROUPS
                yield from (root / each for each in (group, *group.parents))
