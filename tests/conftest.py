import gc
import json
import os
from pathlib import Path

import hypothesis
import jax
import pytest

# The suite's time is nearly all compiling, and these two settings take a third off it.
OPTIMISED = bool(os.environ.get("HAMFLOW_TEST_OPTIMISED"))
if not OPTIMISED and jax.__version__.startswith("0.10."):  # later versions lack the flag
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
jax.config.update("jax_disable_most_optimizations", not OPTIMISED)

gc.set_threshold(100_000, 50, 100)  # JAX's caches grow large, and hold no garbage

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _optimise_where_marked(request):
    optimised = OPTIMISED or request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)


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
