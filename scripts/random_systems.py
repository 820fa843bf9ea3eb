"""Shoot random small systems by generated machine code and by XLA, and compare.

python scripts/random_systems.py [--first SEED] [--count N]

The tests run a few seeds. Run a few hundred after a change to the lowering, and on each new version
of JAX or llvmlite. Each case is printed before it runs, in case it ends the process.
"""

import argparse
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import hamflow as hf
from hamflow._integration._lowering import _machine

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
    "indices": lambda q, a: jnp.sum(q.ravel()[np.array([0, -1, 0])] ** 3) / 9,
    "largest": lambda q, a: q.ravel()[jnp.argmax(jnp.abs(q))] ** 2 / 2,
    "gravity": lambda q, a: -jnp.sum((a + q**2) ** -0.5) - 1 / jnp.sqrt(a + jnp.sum(q**2)),
    "overflow": lambda q, a: jnp.sum(jnp.exp(jnp.where(a > 1.2, 2000, 1) * q**2)) / 9,
}
CHOICES = {
    "shape": [(), (1,), (2,), (3, 2), (2, 1, 3), (8,), (17,), (300,)],
    "varied": ["start", "number", "both"],
    "dtype": ["float32", "float64"],
    "is_driven": [False, True],
    "is_coupled": [False, True],
    "save": ["steps", "end", [0, 0.13, 0.5]],
    "event": [None, None, "recorded", "terminal"],
    "method": [
        *[(name, None) for name in (None, None, None, "gauss6", "dopri8", "tsit5")],
        *[(name, 6) for name in ("euler", "rk4", "dopri8", "leapfrog", "verlet8", "gauss12")],
    ],
}
BATCHES = 1, 5, 9, 33


def shot_for(case):
    """Return a new function of the start and the number, for this case."""
    (solver, steps), kind = case["method"], case["event"]

    def shot(q, a):
        def energy(q, p, t=0):
            potential = sum(TERMS[name](q, a) for name in case["terms"])
            mobility = 1 + jnp.sin(q) / 4 if case["is_coupled"] else 1
            return jnp.sum(mobility * p * p) / 2 + (1 + t) * potential

        H = hf.Hamiltonian(
            energy, separable=not case["is_coupled"], time_dependent=case["is_driven"]
        )
        event = kind and hf.Event(lambda q, p, t: t - 0.27 * a, terminal=kind == "terminal", most=3)
        options = {"solver": solver, "steps": steps, "save": case["save"], "event": event}
        path = hf.shoot(H, q, 0 * q, t1=0.5, **options)
        return path.q[1].sum() + path.p[-1].sum() * path.t[-1]

    return shot


def transformed(function, name, case):
    """Apply a transformation. The result is again a function of a start and a number."""

    def mapped(q, a):
        scales = jnp.linspace(0.7, 1.1, case["batch"], dtype=q.dtype)

        def member(scale):
            q_scale, a_scale = (1 if case["varied"] == x else scale for x in ("number", "start"))
            return function(q * q_scale, a * a_scale)

        return jax.vmap(member)(scales)

    def gradient(q, a):
        in_q, in_a = jax.grad(lambda *x: jnp.sum(function(*x)), (0, 1))(q, a)
        return jnp.append(in_q, in_a)

    def tangent(q, a):
        return jax.jvp(function, (q, a), (jnp.cos(q), 0 * a + 0.5))[1]

    return {"jit": jax.jit(function), "vmap": mapped, "grad": gradient, "jvp": tangent}[name]


def random_case(seed):
    rng = np.random.default_rng(seed)
    case = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
    terms = [name for name in TERMS if case["shape"] != (300,) or name not in ("pairs", "layer")]
    case["terms"] = rng.choice(terms, rng.integers(1, 3)).tolist()
    case["order"] = rng.choice(["jit", "vmap", "grad", "jvp"], rng.integers(4)).tolist()
    case["batch"] = int(rng.choice(BATCHES))
    q, a = rng.uniform(-1, 1, case["shape"]), rng.uniform(0.5, 1.5, ())
    return case, [jnp.asarray(x, case["dtype"]) for x in (q, a)]


def compare(case, inputs):
    def result():
        function = shot_for(case)
        for name in case["order"]:
            function = transformed(function, name, case)
        lowered = jax.jit(function).lower(*inputs)
        return lowered.compile()(*inputs), "hamflow_program" in lowered.as_text()

    found, is_generated = result()
    with mock.patch.object(_machine, "is_available", lambda: False):
        expected, is_also_generated = result()
    assert is_generated and not is_also_generated
    # Rounding can change the adaptive steps, and with them the result by as much as its error.
    tolerance = {"float32": 3e-3, "float64": 1e-7}[case["dtype"]]
    size = np.max(np.abs(expected), where=np.isfinite(expected), initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the seed of the first case")
    parser.add_argument("--count", type=int, default=100)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", hf.HamflowWarning)
    for seed in range(args.first, args.first + args.count):
        case, inputs = random_case(seed)
        print(seed, case, flush=True)
        compare(case, inputs)
        jax.clear_caches()
    print(f"All {args.count} agree.")


if __name__ == "__main__":
    main()
