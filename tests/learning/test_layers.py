"""The discrete system, and the four ways to fit one problem."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from learning_problems import RIDGE, SYNTHETIC, TANH, K, X, gaussian, network, slope
from numpy.testing import assert_allclose

import hamflow as hf

Q, P, Z = np.random.default_rng(0).normal(size=(3, 5, 2))


@jax.jit
@functools.partial(jax.value_and_grad, has_aux=True)
def objective_of_layers(p, H, q, z, y, nu):
    path = hf.shoot_layers(H, q, p, layers=4, carry=z)
    return nu * jnp.mean(path.hamiltonian) + jnp.sum((path.q[-1] - y) ** 2), path


@pytest.mark.parametrize("index", range(4))
def test_the_discrete_reference(reference, index):
    case = reference("discrete_layers.json")["cases"][index]
    kernel = K.Gaussian(case["s"]) if case["kernel"] == "gaussian" else K.Activation("tanh")
    p, q, z, y = (np.array(case[name]) for name in ("p_first", "q_first", "passive0", "Y"))
    H = hf.KernelHamiltonian(kernel, nugget=case["nugget"])
    (value, path), gradient = objective_of_layers(p, H, q, z, y, case["nu"])
    found = {"q": path.q, "p": path.p, "H_layers": path.hamiltonian, "objective": value}
    found |= {"passive_out": path.carried[-1], "grad_p_first": gradient}
    found |= {} if path.alpha is None else {"alpha_tilde": path.alpha}
    for name, values in found.items():
        assert_allclose(values, case[name], rtol=0, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("case", SYNTHETIC["at_given_weights"], ids=lambda case: case["L"])
def test_value_gradient_and_head_at_the_stored_weights(case):
    def objective(weights):
        flow = hf.LayerFlow(TANH, X, layers=case["L"], alpha=case["L"] * weights[:, None])
        return SYNTHETIC["nu"] * flow.energy / 2 + RIDGE(flow(X)), RIDGE.head(flow(X)).alpha

    both = jax.jit(jax.value_and_grad(objective, has_aux=True))
    (value, head), gradient = both(np.array(case["alpha"]))
    assert_allclose(value, case["objective"], rtol=1e-13)
    assert_allclose(gradient, case["grad_alpha"], atol=1e-10)
    assert_allclose(head[0], case["w2"], atol=1e-10)


@pytest.fixture(scope="module")
def trained():
    """Both ways with 8 layers, then both ways continuously, each from zero."""
    flows = hf.LayerFlow(TANH, X), hf.GeodesicFlow(TANH, X, layers=8)
    flows += hf.ControlledFlow(TANH, X), hf.GeodesicFlow(TANH, X)
    return [hf.fit(flow, RIDGE, nu=10, tol=1e-10) for flow in flows]


@pytest.mark.slow
def test_weights_and_shooting_reach_the_reference_from_zero(trained):
    known = SYNTHETIC["extra_nu10"]
    eight = next(case for case in known["discrete"] if case["L"] == 8)
    for result, case in zip(trained, [eight] * 2 + [known["continuous"]] * 2, strict=True):
        assert result.objective == pytest.approx(case["objective"], abs=1e-9)
        assert result.energy == pytest.approx(case["energy"], rel=1e-4)
    assert_allclose(trained[0].flow.alpha[:, 0] / 8, eight["alpha"], atol=1e-7)
    assert_allclose(trained[2].flow.momenta[:, 0], known["continuous"]["p0"], atol=1e-7)
    assert_allclose(
        trained[2].flow.alpha_at([0, 1])[0, 0], known["continuous"]["alpha0"], atol=1e-6
    )


@pytest.mark.slow
def test_a_network_gives_its_momenta_and_momenta_give_a_resnet(trained):
    shot = trained[0].flow.to_geodesic(tol=1e-6)
    path = hf.shoot_layers(TANH, X, shot.momenta, layers=8)
    assert_allclose(path.p, trained[0].flow.momenta, atol=1e-8)
    weights, biases = map(np.asarray, shot.to_weights().weights_and_biases())
    x = X
    for w, b in zip(weights, biases, strict=True):
        x = x + np.tanh(x) @ w.T + b
    assert_allclose(x, path.q[-1], atol=1e-13)
    assert_allclose(shot(X), x, atol=1e-13)


@pytest.mark.slow
def test_the_continuous_round_trip(trained):
    shot = trained[2].flow.to_geodesic(tol=1e-5)
    assert_allclose(shot.to_weights().alpha, trained[2].flow.alpha, atol=1e-6)
    with pytest.raises(hf.SolveError, match="misses its end points"):
        eqx.tree_at(lambda f: f.momenta, trained[2].flow, 1.1 * shot.momenta).to_geodesic()
    with pytest.raises(ValueError, match="Only a minimum has momenta"):
        hf.ControlledFlow(TANH, X).to_geodesic()


def test_a_folded_network_on_another_root_is_reported_twice():
    case = SYNTHETIC["best_found_minimum"][2]
    with pytest.warns(hf.HamflowWarning, match=r"fold space.* -0\.83.*Add layers"):
        result = hf.fit(network(case["alpha"]), RIDGE, nu=0.01)
    assert result.objective == pytest.approx(case["objective"], abs=1e-10)
    assert result.flow.has_folds(X)
    with pytest.raises(hf.SolveError, match="another root"):
        result.flow.to_geodesic()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "objective"),
    [
        (functools.partial(hf.ControlledFlow, degree=1), 0.7835064541),
        (functools.partial(hf.LayerFlow, layers=4), 0.8613818026),
        (functools.partial(hf.GeodesicFlow, layers=4), 0.8613818026),
    ],
    ids=["continuous", "layers", "shooting"],
)
def test_the_papers_linear_example(make, objective):
    # The paper's sums are three times our means.
    x, loss = [[1.0], [2.0], [-1.0]], hf.losses.Ridge([2, 3, -1.5], K.Linear(), ridge=1 / 3)
    result = hf.fit(make(hf.KernelHamiltonian(K.Linear()), x), loss, nu=0.5 / 3, tol=1e-12)
    assert 3 * result.objective == pytest.approx(objective, abs=1e-9)
    if isinstance(result.flow, hf.ControlledFlow):
        assert_allclose(result.flow.alpha.ravel(), [1.0906511495, 0], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [K.Gaussian(1.0), K.Activation("tanh")], ids=["gauss", "tanh"])
def test_a_nugget_is_slack_that_is_paid_for(kernel):
    """SciPy minimises over each layer's field and its slack, with no nugget in sight."""
    nu, nugget, layers, y = 0.5, 0.3, 2, Q + 0.3 * Z

    def explicit(flat):
        q, cost = jnp.asarray(Q), 0.0
        for c, slack in flat.reshape(layers, 2, *Q.shape):
            if isinstance(kernel, K.Gaussian):
                matrix = jnp.exp(-((q[:, None] - q[None]) ** 2).sum(axis=2) / 2)
            else:
                matrix = jnp.tanh(q) @ jnp.tanh(q).T + 1
            cost += nu * jnp.sum(c * (matrix @ c)) / (2 * layers)
            cost += nu * layers / (2 * nugget) * jnp.sum(slack**2)
            q = q + matrix @ c / layers + slack
        return cost + jnp.sum((q - y) ** 2)

    both = jax.jit(jax.value_and_grad(explicit))
    best = scipy.optimize.minimize(both, np.zeros(40), jac=True, options={"gtol": 1e-9})
    H, loss = hf.KernelHamiltonian(kernel, nugget=nugget, mean_field=True), hf.losses.Landmarks(y)
    result = hf.fit(hf.LayerFlow(H, Q, layers=layers), loss, nu=nu, tol=1e-13)
    shot = result.flow.to_geodesic(tol=1e-5)
    assert result.objective == pytest.approx(best.fun, abs=1e-10)
    end = shot.shoot().q[-1]
    assert float(nu * shot.energy / 2 + loss(end)) == pytest.approx(best.fun, abs=1e-9)


