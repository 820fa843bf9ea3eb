"""Race heyoka, REBOUND and plain diffrax on small systems, their gradients and an ensemble.

python benchmarks/small_systems.py [--only PART] [--problems NAME ...] [--peer PYTHON]

In a race, each contender tightens its setting until the largest error in an end position is under
1e-8, and is timed there. `--peer` is the Python of another hamflow, to time its default solver too.
"""

import argparse
import functools
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import diffrax
import jax
import numpy as np
from _small_problems import RACES
from _timing import first_and_best, print_machine, print_row, require, use_device

import hamflow as hf

ACCURACY = 1e-8
TOLERANCES = (10 ** -np.arange(4, 15.6, 0.25)).tolist()
TAYLOR_TOLERANCES = (10.0 ** -np.arange(7, 20)).tolist()  # heyoka's order rises with each
STEP_COUNTS = [round(2 ** (k / 4)) for k in range(4, 69)]
ORBITS, ENSEMBLE_TIME = 10_000, 100.0
# REBOUND's best settings of each integrator. WHFast is Rein, Tamayo and Brown's WHCKL.
REBOUND = {
    "IAS15": ("ias15", {}),
    "SABA": ("saba", {"type": "10_6_4", "safe_mode": 0}),
    "WHFast": ("whfast", {"kernel": "LAZY", "corrector": 17, "safe_mode": 0}),
}


def end_of(race, **options):
    """Return the end positions as a function of the start, and of a tolerance or None."""

    def end(q, p, rtol):
        options_ = {"t1": race.t1, "rtol": rtol, "max_steps": 10**7} | options
        return hf.shoot(race.H, q, p, **options_).q[-1]

    return end


def over_tolerances(function, race):
    """For each tolerance, a function that returns what `function(q, p, tol)` does."""
    compiled, start = jax.jit(function), jax.device_put((race.q0, race.p0))
    for tol in TOLERANCES:
        yield tol, functools.partial(lambda x: np.asarray(compiled(*start, x)), jax.device_put(tol))


def by_heyoka(race):
    for tol in TAYLOR_TOLERANCES:
        yield tol, functools.partial(lambda run: race.positions(run()), race.taylor(tol))


def by_rebound(race, name):
    """IAS15 has a tolerance, and the others a number of steps."""
    (rebound,), (integrator, settings) = require("rebound"), REBOUND[name]
    if name == "WHFast" and len(race.masses) == 2:  # the plain map is exact
        settings = {"safe_mode": 0}
    bodies = np.zeros((len(race.masses), 6))
    q, v = np.atleast_2d(race.q0, race.p0 / race.inertia)
    bodies[-len(q) :, : q.shape[1]], bodies[-len(q) :, 3 : 3 + q.shape[1]] = q, v

    def end(value):
        simulation = rebound.Simulation()
        simulation.G, simulation.integrator = race.G, integrator
        for m, (x, y, z, vx, vy, vz) in zip(race.masses, bodies, strict=True):
            simulation.add(m=m, x=x, y=y, z=z, vx=vx, vy=vy, vz=vz)
        for option, setting in (settings or {"epsilon": value}).items():
            setattr(simulation.integrator, option, setting)
        if settings:
            simulation.dt = race.t1 / value
            simulation.steps(value)
            simulation.synchronize()
        else:
            simulation.integrate(race.t1)
        found = np.array([body.xyz for body in simulation.particles])
        return found[-len(q) :, : q.shape[1]].reshape(race.q0.shape)

    warnings.filterwarnings("ignore", module="rebound")  # of the coarsest settings
    for value in STEP_COUNTS if settings else TOLERANCES[:32:2]:
        yield value, functools.partial(end, value)


def cheapest(runs, truth, accuracy=ACCURACY):
    """The first setting that is accurate enough, as is the next; with its error and time."""
    passed = None
    for setting, run in runs:
        error = np.abs(run() - truth).max()
        if error < accuracy and passed is not None:
            return *passed[:2], first_and_best(passed[2], repeats=300, budget=1.0)[2]
        passed = (setting, error, run) if error < accuracy else None
    return None


def print_results(title, found):
    """Print a row for each contender. The first is the one to which the others are compared."""
    ours = next(iter(found.values()))
    for name, result in found.items():
        cells = "not reached", "", "", ""
        if result is not None:
            setting, error, seconds = result
            ratio = f"{seconds / ours[2]:.2f}" if ours else ""
            cells = f"{setting:.4g}", f"{error:.0e}", f"{1e3 * seconds:.3g}", ratio
        print_row(title, name, *cells)


def print_races(races, *, alone=False):
    print_row("problem", "solver", "setting", "error", "ms", "÷ hamflow", header=True)
    for race in races:
        contenders = {"default": over_tolerances(end_of(race, save="end"), race)}
        if not alone:
            contenders["dopri8"] = over_tolerances(end_of(race, save="end", solver="dopri8"), race)
            contenders["heyoka"] = by_heyoka(race)
            if race.masses is not None:  # the splittings need one body to outweigh the others
                names = REBOUND if race.masses[0] > 100 * race.masses[1:].sum() else ["IAS15"]
                contenders |= {name: by_rebound(race, name) for name in names}
        print_results(race.name, {name: cheapest(x, race.end) for name, x in contenders.items()})


