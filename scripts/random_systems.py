"""Shoot random small systems as one kernel and without it, and compare.

python scripts/random_systems.py [--first SEED] [--count N]

Run it on each new version of JAX before `_whole.py` allows that. XLA ends the process on a kernel
that it cannot compile, so each case is printed before it runs.
"""

import argparse
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import hamflow as hf
from hamflow._integration._lowering import _whole

# Each is a function of the positions, and of a number that the shot closes over.
TERMS = {
    "quartic": lambda q, a: a * jnp.sum(q**4),
    "times zero": lambda q, a: 0 * a * jnp.sum(q),
    "constant": lambda q, a: a * a,
    "entries": lambda q, a: q.ravel()[0] ** 2 * q.ravel()[-1] * a / 9,
    "chain": lambda q, a: jnp.sum(jnp.cos(jnp.roll(q.ravel(), 1) - q.ravel())),
    "pairs": lambda q, a: jnp.sum(jnp.exp(-((q.ravel()[:, None] - q.ravel()[None]) ** 2))) / q.size,
    "layer": lambda q, a: jnp.sum(
        jnp.tanh(jnp.cos(a * jnp.tri(q.size, dtype=q.dtype)) @ q.ravel())
    ),
    "branch": lambda q, a: jax.lax.cond(a > 1, jnp.sum, lambda q: jnp.sum(jnp.sin(q)), q),
    "never": lambda q, a: jnp.where(False, a, jnp.sum(q * q)),
    "loop": lambda q, a: jnp.sum(jax.lax.fori_loop(0, 3, lambda i, x: jnp.sin(x) * a, q)),
    "set": lambda q, a: jnp.sum(q.ravel().at[0].set(a) ** 2),
    "sums": lambda q, a: jnp.sum(jax.nn.softplus(jnp.cumsum(q))) / q.size,
}
CHOICES = {
    "shape": [(), (1,), (2,), (3, 2), (2, 1, 3), (17,)],
    "batch": [(), (), (1,), (5,), (33,), (130,), (3, 4)],
    "varied": ["start", "number", "both"],
    "dtype": ["float32", "float64"],
    "is_driven": [False, True],
    "save": ["steps", "end", [0, 0.13, 0.5]],
    "event": [None, None, "recorded", "terminal"],
    "method": [
        *[(name, None) for name in ("dopri8", "dopri5", "tsit5")],
        *[
            (name, 6)
            for name in ("euler", "rk4", "dopri8", "leapfrog", "verlet8", "gauss4", "gauss12")
        ],
    ],
}


def shots(case):
    """A new function of the starts and the numbers, for this case."""
    (solver, steps), kind = case["method"], case["event"]

    def shot(q, a):
        def energy(q, p, t=0):
            potential = sum(TERMS[name](q, a) for name in case["terms"])
            return jnp.sum(p * p) / 2 + (1 + t) * potential

        H = hf.Hamiltonian(energy, separable=True, time_dependent=case["is_driven"])
        event = kind and hf.Event(lambda q, p, t: t - 0.27 * a, terminal=kind == "terminal", most=3)
        options = {"solver": solver, "steps": steps, "save": case["save"], "event": event}
        path = hf.shoot(H, q, 0 * q, t1=0.5, **options)
        return path.q, path.p, path.t, path.ok

    for _ in case["batch"]:
        shot = jax.vmap(shot, [None if case["varied"] == x else 0 for x in ("number", "start")])
    return shot


def compare(seed):
    rng = np.random.default_rng(seed)
    case = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
    case["terms"] = rng.choice(list(TERMS), rng.integers(1, 3)).tolist()
    print(seed, case, flush=True)
    batch, varied = case["batch"], case["varied"]
    q = rng.uniform(-1, 1, (() if varied == "number" else batch) + case["shape"])
    a = rng.uniform(0.5, 1.5, () if varied == "start" else batch)
    inputs = q.astype(case["dtype"]), a.astype(case["dtype"])
    found = jax.jit(shots(case))(*inputs)
    with mock.patch.object(_whole, "_MOST_DEVICES", 0):
        expected = jax.jit(shots(case))(*inputs)
    tolerance = np.finfo(case["dtype"]).eps ** 0.5
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance, strict=True)
    jax.clear_caches()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--count", type=int, default=100)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", hf.HamflowWarning)
    for seed in range(args.first, args.first + args.count):
        compare(seed)
    print(f"All {args.count} agree.")


if __name__ == "__main__":
    main()
