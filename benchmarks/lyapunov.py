"""Lyapunov exponents beside a loop written by hand, and beside heyoka's batches.

python benchmarks/lyapunov.py
"""

import concurrent.futures
import copy
import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from _timing import first_and_best, print_machine, print_row, require

import hamflow as hf

(heyoka,) = require("heyoka")
jax.config.update("jax_enable_x64", True)
print_machine("jax", "heyoka")


def lattice(sites=256, end=200.0, steps=4000):
    """The top exponent of a sine-Gordon chain. Both sides take the same steps of RK4."""

    def energy(q, p):
        return jnp.sum(p * p / 2 + (jnp.roll(q, 1) - q) ** 2 / 2 + 1 - jnp.cos(q))

    start, tangent = np.random.default_rng(0).normal(size=(2, 2, sites))
    H, h = hf.Hamiltonian(energy, separable=True), end / steps

    def field(y):
        return jnp.stack([y[1], -jax.grad(energy)(y[0], y[1])])

    def step(y):
        a = field(y)
        b = field(y + h / 2 * a)
        c = field(y + h / 2 * b)
        return y + h / 6 * (a + 2 * b + 2 * c + field(y + h * c))

    @jax.jit
    def by_hand(y, v):
        def body(state, _):
            y, v = jax.jvp(step, state[:1], state[1:])
            return (y, v / jnp.linalg.norm(v)), jnp.log(jnp.linalg.norm(v))

        return jax.lax.scan(body, (y, v / jnp.linalg.norm(v)), length=steps)[1].sum() / end

    def ours(**options):
        return float(
            hf.lyapunov(H, *start, t1=end, tangents=tangent[:, None], **options).exponents[0]
        )

    print_row("256 sites", "exponent", "first call", "later calls", header=True)
    for name, run in [
        ("by hand", lambda: float(by_hand(start, tangent))),
        ("hamflow, the same steps", lambda: ours(steps=steps)),
        ("hamflow, default", ours),
    ]:
        value, first, best = first_and_best(run, 3, budget=3)
        print_row(name, f"{value:.4f}", f"{first:.2f} s", f"{best:.3f} s")


def chaos_map(count=10_000, end=100.0, accuracy=1e-6):
    """Hénon–Heiles at the energy 1/8. The error is that of the worst of 99% of the exponents."""
    y, v = np.random.default_rng(0).uniform([-0.25, -0.3], [0.45, 0.3], (count, 2)).T
    starts = np.c_[0 * y, y, np.sqrt(1 / 4 - v * v - y * y + 2 * y**3 / 3), v]
    H, tangent = hf.problems.henon_heiles().H, np.full((2, 1, 2), 0.5)

    def ours(**options):
        def one(s):
            found = hf.lyapunov(H, s[:2], s[2:], t1=end, tangents=tangent, save="end", **options)
            return found.exponents[0]

        batch = jax.jit(jax.vmap(one))
        return lambda: np.asarray(batch(starts))

    def by_heyoka(tol, width=16):
        """With the equations of just one tangent written out, on all cores."""
        x, y, u, v, a, b, c, d = names = heyoka.make_vars(*"xyuvabcd")
        rates = [u, v, -x - 2 * x * y, -y - x * x + y * y]
        rates += [c, d, -a - 2 * (a * y + x * b), -b + 2 * (y * b - x * a)]
        system = list(zip(names, rates, strict=True))
        first = heyoka.taylor_adaptive_batch(system, np.zeros((8, width)), tol=tol)
        batches = np.c_[starts, np.full((count, 4), 0.5)].reshape(-1, width, 8)

        def work(share):
            integrator, found = copy.deepcopy(first), []
            for batch in share:
                integrator.set_time(0.0)
                integrator.state[:] = batch.T
                integrator.propagate_until(end)
                found.append(np.log(np.linalg.norm(integrator.state[4:], axis=0)) / end)
            return np.ravel(found)

        def run():
            with concurrent.futures.ThreadPoolExecutor() as pool:
                return np.concatenate(list(pool.map(work, np.array_split(batches, os.cpu_count()))))

        return run

    exact = by_heyoka(1e-16)()
    print_row(f"{count:,} orbits", "error", "first call", "later calls", header=True)
    for ladder in [
        [
            (f"heyoka, tol {t:g}", lambda t=t: by_heyoka(t))
            for t in (1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
        ],
        [
            (f"hamflow, {n} steps of verlet8", lambda n=n: ours(solver="verlet8", steps=n))
            for n in (160, 200, 250, 320, 400)
        ],
        [("hamflow, default", ours)],
    ]:
        for name, make in ladder:
            began = time.perf_counter()
            run = make()
            built = time.perf_counter() - began
            found, first, best = first_and_best(run, 2, budget=1)
            error = np.quantile(np.abs(found - exact), 0.99)
            print_row(name, f"{error:.1e}", f"{built + first:.2f} s", f"{best:.3f} s")
            if error <= accuracy:
                break


lattice()
print()
chaos_map()
