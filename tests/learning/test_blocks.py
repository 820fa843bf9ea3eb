"""Residual networks of any block: their maps, their mechanics and their limit in depth."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
GOAL = X + 0.5 * np.sin(X[:, ::-1])
LOSS = hf.losses.Landmarks(GOAL, weights=np.full(20, 1 / 20))
TANH = hf.KernelHamiltonian(hf.kernels.Activation("tanh"))


def keys(count, seed=0):
    return jax.random.split(jax.random.key(seed), count)


def mlps(count, seed=0, hidden=4):
    return [eqx.nn.MLP(2, 2, hidden, 1, jnp.tanh, key=key) for key in keys(count, seed)]


def by_hand(blocks, x):
    for block in blocks:
        x = x + jax.vmap(block)(x) / len(blocks)
    return x


class OfFeatures(eqx.Module):
    weights: jax.Array
    biases: jax.Array

    def __call__(self, x):
        return self.weights @ jnp.tanh(x) + self.biases


def as_blocks(flow):
    pairs = zip(*flow.weights_and_biases(), strict=True)
    return [OfFeatures(flow.layers * W, flow.layers * b) for W, b in pairs]


@pytest.fixture(scope="module")
def trained():
    return hf.fit(hf.BlockFlow(mlps(4), X), LOSS, nu=0.01, tol=1e-14, max_evaluations=5000).flow


def test_it_takes_a_sample_or_a_batch_under_any_transformation():
    blocks = mlps(3)
    flow, wanted = hf.BlockFlow(blocks), by_hand(blocks, X)
    for found in flow(X), jax.vmap(flow)(X), eqx.filter_jit(flow.with_points(X))(X):
        assert_allclose(found, wanted, atol=1e-14)
    assert_allclose(flow(X[:2]), wanted[:2], atol=1e-14)  # as many samples as coordinates
    assert_allclose(by_hand(flow.blocks, X), wanted)
    assert flow(X.astype(np.float32)).dtype == np.float32
    own, theirs = (
        jax.grad(lambda x, f=f: f(x).sum())(X) for f in (flow, lambda x: by_hand(blocks, x))
    )
    assert_allclose(own, theirs, atol=1e-13)
    assert_allclose(flow.shoot(carry=X).carried[-1], wanted, atol=1e-14)


@settings(max_examples=5)
@given(st.integers(0, 1000), st.floats(0, 1))
def test_the_inverse_and_the_determinant_are_those_of_the_map(seed, t):
    flow = hf.BlockFlow(mlps(3, seed))
    assert_allclose(flow.inverse(flow(X, t), t), X, atol=1e-10)
    jacobians = jax.vmap(jax.jacfwd(lambda x: flow(x, t)))(X)
    assert_allclose(flow.jacobian_determinant(X, t), np.linalg.det(jacobians), rtol=1e-10)


def test_a_fold_is_reported():
    flow = hf.BlockFlow([OfFeatures(jnp.array([[-3.0]]), jnp.zeros(1))], [[0.0], [3.0]])
    assert flow.has_folds() and not flow.has_folds([[3.0]])
    with pytest.raises(hf.SolveError, match="it folds"):
        flow.inverse([[0.0]])


def test_blocks_that_are_linear_in_their_weights_agree_with_a_layer_flow():
    layers = hf.LayerFlow(TANH, X, layers=3, alpha=RNG.normal(size=(3, 2, 3)))
    own, theirs = (f.mechanics(LOSS, nu=0.1) for f in (hf.BlockFlow(as_blocks(layers), X), layers))
    for name in "momenta", "energies", "hamiltonians", "stationarity":
        assert_allclose(getattr(own, name), getattr(theirs, name), rtol=1e-11, atol=1e-13)
    first, second = (hf.fit(f, LOSS, nu=0.1, tol=1e-13) for f in (own.flow, layers))
    assert_allclose(first.points, second.points, atol=1e-5)
    found = second.flow.mechanics(LOSS, nu=0.1)
    assert_allclose(found.hamiltonians, found.energies / 2, rtol=1e-4)


def test_at_a_minimum_the_momenta_generate_the_weights(trained):
    found = trained.mechanics(LOSS, nu=0.01)
    assert found.stationarity < 1e-5 < 0.1 < trained.mechanics(LOSS, nu=0.02).stationarity
    assert_allclose(trained.momenta, found.momenta, atol=1e-10)


def test_a_penalty_of_ones_own_is_fitted_and_judged():
    def uneven(block):
        return 2 * jnp.sum(block.weights**2) + jnp.sum(block.biases**2) / 8

    start = as_blocks(hf.LayerFlow(TANH, X, layers=2))
    result = hf.fit(hf.BlockFlow(start, X, penalty=uneven), LOSS, nu=0.1, tol=1e-13)
    assert_allclose(result.energy, sum(map(uneven, result.flow.blocks)))
    plain = hf.BlockFlow(result.flow.blocks, X)
    assert plain.mechanics(LOSS, nu=0.1, penalty=uneven).stationarity < 1e-5
    assert plain.mechanics(LOSS, nu=0.1).stationarity > 0.1


def test_only_the_blocks_floating_arrays_are_trained():
    class Shuffling(eqx.Module):
        scale: jax.Array
        order: jax.Array

        def __call__(self, x):
            return self.scale * x[self.order]

    flow = hf.BlockFlow([Shuffling(jnp.ones(2), jnp.array(o)) for o in ([0, 1], [1, 0])], X)
    assert [x.shape for x in jax.tree.leaves(eqx.filter(flow, hf.trainable(flow)))] == [(2, 2)]
    assert_allclose(flow([2.0, 0.0]), [3.0, 1.5])


def test_refining_tends_to_the_continuous_flow_at_first_order():
    blocks = mlps(2)
    flow, wanted = hf.BlockFlow(blocks), X[0]
    for block in blocks:
        solved = scipy.integrate.solve_ivp(
            lambda _, x, f=block: f(x), (0, 0.5), wanted, rtol=1e-11, atol=1e-12
        )
        wanted = solved.y[:, -1]
    assert_allclose(flow.continuous()(X[0]), wanted, atol=1e-9)
    errors = [np.linalg.norm(flow.refined(layers=n)(X[0]) - wanted) for n in (32, 64)]
    assert errors[0] / errors[1] == pytest.approx(2, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("adjoint", [None, "continuous", "forward"])
def test_the_continuous_flow_of_a_matrix_is_its_exponential(adjoint):
    block = eqx.nn.Linear(2, 2, use_bias=False, key=jax.random.key(1))
    A = np.asarray(block.weight)

    def flow(scale):
        return hf.BlockFlow([jax.tree.map(lambda w: scale * w, block)]).continuous(adjoint=adjoint)

    derivative = jax.jacfwd if adjoint == "forward" else jax.jacrev
    found = jax.jit(derivative(lambda scale: flow(scale)(X)))(1.0)
    assert_allclose(found, X @ (A @ scipy.linalg.expm(A)).T, atol=1e-7)
    assert_allclose(flow(1.0).inverse(X, 0.3), X @ scipy.linalg.expm(-0.3 * A).T, atol=1e-8)
    assert_allclose(flow(1.0).jacobian_determinant(X[0]), np.exp(np.trace(A)))


@pytest.mark.slow
def test_the_continuous_flow_and_mini_batches_can_be_fitted(trained):
    limit = hf.fit(trained.continuous(), LOSS, nu=0.01, tol=1e-5)
    assert limit.objective < 0.01 * trained.energy / 2 + LOSS(trained.continuous()(X))
    ridge = hf.losses.Ridge(np.sin(2 * X[:, 0]), hf.kernels.Activation("tanh"))
    result = hf.fit(hf.BlockFlow(mlps(2), X), ridge, nu=0.001, batch_size=10, tol=0.01)
    polished = hf.fit(result.flow.with_points(X), ridge, nu=0.001, max_evaluations=5000)
    assert polished.objective <= result.objective < 1.1 * polished.objective < ridge(X)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "a list of Equinox modules"),
        ([jnp.tanh], "shows no weights"),
        (
            mlps(1) + mlps(1, hidden=5),
            r"Blocks 0 and 1 .*weight has the shapes \(4, 2\) and \(5, 2\)",
        ),
        ([*mlps(2), eqx.nn.Linear(2, 2, key=keys(1)[0])], "Blocks 0 and 2 .*one a Linear"),
        ([eqx.nn.MLP(2, 2, 4, 1, a, key=keys(1)[0]) for a in (jnp.tanh, jnp.sin)], "activation"),
        ([eqx.nn.Linear(2, 3, key=keys(1)[0])], r"shape \(2,\) to the shape \(3,\)"),
        ([eqx.nn.Linear(5, 5, key=keys(1)[0])], r"fails on a sample of the shape \(2,\)"),
    ],
)
def test_bad_blocks_are_refused_with_the_cause(blocks, message):
    with pytest.raises(ValueError, match=message):
        hf.BlockFlow(blocks)(X)


def test_each_block_may_have_its_own_copy_of_a_lambda():
    def blocks(slopes):
        return [eqx.nn.MLP(2, 2, 4, 1, lambda x, s=s: s * x, key=keys(1)[0]) for s in slopes]

    assert_allclose(hf.BlockFlow(blocks([2, 2]))(X), by_hand(blocks([2, 2]), X))
    with pytest.raises(ValueError, match="differ in structure"):
        hf.BlockFlow(blocks([2, 3]))


@pytest.mark.slow
def test_a_chain_has_the_momenta_of_all_that_follows_each_flow():
    lift = hf.FeatureMap(TANH.kernel, X, outputs=2, ridge=0.001, key=jax.random.key(0))
    chain = hf.Chain([hf.BlockFlow(mlps(2), X), lift, hf.LayerFlow(TANH, lift(X), layers=3)])
    assert chain.mechanics(LOSS, nu=[0.01, 0.02]).stationarity > 0.1
    fitted = hf.fit(chain, LOSS, nu=[0.01, 0.02], tol=1e-14, max_evaluations=5000).flow
    found, (first, lift, last) = fitted.mechanics(LOSS, nu=[0.01, 0.02]), fitted.blocks
    wanted = -jax.grad(lambda q: LOSS(last(lift(q))))(first(X)) / 0.01
    assert_allclose(found.momenta[0][-1], wanted, atol=1e-10)
    assert found.stationarity < 1e-4 and [len(each) for each in found.hamiltonians] == [2, 3]
    with pytest.raises(ValueError, match="flows have layers"):
        hf.Chain([hf.ControlledFlow(TANH, X)]).mechanics(LOSS, nu=1.0)


@pytest.mark.slow
def test_the_manuals_nu_for_circular_convolutions_makes_their_minimum_stationary():
    class Circular(eqx.Module):
        filters: jax.Array
        bias: jax.Array

        def __call__(self, x):
            shifts = [jnp.roll(jnp.tanh(x), (1 - i, 1 - j), (0, 1)) for i, j in np.ndindex(3, 3)]
            return jnp.tensordot(self.filters.ravel(), jnp.stack(shifts), 1) + self.bias[0]

    images, goal = RNG.normal(size=(2, 5, 4, 4, 1))
    L, decay = 2, 0.5

    def loss(ends):
        return jnp.mean((ends - goal) ** 2)

    start = hf.BlockFlow([Circular(jnp.zeros((3, 3, 1, 1)), jnp.zeros(1))] * L, images)
    best = hf.fit(start, loss, nu=decay / L, tol=1e-14).flow
    W, b = best.weights.filters / L, best.weights.bias / L
    H = hf.KernelHamiltonian(hf.kernels.REM(TANH.kernel))
    flow = hf.LayerFlow.from_weights_and_biases(H, W, b, dim=(4, 4, 1)).with_points(images)
    assert_allclose(flow.energy, L * 16**2 * (np.sum(W**2) + np.sum(b**2)))
    assert flow.mechanics(loss, nu=decay / (L * 16**2)).stationarity < 1e-5


@pytest.mark.slow
def test_layers_that_are_linear_in_their_weights_have_a_level_energy():
    flow = hf.fit(hf.LayerFlow(TANH, X, layers=8), LOSS, nu=0.1).flow
    study = hf.studies.depth(flow=flow, loss=LOSS, nu=0.1, layers=[32])
    assert abs(study.rate + 1) < 0.2 and study.energy_is_level and study.hamiltonian_is_level
    assert "smooth in depth" in str(study)


@pytest.mark.parametrize("seed", range(3))
def test_independent_random_layers_have_no_limit(seed):
    def louder(block):
        return eqx.tree_at(
            lambda b: b.layers[-1],
            block,
            replace_fn=lambda last: jax.tree.map(lambda w: 32**0.5 * w, last),
        )

    flow = hf.BlockFlow([louder(block) for block in mlps(32, seed)], X)
    study = hf.studies.depth(flow=flow, loss=LOSS, nu=0.01)
    assert not study.has_limit and study.rate is None and "no limit as a flow" in str(study)


def test_the_depths_of_a_study_must_double():
    with pytest.raises(ValueError, match="doubles the network's 4 layers"):
        hf.studies.depth(flow=hf.BlockFlow(mlps(4), X), loss=LOSS, layers=[8, 24])


class TwoMatrices(eqx.Module):
    first: eqx.Module
    second: eqx.Module

    def __call__(self, x):
        return 4 * self.second(jnp.tanh(self.first(x)))


def brought_over(name, known):
    key = keys(1)[0]
    if name == "mlp":
        blank = TwoMatrices(eqx.nn.Linear(2, 4, key=key), eqx.nn.Linear(4, 2, key=key))
    else:
        blank = TwoMatrices(*(eqx.nn.Conv2d(n, 3 - n, 3, padding=1, key=key) for n in (1, 2)))

    def filled(state):
        def copied(path, x):
            return np.reshape(state[jax.tree_util.keystr(path)[1:]], x.shape)

        return jax.tree.map_with_path(copied, blank)

    def loss(ends):
        return jnp.mean((ends - np.array(known["targets"])) ** 2)

    flow = hf.BlockFlow([filled(state) for state in known["states"]])
    return flow, np.array(known["inputs"]), loss, 4 * known["decay"]


@pytest.mark.parametrize("name", ["mlp", "convolution"])
def test_a_network_from_pytorch_has_its_outputs_and_its_gradients(reference, name):
    known = reference("torch_networks.json")[name]
    flow, x, loss, nu = brought_over(name, known)
    assert_allclose(flow(x), known["outputs"], rtol=0, atol=1e-10)
    assert_allclose(flow(x[0]), known["outputs"][0], rtol=0, atol=1e-10)
    found = flow.with_points(x).mechanics(loss, nu=nu)
    assert_allclose(found.momenta, -np.array(known["slopes"]) / nu, rtol=0, atol=1e-9)
    assert found.stationarity < 1e-5


@pytest.mark.slow
def test_a_two_matrix_network_has_a_limit_whose_energy_is_not_level(reference):
    flow, x, loss, nu = brought_over("mlp", reference("torch_networks.json")["mlp"])
    goals = X + np.sin(X[:, ::-1]) / 2
    study = hf.studies.depth(flow=flow.with_points(x), loss=loss, nu=nu, held_out=(X, goals))
    assert [row["layers"] for row in study.rows] == [4, 8, 16, 32, 64]
    assert study.has_limit and abs(study.rate + 1) < 0.2, str(study)
    assert not study.energy_is_level and "The energy is not level" in str(study)
    assert_allclose(study.rows[-1]["held_out"], np.mean((study.networks[64](X) - goals) ** 2))
    assert len(hf.plot.depth(study).axes) == 3
