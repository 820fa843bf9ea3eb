import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from solver_problems import (
    ECCENTRIC_ORBIT,
    LANDMARKS,
    flat,
    for_separable,
    gaussian,
    kepler,
    march,
    quick_jit,
    run,
    slow_except,
)

from hamflow.solvers import (
    GaussLegendre,
    fixed_point,
    resolve,
)

IMPLICIT = ["stormer-verlet", "gauss4", "projection"]


def solve_affine(matrix, b, guess):
    return fixed_point(lambda x: matrix @ x + b, guess, lambda x: x)[0]


@pytest.mark.parametrize("name", slow_except(["verlet4", "gauss4", "projection"], "verlet4"))
def test_too_large_a_step_fails_and_leaves_its_batch_alone(name):
    batch = quick_jit(jax.vmap(lambda h: march(resolve(name), _bounded, (1.0, 1.0), h, 1)))
    result = batch(np.array([0.1, 10.0]))
    np.testing.assert_array_equal(result.ok, [True, False])
    np.testing.assert_array_equal(np.isnan(result.y[0]), [False, True])


def _bounded(t, y, args):
    """A field on which a failing iteration wanders for ever instead of overflowing."""
    q, p = y
    return jnp.sin(q) * jnp.cos(p), -jnp.cos(q) * jnp.sin(p) + jnp.cos(3 * q + 2 * p)


def test_diffeqsolve_reports_a_nan():
    term = diffrax.ODETerm(lambda t, y, args: (y[1], jnp.sqrt(0.5 - t)))
    solution = diffrax.diffeqsolve(term, GaussLegendre(), 0, 1, 0.1, (1.0, 1.0), throw=False)
    assert solution.result == diffrax.RESULTS.nonlinear_divergence


@pytest.mark.parametrize("name", slow_except(IMPLICIT, "gauss4"))
def test_scale_and_origin_do_not_matter(name):
    def end(q, p, h):
        result = run(resolve(name), gaussian, (q, p), h, 10)
        assert result.ok
        return result.y

    q, p = LANDMARKS
    q1, p1 = end(q, p, 0.1)
    for factor in (1e-30, 1e30):
        q2, p2 = end(q, factor * p, 0.1 / factor)
        np.testing.assert_allclose(flat((q2, p2 / factor)), flat((q1, p1)), rtol=0, atol=1e-14)
    q2, p2 = end(q + 1e7, p, 0.1)
    np.testing.assert_allclose(flat((q2 - 1e7, p2)), flat((q1, p1)), rtol=0, atol=1e-7)
    np.testing.assert_array_equal(end(q, 0 * p, 0.1), (q, 0 * p))


@pytest.mark.parametrize("name", slow_except(IMPLICIT, "gauss4"))
def test_a_crowd_in_float32_far_from_the_origin(name):
    rng = np.random.default_rng(0)
    q, p = np.float32(100 + rng.uniform(0, 3, (200, 2))), np.float32(rng.normal(0, 0.2, (200, 2)))
    result = run(resolve(name), gaussian, (q, p), 0.05, 10)
    assert result.ok
    np.testing.assert_allclose(result.y[1].sum(0), p.sum(0), atol=1e-4)


def test_a_noisy_field_converges_to_its_noise():
    def noisy(t, y, args):
        return -y + 1e-11 * jnp.sin(1e17 * y)

    result = run(GaussLegendre(stages=4), noisy, np.linspace(1, 2, 50), 0.1, 10)
    assert result.ok
    np.testing.assert_allclose(result.y, np.linspace(1, 2, 50) / np.e, rtol=1e-10)


def test_convergence_need_not_be_monotone():
    matrix, b = np.array([[0.0, 30.0], [-0.01, 0.0]]), np.array([0.3, 0.7])
    x = solve_affine(matrix, b, np.zeros(2))
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(2) - matrix, b), rtol=1e-13)


def test_slow_divergence_from_a_good_guess_is_not_noise():
    x = solve_affine(np.array([[-1.05]]), np.array([2.05]), np.array([1 + 1e-12]))
    assert np.isnan(x).all()


