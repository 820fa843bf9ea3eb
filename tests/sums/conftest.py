import jax
import pytest

from hamflow._native import loading


@pytest.fixture(scope="session")
def instruction_sets():
    """All that this machine can run, loaded. It is a failure if they are wanted and missing."""
    found = loading.native()
    if not found.is_wanted:
        pytest.skip(found.obstacle)
    assert found.instruction_set is not None, found.obstacle
    for name in loading.instruction_sets():
        loading.load(name)
    return loading.instruction_sets()


@pytest.fixture(scope="module")
def on_the_cpu():
    """Where there is a GPU, arrays would go to it, and the native sums would never run."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield
