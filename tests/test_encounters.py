"""Adaptive steps never carry two points past each other unseen."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from hypothesis import given, settings
from hypothesis import strategies as st

import hamflow as hf
from hamflow._integration import steps_tried
from hamflow._integration.drivers import _encounters

GAUSSIAN = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
Q0, P0 = np.array([[0, 0], [55, 0.3]]), np.array([[88.0, 0], [0, 0]])


def by_scipy(q, p, z=(), *, mirror=False):
    """The ends of particles and carried points, for a Gaussian of width 1."""
    q, p, z = np.asarray(q, float), np.asarray(p, float), np.reshape(z, (-1, 2))
    count = len(q)

    def field(t, y):
        x, p = np.split(y.reshape(-1, 2), [count + len(z)])
        sources, momenta = x[:count], p
        if mirror:
            sources, momenta = np.r_[sources, sources * [-1, 1]], np.r_[p, p * [-1, 1]] / 2
        apart = x[:, None] - sources[None]
        k = np.exp(-np.sum(apart**2, axis=2) / 2)
        force = np.sum((k[:count] * (p @ momenta.T))[..., None] * apart[:count], axis=1)
        return np.r_[k @ momenta, force].ravel()

    options = {"rtol": 1e-12, "atol": 1e-12, "max_step": 0.5 / np.abs(p).max()}
    solution = scipy.integrate.solve_ivp(field, (0, 1), np.r_[q, z, p].ravel(), "DOP853", **options)
    return solution.y[:, -1].reshape(-1, 2)[:-count]


def test_a_fast_particle_strikes_one_at_rest():
    path = hf.shoot(GAUSSIAN, Q0, P0)
    assert float(path.q[-1, 1, 0]) == pytest.approx(72.30676933, abs=1e-5)
    np.testing.assert_allclose(path.q[-1], by_scipy(Q0, P0), atol=1e-5)


def test_steps_stay_long_where_nothing_meets():
    together = hf.shoot(GAUSSIAN, [[0, 0], [0.5, 9.0]], [[1e4, 0], [1e4, 0]])
    parting = hf.shoot(GAUSSIAN, [[0, 0], [20, 0.3]], [[-1e4, 0], [1e4, 0]])
    passing = hf.shoot(GAUSSIAN, [[0, 0], [500, 400.0]], [[1e3, 0], [0, 0]])
    assert steps_tried(together) <= 3 and steps_tried(parting) <= 3 and steps_tried(passing) <= 8


class Bump(hf.kernels.AbstractRadialKernel):
    """Wendland's, which is exactly 0 beyond one width."""

    def profile(self, s):
        r = jnp.sqrt(s + 1e-12)
        return jnp.maximum(1 - r, 0) ** 6 * (35 * r**2 + 18 * r + 3) / 3


RADIAL = {
    "gaussian": hf.kernels.Gaussian,
    "cauchy": hf.kernels.Cauchy,
    "matern12": functools.partial(hf.kernels.Matern, smoothness=0.5),
    "matern32": hf.kernels.Matern,
    "matern52": functools.partial(hf.kernels.Matern, smoothness=2.5),
    "own": Bump,
}


@functools.partial(jax.jit, static_argnums=(0, 1))
def ends(name, steps, width, q, p, z):
    H = hf.KernelHamiltonian(RADIAL[name](width))
    path = hf.shoot(H, q, p, carry=z, steps=steps, save="end")
    return jnp.concatenate([path.q[-1], path.carried[-1]]) / width, path.ok


