"""Put hamflow's solvers, SciPy's DOP853, pyhamsys and heyoka on the same diagrams.

python benchmarks/integrators.py [--only race|round-off] [--points N ...] [--out DIR]

The race is on 2-D Gaussian landmarks, to an error of 1e-8 in every coordinate of q and p, in units
of the width and of the largest momentum. Each contender's cheapest setting that gets there counts.
The second part follows the round-off in the energy of Kepler orbits.
"""

import argparse
import dataclasses
from pathlib import Path

import _integrator_peers as peers
import jax
import matplotlib.figure
import numpy as np
from _timing import add_device, first_and_best, print_machine, print_row, use_device

import hamflow as hf

ACCURACY = 1e-8
OURS = ["rk4", "tsit5", "dopri8", "tao8", "gauss6", "gauss8", "projection8"]


def by_shoot(problem, row):
    """A run of the study again, as a user would write it."""

    @jax.jit
    def end(q, p):
        path = hf.shoot(problem.H, q, p, steps=row["steps"], solver=row["solver"], save="end")
        return jax.numpy.concatenate([path.q[-1], path.p[-1]], axis=None)

    state = jax.device_put((problem.q0, problem.p0))
    yield row["steps"], None, lambda: (np.asarray(end(*state)), row["evaluations"])


def measure(problem, reference, name, runs):
    """Rows as in a study."""
    units = np.repeat([1, np.abs(problem.p0).max()], problem.q0.size)
    rows = []
    for steps, tol, run in runs:
        (y, evaluations), first, seconds = first_and_best(run, repeats=300, budget=0.3)
        error = float(np.max(np.abs(y - reference) / units))
        row = {"problem": problem.name, "solver": name, "steps": steps, "tol": tol}
        costs = {
            "evaluations": evaluations,
            "seconds": seconds,
            "compiling": max(first - seconds, 0),
        }
        rows.append(row | costs | {"error": error})
        if error < (ACCURACY if name == "heyoka" else ACCURACY / 100):
            break
    return rows


def race(points):
    """Print the table, and return a study that holds the peers too."""
    problem = dataclasses.replace(hf.problems.landmarks(points=points), name=f"{points} landmarks")
    reference, compiling = peers.reference(problem), []
    study = hf.studies.integrators(problem, solvers=OURS)
    chosen = [study.cheapest(ACCURACY, symplectic=only) for only in (False, True)]
    finalists = [measure(problem, reference, r["solver"], by_shoot(problem, r)) for r in chosen]
    for name, runs in {
        "SciPy DOP853": peers.by_scipy(problem),
        "pyhamsys BM4": peers.by_pyhamsys(problem, "BM4"),
        "pyhamsys BM6": peers.by_pyhamsys(problem, "BM6"),
        "heyoka": peers.by_heyoka(problem, compiling),
    }.items():
        finalists.append(measure(problem, reference, name, runs))
        study.rows.extend(finalists[-1])
        study.summary.append({"problem": problem.name, "solver": name, "symplectic": False})
    for row, seconds in zip(finalists[-1], compiling, strict=True):
        row["compiling"] = seconds

    best = [
        min((row for row in rows if row["error"] <= ACCURACY), key=lambda row: row["seconds"])
        for rows in finalists
    ]
    for row in best:
        setting = f"{row['steps']} steps" if row["tol"] is None else f"tol {row['tol']:.1e}"
        ratios = [f"{row['seconds'] / ours['seconds']:.1f}" for ours in best[:2]]
        times = f"{1e3 * row['seconds']:.3g}", *ratios, f"{row['compiling']:.1f}"
        print_row(points, row["solver"], setting, f"{row['error']:.1e}", *times)
    return study


def round_off(ax, orbits=3000, starts=16):
    """The RMS energy error over several orbits whose truncation errors are negligible."""
    samples = np.unique(np.geomspace(10, orbits, 12).round())
    problems = [hf.problems.kepler(eccentricity=e) for e in np.linspace(0.05, 0.1, starts)]
    states = np.array([[problem.q0, problem.p0] for problem in problems])
    times = 2 * np.pi * samples

    def with_gauss(state):
        options = {"steps": 200 * orbits, "solver": "gauss8", "save": times}
        path = hf.shoot(problems[0].H, state[0], state[1], t1=times[-1], **options)
        return jax.numpy.concatenate([path.q, path.p], axis=1)

    def with_heyoka(state):
        return peers.heyoka_kepler(state.ravel()).propagate_grid(np.r_[0, times])[-1]

    print_row("solver", f"RMS energy error after {orbits} orbits", "exponent of t", header=True)
    for name, paths in {
        "gauss8": jax.jit(jax.vmap(with_gauss))(states),
        "heyoka": [with_heyoka(state) for state in states],
    }.items():
        x, y, u, v = np.asarray(paths, np.longdouble).T
        energy = (u * u + v * v) / 2 - 1 / np.hypot(x, y)
        errors = np.sqrt(np.mean((energy[1:] / energy[0] - 1) ** 2, axis=1)).astype(float)
        slope = np.polyfit(np.log(samples), np.log(errors), 1)[0]
        print_row(name, f"{errors[-1]:.1e}", f"{slope:.2f}")
        ax.loglog(samples, errors, "o-", label=name)
    for power, label in [(0.5, "√t"), (1, "t")]:
        ax.loglog(samples, errors[0] * (samples / samples[0]) ** power, ":", label=label)
    ax.set(xlabel="orbits", ylabel="RMS relative energy error")
    ax.legend(frameon=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["race", "round-off"])
    parser.add_argument("--points", type=int, nargs="+", default=[16, 256])
    parser.add_argument("--out", type=Path, default=".", help="for the diagrams")
    add_device(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    use_device(args.device)
    print_machine("jax", "scipy", "pyhamsys", "heyoka")
    if args.only != "round-off":
        header = "N", "solver", "setting", "error", "ms", "÷ our best", "÷ our symplectic"
        print_row(*header, "compiling, s", header=True)
        studies = [race(points) for points in args.points]
        rows, summary = ([r for s in studies for r in getattr(s, k)] for k in ("rows", "summary"))
        joined = hf.studies.IntegratorStudy(rows=rows, summary=summary, energy=[])
        figure = hf.plot.integrators(joined, figure=matplotlib.figure.Figure(layout="constrained"))
        figure.savefig(args.out / "race.png", dpi=90)
        print()
    if args.only != "race":
        figure = matplotlib.figure.Figure((5, 3.6), layout="constrained")
        round_off(figure.add_subplot())
        figure.savefig(args.out / "round-off.png", dpi=90)


if __name__ == "__main__":
    main()