def print_defaults(races):
    """The shot with no option but its length, and the gradient of a position at its end."""
    columns = "error", "ms", "first call, s", "gradient ÷ shot", "its first call, s"
    print_row("problem", *columns, header=True)
    for race in races:
        start = jax.device_put((race.q0, race.p0))

        def end(q, p, race=race):
            return hf.shoot(race.H, q, p, t1=race.t1).q[-1]

        def timed(function, start=start):
            compiled = jax.jit(function)
            return first_and_best(lambda: jax.block_until_ready(compiled(*start)), 100, budget=1.0)

        found, first, best = timed(end)
        _, first_back, back = timed(jax.grad(lambda q, p: end(q, p).ravel()[0], (0, 1)))
        cells = f"{1e3 * best:.3g}", f"{first:.1f}", f"{back / best:.1f}", f"{first_back:.1f}"
        print_row(race.name, f"{np.abs(found - race.end).max():.0e}", *cells)


def plain_diffrax(race):
    """Return the end positions by Dopri8 in `diffeqsolve`, with its default adjoint."""

    def field(t, y, args):
        in_q, in_p = jax.grad(race.H.fn, (0, 1))(*y)
        return in_p, -in_q

    def end(q, p, tol):
        term, controller = diffrax.ODETerm(field), diffrax.PIDController(tol, tol)
        options = {"stepsize_controller": controller, "max_steps": 2**14, "throw": False}
        solution = diffrax.diffeqsolve(term, diffrax.Dopri8(), 0, race.t1, None, (q, p), **options)
        return solution.ys[0][-1]

    return end


def print_gradients(races):
    """The gradient of the first coordinate at the end in the start's positions.

    Errors are relative to its largest entry. heyoka has no reverse mode: its variational equations
    give the derivatives of every coordinate in those positions.
    """
    (hy,) = require("heyoka")
    print_row("gradient", "by", "setting", "error", "ms", "÷ hamflow", header=True)
    for race in races:
        if race.q0.size > 20:  # heyoka's variational equations take too long to compile
            continue
        size, variables = race.q0.size, [x for x, _ in race.equations]
        varied = hy.var_ode_sys(race.equations, variables[:size])

        def by_variations(tol, race=race, size=size, varied=varied, **options):
            run = race.taylor(tol, varied, **options)
            return lambda: run()[2 * size : 3 * size].reshape(race.q0.shape)

        def backward(end, race=race):
            return over_tolerances(jax.grad(lambda *given: end(*given).ravel()[0]), race)

        truth = by_variations(1e-18, fast_math=False)()
        contenders = {
            "hamflow": backward(end_of(race, save="end")),
            "heyoka": ((tol, by_variations(tol)) for tol in TAYLOR_TOLERANCES),
            "diffrax": backward(plain_diffrax(race)),
        }
        unit, found = np.abs(truth).max(), {}
        for name, runs in contenders.items():
            result = cheapest(runs, truth, ACCURACY * unit)
            found[name] = result and (result[0], result[1] / unit, result[2])
        print_results(race.name, found)


def print_ensemble(races):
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

    def end(y, rtol, solver=None, steps=None):
        options = {"t1": ENSEMBLE_TIME, "save": "end", "solver": solver, "steps": steps}
        return hf.shoot(hf.problems.henon_heiles().H, y[:2], y[2:], rtol=rtol, **options).q[-1]

    rows = jax.device_put(starts.T)

    @functools.cache
    def compiled(**options):
        return jax.jit(jax.vmap(functools.partial(end, **options), (0, None)))

    def mapped(rtol=None, **options):
        return lambda: np.asarray(compiled(**options)(rows, rtol))

    contenders = {
        "default": ((tol, mapped(tol)) for tol in TOLERANCES[12:]),
        "verlet8": ((n, mapped(solver="verlet8", steps=n)) for n in STEP_COUNTS[22:]),
        "heyoka's batches": ((tol, batches(tol)) for tol in TOLERANCES[20::2]),
    }
    truth = batches(1e-18)()
    print_row("ensemble", "solver", "setting", "error", "ms", "÷ hamflow", header=True)
    found = {name: cheapest(runs, truth) for name, runs in contenders.items()}
    print_results(f"{ORBITS:,} Hénon–Heiles orbits", found)


def main():
    parts = {
        "races": print_races,
        "defaults": print_defaults,
        "gradients": print_gradients,
        "ensemble": print_ensemble,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--problems", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--peer", help="the Python of an environment with another hamflow")
    parser.add_argument("--alone", action="store_true", help="race only the default solver")
    args = parser.parse_args()
    use_device("cpu")
    parts["races"] = functools.partial(print_races, alone=args.alone)
    if args.only is None:
        print_machine("jax", "llvmlite", "heyoka", "rebound")
    races = [RACES[name]() for name in args.problems]
    for name in [args.only] if args.only else parts:
        parts[name](races)
        if args.peer and name in ("races", "defaults"):
            print("\nThe other hamflow:\n", flush=True)
            options = "--only", name, "--alone", "--problems", *args.problems
            subprocess.run([args.peer, sys.argv[0], *options], check=True)
        print()


if __name__ == "__main__":
    main()
