"""Pools and refusals follow what the process may use, and not what the machine has."""

import math
import os
import subprocess
import sys

import pytest

from hamflow._base import memory, resources
from hamflow._base.resources import memory_limit, usable_cores
from hamflow._populations.atlas import workers as _workers
from hamflow.studies._integrators._study import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")

V1, V2 = "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n", "0::/job/step\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Put the process, on a machine of 64 cores, in groups that have these files."""

    def make(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    memory_limit.cache_clear()
    yield make
    memory_limit.cache_clear()


def test_a_process_that_is_pinned_to_one_core_has_one_worker(monkeypatch):
    device = _workers.jax.local_devices()[0]
    monkeypatch.setattr(_workers.jax, "local_devices", lambda: [device])
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        cores, workers = usable_cores(), _workers.devices_for(10_000)
    finally:
        os.sched_setaffinity(0, before)
    assert (cores, workers) == (1, [device])


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        (V2, {"job/step/cpu.max": "max 100000\n"}, 64),
        (V2, {"job/step/cpu.max": "50000 100000\n"}, 1),
        (V2, {"job/step/cpu.max": "800000 100000\n", "job/cpu.max": "250000 100000\n"}, 3),
        (V2, {"cpu.max": "400000 100000\n"}, 4),  # a container sees its group as the root
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
    ],
)
def test_a_quota_of_processor_time_limits_the_cores(cgroups, memberships, files, cores):
    cgroups(memberships, files)
    assert usable_cores() == cores


@pytest.mark.slow
def test_the_command_sizes_the_pool_of_xla_by_the_usable_cores():
    code = (
        "import glob; from hamflow._cli import runtime; runtime.usable_cores = lambda: 7;"
        "runtime._use_cache = lambda: None; runtime.start(); import jax; jax.devices('cpu');"
        "print(sum('XLAEigen' in open(f).read() for f in glob.glob('/proc/self/task/*/comm')))"
    )
    env = {name: value for name, value in os.environ.items() if not name.endswith("NPROC")}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=env)) == 7


@pytest.mark.parametrize(
    ("memberships", "name"), [(V2, "job/memory.max"), (V1, "memory/job/memory.limit_in_bytes")]
)
def test_a_jobs_memory_limit_is_respected(cgroups, memberships, name):
    cgroups(memberships, {name: f"{2**30}\n", "job/step/memory.max": "max\n"})
    assert machine()["memory"] == "1 GiB"
    with pytest.raises(ValueError, match=r"needs 2 GB, and this job or container may use 1\.07 GB"):
        memory.require_memory(2e9, "This", "Take less.")


def test_without_cgroups_nothing_is_limited(cgroups):
    assert (usable_cores(), memory_limit()) == (64, math.inf)
