"""Lyapunov exponents, singular values and conjugate points against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.studies._sensitivity._tangent_maps import log_singular_values


@pytest.mark.slow
def test_keplers_orbit_is_not_chaotic():
    study = hf.studies.sensitivity("kepler", t1=2000)
    assert 0 < study.exponents[0] < 0.01 and study.pairing_error < 1e-3


@pytest.mark.slow
def test_a_saddle_and_two_equal_oscillators():
    """The determinant does not change sign at their conjugate points, which are double."""
    stiffness = np.array([-9.0, 4.0, 4.0])
    H = hf.Hamiltonian(lambda q, p: jnp.sum(p * p + stiffness * q * q) / 2)
    problem = hf.problems.Problem(H, np.array([0, 1.0, 0]), np.array([0, 0, 1.0]), t1=4.0)
    study = hf.studies.sensitivity(problem, t1=400)
    assert_allclose(study.conjugate_times, np.pi * np.array([0.5, 0.5, 1, 1]), atol=1e-8)
    c, s = np.cos(800), np.sin(800)
    turning = np.log(np.linalg.svd([[c, s / 2], [-2 * s, c]])[1])
    growing = 1200 + np.log(5 / 3)  # far beyond what a float holds
    expected = [growing, *np.repeat(turning, 2), -growing]
    assert_allclose(study.rows[-1]["log_singular_values"], expected, atol=1e-4)


@pytest.mark.slow
def test_conjugate_points_of_coupled_oscillators_match_scipy():
    def field(t, state):
        x, y, u, v = state.reshape(4, -1)
        return np.ravel([u, v, -x - 2 * x * y, -y - x * x + y * y])

    # A complex step in each momentum gives ∂q/∂p(0).
    problem = hf.problems.henon_heiles(chaotic=True)
    start = np.r_[problem.q0, problem.p0][:, None] + 1e-30j * np.eye(4, 2, -2)
    options = {"rtol": 1e-12, "atol": 1e-12, "dense_output": True}
    solution = scipy.integrate.solve_ivp(field, (0, 10), start.ravel(), "DOP853", **options)

    def determinant(t):
        return np.linalg.det(solution.sol(t).reshape(4, 2)[:2].imag * 1e30)

    times = np.linspace(0.01, 10, 200)
    changes = np.flatnonzero(np.diff(np.sign([determinant(t) for t in times])))
    expected = [scipy.optimize.brentq(determinant, *times[k : k + 2]) for k in changes]
    assert len(expected) == 5
    assert_allclose(hf.studies.sensitivity(problem, t1=10).conjugate_times, expected, atol=1e-8)


@given(st.integers(0, 2**31), st.floats(0.1, 300))
def test_a_graded_matrix_keeps_its_small_singular_values(seed, spread):
    """Their product is the determinant, and the largest is that of a plain SVD."""
    rng = np.random.default_rng(seed)
    logs = np.sort(rng.uniform(-spread, spread, 5))[::-1]
    factor = np.eye(5) + np.triu(rng.normal(size=(5, 5)), 1)
    found = log_singular_values(logs, factor)
    assert_allclose(found.sum(), logs.sum(), atol=1e-8)
    largest = np.linalg.norm(np.exp(logs - logs[0])[:, None] * factor, 2)
    smallest = 1 / np.linalg.norm(np.linalg.inv(factor) * np.exp(logs[-1] - logs)[None], 2)
    assert_allclose(found[[0, -1]], logs[[0, -1]] + np.log([largest, smallest]), atol=1e-8)


@pytest.mark.slow
def test_geodesics_on_the_constrained_sphere_meet_again_at_pi():
    H = hf.Hamiltonian(lambda q, p: p @ p / 2, constraint=lambda q: q @ q - 1)
    study = hf.studies.sensitivity(hf.problems.Problem(H, [1.0, 0, 0], [0, 1.0, 0], t1=5.0))
    assert_allclose(study.conjugate_times, [np.pi], atol=1e-8)
    assert len(study.exponents) == 4


@pytest.mark.slow
def test_one_arenstorf_orbit_in_a_dict_has_the_singular_values_of_scipy():
    mu, period = 0.012277471, 17.0652165601579625588917206249

    def energy(x, y, u, v):
        pull = (1 - mu) / jnp.hypot(x + mu, y) + mu / jnp.hypot(x - 1 + mu, y)
        return (u * u + v * v) / 2 + y * u - x * v - pull

    def field(y):
        slope = jax.grad(lambda y: energy(*y))(y)
        return jnp.concatenate([slope[2:], -slope[:2]])

    @jax.jit
    def variational(t, y):
        return jnp.r_[field(y[:4]), (jax.jacfwd(field)(y[:4]) @ y[4:].reshape(4, 4)).ravel()]

    start = [0.994, 0.0, 0.0, 0.994 - 2.00158510637908252240537862224]
    exact = scipy.integrate.solve_ivp(
        variational, (0, period), np.r_[start, np.eye(4).ravel()], "DOP853", rtol=1e-13, atol=1e-13
    )
    largest = np.log(np.linalg.norm(exact.y[4:, -1].reshape(4, 4), 2))
    H = hf.Hamiltonian(lambda q, p: energy(q["x"], q["y"], p["x"], p["y"]))
    q0, p0 = (dict(zip("xy", pair, strict=True)) for pair in (start[:2], start[2:]))
    study = hf.studies.sensitivity(hf.problems.Problem(H, q0, p0, t1=period))
    assert_allclose(np.array(study.exponents)[[0, -1]] * period, [largest, -largest], rtol=1e-5)


@pytest.mark.slow
def test_a_lattice_of_256_sites_has_the_growth_of_its_most_unstable_mode():
    """All the pendulums are upside down, and the uniform mode falls at the rate 1."""
    H = hf.Hamiltonian(
        lambda q, p: jnp.sum(p * p / 2 + (jnp.roll(q, 1) - q) ** 2 / 8 - jnp.cos(q)), separable=True
    )
    problem = hf.problems.Problem(H, np.full(256, np.pi), np.zeros(256), t1=2.0)
    study = hf.studies.sensitivity(problem)
    assert study.exponents[0] == pytest.approx(1, abs=1e-8) and study.pairing_error < 1e-8
    assert len(study.exponents) == 512 and study.conjugate_times == []
