"""Ridge, optimal recovery and the hinge; the warped kernel and the error bound."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st
from learning_problems import KEY, TANH, K, gaussian, slope
from numpy.testing import assert_allclose

import hamflow as hf

RNG = np.random.default_rng(0)
Q, Y, D = RNG.normal(size=(3, 24, 2))
TEST = 1.5 * RNG.normal(size=(50, 2))
SIGNS = np.sign(Q[:, 0] * Q[:, 1] + 0.1)
FEW, MANY = (K.RandomFeatures(2, features=count, key=KEY) for count in (6, 40))
KERNELS = {"matrix": K.Gaussian(1.0), "features": FEW + 2.0 * K.Linear(), "wide": MANY}


def dense(name, x, y):
    if name == "matrix":
        return gaussian(x, y)
    kernel = FEW if name == "features" else MANY
    a, b = (np.tanh(z @ np.asarray(kernel.weights).T + np.asarray(kernel.biases)) for z in (x, y))
    return a @ b.T + (2 * x @ y.T if name == "features" else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_ridge_is_the_least_cost_with_slack_and_has_its_bound(name):
    ridge, nugget, matrix, n = 0.02, 0.3, dense(name, Q, Q), len(Q)
    loss = hf.losses.Ridge(Y, KERNELS[name], ridge=ridge, nugget=nugget)
    # Least squares over f = K^½ u and the slack z, each of which is paid for.
    values, vectors = np.linalg.eigh(matrix)
    root, eye = vectors * np.sqrt(np.maximum(values, 0)), np.eye(n)
    system = np.block(
        [
            [root / n**0.5, eye / n**0.5],
            [ridge**0.5 * eye, 0 * eye],
            [0 * eye, (ridge / nugget) ** 0.5 * eye],
        ]
    )
    least = np.linalg.lstsq(system, np.r_[Y / n**0.5, np.zeros((2 * n, 2))])[1].sum()
    assert float(loss(Q)) == pytest.approx(least, abs=1e-12)
    across, head = dense(name, TEST, Q), loss.head(Q)
    solved = np.linalg.solve(matrix + (n * ridge + nugget) * eye, across.T).T
    assert_allclose(head(TEST), solved @ Y, atol=1e-11)
    variance = np.diag(dense(name, TEST, TEST)) - np.sum(solved * across, axis=1)
    assert_allclose(head.std(TEST) ** 2, variance, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["matrix", "features"])
@pytest.mark.parametrize("kind", [hf.losses.Ridge, hf.losses.Hinge])
def test_first_and_second_derivatives(kind, name):
    def value(q):
        return kind(SIGNS, KERNELS[name], ridge=0.01 + 0.001 * q[0, 0], nugget=0.05)(q)

    both = jax.jit(lambda q: jax.jvp(jax.value_and_grad(value), (q,), (jnp.asarray(D),)))
    (_, gradient), (_, curvature) = both(Q)
    assert_allclose(np.vdot(gradient, D), slope(lambda q: both(q)[0][0], Q, D), rtol=1e-6)
    assert_allclose(curvature, slope(lambda q: both(q)[0][1], Q, D, 1e-6), rtol=1e-4, atol=1e-5)


def test_optimal_recovery_interpolates_or_asks_for_a_nugget():
    loss = hf.losses.OptimalRecovery(Y, K.Gaussian(0.3))
    assert_allclose(loss(Q), np.sum(Y * np.linalg.solve(gaussian(Q, Q, 0.3), Y)), rtol=1e-10)
    assert_allclose(loss.head(Q)(Q), Y, atol=1e-9)
    with pytest.raises(hf.SolveError, match="Give it a nugget"):
        loss(np.r_[Q[:-1], Q[:1]])
    with pytest.raises(hf.SolveError, match="Give it a nugget"):
        hf.losses.OptimalRecovery(Y, KERNELS["features"])(Q)


@pytest.mark.slow
def test_a_matrix_valued_head_fits_a_field_without_divergence():
    head = hf.losses.Ridge(Y, K.DivergenceFree(1.0), ridge=1e-3).head(Q)
    jacobians = jax.jacfwd(lambda z: head(z).sum(axis=0))(TEST)
    assert (
        np.abs(jacobians).max() > 1
        and np.abs(jacobians[0, :, 0] + jacobians[1, :, 1]).max() < 1e-10
    )
    assert_allclose(head(Q), Y - 24e-3 * np.asarray(head.coefficients), atol=1e-10)
    assert_allclose(head.std(Q + 100), 2**0.5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["matrix", "features"])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**31), ridge=st.sampled_from([1e-3, 1e-2, 1.0]), twins=st.booleans())
def test_the_hinges_head_closes_the_duality_gap(name, dtype, seed, ridge, twins):
    rng = np.random.default_rng(seed)
    q, y = rng.normal(size=Q.shape), rng.choice([-1.0, 1.0], (len(Q), 2))
    q[:4] = q[4:8] if twins else q[:4]
    y[:, 1] = np.sign(q[:, 0])
    loss = hf.losses.Hinge(y.astype(dtype), KERNELS[name], ridge=ridge)
    c, matrix = np.asarray(loss.head(q.astype(dtype)).coefficients, float), dense(name, q, q)
    primal = np.maximum(1 - y * (matrix @ c), 0).sum() / len(q) + ridge * np.sum(c * (matrix @ c))
    assert float(loss(q.astype(dtype))) == pytest.approx(
        primal, abs=1e-6 if dtype == "float64" else 2e-2
    )


def test_the_hinge_matches_scipy_and_its_gradient_needs_no_nugget():
    loss, matrix = hf.losses.Hinge(SIGNS, K.Gaussian(1.0)), np.outer(SIGNS, SIGNS) * gaussian(Q, Q)
    best = scipy.optimize.minimize(
        lambda a: (a @ matrix @ a / 0.04 - a.sum(), matrix @ a / 0.02 - 1),
        np.zeros(len(Q)),
        jac=True,
        bounds=[(0, 1 / len(Q))] * len(Q),
        options={"ftol": 0, "gtol": 1e-12},
    )
    assert float(loss(Q)) == pytest.approx(-best.fun, abs=1e-10)
    gradient = np.asarray(jax.grad(loss)(Q))
    assert_allclose(np.vdot(gradient, D), slope(loss, Q, D), rtol=1e-6)
    assert np.array_equal(gradient.any(axis=1), best.x > 0)


@pytest.mark.slow
def test_only_support_vectors_have_momentum_and_they_make_the_flow():
    loss = hf.losses.Hinge(SIGNS, K.Gaussian(1.0))
    H = hf.KernelHamiltonian(K.Gaussian(1.0), mean_field=True)
    result = hf.fit(hf.LayerFlow(H, Q, layers=3), loss, nu=0.3, tol=1e-12)
    support = np.asarray(result.model.head.coefficients) != 0
    assert 3 < support.sum() < len(Q) - 3
    assert np.array_equal(np.asarray(result.flow.momenta).any(axis=(0, 2)), support)
    assert np.all(SIGNS[~support] * result.model(Q)[~support] > 1)
    whole = result.flow.to_geodesic()
    sparse = whole.sparse()
    assert len(sparse.control_points) == support.sum()
    assert_allclose(sparse(TEST), whole(TEST), atol=1e-13)
    assert_allclose(sparse(TEST), result.flow(TEST), atol=1e-5)
    assert np.abs(result.flow(Q) - Q).max() > 0.05


@pytest.fixture(scope="module")
def model():
    loss = hf.losses.Ridge(np.sin(2 * Q[:, 0]) * Q[:, 1], K.Gaussian(1.0), ridge=0.003)
    return hf.fit(hf.LayerFlow(TANH, Q, layers=3), loss, nu=0.05).model


@pytest.mark.slow
def test_ridge_with_the_warped_kernel_is_the_model(model):
    assert np.abs(model.flow(Q) - Q).max() > 0.3
    again = hf.losses.Ridge(np.sin(2 * Q[:, 0]) * Q[:, 1], model.kernel, ridge=0.003).head(Q)
    assert_allclose(again(TEST), model(TEST), atol=1e-10)
    assert_allclose(again.std(TEST), model.std(TEST), atol=1e-10)
    ends = np.asarray(model.flow(TEST)), np.asarray(model.flow(Q))
    assert_allclose(model.kernel.apply(TEST, Q, D), gaussian(*ends) @ D, atol=1e-12)


@pytest.mark.slow
@given(st.integers(0, 2**31), st.sampled_from([1e-6, 1e-3, 0.1]))
def test_the_error_bound_holds_for_functions_of_known_norm(model, seed, ridge):
    rng = np.random.default_rng(seed)
    centres, c = np.asarray(model.flow(1.5 * rng.normal(size=Q.shape))), rng.normal(size=len(Q))
    norm = np.sqrt(c @ gaussian(centres, centres) @ c)
    at_data, at_test = (gaussian(np.asarray(model.flow(x)), centres) @ c for x in (Q, TEST))
    refit = hf.Model(
        model.flow, hf.losses.Ridge(at_data, K.Gaussian(1.0), ridge=ridge).head(model.flow(Q))
    )
    shares = np.abs(at_test - refit(TEST)) / (norm * refit.std(TEST))
    assert 0.02 < shares.max() <= 1


def test_the_worst_perturbation_moves_the_output_most(model):
    directions, gains = model.worst_perturbation(TEST)
    assert_allclose(slope(model, TEST, directions), gains, rtol=1e-6, atol=1e-9)
    assert_allclose(slope(model, TEST, directions[:, ::-1] * np.array([[1, -1]])), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.losses.Ridge(Y, FEW, ridge=0), "greater than zero"),
        (lambda: hf.losses.Ridge(Y, FEW)(TEST), "50 points and 24 targets"),
        (lambda: hf.losses.Ridge(Y, "gaussian"), "needs a kernel"),
        (lambda: hf.losses.Ridge(SIGNS, K.DivergenceFree(1))(Q), "vector fields"),
        (lambda: hf.losses.Hinge((SIGNS + 1) / 2, FEW), "−1 or 1"),
        (lambda: hf.losses.Hinge(SIGNS, K.Gaussian(1.0)).head(Q).std(Q), "not the hinge"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
