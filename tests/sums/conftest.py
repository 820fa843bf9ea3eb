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