@pytest.mark.slow
def test_continuous_weights_without_features_and_with_a_nugget_find_the_geodesic():
    H, y = hf.KernelHamiltonian(K.Gaussian(1.0), nugget=0.1), Q + 0.3 * Z
    result = hf.fit(hf.ControlledFlow(H, Q, degree=4), hf.losses.Landmarks(y), nu=0.5, tol=1e-10)

    def field(t, state):
        q, p = state.reshape(2, *Q.shape)
        weights = gaussian(q, q) * (p @ p.T)
        return np.ravel([gaussian(q, q) @ p + 0.1 * p, weights.sum(1)[:, None] * q - weights @ q])

    p = np.asarray(result.flow.momenta)
    end = scipy.integrate.solve_ivp(field, (0, 1), np.ravel([Q, p]), rtol=1e-11, atol=1e-11).y[
        :, -1
    ]
    q1, p1 = end.reshape(2, *Q.shape)
    assert_allclose(0.5 * p1 + 2 * (q1 - y), 0, atol=1e-4)
    assert result.energy == pytest.approx(np.sum(p * (gaussian(Q, Q) @ p + 0.1 * p)), rel=1e-4)


@pytest.mark.slow
def test_the_continuous_adjoint_fits_the_same_weights(trained):
    flow = hf.ControlledFlow(TANH, X, degree=3, adjoint="continuous")
    result = hf.fit(flow, RIDGE, nu=10, tol=1e-10)
    assert result.objective == pytest.approx(trained[2].objective, abs=1e-8)
    assert_allclose(result.flow.momenta, trained[2].flow.momenta, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["layers", "steps"])
