"""When the native sums cannot get memory, the error says so."""

import subprocess
import sys

import pytest

# The points lie so far apart that each needs its own bricks of the lattice: over 100 MB in all,
# where XLA's own arrays take under 1 MB. The process may then grow by only 40 MB.
STARVED = """
import resource, sys
import jax, numpy as np, psutil, hamflow as hf
from hamflow import _cli
from hamflow._cli.commands import versions
from hamflow._sums import _lattice

jax.config.update("jax_enable_x64", True)
_lattice.Lattice.cost = classmethod(lambda *_, **__: 0.0)
kernel = hf.kernels.Gaussian(1.0, tol=1e-6)
cloud = np.random.default_rng(0).normal(size=(2000, 3))

def compute(q):
    return np.asarray(CALL)

assert np.isfinite(compute(cloud)).all()
_, most = resource.getrlimit(resource.RLIMIT_DATA)
used = psutil.Process().memory_info().data
resource.setrlimit(resource.RLIMIT_DATA, (used + 40_000_000, most))
try:
    compute(1000 * cloud)
except jax.errors.JaxRuntimeError as error:
    print(error)
versions.run = lambda _: compute(1000 * cloud)
print("status", _cli.main(["versions"]))
resource.setrlimit(resource.RLIMIT_DATA, (most, most))
assert np.isfinite(compute(cloud)).all()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
@pytest.mark.parametrize(
    "call",
    [
        "kernel.apply(q, q, cloud)",
        "hf.shoot(hf.KernelHamiltonian(kernel), q, cloud / 1000, steps=2).q",
    ],
)
def test_a_lack_of_memory_is_no_blow_up(instruction_sets, call):
    command = [sys.executable, "-c", STARVED.replace("CALL", call)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "Out of memory in hamflow's kernel sums" in done.stdout
    assert "status 1" in done.stdout
    assert "error: Memory ran out" in done.stderr
