"""`hamflow demo`: register one outline to another, with no input."""

import argparse
from typing import Any

import numpy as np

from .. import io
from . import _output, _runtime
from ._output import say


def run(args: argparse.Namespace) -> None:
    _output.check_destination(args.out, "--out")
    _runtime.start()
    from .. import GeodesicFlow, KernelHamiltonian, fit, kernels, losses

    say("registering a circle to a starfish; the first run spends most of its time compiling")
    circle = _outline("circle", 120, lambda angle: np.ones_like(angle))
    starfish = _outline("starfish", 160, _starfish)
    flow = GeodesicFlow(KernelHamiltonian(kernels.Gaussian(width=0.3)), circle)
    loss = losses.Varifold(circle, starfish, width=0.5) + losses.Varifold(
        circle, starfish, width=0.12
    )
    result = fit(flow, loss, nu=0.02, tol=1e-3)

    picture = args.out / "demo.png"
    io.write(args.out / "source.vtk", circle)
    io.write(args.out / "target.vtk", starfish)
    io.save(args.out / "model.npz", result.flow)
    _output.save_figure(_draw(circle, starfish, result.flow), picture)
    distance = float(result.flow.length)
    if args.json:
        return _output.print_json(
            {"picture": picture, "distance": distance, "converged": result.converged}
        )
    print(f"The distance is {distance:.3f}, found in {result.evaluations} evaluations.")
    print(f"The picture is {picture.absolute()}")
    print("The two shapes and the model are beside it, for `hamflow register` and `apply`.")


def _starfish(angle: np.ndarray) -> np.ndarray:
    arms = (1 + np.cos(5 * (angle - np.pi / 2) + 0.5 * np.sin(2 * angle))) / 2
    return 0.66 + arms**1.5 * (0.8 + 0.12 * np.cos(angle - 0.6))


def _outline(name: str, count: int, radius: Any) -> io.Shape:
    index = np.arange(count)
    angle = 2 * np.pi * index / count
    points = radius(angle)[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return io.Shape(points, np.c_[index, np.roll(index, -1)], name)


def _draw(source: io.Shape, target: io.Shape, flow: Any) -> Any:
    from .. import plot
    from ..plot._axes import GRID, MOVED, SOURCE, TARGET, add_lines
    from ..plot._shapes import grid_lines

    lines = grid_lines(np.full(2, -1.9), np.full(2, 1.9), 31)
    path = flow.shoot(carry=lines.reshape(-1, 2))
    q = np.asarray(path.q)
    figure = _output.new_figure(12, 4.3)
    for ax, k in zip(figure.subplots(1, 3), [0, len(q) // 2, len(q) - 1], strict=True):
        add_lines(ax, np.reshape(path.carried[k], lines.shape), color=GRID, linewidth=0.5)
        add_lines(ax, q[: k + 1, ::2].transpose(1, 0, 2), color=SOURCE, linewidth=0.8, alpha=0.6)
        ax.fill(*target.points.T, color=TARGET, alpha=0.25, linewidth=0)
        plot.shape(io.Shape(q[k], source.cells), ax=ax, color=MOVED if k else SOURCE)
        ax.set(title=f"t = {float(path.t[k]):g}", xlim=(-2.1, 2.1), ylim=(-2.1, 2.1))
        ax.set_axis_off()
    return figure
