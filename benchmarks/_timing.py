"""What the benchmarks share: a stopwatch that keeps compiling apart, and the machine's name."""

import importlib
import importlib.metadata
import os
import platform
import re
import resource
import sys
import time
from pathlib import Path

import jax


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


def add_device(parser):
    parser.add_argument("--device", default="cpu", help="JAX's back end: cpu, gpu or tpu")


def use_device(name):
    """Compute on this kind of device, with float64 at hand. PyKeOps follows JAX to a GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # child processes need some
    jax.config.update("jax_enable_x64", True)
    try:
        jax.config.update("jax_default_device", jax.devices(name)[0])
    except RuntimeError as error:
        sys.exit(f"JAX has no {name} device: {error}")


def device():
    """The device on which JAX computes."""
    return jax.numpy.zeros(()).device


def peak_memory():
    """In GB: of this process, or of the accelerator in use."""
    if statistics := device().memory_stats():
        return statistics["peak_bytes_in_use"] / 1e9
    status = Path("/proc/self/status")
    if status.exists():  # unlike getrusage, this does not start from the parent's peak
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def print_machine(*packages):
    from hamflow._base.environment import versions as hamflow_versions

    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    host = f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores"
    print(f"{host}; JAX on {device().device_kind}; {versions}")
    sums = hamflow_versions()["sums"] if device().platform == "cpu" else "XLA's"
    print(f"hamflow's sums: {sums}\n")


def print_row(*cells, header=False):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))
