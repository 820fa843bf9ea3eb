"""Refuse at once what cannot fit in memory, before any of it is allocated."""

import jax
import psutil


def require_memory(nbytes: float, what: str, remedy: str) -> None:
    """Raise `ValueError` if `nbytes` is more than the machine has.

    Args:
        nbytes: A lower bound on the need, so that nothing that could run is refused.
        what: The start of the message, such as "Saving 1,000 steps".
        remedy: Its last sentence.
    """
    if nbytes > (available := _capacity()):
        raise ValueError(
            f"{what} needs {in_units(nbytes)}, and this machine has {in_units(available)}. {remedy}"
        )


def in_units(nbytes: float) -> str:
    """A size to three digits, such as "64 GB"."""
    for unit in ["bytes", "kB", "MB", "GB", "TB", "PB"]:
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.0f} EB"


def _capacity() -> int:
    """The host's memory, or its accelerators' if that is more; for all the processes of a job."""
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices()]
    return max(psutil.virtual_memory().total, sum(limits)) * jax.process_count()
