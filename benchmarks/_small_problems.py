"""The small systems that are raced, each as hamflow, heyoka and REBOUND are given it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from _timing import require

import hamflow as hf


@dataclasses.dataclass
class Race:
    """A Hamiltonian with a start and an end time.

    `rates(hy, q, v)` returns heyoka's expressions for the rates of q and of v = p / `inertia`.
    `masses` are those of the bodies, if REBOUND can run the problem. A comet has the mass 0, and
    its sun stays at the origin.
    """

    name: str
    H: hf.Hamiltonian
    q0: np.ndarray
    p0: np.ndarray
    t1: float
    rates: Callable
    inertia: np.ndarray | float = 1.0
    known_end: np.ndarray | None = None
    masses: np.ndarray | None = None
    G: float = 1.0

    @functools.cached_property
    def equations(self):
        (hy,) = require("heyoka")
        names = np.arange(self.q0.size).reshape(self.q0.shape)
        q, v = (np.vectorize(lambda k, x=x: hy.expression(f"{x}{k}"))(names) for x in "qv")
        rates = np.concatenate([np.ravel(x) for x in self.rates(hy, q, v)])
        return list(zip([*q.flat, *v.flat], rates, strict=True))

    def taylor(self, tol, equations=None, fast_math=True):
        """Return a function that runs heyoka, and returns its end state."""
        (hy,) = require("heyoka")
        start = np.r_[self.q0.ravel(), (self.p0 / self.inertia).ravel()]
        # Its fastest code is written out in full, which takes minutes to compile beyond this size.
        is_large = start.size > (40 if equations is None else 8)
        options = {"tol": tol, "fast_math": fast_math, "compact_mode": is_large}
        integrator = hy.taylor_adaptive(equations or self.equations, start, **options)
        first = integrator.state.copy()

        def run():
            integrator.time, integrator.state[:] = 0.0, first
            integrator.propagate_until(self.t1)
            return integrator.state.copy()

        return run

    def positions(self, state):
        return state[: self.q0.size].reshape(self.q0.shape)

    @functools.cached_property
    def end(self):
        """The true end positions: exact or published ones, or else heyoka's at round-off."""
        if self.known_end is not None:
            return self.known_end
        return self.positions(self.taylor(1e-18, fast_math=False)())


def _pair_rates(strength):
    """Return the rates under forces `strength(r², i, j)`·(q_j − q_i), with each pair once."""

    def rates(hy, q, v):
        pulls = [[] for _ in q]
        for i, j in itertools.combinations(range(len(q)), 2):
            gap = q[j] - q[i]
            shared, on_i, on_j = strength(hy.sum([x**2 for x in gap]), i, j)
            pulls[i].append(gap * shared * on_i)
            pulls[j].append(gap * shared * -on_j)
        return v, [[hy.sum(list(terms)) for terms in zip(*each, strict=True)] for each in pulls]

    return rates


def _bodies(name, problem):
    m, G = np.asarray(problem.gravity.masses), problem.gravity.G
    rates = _pair_rates(lambda square, i, j: (square**-1.5, float(G * m[j]), float(G * m[i])))
    start = problem.H, problem.q0, problem.p0, problem.t1
    return Race(name, *start, rates, m[:, None], problem.reference[0], m, G)


def solar():
    return _bodies("outer solar system", hf.problems.outer_solar_system())


def pleiades():
    return _bodies("Pleiades", hf.problems.pleiades())


def comet():
    """100 orbits at eccentricity 0.99. They end at the sun, where an error in time shows most."""
    problem, t1 = hf.problems.kepler(eccentricity=0.99), 200 * np.pi

    def rates(hy, q, v):
        return v, q * -(hy.sum([x**2 for x in q]) ** -1.5)

    start = problem.H, problem.q0, problem.p0, t1
    return Race("two bodies", *start, rates, 1.0, problem.exact(t1)[0], np.array([1.0, 0.0]))


