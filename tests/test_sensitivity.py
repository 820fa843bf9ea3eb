"""Lyapunov exponents, singular values and conjugate points against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.studies._sensitivity._tangent_maps import TangentProduct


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
    assert_allclose(study.conjugate_times, np.pi * np.array([0.5, 0.5, 1, 1]), atol=1e-5)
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
    assert_allclose(hf.studies.sensitivity(problem, t1=10).conjugate_times, expected, atol=1e-4)


@given(st.integers(0, 2**31), st.integers(1, 300))
def test_a_power_of_a_symmetric_matrix_keeps_its_small_singular_values(seed, power):
    rng = np.random.default_rng(seed)
    turn, logs = np.linalg.qr(rng.normal(size=(5, 5)))[0], np.sort(rng.uniform(-3, 3, 5))[::-1]
    product = TangentProduct(5)
    for _ in range(power):
        product.multiply(turn * np.exp(logs) @ turn.T)
    assert_allclose(product.log_singular_values(), power * logs, atol=1e-8)
