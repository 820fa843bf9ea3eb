"""`hf.lyapunov` against closed forms, SciPy's variational equations and finite differences."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import hamflow as hf

STAR = hf.problems.henon_heiles(chaotic=True)
UNITS = np.eye(4)[:, :2], np.eye(4)[:, 2:]


def by_scipy(field, start, t1):
    """The exponents of the unit vectors, from the tangent map that complex steps give."""
    n = len(start)
    nudged = np.array(start)[:, None] + 1e-30j * np.eye(n)
    solution = scipy.integrate.solve_ivp(
        lambda t, y: np.ravel(field(t, *y.reshape(n, n))),
        (0, t1),
        nudged.ravel(),
        "DOP853",
        rtol=1e-13,
        atol=1e-13,
    )
    tangent_map = solution.y[:, -1].reshape(n, n).imag * 1e30
    return np.log(np.abs(np.diag(np.linalg.qr(tangent_map)[1]))) / abs(t1)


def star(t, x, y, u, v):
    return u, v, -x - 2 * x * y, -y - x * x + y * y


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "verlet8", "steps": 200},
        *(
            pytest.param(options, marks=pytest.mark.slow)
            for options in [
                {},
                {"solver": "dopri8", "rtol": 1e-12},
                {"solver": "tsit5", "steps": 2000},
                {"solver": "gauss8", "steps": 200},
                {"solver": "tao8", "steps": 2000},
                {"solver": diffrax.Kvaerno5(), "steps": 2000},
                {"solver": hf.solvers.VariableSteps("verlet8", lambda q, p: 1 + q @ q)},
            ]
        ),
    ],
)
def test_any_solver_gives_the_exponents_of_scipy(options):
    found = hf.lyapunov(STAR.H, STAR.q0, STAR.p0, t1=20, count=4, tangents=UNITS, **options)
    assert_allclose(found.exponents, by_scipy(star, np.r_[STAR.q0, STAR.p0], 20), atol=1e-7)
    middle = by_scipy(star, np.r_[STAR.q0, STAR.p0], float(found.t[15]))
    assert_allclose(found.running[15], middle, atol=1e-7)


def test_a_driven_pendulum_in_a_dict_run_backward():
    H = hf.Hamiltonian(
        lambda q, p, t: p["a"] ** 2 / 2 - (1 + jnp.cos(t)) * jnp.cos(q["a"]), time_dependent=True
    )
    units = {"a": [1.0, 0.0]}, {"a": [0.0, 1.0]}
    options = {"count": 2, "tangents": units, "steps": 1000}
    found = hf.lyapunov(H, {"a": 1.0}, {"a": 0.3}, t1=-9, **options)
    expected = by_scipy(lambda t, q, p: (p, -(1 + np.cos(t)) * np.sin(q)), [1.0, 0.3], -9)
    assert_allclose(found.exponents, expected, atol=1e-7)


@pytest.mark.slow
def test_a_constrained_pendulum_upside_down_falls_at_its_own_rate():
    H = hf.Hamiltonian(lambda q, p: p @ p / 2 + 4 * q[1], constraint=lambda q: q @ q - 1)
    options = {"t1": 1000, "solver": "rattle4", "steps": 20_000}
    assert_allclose(
        hf.lyapunov(H, [0, 1], [0, 0], count=2, **options).exponents, [2, -2], atol=0.005
    )
    with pytest.raises(ValueError, match="only 2 exponents"):
        hf.lyapunov(H, [0, 1], [0, 0], count=3, **options)


@pytest.mark.slow
def test_a_fast_mode_that_the_orbit_does_not_excite_is_not_called_chaos():
    H = hf.Hamiltonian(lambda q, p: (p @ p + q[0] ** 2 + 1e4 * q[1] ** 2) / 2)
    for solver in None, "dopri8":
        assert abs(hf.lyapunov(H, [1, 0], [0, 0], t1=100, solver=solver).exponents[0]) < 0.06


@pytest.mark.slow
def test_it_works_under_jit_vmap_and_grad_and_in_float32():
    def top(depth, **options):
        H = hf.Hamiltonian(lambda q, p: p**2 / 2 - depth * jnp.cos(q))
        return hf.lyapunov(H, 3 + 0 * depth, 0 * depth, t1=5, **options).exponents[0]

    depths = jnp.array([1.0, 1.5])
    batch = jax.jit(jax.vmap(top))
    expected = (batch(depths + 1e-6) - batch(depths - 1e-6)) / 2e-6
    assert_allclose(jax.jit(jax.vmap(jax.grad(top)))(depths), expected, rtol=1e-6)
    single = batch(depths.astype("float32"))
    assert single.dtype == "float32"
    assert_allclose(single, batch(depths), atol=1e-3)


@pytest.mark.slow
def test_many_exponents_of_a_kernel_add_up_to_nothing():
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    exponents = hf.lyapunov(H, np.eye(2), -np.eye(2), t1=3, count=8).exponents
    assert abs(exponents.sum()) < 1e-7 < 0.1 < exponents[0]


def test_bad_input_is_named():
    shot = STAR.H, STAR.q0, STAR.p0
    for options, message in [
        ({"t1": 0}, "t1 equals t0"),
        ({"t1": 1, "count": 5}, "only 4 exponents"),
        ({"t1": 1, "tangents": UNITS}, "first axis of count = 1"),
        ({"t1": 1, "tangents": np.zeros((2, 1, 2))}, "independent"),
    ]:
        with pytest.raises(ValueError, match=message):
            hf.lyapunov(*shot, **options)