@pytest.mark.slow
@pytest.mark.parametrize("name", RADIAL)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**31), strikes_carried=st.booleans())
def test_the_default_agrees_with_fine_steps(name, seed, strikes_carried):
    rng = np.random.default_rng(seed)
    apart, width, angle = 3 * 100 ** rng.random(), 10 ** rng.uniform(-3, 3), rng.uniform(0, 7)
    turn = width * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    struck, aside = [apart, rng.uniform(0.3, 0.7)], [-apart, 2 * apart]
    q = np.array([[0, 0], aside if strikes_carried else struck]) @ turn
    z = np.array([struck if strikes_carried else aside]) @ turn
    p = np.array([[apart * rng.uniform(1.2, 2), 0], [0, 0]]) @ turn
    right, _ = ends(name, 40_000, width, q, p, z)
    moved = np.abs(right - np.r_[q, z] / width)[2 if strikes_carried else 1].max()
    assert moved > 1e-3
    for dtype, error in [("float64", 1e-4), ("float32", 0.03)]:
        found, ok = ends(name, None, *(np.asarray(x, dtype) for x in (width, q, p, z)))
        assert ok
        np.testing.assert_allclose(found, right, rtol=0, atol=error * max(moved, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel",
    [
        0.5 * hf.kernels.Gaussian(1.0) + 0.5 * hf.kernels.Gaussian(1.0) + 0 * hf.kernels.Linear(),
        hf.kernels.Warped(hf.kernels.Gaussian(1e3), lambda x: 1e3 * x),
        hf.kernels.LowRankGaussian(1.0, bounds=([-1, -14], [90, 14]), tol=1e-10),
    ],
    ids=["sum", "warped", "low rank"],
)
def test_so_does_any_kernel_with_a_length(kernel):
    q0 = Q0 * [1, 4]
    path = hf.shoot(hf.KernelHamiltonian(kernel), q0, P0, save="end")
    np.testing.assert_allclose(path.q[-1], by_scipy(q0, P0), atol=1e-3)


@pytest.mark.slow
def test_a_mirror_image_strikes_a_carried_point():
    kernel = hf.kernels.Equivariant(GAUSSIAN.kernel, group=[np.eye(2), np.diag([-1, 1])])
    q, p, z = [[20.0, 0]], [[176.0, 0]], [[-75, 0.3]]
    path = hf.shoot(hf.KernelHamiltonian(kernel), q, p, carry=z, save="end")
    np.testing.assert_allclose(path.carried[-1], by_scipy(q, p, z, mirror=True)[1:], atol=1e-5)


@pytest.mark.slow
def test_flows_and_their_derivatives_see_it_too():
    flow, z = hf.GeodesicFlow(GAUSSIAN, Q0[:1], momenta=P0[:1]), Q0[1:]
    right = by_scipy(Q0[:1], P0[:1], z)[1:]
    np.testing.assert_allclose(flow(z), right, atol=1e-5)
    np.testing.assert_allclose(flow.to_weights(degree=1)(z), right, atol=1e-5)
    columns = [
        (by_scipy(Q0[:1], P0[:1], z + step)[1] - by_scipy(Q0[:1], P0[:1], z - step)[1]) / 2e-4
        for step in 1e-4 * np.eye(2)
    ]
    np.testing.assert_allclose(flow.jacobian_determinant(z), np.linalg.det(columns), rtol=1e-3)

    for adjoint in ("checkpoint", "continuous"):

        def end(z, adjoint=adjoint):
            return flow.shoot(carry=z, save="end", adjoint=adjoint).carried[-1, 0, 0]

        np.testing.assert_allclose(jax.grad(end)(z)[0], np.array(columns)[:, 0], atol=1e-3)


@pytest.mark.slow
def test_among_many_particles():
    """Two clouds of 600 pass at a distance, and one stray particle hits a carried point."""
    cloud = np.random.default_rng(0).normal(size=(600, 2))
    q = np.r_[Q0[:1], cloud * 20 + [0, 3000], cloud * 20 + [0, -3000]]
    p = np.r_[P0[:1], np.zeros((1200, 2))]
    path = hf.shoot(GAUSSIAN, q, p, carry=Q0[1:], save="end")
    np.testing.assert_allclose(path.carried[-1], by_scipy(Q0[:1], P0[:1], Q0[1:])[1:], atol=1e-4)
    assert steps_tried(path) < 1.5 * steps_tried(hf.shoot(GAUSSIAN, q[:2], p[:2], carry=Q0[1:]))


@pytest.mark.slow
@settings(max_examples=10)
@given(seed=st.integers(0, 2**31))
def test_bundles_never_allow_a_longer_step_than_their_members(seed):
    rng = np.random.default_rng(seed)
    start = rng.normal(size=(1100, 2)) * 10 ** rng.uniform(0, 3)
    end = start @ (np.eye(2) + rng.normal(size=(2, 2))) + rng.normal(size=start.shape)
    apart = np.stack([x[:, None] - x[None] for x in (start, end)])
    move = apart[1] - apart[0]
    with np.errstate(divide="ignore"):
        each = np.maximum(1, np.linalg.norm(apart, axis=3) / 2) / np.linalg.norm(move, axis=2)
    exact = np.where(np.sum(apart * move, axis=3) < 0, each, np.inf).min(axis=(1, 2))
    found = jax.jit(_encounters._limits)((jnp.stack([start, end]), None), 1.0)
    assert np.all(found > 0) and np.all(found <= exact * (1 + 1e-12))
