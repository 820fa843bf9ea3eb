"""What a study ran on."""

import os
import platform
import re
from pathlib import Path

import psutil

from .._environment import versions


def machine() -> dict[str, str]:
    """The versions of the libraries, and the hardware."""
    cores = len(os.sched_getaffinity(0)) if platform.system() == "Linux" else os.cpu_count()
    return versions() | {
        "processor": _processor(),
        "cores": str(cores),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
    }


def _processor() -> str:
    try:
        found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M)
    except (OSError, ValueError):
        found = None
    return found[1] if found else platform.processor() or platform.machine()
