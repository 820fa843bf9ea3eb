"""A flow inside a model of the user's own, and the mechanics of any trained network."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from learning_problems import KEY, RIDGE, TANH, K, X
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf

RNG = np.random.default_rng(0)
W, B, Z = 0.3 * RNG.normal(size=(3, 2, 2)), 0.3 * RNG.normal(size=(3, 2)), RNG.normal(size=(7, 2))
ALPHA = 0.5 * RNG.normal(size=(3, 2, 3))


def by_hand(z):
    """The points before each layer of the plain network, and after the last."""
    states = [z]
    for w, b in zip(W, B, strict=True):
        states.append(states[-1] + np.tanh(states[-1]) @ w.T + b)
    return states


def test_plain_weights_come_in_and_go_out():
    flow = hf.LayerFlow.from_weights_and_biases(TANH, W, B)
    assert_allclose(flow(Z), by_hand(Z)[-1], atol=1e-14)
    assert_allclose(jax.vmap(flow)(Z), by_hand(Z)[-1], atol=1e-14)
    assert_allclose(flow.inverse(by_hand(Z)[-1][0]), Z[0], atol=1e-9)
    assert_allclose(flow.energy, 3 * (np.sum(W**2) + np.sum(B**2)))
    for found, given in zip(flow.weights_and_biases(), (W, B), strict=True):
        assert_allclose(found, given, atol=1e-15)
    single = hf.LayerFlow.from_weights_and_biases(TANH, W.astype("f4"), B.astype("f4"))
    assert single(Z[0].astype("f4")).dtype == "float32" == single.alpha.dtype


@pytest.mark.slow
def test_the_filters_of_a_convolutional_block_come_in():
    H = hf.KernelHamiltonian(K.REM(K.Activation("tanh"), patch=3))
    filters, biases = 0.2 * RNG.normal(size=(1, 3, 3, 2, 2)), RNG.normal(size=(1, 2))
    flow = hf.LayerFlow.from_weights_and_biases(H, filters, biases, dim=(4, 5, 2))
    image = RNG.normal(size=(4, 5, 2))
    padded = np.pad(np.tanh(image), [(1, 1), (1, 1), (0, 0)], "wrap")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))
    assert_allclose(flow(image), image + np.einsum("hwcij,ijco->hwo", windows, filters[0]) + biases)


def test_momenta_are_backpropagation_by_hand():
    target, nu, states = Z[::-1], 0.7, by_hand(Z)
    slopes = [2 * (states[-1] - target)]
    for w, q in zip(W[:0:-1], states[-2:0:-1], strict=True):
        slopes.insert(0, slopes[0] + (slopes[0] @ w) / np.cosh(q) ** 2)
    p = -np.array(slopes) / nu
    flow = hf.LayerFlow.from_weights_and_biases(TANH, W, B).with_points(Z)
    found = flow.mechanics(lambda q: jnp.sum((q - target) ** 2), nu=nu)
    assert_allclose(found.momenta, p, rtol=0, atol=1e-10)

    alpha = 3 * np.concatenate([W, B[..., None]], axis=2)
    made = np.array([m.T @ np.c_[np.tanh(q), np.ones(7)] for m, q in zip(p, states, strict=False)])
    assert_allclose(found.energies, np.sum(alpha**2, axis=(1, 2)))
    assert_allclose(found.stationarity, np.linalg.norm(alpha - made) / np.linalg.norm(alpha))


@pytest.mark.filterwarnings("ignore:.*layers fold space:hamflow.HamflowWarning")
@pytest.mark.slow
def test_a_minimum_is_stationary_and_fit_says_the_same_of_any_point():
    with pytest.warns(hf.HamflowWarning, match="not converged"):
        early = hf.fit(hf.LayerFlow(TANH, X, layers=2), RIDGE, nu=1.0, max_evaluations=4)
    assert early.stationarity > 0.01
    assert_allclose(early.flow.mechanics(RIDGE, nu=1.0).stationarity, early.stationarity)
    found = hf.fit(early.flow, RIDGE, nu=1.0, tol=1e-14).flow.mechanics(RIDGE, nu=1.0)
    assert found.stationarity < 1e-6


@pytest.mark.slow
def test_mechanics_under_jit_vmap_and_grad():
    def gap(alpha, nu):
        flow = hf.LayerFlow(TANH, Z.astype(alpha.dtype), layers=3, alpha=alpha)
        return flow.mechanics(lambda q: jnp.sum(q**2), nu=nu).stationarity

    values = jax.jit(jax.vmap(gap, (None, 0)))(ALPHA, jnp.array([2 - 1e-5, 2 + 1e-5]))
    assert_allclose(jax.grad(gap, 1)(ALPHA, 2.0), np.diff(values)[0] / 2e-5, rtol=1e-6)
    assert_allclose(gap(ALPHA.astype("f4"), 2.0), values[0], rtol=1e-4)


def test_only_weights_are_trainable():
    H = hf.KernelHamiltonian(K.RandomFourier(2, width=1.0, features=4, key=KEY), nugget=0.1)
    flows = [
        hf.LayerFlow(H, Z, layers=2, momenta=np.ones((2, 7, 2))),
        hf.ControlledFlow(TANH, dim=2, degree=1),
        hf.GeodesicFlow(hf.KernelHamiltonian(K.Gaussian(1.0)), Z, control_points=Z[:5]),
        hf.Chain([hf.FeatureMap(K.Linear(), Z, alpha=np.eye(2)), hf.LayerFlow(TANH, Z, layers=1)]),
    ]
    model = {"flows": flows, "own": eqx.nn.Linear(2, 9, key=KEY), "loss": RIDGE}
    chosen = eqx.filter(model, hf.trainable(model))
    shapes = [[leaf.shape for leaf in jax.tree.leaves(flow)] for flow in chosen["flows"]]
    assert shapes == [[flows[0].alpha.shape, (2, 7, 2)], [(2, 2, 3)], [(5, 2)], [(2, 2), (1, 2, 3)]]
    assert [leaf.shape for leaf in jax.tree.leaves(chosen["own"])] == [(9, 2), (9,)]
    assert jax.tree.leaves(chosen["loss"]) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda **own: hf.LayerFlow(TANH, **own, layers=3, alpha=ALPHA),
        pytest.param(
            lambda **own: hf.ControlledFlow(TANH, **own, degree=2, alpha=ALPHA),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_without_points_it_is_the_same_map_in_a_model_and_in_a_file(make, tmp_path):
    flow, wanted = make(dim=2), make(points=Z)
    model = eqx.nn.Sequential([flow, eqx.nn.Lambda(jnp.negative)])
    assert_allclose(jax.vmap(model)(Z), -wanted(Z), atol=1e-6)
    assert_allclose(flow.energy, wanted.energy)

    eqx.tree_serialise_leaves(tmp_path / "model.eqx", model)
    blank = jax.tree.map(lambda x: 0 * x if eqx.is_array(x) else x, model)
    assert eqx.tree_equal(eqx.tree_deserialise_leaves(tmp_path / "model.eqx", blank), model)
    for compact in (False, True):
        hf.io.save(tmp_path / "flow.npz", flow, compact=compact)
        loaded = hf.io.load(tmp_path / "flow.npz")
        assert_array_equal(loaded(Z), flow(Z))
        assert_array_equal(loaded.with_points(Z).points, Z)


BARE = hf.LayerFlow(TANH, dim=2, layers=1)
GAUSSIAN = hf.KernelHamiltonian(K.Gaussian(1.0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.LayerFlow(TANH), "either its points or their dimension"),
        (lambda: hf.LayerFlow(TANH, Z, dim=2), "either its points or their dimension"),
        (lambda: hf.LayerFlow(GAUSSIAN, dim=2), "kernel without features"),
        (lambda: hf.LayerFlow(hf.KernelHamiltonian(K.Linear(), nugget=0.1), dim=2), "nugget"),
        (lambda: hf.LayerFlow.from_weights_and_biases(TANH, W[0], B), r"\(3, 2, 2\).*not \(2, 2\)"),
        (lambda: hf.LayerFlow.from_weights_and_biases(TANH, W, B[0]), "biases must have the shape"),
        (
            lambda: hf.LayerFlow.from_weights_and_biases(hf.KernelHamiltonian(K.Linear()), W, B),
            "no biases",
        ),
        (lambda: hf.fit(BARE, hf.losses.Landmarks(Z), nu=1), "with_points"),
        (lambda: BARE.mechanics(jnp.sum, nu=1), "with_points"),
        (lambda: BARE.shoot(), "with_points"),
        (lambda: BARE.has_folds(), "with_points"),
        (lambda: BARE.with_points(Z).mechanics(jnp.sum, nu=0), "nu must be"),
        (lambda: BARE(np.ones(3)), "shape"),
        (lambda: hf.GeodesicFlow(TANH, Z).with_points(Z), "LayerFlow"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