def test_a_tiny_leaf_must_converge_too():
    def update(x):
        return x[0] / 2 + 1e6, 1e-12 - 1.5 * x[1]

    x, _ = fixed_point(update, (jnp.array(2e6), jnp.array(0.0)), lambda x: x)
    assert np.isnan(x).all()


def test_a_failed_linear_solve_gives_nan_derivatives():
    def root(b):  # The guess is exact, so only the derivative has to iterate.
        return solve_affine(np.array([[2.0]]), b, np.zeros(1))[0]

    assert root(np.zeros(1)) == 0
    assert np.isnan(jax.grad(root)(np.zeros(1))).all()
    assert np.isnan(jax.jacfwd(root)(np.zeros(1))).all()


def test_gradient_of_a_conserved_quantity_and_at_rest():
    @quick_jit
    def pull_back(y, cotangent):
        return jax.vjp(lambda y: march(GaussLegendre(), gaussian, y, 0.1, 10).y, y)[1](cotangent)[0]

    q, p = LANDMARKS
    zero, one = np.zeros_like(q), np.ones_like(q)
    np.testing.assert_allclose(pull_back((q, p), (zero, one)), (zero, one), atol=1e-14)
    gram = np.exp(-np.sum((q[:, None] - q) ** 2, axis=-1) / 2)
    np.testing.assert_allclose(pull_back((q, zero), (one, zero)), (one, gram @ one), atol=1e-14)


@pytest.mark.parametrize(
    "name", slow_except(["verlet4", "gauss6", "tao4", "projection4"], "gauss6", "tao4")
)
def test_evaluations_are_the_calls_of_the_field(name):
    calls = []

    def record(q):
        calls.append(q)
        return q

    def counted(t, y, args):
        q = jax.pure_callback(record, jax.typeof(y[0]), y[0], vmap_method="sequential")
        return kepler(t, (q, y[1] + 0 * q), args)

    evaluations = int(run(resolve(name), counted, ECCENTRIC_ORBIT, 0.03, 3).state.evaluations)
    assert evaluations == len(calls)


@pytest.mark.parametrize(
    ("name", "most"), slow_except([("gauss8", 24), ("projection8", 70)], ("gauss8", 24))
)
def test_first_guesses_keep_steps_cheap(name, most):
    result = run(resolve(name), kepler, ECCENTRIC_ORBIT, 2 * np.pi / 200, 200)
    assert result.state.evaluations <= most * 200


@pytest.mark.parametrize(
    ("name", "each"), [("symplectic-euler", 1), ("stormer-verlet", 1), ("verlet6", 13)]
)
def test_separable_versions_are_explicit(name, each):
    def orbit(y):
        return march(for_separable(resolve(name)), kepler, y, 0.03, 4)

    assert "while" not in str(jax.make_jaxpr(orbit)(ECCENTRIC_ORBIT))
    assert quick_jit(orbit)(ECCENTRIC_ORBIT).state.evaluations == 4 * each


def test_gauss_legendre_takes_any_pytree():
    start = {"a": np.float64(1), "b": [np.ones((2, 3)), None], "empty": np.ones((0, 2))}
    y = run(
        GaussLegendre(stages=4), lambda t, y, _: jax.tree.map(jnp.negative, y), start, 0.1, 10
    ).y
    np.testing.assert_allclose(flat(y), np.exp(-1), rtol=1e-14)


@pytest.mark.parametrize("stages", [2, 6])
def test_gauss_takes_the_same_steps_in_fewer_evaluations_if_h_is_separable(stages):
    plain, swept = (
        run(GaussLegendre(stages=stages, separable=flag), kepler, ECCENTRIC_ORBIT, 0.1, 20)
        for flag in (False, True)
    )
    np.testing.assert_allclose(swept.y, plain.y, rtol=0, atol=1e-14)
    assert swept.state.evaluations < 0.7 * plain.state.evaluations
