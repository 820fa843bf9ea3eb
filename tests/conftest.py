import gc
import importlib
import json
import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

from hamflow._base import compiled_code

gc.set_threshold(100_000, 50, 100)  # JAX's caches grow large, and hold no garbage

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

# Many tests count compilations, and a release in the middle of one would add to its count. So code
# is released only between modules, by `room_for_compiled_code`.
compiled_code.ALLOWANCE = 65_530

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Tests run on one device, as users do. The tests of sharding need a run of their own."""
    if item.get_closest_marker("sharding") and jax.device_count("cpu") < 2:
        pytest.skip("needs two devices: JAX_NUM_CPU_DEVICES=2 pytest -m sharding")


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    """Compiled code takes memory mappings, and a process crashes at Linux's limit of 65,530.

    The tests compile many functions of their own, for which hamflow would release nothing.
    """
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def same_draws(request):
    """A test draws the same numbers from its module's `RNG`, whichever tests ran before it."""
    if hasattr(request.module, "RNG"):
        request.module.RNG.bit_generator.state = np.random.default_rng(1).bit_generator.state


@pytest.fixture
def compiled():
    """The names of the functions that XLA compiles or loads during the test, as a growing list."""
    names = []

    def note(event, duration_secs, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"].removeprefix("jit(").removesuffix(")"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="session")
def data():
    """The folder of real public files, which are not ours to redistribute."""
    folder = os.environ.get("HAMFLOW_TEST_DATA")
    if not folder:
        pytest.skip("HAMFLOW_TEST_DATA does not name the folder of real files")
    return Path(folder)


@pytest.fixture(scope="session")
def reference():
    """Load values that were computed independently of hamflow."""
    return lambda name: json.loads((Path(__file__).parent / "reference" / name).read_text())


@pytest.fixture
def truth(monkeypatch):
    """The module of public cases whose right answer is known, which the benchmark tabulates."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("truth")
