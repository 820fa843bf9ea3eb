"""Refuse at once what cannot fit in memory, before any of it is allocated."""

import jax
import psutil

from .resources import memory_limit


def require_memory(nbytes: float, what: str, remedy: str) -> None:
    """Raise `ValueError` if `nbytes` is more than the machine has, or lets this process use.

    Args:
        nbytes: A lower bound on the need, so that nothing that could run is refused.
        what: The start of the message, such as "Saving 1,000 steps".
        remedy: The message's last sentence.
    """
    if nbytes > (available := _capacity()):
        is_limited = memory_limit() < psutil.virtual_memory().total
        owner = "this job or container may use" if is_limited else "this machine has"
        raise ValueError(
            f"{what} needs {in_units(nbytes)}, and {owner} {in_units(available)}. {remedy}"
        )


def in_units(nbytes: float) -> str:
    """Format a number of bytes with three digits, as in "64 GB"."""
    for unit in ["bytes", "kB", "MB", "GB", "TB", "PB"]:
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.0f} EB"


def host_memory() -> float:
    """The machine's memory in bytes, or the limit of a container or a job if that is less."""
    return min(psutil.virtual_memory().total, memory_limit())


def _capacity() -> float:
    """The bytes that all processes of the job have: on their hosts, or on accelerators if more."""
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
    return max(host_memory(), sum(limits)) * jax.process_count()
