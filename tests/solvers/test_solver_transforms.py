import jax
import jax.numpy as jnp
import numpy as np
import pytest
from solver_problems import (
    CARRIED,
    LANDMARKS,
    driven,
    exact,
    flat,
    gaussian,
    march,
    quick_jit,
    run,
    slow_except,
)

from hamflow.solvers import (
    Composition,
    StormerVerlet,
    SymplecticEuler,
    resolve,
)

FAMILIES = [
    *("rk4", "symplectic-euler", "symplectic-euler-adjoint", "verlet4"),
    *("gauss2", "gauss8", "tao", "projection4"),
]
EXPLICIT = {
    "separable-euler": SymplecticEuler(separable=True),
    "separable-verlet4": Composition(StormerVerlet(separable=True)),
}
# Initial q, p and z, the step, a parameter in `args`, and a parameter that the field closes over.
INPUTS = np.array([0.6, -0.9, 0.2, 0.15, 1.1, 0.8])


def loss_of(name):
    solver = EXPLICIT[name] if name in EXPLICIT else resolve(name)

    def loss(inputs):
        q, p, z, h, in_args, closed_over = inputs

        def field(t, y, args):
            if name in EXPLICIT:
                return args * y[1], -closed_over * jnp.sin(y[0]), None
            dq, dp, dz = driven(t, y, None)
            return args * dq, closed_over * dp, dz

        y = march(solver, field, (q, p, None if name in EXPLICIT else z), h, 3, in_args).y
        return sum(jnp.sin(leaf + i) for i, leaf in enumerate(jax.tree.leaves(y)))

    return loss


def around(x, step=1e-5):
    """A batch of x and its neighbours, and the central differences of values on that batch."""
    shifts = step * np.eye(len(x))
    batch = np.vstack([x, x + shifts, x - shifts])
    return batch, lambda values: (values[1 : len(x) + 1] - values[len(x) + 1 :]) / (2 * step)


@pytest.mark.parametrize(
    "name", slow_except([*FAMILIES, *EXPLICIT], "rk4", "gauss2", "separable-verlet4")
)
def test_batched_gradients_agree_with_finite_differences(name):
    batch, differences = around(INPUTS)
    values, gradients = quick_jit(jax.vmap(jax.value_and_grad(loss_of(name))))(batch)
    np.testing.assert_allclose(gradients[0], differences(np.asarray(values)), rtol=1e-6, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gauss4", "stormer-verlet"])
def test_hessian_products_agree_with_finite_differences(name):
    direction = np.cos(np.arange(6.0))
    product = quick_jit(lambda x: jax.jvp(jax.grad(loss_of(name)), (x,), (direction,)))
    ahead, behind = (product(INPUTS + sign * 1e-5 * direction)[0] for sign in (1, -1))
    np.testing.assert_allclose(product(INPUTS)[1], (ahead - behind) / 2e-5, rtol=1e-6, atol=1e-8)


@pytest.fixture(scope="module")
def earlier():
    return exact(gaussian, CARRIED, -0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_float32_backward_with_carried_points(name, earlier):
    solver = resolve(name)
    start = jax.tree.map(np.float32, CARRIED)
    with jax.numpy_dtype_promotion("strict"):
        result = run(solver, gaussian, start, -1 / 128, 64)
    assert result.ok
    assert {leaf.dtype for leaf in result.y} == {np.dtype("float32")}
    tolerance = {1: 1e-2, 2: 5e-5}.get(solver.order(None), 1e-6)
    np.testing.assert_allclose(flat(result.y), earlier, rtol=0, atol=tolerance)


@pytest.mark.slow
def test_float64_times_do_not_promote_a_float32_state_or_its_gradient():
    def loss(p):
        y = march(resolve("gauss6"), gaussian, (q, p), jnp.array(0.1, jnp.float64), 2).y
        assert y[0].dtype == np.float32
        return jnp.sum(y[0] ** 2)

    q, p = jax.tree.map(np.float32, LANDMARKS)
    gradient = quick_jit(jax.grad(loss))(p)
    assert gradient.dtype == np.float32
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("name", slow_except(["stormer-verlet", "projection"], "stormer-verlet"))
def test_carried_points_influence_nothing_and_follow_the_landmarks(name):
    q, p = LANDMARKS
    alone = run(resolve(name), gaussian, (q, p, None), 0.1, 5).y
    laden = run(resolve(name), gaussian, (q, p, q), 0.1, 5).y
    assert alone[2] is None
    np.testing.assert_allclose(flat(laden[:2]), flat(alone), rtol=0, atol=1e-14)
    np.testing.assert_allclose(laden[2], laden[0], rtol=0, atol=1e-14)


def test_separable_solver_stays_symmetric_with_carried_points():
    def field(t, y, args):
        q, p, z = y
        return p, -jnp.sin(q), p * jnp.cos(z - q)

    solver, start = StormerVerlet(separable=True), tuple(map(np.array, INPUTS[:3]))
    there = run(solver, field, start, 0.2, 5).y
    np.testing.assert_allclose(
        run(solver, field, tuple(map(np.array, there)), -0.2, 5).y, start, rtol=0, atol=1e-14
    )
