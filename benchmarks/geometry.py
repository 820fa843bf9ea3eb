"""Log beside geomstats' shooting, and the distances between the skulls of 167 apes.

python benchmarks/geometry.py APES.csv [--geomstats PYTHON]

geomstats 2.8 needs NumPy 1, so it runs in an environment of its own, which has
`pip install geomstats autograd "numpy<2"`. Both sides get only the metric of the hyperbolic
half-plane, and neither uses its closed forms.
"""

import argparse
import json
import os
import subprocess
import time

import numpy as np
from _timing import first_and_best, print_row

import hamflow as hf

START, END = [0.0, 1.0], [1.0, 1.5]
EXACT = np.arccosh(1 + 1.25 / 3)
BY_GEOMSTATS = f"""
import json, time
import geomstats.backend as gs
from geomstats.geometry.euclidean import Euclidean
from geomstats.geometry.riemannian_metric import RiemannianMetric
from geomstats.numerics.geodesic import ExpODESolver, LogShootingSolver
from geomstats.numerics.ivp import GSIVPIntegrator

class HalfPlane(RiemannianMetric):
    def metric_matrix(self, base_point=None):
        return gs.eye(2) / base_point[..., 1, None, None] ** 2

space = Euclidean(2, equip=False)
space.equip_with_metric(HalfPlane)
space.metric.exp_solver = ExpODESolver(space, GSIVPIntegrator(n_steps=20, step_type="rk4"))
space.metric.log_solver = LogShootingSolver(space)
began = time.perf_counter()
velocity = space.metric.log(gs.array({END}), gs.array({START}))
print(json.dumps([float(gs.linalg.norm(velocity)), time.perf_counter() - began]))
"""

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("apes", help="the landmarks of the apes")
parser.add_argument("--geomstats", help="the Python of an environment that has geomstats")
args = parser.parse_args()

plane = hf.Hamiltonian(lambda q, p: q[1] ** 2 * (p @ p) / 2)
momenta, first, best = first_and_best(lambda: hf.geometry.log(plane, START, END), 5)
print_row("Log", "error of its length", "first call", "later calls", header=True)
print_row(
    "hamflow", f"{abs(np.linalg.norm(momenta) - EXACT):.0e}", f"{first:.2g} s", f"{best:.2g} s"
)
if args.geomstats:
    environment = os.environ | {"GEOMSTATS_BACKEND": "autograd"}
    output = subprocess.check_output([args.geomstats, "-c", BY_GEOMSTATS], env=environment)
    length, seconds = json.loads(output)
    print_row("geomstats", f"{abs(length - EXACT):.0e}", f"{seconds:.2g} s", "the same")

apes = hf.io.read(args.apes)
width = hf.register(apes[0], apes[1:]).pop().settings["width"]
H, began = hf.KernelHamiltonian(hf.kernels.Gaussian(width)), time.perf_counter()
forward = hf.geometry.distances(H, apes)
print(
    f"\n{len(apes)} apes at the width {width:.3g}: {time.perf_counter() - began:.0f} s",
    flush=True,
)
gap = np.abs(forward - hf.geometry.distances(H, apes[::-1])[::-1, ::-1]).max()
print(f"The other way round they differ by {gap:.1e}, in distances of up to {forward.max():.3g}.")
