"""The cores and the memory that this process may use, which may be less than the machine has.

A scheduler pins a job to some cores, and a container or a job's control group (cgroup) may limit
its share of processor time and its memory. This file imports only the standard library, since the
build of the native sums runs it alone.
"""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """How many threads can run at once. Every pool of threads takes its size from this."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        match _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]:
            case [quota, period]:  # microseconds of processor time in each period
                cores = min(cores, math.ceil(quota / period))
    return cores


@functools.cache  # since each shot asks, and reading the files would take longer than a small one
def memory_limit() -> float:
    """The bytes that a container or a job allows this process, or infinity if none limits it."""
    limits = [
        limit
        for group in _control_groups("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in _numbers(group / name)
    ]
    return min(limits, default=math.inf)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group, and those of the groups above it, which limit it too.

    Version 1 of cgroups has a tree for each controller. Version 2 has one, and names no controller.
    """
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            tree, group = _GROUPS / (controllers and controller), Path(name.lstrip("/"))
            yield from (tree / folder for folder in [group, *group.parents])


def _numbers(file: Path) -> list[int]:
    """The numbers in a cgroup's file. There are none if it is missing, or says "max" or -1."""
    words = _text(file).split()
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", "surrogateescape")
    except OSError:  # only Linux has these files, and each version of cgroups has only some
        return ""