def test_inverses_determinants_and_gradients_in_float32_batches(kind):
    def make(alpha):
        x = Q.astype(alpha.dtype)
        if kind == "layers":
            return hf.LayerFlow(TANH, x, layers=3, alpha=alpha)
        return hf.ControlledFlow(TANH, x, degree=2, steps=4, alpha=alpha)

    @jax.jit
    @jax.vmap
    def measure(alpha):
        flow, z = make(alpha), Z.astype(alpha.dtype)
        jacobians = jax.jacfwd(lambda z: flow(z, 0.7).sum(axis=0))(z).swapaxes(0, 1)
        determinants = flow.jacobian_determinant(z, 0.7) / jnp.linalg.det(jacobians)
        return flow.inverse(flow(z, 0.7), 0.7), determinants

    alphas = 0.5 * np.random.default_rng(1).normal(size=(2, 3, 2, 3)).astype("float32")
    back, ratios = measure(alphas)
    assert back.dtype == ratios.dtype == "float32"
    assert_allclose(back, [Z, Z], atol=1e-5)
    assert_allclose(ratios, 1, atol=1e-5)


def test_the_inverse_of_layers_has_a_gradient():
    def value(c):
        flow = hf.LayerFlow(hf.KernelHamiltonian(K.Cauchy(1.0)), Q, layers=2, coefficients=c)
        return jnp.sum(jnp.sin(flow.inverse(Z)))

    both, c = jax.jit(jax.value_and_grad(value)), 0.4 * np.array([P, Z])
    assert_allclose(np.vdot(both(c)[1], c**2), slope(lambda c: both(c)[0], c, c**2), rtol=1e-7)


@pytest.mark.slow
def test_divergence_folds_and_relu_are_reported():
    H, q = hf.KernelHamiltonian(K.Gaussian(1.0)), np.array([[-0.5], [0.5]])
    with pytest.raises(hf.SolveError, match=r"layer 2 of 2 did not converge\. Add layers"):
        hf.shoot_layers(H, q, np.array([[5.0], [4.0]]), layers=2)
    failed = hf.shoot_layers(H, q, np.array([[5.0], [4.0]]), layers=2, throw=False)
    assert not failed.ok and np.isfinite(failed.q[1]).all() and np.isnan(failed.q[2]).all()
    with pytest.warns(hf.HamflowWarning, match="1 of the 1 layers fold"):
        hf.shoot_layers(H, q, -8 * q, layers=1)
    with pytest.warns(hf.HamflowWarning, match="softplus"):
        hf.shoot_layers(hf.KernelHamiltonian(K.Activation("relu")), q, q, layers=1, throw=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.shoot_layers(TANH, Q, P, layers=0), "layers must be a whole number"),
        (lambda: hf.shoot_layers(K.Linear(), Q, P), "needs a Hamiltonian"),
        (lambda: hf.LayerFlow(TANH, Q, alpha=np.zeros((8, 2, 2))), r"shape \(8, 2, 3\)"),
        (lambda: hf.LayerFlow(TANH, Q, coefficients=np.zeros((8, 5, 2))), "only for a nugget"),
        (lambda: hf.LayerFlow(TANH, Q)(Z, 1.5), "from 0 to 1"),
        (lambda: hf.ControlledFlow(TANH, Q).alpha_at([0.5, 2]), "from 0 to 1"),
        (lambda: hf.ControlledFlow(TANH, Q, steps=2), "cannot follow a polynomial"),
        (lambda: hf.ControlledFlow(TANH, Q).shoot(solver="gauss4", steps=9), "Runge–Kutta"),
        (lambda: hf.GeodesicFlow(TANH, Q, layers=2, steps=2), "Leave out steps"),
        (
            lambda: hf.LayerFlow(hf.KernelHamiltonian(K.Cauchy(1)), Q).weights_and_biases(),
            "no feat",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
