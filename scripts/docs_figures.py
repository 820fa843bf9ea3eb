"""Draw the figures of the manual again, from the examples that they illustrate.

python scripts/docs_figures.py

The others come from `benchmarks/integrators.py`, `benchmarks/scaling.py` and `scripts/paper.py`.
Give names, such as `examples` or `depth`, to draw only those.
"""

import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.figure

import hamflow as hf
from hamflow._cli import main

FIGURES = Path(__file__).resolve().parent.parent / "docs" / "figures"


def run(*arguments):
    if main([str(argument) for argument in arguments]):
        sys.exit(1)


def registration():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("demo", "--out", folder)
        shutil.copy(folder / "demo.png", FIGURES)
        pair = folder / "source.vtk", folder / "target.vtk"
        run("register", *pair, "--plot", FIGURES / "registration.png")


def path():
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=0.5))
    path = hf.shoot(H, [[0, 0], [1, 0.2]], [[1, 0], [-1, 0]], carry=[[0.5, 0.5]])
    ax = matplotlib.figure.Figure((6, 3.8), layout="constrained").add_subplot()
    hf.plot.path(path, H=H, ax=ax).figure.savefig(FIGURES / "path.png", dpi=100)


def examples():
    page = (FIGURES.parent / "examples.md").read_text(encoding="utf-8")
    with contextlib.chdir(FIGURES):
        exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), {})


def study(name, file):
    return lambda: run("study", name, "--plot", FIGURES / f"{file}.png")


DRAWINGS = {"registration": registration, "path": path, "examples": examples}
DRAWINGS |= {"integrators": study("integrators", "study")}
DRAWINGS |= {name: study(name, name) for name in ("depth", "mean-field", "sensitivity")}
for name in sys.argv[1:] or DRAWINGS:
    DRAWINGS[name]()
