"""Draw the figures of the manual again, from the examples that they illustrate.

python scripts/docs_figures.py

The others come from `benchmarks/integrators.py`, `benchmarks/scaling.py` and `scripts/paper.py`.
Give names, such as `shapes/images` or `depth`, to draw only those.
"""

import contextlib
import functools
import re
import shlex
import sys
import tempfile
from pathlib import Path

import jax
import matplotlib.figure
import matplotlib.patches
import numpy as np
import PIL.Image

import hamflow as hf
from hamflow._cli import main

FIGURES = Path(__file__).resolve().parent.parent / "docs" / "figures"
BLUE, RED, GREEN, ORANGE, GREY = "#2166ac", "#d6604d", "#1b7837", "#e08214", "#9aa5b1"
BOX = np.array([[-1.5, -1.5], [1.5, 1.5]])


def run(*arguments):
    if main([str(argument) for argument in arguments]):
        sys.exit(1)


def registration():
    run("demo", "--out", ".")
    run("register", "source.vtk", "target.vtk", "--plot", "registration.png")


def spirals():
    run("demo", "--spirals", "--out", ".")


def path():
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=0.5))
    path = hf.shoot(H, [[0, 0], [1, 0.2]], [[1, 0], [-1, 0]], carry=[[0.5, 0.5]])
    ax = matplotlib.figure.Figure((6, 3.8), layout="constrained").add_subplot()
    hf.plot.path(path, H=H, ax=ax).figure.savefig("path.png", dpi=100)


def concepts():
    figure = matplotlib.figure.Figure((10.5, 7.7), layout="constrained")
    axes = figure.subplots(2, 3).ravel()
    draw_kernel(axes[0])
    draw_shot(axes[1], nugget=0)
    draw_shot(axes[2], nugget=0.5)
    draw_fits(axes[3])
    draw_model(axes[4], axes[5])
    titles = ["A kernel", "A shot", "The same shot with a nugget"]
    titles += [
        r"Fits at two values of $\nu$",
        "A model, on its inputs",
        "Its head, on the end points",
    ]
    for letter, ax, title in zip("abcdef", axes, titles, strict=True):
        ax.set_title(f"({letter}) {title}", loc="left", fontsize=12)
        ax.set(xlim=(-1.9, 1.9), ylim=(-1.9, 1.9), aspect="equal", xticks=[], yticks=[])
        ax.set(xlabel="", ylabel="")  # a sketch, with no scale
        ax.spines[:].set_color("0.8")
    figure.savefig("concepts.png", dpi=130)


def label(ax, text, at, color, pointing_to=None):
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.85}
    style = {"color": color, "fontsize": 11, "ha": "center", "va": "center", "bbox": box}
    if pointing_to is None:
        ax.text(*at, text, zorder=6, **style)
    else:
        line = {"arrowstyle": "-", "color": color, "linewidth": 0.7, "shrinkB": 5}
        ax.annotate(text, pointing_to, at, arrowprops=line, zorder=6, **style)


def arrows(ax, x, v, **style):
    ax.quiver(*x.T, *v.T, angles="xy", scale_units="xy", scale=1, **style)


def square_grid(count, side):
    ticks = np.linspace(-side, side, count)
    return np.stack(np.meshgrid(ticks, ticks), axis=-1)


def draw_kernel(ax):
    width, q, p = 0.7, np.zeros((1, 2)), np.array([[0.9, 0.55]])
    x = square_grid(14, 1.65).reshape(-1, 2)
    v = np.asarray(hf.kernels.Gaussian(width).apply(x, q, p))
    arrows(ax, x, 0.3 * v, color="0.5", width=0.004)
    arrows(ax, q, p, color=ORANGE, width=0.013, zorder=4)
    ax.add_patch(matplotlib.patches.Circle((0, 0), width, fill=False, color=BLUE, linestyle="--"))
    ax.scatter(*q.T, s=55, facecolor="white", edgecolor=BLUE, linewidth=1.5, zorder=5)
    label(ax, "particle $q$", (-1.2, 1.1), BLUE, q[0])
    label(ax, "momentum $p$", (1.1, 0.9), ORANGE)
    label(ax, "one width", (-1.2, -1.05), BLUE, (-0.46, -0.46))
    label(ax, r"velocity $v(x) = \Gamma(x, q)\,p$", (0, -1.65), "0.35")


