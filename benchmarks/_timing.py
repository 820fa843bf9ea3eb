"""What the benchmarks share: a stopwatch that keeps compiling apart, and the machine's name."""

import importlib
import importlib.metadata
import os
import platform
import re
import sys
import time
from pathlib import Path


def first_and_best(run, repeats, budget=20.0):
    """The result, the seconds of a first call, which compiles, and of the best later one.

    `run` must wait for its result. Repeats stop early once they have used `budget` seconds.
    """
    times = []
    while len(times) <= repeats and sum(times[1:]) < budget:
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return result, times[0], min(times[1:])


def require(*modules):
    """Import the peers, or say how to install them."""
    try:
        return [importlib.import_module(name) for name in modules]
    except ImportError as error:
        sys.exit(f'{error.name} is missing. Install the peers with: pip install ".[benchmarks]"')


def print_machine(*packages):
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores; {versions}\n")


def print_row(*cells, header=False):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))
