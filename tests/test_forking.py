"""Making objects starts nothing, so a pool that is forked afterwards can compute."""

import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys
import numpy as np, psutil, scipy.linalg

threads = psutil.Process().num_threads()  # NumPy's and SciPy's own, which survive a fork
import hamflow as hf

[getattr(hf, name) for name in hf.__all__ if name != "plot"]
K, S = hf.kernels, hf.solvers
points = hf.io.read(sys.argv[1])[0].points
made = {
    "radial": lambda: [K.Cauchy(1), K.Matern(1.0), K.DivergenceFree(1.0), K.Gaussian(1, tol=1e-3)],
    "combined": lambda: 2 * K.Gaussian(np.float32(1)) + K.Linear() + K.Activation("tanh"),
    "low rank": lambda: K.LowRankGaussian.around(points, width=1.0),
    "lifted": lambda: [K.REM(K.Linear()), K.Warped(K.Linear(), abs)],
    "group": lambda: K.Equivariant(K.Linear(), group=[np.eye(2), -np.eye(2)]),
    "H": lambda: [hf.KernelHamiltonian(K.Linear(), nugget=0.1), hf.Hamiltonian(lambda q, p: p @ p)],
    "solvers": lambda: [S.RK4(), S.GaussLegendre(stages=2), S.Tao(), S.WisdomHolman([1, 2], G=3)],
    "composed": lambda: S.Composition(S.StormerVerlet(), order=4),
    "estimators": lambda: [hf.estimators.FlowRegressor(kernel=K.Gaussian(1.0))],
}
for name, make in made.items():
    make()
    assert psutil.Process().num_threads() <= threads, name
kernel = K.Gaussian(2.0)

def at(distance):
    return kernel.apply([[distance]], [[0.0]], [[1.0]]).item()

with multiprocessing.get_context("fork").Pool(1) as pool:
    found = pool.map_async(at, [0.0, 2.0]).get(timeout=120)
assert np.allclose(found, [1, np.exp(-0.5)])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_pool_that_is_forked_after_making_objects_computes(tmp_path):
    (file := tmp_path / "points.csv").write_text("0,0\n1,2\n3,1\n")
    command = [sys.executable, "-c", PROGRAM, str(file)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
