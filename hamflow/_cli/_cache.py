"""JAX's cache of compiled code: where it is, its bound, and the healing of damaged entries."""

import contextlib
import os
import re
from pathlib import Path

import platformdirs

FAULT = r"Error (reading|writing) persistent compilation cache entry for '([\w.-]+)'"
"""How JAX warns of an entry, before it goes on without it."""

_MOST_BYTES = 2**29


def use() -> None:
    """Cache in the user's folder for that, unless JAX has been given another."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("hamflow") / "jax"
        with contextlib.suppress(OSError):  # a cache only saves time
            folder.mkdir(parents=True, exist_ok=True)
            trim(folder, _MOST_BYTES)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def trim(folder: Path, most_bytes: int) -> None:
    """Keep the entries that were used last, as far as they fit.

    JAX's own bound needs a second file beside each entry, and stores nothing more once one is
    missing, as after a kill or in a cache that was made without a bound.
    """
    entries = {file: file.stat() for file in folder.glob("*-cache")}
    total = 0
    for file in sorted(entries, key=lambda file: entries[file].st_atime, reverse=True):
        total += entries[file].st_size
        if total > most_bytes:
            file.unlink(missing_ok=True)


def mend(warning: str) -> bool:
    """Deal with the warning if it is JAX's of a faulty entry, and tell whether it was.

    JAX never overwrites an entry, but stores the code anew if the damaged one is gone. It names
    only the function, so all of that function's entries go. A failure to write costs only time.
    """
    if (fault := re.match(FAULT, warning)) is None:
        return False
    if fault[1] == "reading":
        import jax

        with contextlib.suppress(OSError):
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            for file in folder.glob(f"{fault[2]}-*-cache"):
                file.unlink()
    return True
