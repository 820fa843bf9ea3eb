"""Race REBOUND and heyoka on classic small systems, and heyoka's batches on an ensemble.

python benchmarks/small_systems.py [--only races|default|ensemble] [--peer PYTHON]

In a race, each contender tightens its setting until the largest error in an end position is under
1e-8, and is timed there. `--peer` is the Python of another hamflow, to time its default shot too.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from _timing import first_and_best, print_machine, print_row, require, use_device

import hamflow as hf

ACCURACY = 1e-8
TOLERANCES = (10 ** -np.arange(4, 15.6, 0.25)).tolist()
STEP_COUNTS = [round(100 * 2 ** (k / 4)) for k in range(24)]
ORBITS, ENSEMBLE_TIME = 10_000, 100.0


@dataclasses.dataclass
class Race:
    """Bodies under gravity. The comet is one of no mass, about one that stays at the origin."""

    name: str
    problem: hf.problems.Problem
    t1: float
    end: np.ndarray
    masses: np.ndarray
    G: float = 1.0

    @property
    def start(self):
        """The positions and the velocities, with a row for each body."""
        q, p = self.problem.q0, self.problem.p0
        if q.ndim == 1:
            return np.stack([0 * q, q]), np.stack([0 * p, p])
        return q, p / self.masses[:, None]


def comet():
    problem, t1 = hf.problems.kepler(eccentricity=0.99), 200 * np.pi
    return Race("two bodies", problem, t1, problem.exact(t1)[0], np.array([1.0, 0.0]))


def races():
    solar, stars = hf.problems.outer_solar_system(), hf.problems.pleiades()
    planets = solar.solvers["wisdom-holman"]
    masses, G = np.asarray(planets.masses), float(planets.G)
    return [
        Race("outer solar system", solar, solar.t1, solar.reference[0], masses, G),
        Race("Pleiades", stars, stars.t1, stars.reference[0], np.arange(1.0, 8.0)),
        comet(),
    ]


def ours(race, solver, setting):
    """For each value of the setting, a function that returns the end positions."""
    options = {"t1": race.t1, "solver": solver, "save": "end", "max_steps": 10**6}
    start = jax.device_put((race.problem.q0, race.problem.p0))

    def end(q, p, value):
        return hf.shoot(race.problem.H, q, p, **options, **{setting: value}).q[-1]

    compiled = jax.jit(end, static_argnums=2 if setting == "steps" else ())
    for value in STEP_COUNTS if setting == "steps" else TOLERANCES:
        yield value, lambda value=value: np.asarray(compiled(*start, value))


def ias15(race):
    (rebound,) = require("rebound")
    q, v = (np.pad(x, ((0, 0), (0, 3 - x.shape[1]))) for x in race.start)

    def end(epsilon):
        simulation = rebound.Simulation()
        simulation.G, simulation.integrator = race.G, "ias15"
        simulation.integrator.epsilon = epsilon
        for m, (x, y, z), (vx, vy, vz) in zip(race.masses, q, v, strict=True):
            simulation.add(m=m, x=x, y=y, z=z, vx=vx, vy=vy, vz=vz)
        simulation.integrate(race.t1)
        found = np.array([body.xyz for body in simulation.particles])[:, : race.end.shape[-1]]
        return found if race.end.ndim == 2 else found[1]

    warnings.filterwarnings("ignore", module="rebound")  # of the coarsest settings
    for epsilon in (10 ** -np.arange(3, 12, 0.5)).tolist():
        yield epsilon, lambda epsilon=epsilon: end(epsilon)


def taylor(race):
    """heyoka, with each pair written once, in as many dimensions as the problem has."""
    (hy,) = require("heyoka")
    q0, v0 = (x if race.end.ndim == 2 else x[1:] for x in race.start)
    q, v = (
        np.array([hy.expression(f"{name}{k}") for k in range(q0.size)]).reshape(q0.shape)
        for name in "qv"
    )
    pulls = [[] for _ in q]
    if len(q) == 1:
        pulls[0].append(q[0] * -(hy.sum(list(q[0] * q[0])) ** -1.5))
    for i, j in zip(*np.triu_indices(len(q), 1), strict=True):
        gap = q[j] - q[i]
        pull = gap * hy.sum([x**2 for x in gap]) ** -1.5
        pulls[i].append(pull * float(race.G * race.masses[j]))
        pulls[j].append(pull * float(-race.G * race.masses[i]))
    accelerations = [hy.sum(list(terms)) for each in pulls for terms in zip(*each, strict=True)]
    system = list(zip([*q.flat, *v.flat], [*v.flat, *accelerations], strict=True))
    start = np.r_[q0.ravel(), v0.ravel()]

    def end(integrator):
        integrator.time, integrator.state[:] = 0.0, start
        integrator.propagate_until(race.t1)
        return integrator.state[: q0.size].reshape(race.end.shape).copy()

    for tol in (10.0 ** -np.arange(9, 20)).tolist():
        integrator = hy.taylor_adaptive(system, start, tol=tol, fast_math=True)
        yield tol, lambda integrator=integrator: end(integrator)


def cheapest(race, runs):
    """The first setting that is accurate enough, as is the next; with its error and time."""
    passed = None
    for setting, run in runs:
        error = np.abs(run() - race.end).max()
        if error < ACCURACY and passed is not None:
            return *passed[:2], first_and_best(passed[2], repeats=30, budget=1.0)[2]
        passed = (setting, error, run) if error < ACCURACY else None
    return None


def print_races():
    print_row("problem", "solver", "setting", "error", "ms", "÷ our best", header=True)
    for race in races():
        made = race.problem.solvers
        contenders = {"dopri8": ours(race, "dopri8", "rtol")}
        if "wisdom-holman8" in made:
            contenders["verlet8"] = ours(race, "verlet8", "steps")
            contenders["wisdom-holman8"] = ours(race, made["wisdom-holman8"], "steps")
        else:
            contenders["verlet8-variable"] = ours(race, made["verlet8-variable"], "rtol")
            gauss = hf.solvers.GaussLegendre(stages=12, newton=False)
            variable = hf.solvers.VariableSteps(gauss, made["verlet8-variable"].timescale)
            contenders["gauss24-variable"] = ours(race, variable, "rtol")
        found = {name: cheapest(race, runs) for name, runs in contenders.items()}
        best = min(result[2] for result in found.values() if result)
        found |= {"IAS15": cheapest(race, ias15(race)), "heyoka": cheapest(race, taylor(race))}
        for name, result in found.items():
            if result is None:
                print_row(race.name, name, "not reached", "", "", "")
                continue
            setting, error, seconds = result
            cells = (
                f"{setting:.4g}",
                f"{error:.0e}",
                f"{1e3 * seconds:.2f}",
                f"{seconds / best:.2f}",
            )
            print_row(race.name, name, *cells)


def print_default():
    """The comet's shot with no option but its length, under the user's own `jit`."""
    race = comet()
    shot = jax.jit(lambda q, p: hf.shoot(race.problem.H, q, p, t1=race.t1).q[-1])
    end, first, best = first_and_best(lambda: np.asarray(shot(*race.problem.exact(0.0))), 10)
    error = np.abs(end - race.end).max()
    print(f"Default shot: {1e3 * best:.1f} ms, off by {error:.0e}; compiling {first - best:.1f} s")


def print_ensemble():
    """heyoka has a thread for each core. The error is the largest in any end position."""
    (hy,) = require("heyoka")
    starts = np.random.default_rng(0).uniform(-0.2, 0.2, (4, ORBITS))
    x, y, u, v = hy.make_vars("x", "y", "u", "v")
    system = [(x, u), (y, v), (u, -x - 2 * x * y), (v, -y - x**2 + y**2)]
    lanes, cores = hy.recommended_simd_size(), os.cpu_count()

    def batches(tol):
        def share(integrator, columns):
            ends = []
            for block in np.split(columns, columns.shape[1] // lanes, axis=1):
                integrator.set_time(0.0)
                integrator.state[:] = block
                integrator.propagate_until(ENSEMBLE_TIME)
                ends.append(integrator.state[:2].copy())
            return np.hstack(ends)

        def run():
            with ThreadPoolExecutor(cores) as pool:
                return np.hstack(list(pool.map(share, integrators, shares))).T

        blocks = np.array_split(np.split(starts, ORBITS // lanes, axis=1), cores)
        shares = [np.hstack(each) for each in blocks]
        options = {"tol": tol, "fast_math": True}
        integrators = [
            hy.taylor_adaptive_batch(system, starts[:, :lanes], **options) for _ in shares
        ]
        return run

    def mapped(**options):
        def end(y):
            H = hf.problems.henon_heiles().H
            return hf.shoot(H, y[:2], y[2:], t1=ENSEMBLE_TIME, save="end", **options).q[-1]

        compiled, rows = jax.jit(jax.vmap(end)), jax.device_put(starts.T)
        return lambda: np.asarray(compiled(rows))

    race = Race("Hénon–Heiles", None, ENSEMBLE_TIME, batches(1e-18)(), None)
    contenders = {
        "verlet8": ((n, mapped(solver="verlet8", steps=n)) for n in STEP_COUNTS),
        "dopri8": ((tol, mapped(rtol=tol)) for tol in TOLERANCES[20::2]),
        "heyoka's batches": ((tol, batches(tol)) for tol in TOLERANCES[20::2]),
    }
    print_row(f"{ORBITS:,} orbits", "setting", "error", "ms", header=True)
    for name, runs in contenders.items():
        setting, error, seconds = cheapest(race, runs)
        print_row(name, f"{setting:.4g}", f"{error:.0e}", f"{1e3 * seconds:.0f}")


def main():
    parts = {"races": print_races, "default": print_default, "ensemble": print_ensemble}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--peer", help="the Python of an environment with another hamflow")
    args = parser.parse_args()
    use_device("cpu")
    if args.only is None:
        print_machine("jax", "heyoka", "rebound")
    for name in [args.only] if args.only else parts:
        parts[name]()
        if name == "default" and args.peer:
            print("The peer's ", end="", flush=True)
            subprocess.run([args.peer, sys.argv[0], "--only", "default"], check=True)
        print()


if __name__ == "__main__":
    main()
