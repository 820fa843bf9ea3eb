"""Draw the figures of the manual again, from the examples that they illustrate.

python scripts/docs_figures.py

`python benchmarks/integrators.py --out docs/figures` draws the other two.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.figure

import hamflow as hf
from hamflow._cli import main

FIGURES = Path(__file__).parent.parent / "docs" / "figures"


def run(*arguments):
    if main([str(argument) for argument in arguments]):
        sys.exit(1)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    run("demo", "--out", folder)
    shutil.copy(folder / "demo.png", FIGURES)
    pair = folder / "source.vtk", folder / "target.vtk"
    run("register", *pair, "--plot", FIGURES / "registration.png")
run("study", "integrators", "--plot", FIGURES / "study.png")

H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=0.5))
path = hf.shoot(H, [[0, 0], [1, 0.2]], [[1, 0], [-1, 0]], carry=[[0.5, 0.5]])
ax = matplotlib.figure.Figure((6, 3.8), layout="constrained").add_subplot()
hf.plot.path(path, H=H, ax=ax).figure.savefig(FIGURES / "path.png", dpi=100)
