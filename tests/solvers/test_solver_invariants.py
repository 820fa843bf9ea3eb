import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from solver_problems import (
    ECCENTRIC_ORBIT,
    LANDMARKS,
    gaussian,
    kepler,
    kepler_energy,
    march,
    quick_jit,
    run,
    slow_except,
)

from hamflow.solvers import (
    GaussLegendre,
    StormerVerlet,
    is_symplectic,
    resolve,
)
from hamflow.solvers._gauss_legendre import tableau_of

SYMPLECTIC = [
    *("symplectic-euler", "symplectic-euler-adjoint", "stormer-verlet", "verlet4"),
    *("gauss2", "gauss4", "gauss6", "gauss8", "projection", "projection4"),
]


def symplectic_defect(solver, h=0.25):
    start, unravel = ravel_pytree(LANDMARKS)

    def step(y):
        return ravel_pytree(march(solver, gaussian, unravel(y), h, 1).y)[0]

    m = np.asarray(quick_jit(jax.jacfwd(step))(start))
    j = np.kron([[0, 1], [-1, 0]], np.eye(len(start) // 2))
    return np.abs(m.T @ j @ m - j).max()


@pytest.mark.parametrize("name", slow_except(SYMPLECTIC, "stormer-verlet", "gauss4", "projection"))
def test_one_large_step_is_symplectic(name):
    assert resolve(name).symplectic
    assert symplectic_defect(resolve(name)) < 1e-10


@pytest.mark.parametrize("name", slow_except(["rk4", "tao"], "rk4"))
def test_one_large_step_is_not_symplectic(name):
    assert not is_symplectic(resolve(name))
    assert symplectic_defect(resolve(name)) > 1e-5


def orbits(solver):
    """500 orbits at 200 steps each: the path, and the energy error in the first and last tenth."""
    result = run(solver, kepler, ECCENTRIC_ORBIT, 2 * np.pi / 200, 100_000)
    assert result.ok
    error = np.abs(kepler_energy(*map(np.asarray, result.path)) + 0.5)
    return result.path, error[:10_000].max(), error[-10_000:].max()


@pytest.mark.parametrize("name", slow_except([*SYMPLECTIC, "tao"], "stormer-verlet", "gauss4"))
def test_energy_does_not_drift_on_an_eccentric_orbit(name):
    solver = resolve(name)
    (q, p), first, last = orbits(solver)
    assert last < 2 * first or last < 1e-11
    assert last < (0.2 if solver.order(None) == 1 else 0.01)
    if solver.symplectic:
        assert np.abs(q[:, 0] * p[:, 1] - q[:, 1] * p[:, 0] - 0.8).max() < 1e-11


def test_energy_drifts_under_rk4():
    _, first, last = orbits(resolve("rk4"))
    assert last > 5 * first


@pytest.mark.slow
def test_round_off_in_the_energy_is_a_random_walk():
    """At this step truncation is negligible, so 100 times as long costs 10 times the error."""
    angle = np.linspace(0, 6, 16)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    starts = tuple(np.einsum("ijn,j->ni", turn, x) for x in ([0.8, 0.0], [0.0, 1.5**0.5]))

    def path(y0):
        return march(GaussLegendre(stages=4), kepler, y0, 2 * np.pi / 128, 128 * 301).path

    q, p = map(np.asarray, jax.jit(jax.vmap(path))(starts))
    # The mean over an orbit removes the rounding of the output, which does not accumulate.
    energy = (kepler_energy(q, p) - kepler_energy(*starts)[:, None]).reshape(16, -1, 128).mean(-1)
    error = energy - energy[:, :1]
    spread = np.sqrt(np.mean(error**2, axis=0))
    assert np.log10(spread[300] / spread[3]) / 2 == pytest.approx(0.5, abs=0.15)
    assert spread[300] < 1e-14
    assert abs(error[:, 300].mean()) < 0.75 * spread[300]  # three standard errors


@pytest.mark.parametrize("solver", [StormerVerlet(separable=True), GaussLegendre()])
def test_increments_below_the_last_digit_add_up(solver):
    def free(t, y, args):
        return y[1], jnp.zeros_like(y[1])

    q, _ = run(solver, free, (np.float32(1), np.float32(1)), 2.0**-30, 2**12).y
    assert q == 1 + 2.0**-18


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_gauss_coefficients_are_symplectic_and_symmetric_after_rounding(stages, dtype):
    mu = tableau_of(stages, np.dtype(dtype)).mu
    assert mu.dtype == dtype
    np.testing.assert_array_equal(mu.astype(np.longdouble) + mu.T, 1)
    np.testing.assert_array_equal(mu, mu[::-1, ::-1].T)


@pytest.mark.slow
def test_backsolve_adjoint_is_the_discrete_gradient_of_gauss_legendre():
    term = diffrax.ODETerm(lambda t, y, rate: jnp.sin(rate * y))

    def gradient(adjoint):
        def loss(rate):
            return diffrax.diffeqsolve(
                term, GaussLegendre(), 0, 1, 0.25, 1.0, rate, adjoint=adjoint, throw=False
            ).ys[0]

        return float(quick_jit(jax.grad(loss))(1.5))

    discrete = gradient(diffrax.RecursiveCheckpointAdjoint())
    assert gradient(diffrax.BacksolveAdjoint()) == pytest.approx(discrete, rel=1e-12)
