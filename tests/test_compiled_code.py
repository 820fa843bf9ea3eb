"""Compiled code is released before it piles up, and not while it is only being used."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._base import compiled_code

SCRIPT = Path(__file__).parents[1] / "scripts" / "many_sizes.py"
KERNEL = hf.kernels.Linear()


def use(size):
    """A small call of hamflow, which compiles for each new size, and whose value is known."""
    ones = np.ones((size, 1))
    assert_allclose(KERNEL.apply(ones, ones, ones), size)


@pytest.fixture
def releases(monkeypatch):
    """The releases on a system without /proc, with room for four programs. They free nothing."""
    made = []
    monkeypatch.setattr(compiled_code, "_MAPS", Path("/no/such/file"))
    monkeypatch.setattr(compiled_code, "ALLOWANCE", 4 * compiled_code._MAPPINGS_OF_A_PROGRAM)
    monkeypatch.setattr(compiled_code, "_SECONDS_BETWEEN_COUNTS", 0)
    monkeypatch.setattr(compiled_code, "_clear_caches", lambda: made.append(time.monotonic()))
    for name in ("_programs", "_least", "_postponements"):
        monkeypatch.setattr(compiled_code._keeper, name, 0)
    return made


def test_new_sizes_lead_to_a_release_and_old_ones_never_do(releases):
    for size in [101, 102] * 20:
        use(size)
    assert not releases
    for size in range(103, 108):
        use(size)
    assert releases


def test_the_users_own_compiling_leads_to_no_release(releases):
    for size in range(1, 8):
        jax.jit(lambda x: x + 1)(np.ones(size))
    assert not releases


def test_code_that_is_being_timed_is_released_only_afterwards(releases):
    with compiled_code.kept():
        for size in range(111, 117):
            use(size)
    assert not releases
    with compiled_code.kept():
        assert len(releases) == 1


def test_a_release_waits_for_a_thread_that_is_computing(releases, monkeypatch):
    monkeypatch.setattr(compiled_code, "_SECONDS_TO_WAIT", 0.02)
    has_begun, may_end = threading.Event(), threading.Event()

    def dawdle(x):
        has_begun.set()
        while not may_end.is_set():
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(may_end.set)
        pool.submit(jax.eval_shape, dawdle, 1.0)
        has_begun.wait()
        for size in range(121, 127):
            use(size)
        assert not releases
    for size in range(127, 130):
        use(size)
    assert releases


def run(code, *arguments):
    """In a process of its own, so that the other tests keep their code."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    fresh = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # so that it really compiles
    done = subprocess.run(command, env=fresh, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_releases_in_threads_and_in_a_users_trace_change_no_result():
    released = run("""
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, hamflow as hf
from hamflow._base import compiled_code

compiled_code.ALLOWANCE, compiled_code._SECONDS_BETWEEN_COUNTS = -1, 0  # at every compilation
clear, count = compiled_code._clear_caches, []
compiled_code._clear_caches = lambda: count.append(clear())

def slope(size):
    ones = np.ones((size, 1), "float32")
    return jax.grad(lambda p: hf.kernels.Linear().apply(ones, ones, p).sum())(ones)

with ThreadPoolExecutor(3) as pool:
    for size, found in enumerate(pool.map(slope, range(1, 7)), 1):
        assert (np.asarray(found) == size).all()
print(len(count))
""")
    assert int(released) >= 6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mappings")
@pytest.mark.parametrize(("call", "sizes"), [("register", 7), ("partial_fit", 14)])
def test_ever_new_sizes_stay_within_a_bound(call, sizes):
    """The script, with a fifth of the allowance. With no release, each run passes 3,300."""
    code = (
        "import runpy, sys; from hamflow._base import compiled_code; compiled_code.ALLOWANCE //= 5;"
        "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    assert "final" in run(code, SCRIPT, call, "--sizes", sizes, "--most-mappings", 2900)