def draw_shot(ax, nugget):
    q = np.array([[-0.9, -0.6], [0.9, -0.3], [0.0, 0.9]])
    p = np.array([[1.0, 0.0], [-0.3, 0.9], [-0.7, -0.1]])
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.7), nugget=nugget)
    flow = hf.GeodesicFlow(H, q, momenta=p)
    path = flow.shoot(carry=q)
    track, carried = np.asarray(path.q), np.asarray(path.carried)
    hf.plot.grid(flow, bounds=BOX, lines=16, ax=ax)
    ax.plot(*track.transpose(2, 0, 1), color=BLUE, linewidth=1.6, zorder=3)
    ax.scatter(*q.T, s=55, facecolor="white", edgecolor=BLUE, linewidth=1.5, zorder=5)
    ax.scatter(*track[-1].T, s=55, color=GREEN, zorder=5)
    if nugget:
        ax.plot(*carried.transpose(2, 0, 1), color="0.15", linestyle=":", zorder=3)
        ax.scatter(*carried[-1].T, s=40, color="0.15", marker="x", zorder=5)
        label(ax, "particle", (1.15, -1.7), GREEN, track[-1, 0])
        label(ax, "carried point", (-0.8, -1.7), "0.15", carried[-1, 0])
    else:
        arrows(ax, q, 0.55 * p, color=ORANGE, width=0.013, zorder=4)
        label(ax, "$q(0)$", (-1.25, -0.9), BLUE)
        label(ax, "$p(0)$", (-0.55, -0.9), ORANGE)
        label(ax, "$q(1)$", track[-1, 0] + [0.15, -0.3], GREEN)
        label(ax, r"a grid, carried by the flow $\varphi$", (0, -1.72), "0.35")


def draw_fits(ax):
    angle = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = np.c_[np.cos(angle), np.sin(angle)]
    source = 0.95 * circle + [0, 0.3]
    target = (1 + 0.42 * np.sin(3 * angle))[:, None] * circle + [0, 0.3]
    loop = np.r_[:60, 0]
    ax.fill(*target.T, color=RED, alpha=0.25, linewidth=0, label="target")
    ax.plot(*source[loop].T, color=BLUE, label="source")
    start = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(0.7)), source)
    for nu, line in [(10, "--"), (0.1, "-")]:
        result = hf.fit(start, hf.losses.Landmarks(target), nu=nu)
        name = rf"$\nu$ = {nu:g}, $E$ = {result.energy:.2g}"
        ax.plot(*np.asarray(result.points)[loop].T, line, color=GREEN, label=name)
    ax.legend(loc="lower center", ncols=2, frameon=False, fontsize=10, columnspacing=1.2)


def draw_model(before, after):
    x = np.random.default_rng(0).uniform(-1.3, 1.3, (220, 2))
    height = x[:, 1] - 0.6 * np.sin(2.6 * x[:, 0])
    x, y = x[abs(height) > 0.15], np.sign(height[abs(height) > 0.15])
    start = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(0.7)), x)
    result = hf.fit(start, hf.losses.Ridge(y, hf.kernels.Linear()), nu=0.03, tol=1e-4)
    model, z = result.model, square_grid(80, 1.9)
    for ax, warp, function in [(before, lambda x: x, model), (after, model.flow, model.head)]:
        hf.plot.grid(warp, bounds=BOX, lines=16, ax=ax)
        ax.scatter(*np.asarray(warp(x)).T, s=14, c=np.where(y > 0, RED, BLUE), zorder=3)
        values = np.reshape(function(z.reshape(-1, 2)), z.shape[:2])
        ax.contour(z[..., 0], z[..., 1], values, [0], colors="0.1", linewidths=1.6, zorder=4)
    label(before, r"the curve is $f(\varphi(x)) = 0$", (0, -1.72), "0.1")
    label(after, "the line is $f = 0$", (0, -1.72), "0.1")


def page(name):
    """Run a page's examples."""
    text = (FIGURES.parent / f"{name}.md").read_text(encoding="utf-8")
    names = {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run(*shlex.split(line)[1:])


def study(name, file, *options):
    return lambda: run("study", name, *options, "--plot", f"{file}.png")


def keep(drawing):
    """Draw in an empty folder, and keep what the manual shows, in 256 colours to make it small."""
    manual = "".join(file.read_text(encoding="utf-8") for file in FIGURES.parent.rglob("*.md"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        drawing()
        for file in Path().glob("*.png"):
            if f"figures/{file.name})" in manual:
                with PIL.Image.open(file) as picture:
                    few = picture.convert("RGB").quantize(
                        method=PIL.Image.Quantize.MAXCOVERAGE, kmeans=1
                    )
                few.save(FIGURES / file.name, optimize=True)


DRAWINGS = {"concepts": concepts, "registration": registration, "spirals": spirals, "path": path}
PAGES = ["networks/theory-examples", "networks/any-block", "networks/convergence-rates"]
PAGES += ["systems/index", "systems/mechanics", "systems/your-own-method", "systems/sensitivity"]
PAGES += ["shapes/surfaces", "shapes/images", "shapes/population"]
DRAWINGS |= {name: functools.partial(page, name) for name in PAGES}
DRAWINGS |= {"integrators": study("integrators", "study", "--seconds", "3")}
DRAWINGS |= {name: study(name, name) for name in ("depth", "mean-field", "sensitivity")}
jax.config.update("jax_enable_x64", True)
for name in sys.argv[1:] or DRAWINGS:
    keep(DRAWINGS[name])
