"""Time, memory and error against N, for PyKeOps, the exact Gaussian and the one with a tolerance.

python benchmarks/scaling.py [--out DIR] [--device cpu|gpu] [--no-keops] [--largest N]

Each takes the value and gradient of a shot of 10 Ralston steps, in a process of its own. The points
move up to one width. They start in a cube of 8 widths, or on a sphere 100 widths across with one
more a million widths away. Errors are from the exact sum in float64: the largest in an end point,
in widths, and the gradient's over its norm. PyKeOps sums exactly, and so does every way on a GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from _timing import (
    add_device,
    device,
    first_and_best,
    peak_memory,
    print_machine,
    print_row,
    use_device,
)
from matplotlib.figure import Figure

import hamflow as hf

STEPS = 10
# For each way: its type, its tolerance, and its sizes. The first is the reference for the rest.
WAYS = {
    "exact": ("float64", None, (512, 2048, 8192)),
    "PyKeOps, exact": ("float64", None, (512, 2048, 8192)),
    "1e-7": ("float64", 1e-7, (8192, 65536)),
    "1e-4": ("float64", 1e-4, (2048, 8192, 65536, 200_000)),
    "1e-4, sphere": ("float64", 1e-4, (200_000,)),
    "1e-4, float32": ("float32", 1e-4, (8192, 65536, 1048576)),
}


def make_problem(way, n):
    rng = np.random.default_rng(0)
    q, p, noise, directions = rng.uniform(0, 8, (n, 3)), *rng.normal(size=(3, n, 3))
    if "sphere" in way:
        q = 50 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
        q[-1] = 1e6 / 3**0.5
    speeds = hf.kernels.Gaussian(1.0, tol=1e-4).apply(q, q, p)
    return q, 0.9 * p / np.linalg.norm(speeds, axis=1).max(), q + 0.3 * noise


def ours(kernel, q, p, target):
    def loss(p, q, target, kernel):
        H = hf.KernelHamiltonian(kernel)
        end = hf.shoot(H, q, p, steps=STEPS, solver="ralston", save="end").q[-1]
        return jnp.sum((end - target) ** 2), end

    compiled, arrays = (
        jax.jit(jax.value_and_grad(loss, has_aux=True)),
        jax.device_put((p, q, target)),
    )
    start = time.perf_counter()
    program = compiled.lower(*arrays, kernel).compile()
    compiling = time.perf_counter() - start

    def run():
        (_, end), gradient = jax.block_until_ready(program(*arrays, kernel))
        return end, gradient

    return run, compiling


def theirs(q, p, target):
    import _keops

    def run(count=None):
        x, momenta, y = (_keops.tensor(array[:count]) for array in (q, p, target))
        end = _keops.shoot(x, momenta.requires_grad_(), 1.0, STEPS)
        (gradient,) = _keops.torch.autograd.grad(((end - y) ** 2).sum(), momenta)
        return end.detach().cpu().numpy(), gradient.cpu().numpy()

    start = time.perf_counter()
    run(16)
    return run, time.perf_counter() - start


def measure(way, folder, n):
    """In the child process: print the figures, and leave the results in the folder."""
    dtype, tol, _ = WAYS[way]
    problem = np.load(folder / "problem.npy").astype(dtype)
    if "PyKeOps" in way:
        run, compiling = theirs(*problem)
    else:
        run, compiling = ours(hf.kernels.Gaussian(1.0, tol), *problem)
    start = time.perf_counter()
    result = run()
    seconds = time.perf_counter() - start
    if seconds < 10:
        seconds = min(seconds, *first_and_best(run, repeats=4, budget=3.0)[1:])
    peak = peak_memory()
    if "PyKeOps" in way and device().platform == "gpu":  # JAX counts only its own memory there
        peak = sys.modules["torch"].cuda.max_memory_allocated() / 1e9
    np.save(folder / f"{way}-{n}.npy", result)
    print(json.dumps({"seconds": seconds, "compiling": compiling, "peak": peak}))


def row_for(way, n, folder, platform):
    np.save(folder / "problem.npy", problem := make_problem(way, n))
    command = [sys.executable, __file__, "--device", platform, "--child", way, str(folder), str(n)]
    row = {"way": way, "n": n} | json.loads(subprocess.check_output(command).splitlines()[-1])
    end, gradient = np.load(folder / f"{way}-{n}.npy")
    if not np.isfinite([end, gradient]).all():
        sys.exit(f"{way} is not finite at N = {n}.")
    row["moved"] = float(np.linalg.norm(end - problem[0], axis=1).max())
    if way != "exact" and (folder / f"exact-{n}.npy").exists():
        exact = np.load(folder / f"exact-{n}.npy")
        row["end"] = float(np.linalg.norm(end - exact[0], axis=1).max())
        row["gradient"] = float(np.linalg.norm(gradient - exact[1]) / np.linalg.norm(exact[1]))
    return row


def draw(rows, file):
    figure = Figure((11, 3.7), layout="constrained")
    panels = {"seconds": "seconds", "peak": "peak memory, GB", "gradient": "error of the gradient"}
    for ax, (key, label) in zip(figure.subplots(1, 3, sharex=True), panels.items(), strict=True):
        for k, way in enumerate(WAYS):
            points = [(row["n"], row[key]) for row in rows if row["way"] == way and key in row]
            if points:
                ax.loglog(*np.transpose(points), "o-", color=f"C{k}", markersize=4, label=way)
        ax.set(xlabel="points", title=label)
        ax.grid(alpha=0.25)
    figure.axes[1].set(yscale="linear", ylim=(0, None))
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=len(WAYS), frameon=False)
    figure.savefig(file, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, help="a folder for scaling.png")
    parser.add_argument("--no-keops", action="store_true", help="leave PyKeOps out")
    parser.add_argument("--largest", type=int, default=2**20, help="the largest N")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    add_device(parser)
    args = parser.parse_args()
    use_device(args.device)
    if args.child:
        return measure(args.child[0], Path(args.child[1]), int(args.child[2]))
    print_machine("jax", *[] if args.no_keops else ["pykeops", "torch"])
    header = (
        "way",
        "N",
        "seconds",
        "PyKeOps ÷ this",
        "compiling, s",
        "peak, GB",
        "moved",
        "end points",
        "gradient",
    )
    print_row(*header, header=True)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for way, (_, _, sizes) in WAYS.items():
            for n in [
                n for n in sizes if n <= args.largest and not (args.no_keops and "PyKeOps" in way)
            ]:
                rows.append(row := row_for(way, n, Path(folder), args.device))
                peer = [
                    r["seconds"] / row["seconds"]
                    for r in rows
                    if (r["way"], r["n"]) == ("PyKeOps, exact", n)
                ]
                figures = (
                    row["seconds"],
                    *(peer or [None]),
                    row["compiling"],
                    row["peak"],
                    row["moved"],
                )
                errors = [f"{row[key]:.1e}" if key in row else "" for key in ("end", "gradient")]
                print_row(way, n, *("" if x is None else f"{x:.3g}" for x in figures), *errors)
    if args.out is not None:
        args.out.mkdir(parents=True, exist_ok=True)
        draw(rows, args.out / "scaling.png")


if __name__ == "__main__":
    main()
