"""What a study ran on."""

import platform
import re
from pathlib import Path

from .._base.environment import versions
from .._base.memory import host_memory
from .._base.resources import usable_cores


def machine() -> dict[str, str]:
    """The versions of the libraries, and the part of the hardware that this process may use."""
    return versions() | {
        "processor": _processor(),
        "cores": str(usable_cores()),
        "memory": f"{host_memory() / 2**30:.0f} GiB",
    }


def _processor() -> str:
    try:
        found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"), re.M)
    except (OSError, ValueError):
        found = None
    return found[1] if found else platform.processor() or platform.machine()