def pendulum():
    """Two equal rods that start level, which is chaotic."""

    def H(q, p, library=jnp):
        cos, sin = library.cos(q[0] - q[1]), library.sin(q[0] - q[1])
        kinetic = (p[0] ** 2 + 2 * p[1] ** 2 - 2 * p[0] * p[1] * cos) / (2 * (1 + sin**2))
        return kinetic - 2 * library.cos(q[0]) - library.cos(q[1])

    def rates(hy, q, p):
        found = [rate for _, rate in hy.hamiltonian(H(q, p, hy), list(q), list(p))]
        return found[:2], found[2:]

    return Race("double pendulum", hf.Hamiltonian(H), np.full(2, np.pi / 2), np.zeros(2), 60, rates)


def arenstorf():
    """One period of Arenstorf's closed orbit between the Earth and the Moon, in turning axes."""
    moon, earth = 0.012277471, 1 - 0.012277471

    def H(q, p):
        x, y = q
        wells = sum(m / jnp.sqrt((x - at) ** 2 + y**2) for m, at in [(earth, -moon), (moon, earth)])
        return p @ p / 2 + y * p[0] - x * p[1] - wells

    def rates(hy, q, p):
        (x, y), a, b = q, q[0] + moon, q[0] - earth
        near, far = earth * (a**2 + y**2) ** -1.5, moon * (b**2 + y**2) ** -1.5
        return [p[0] + y, p[1] - x], [p[1] - near * a - far * b, -p[0] - (near + far) * y]

    q0, p0 = np.array([0.994, 0]), np.array([0, 0.994 - 2.00158510637908252240537862224])
    return Race("Arenstorf", hf.Hamiltonian(H), q0, p0, 17.0652165601579625588917206249, rates)


def galaxy():
    """About 30 turns through a Miyamoto–Nagai disc, a Hernquist bulge and an NFW halo."""

    def potential(q, library=jnp):
        planar = q[0] ** 2 + q[1] ** 2
        r, height = library.sqrt(planar + q[2] ** 2), 3 + library.sqrt(q[2] ** 2 + 0.28**2)
        disc = 0.3 / library.sqrt(planar + height**2)
        return -disc - 0.022 / (r + 1) - 2.4 * library.log(1 + r / 15.6) / r

    def rates(hy, q, v):
        return v, [-hy.diff(potential(q, hy), x) for x in q]

    H = hf.Hamiltonian(lambda q, p: p @ p / 2 + potential(q), separable=True)
    return Race("galaxy", H, np.array([8.0, 0, 0.1]), np.array([0.03, 0.2, 0.04]), 6000, rates)


def cluster():
    """38 Lennard-Jones atoms that vibrate about their truncated octahedron."""
    sites = np.array([x for x in itertools.product(range(-2, 3), repeat=3) if sum(x) % 2])
    q0 = 0.78 * sites[np.sum(sites**2, axis=1) <= 5].astype(float)
    i, j = np.triu_indices(len(q0), 1)

    def H(q, p):
        sixth = jnp.sum((q[i] - q[j]) ** 2, axis=1) ** -3
        return jnp.sum(p**2) / 2 + 4 * jnp.sum(sixth**2 - sixth)

    rates = _pair_rates(lambda square, i, j: (24 * square**-4 - 48 * square**-7, 1.0, 1.0))
    p0 = np.random.default_rng(0).normal(0, 0.3, q0.shape)
    return Race("38 atoms", hf.Hamiltonian(H, separable=True), q0, p0, 5, rates)


def sine_gordon():
    """A breather on a ring of 256 sites."""
    spacing, frequency = 0.25, 0.6
    x, rate = spacing * (np.arange(256) - 127.5), np.sqrt(1 - frequency**2)

    def H(q, p):
        return jnp.sum(p**2 / 2 + ((jnp.roll(q, 1) - q) / spacing) ** 2 / 2 + 1 - jnp.cos(q))

    def rates(hy, q, v):
        springs = (np.roll(q, 1) + np.roll(q, -1) - 2 * q) / spacing**2
        return v, [spring - hy.sin(angle) for spring, angle in zip(springs, q, strict=True)]

    start = 0 * x, 4 * rate / np.cosh(rate * x)
    return Race("sine-Gordon", hf.Hamiltonian(H, separable=True), *start, 100, rates)


RACES = {
    make.__name__: make
    for make in (solar, pleiades, comet, pendulum, arenstorf, galaxy, cluster, sine_gordon)
}
