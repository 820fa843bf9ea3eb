"""Register two surfaces as they are and after subdividing them, with sums to a tolerance.

python benchmarks/fine_meshes.py SOURCE TARGET [--levels 3] [--evaluations 25] [--device cpu|gpu]

The settings suit hippo1.vtk and hippo2.vtk from Deformetrica's examples. Each level splits every
triangle in four. The given pair and the finest go through `hamflow register`, with a momentum on
every point. The distance is the mean from the warped source's vertices to the target's surface.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import scipy.spatial
from _timing import add_device, first_and_best, peak_memory, print_machine, print_row, use_device

import hamflow as hf
from hamflow._cli import main as command

WIDTH, LOSS_WIDTH, NU, TOL = 5.0, 3.0, 1.0, 1e-4


def subdivided(shape):
    pairs = np.sort(shape.cells[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), axis=1)
    edges, middles = np.unique(pairs, axis=0, return_inverse=True)
    corners = np.c_[shape.cells, len(shape.points) + middles.reshape(-1, 3)]
    cells = corners[:, [[0, 3, 5], [1, 4, 3], [2, 5, 4], [3, 4, 5]]].reshape(-1, 3)
    return hf.io.Shape(np.r_[shape.points, shape.points[edges].mean(axis=1)], cells)


def one_evaluation(source, target):
    """Seconds for the objective and its gradient, at the five RK4 steps of a search."""
    flow, loss = (hf.kernels.Gaussian(width, TOL) for width in (WIDTH, LOSS_WIDTH))

    @jax.jit
    @jax.value_and_grad
    def objective(p, q, H, loss):
        return NU * H(q, p) + loss(hf.shoot(H, q, p, steps=5, save="end").q[-1])

    H, varifold = hf.KernelHamiltonian(flow), hf.losses.Varifold(source, target, kernel=loss)
    arrays = jax.device_put((0 * source.points, source.points))
    return first_and_best(lambda: jax.block_until_ready(objective(*arrays, H, varifold)), 2, 3.0)[2]


def register(folder, evaluations):
    """In the child process."""
    options = f"--width {WIDTH} --loss-width {LOSS_WIDTH} --nu {NU} --kernel-tol {TOL} --json"
    files = [str(folder / name) for name in ("source.vtk", "target.vtk")]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command(
            [
                "register",
                *files,
                *options.split(),
                "--max-evaluations",
                evaluations,
                "--out",
                str(folder / "out"),
            ]
        )
    if status:
        sys.exit(status)
    report = json.loads(output.getvalue())
    extra = {"seconds": time.perf_counter() - start, "peak": peak_memory()}
    print(json.dumps(report["results"][0] | report["settings"] | extra))


def distance(points, surface):
    """To the planes of the nearest small triangles, which is the distance to the surface."""
    corners = surface.points[surface.cells]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    near = scipy.spatial.KDTree(corners.mean(axis=1)).query(points)[1]
    heights = np.sum((points - corners[near, 0]) * normals[near], axis=1)
    return np.mean(np.abs(heights) / np.linalg.norm(normals[near], axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--levels", type=int, default=3)
    parser.add_argument("--evaluations", default="25")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    add_device(parser)
    args = parser.parse_args()
    use_device(args.device)
    if args.child:
        return register(args.child, args.evaluations)
    pairs = [[hf.io.read(file)[0] for file in (args.source, args.target)]]
    for _ in range(args.levels):
        pairs.append([subdivided(shape) for shape in pairs[-1]])
    print_machine("jax")
    print_row("triangles", "one evaluation, s", "for each triangle, µs", header=True)
    for source, target in pairs:
        seconds = one_evaluation(source, target)
        print_row(len(source.cells), f"{seconds:.3g}", f"{1e6 * seconds / len(source.cells):.0f}")
    print()
    print_row(
        "triangles",
        "momenta",
        "evaluations",
        "status",
        "objective",
        "distance",
        "seconds",
        "peak, GB",
        header=True,
    )
    for pair in (pairs[0], pairs[-1]):
        with tempfile.TemporaryDirectory() as name:
            for file, shape in zip(["source.vtk", "target.vtk"], pair, strict=True):
                hf.io.write(Path(name, file), shape)
            row = json.loads(subprocess.check_output([sys.executable, *sys.argv, "--child", name]))
            (warped,) = hf.io.read(Path(name, "out", "warped.vtk"))
        figures = (
            row["objective"],
            distance(warped.points, pairs[-1][1]),
            row["seconds"],
            row["peak"],
        )
        print_row(
            len(pair[0].cells),
            row["control_points"],
            row["evaluations"],
            row["status"],
            *(f"{x:.4g}" for x in figures),
        )


if __name__ == "__main__":
    main()
