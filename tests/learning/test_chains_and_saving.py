"""Composed blocks, and model files of every kind."""

import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from learning_problems import KEY, TANH, K
from numpy.testing import assert_allclose

import hamflow as hf

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 8, 2))
Y = np.sin(X[:, :1] + X[:, 1:])
RELEASED = Path(__file__).parents[1] / "models"


@pytest.mark.slow
def test_a_chain_minimises_the_joint_objective_and_knows_its_momenta():
    lift = hf.FeatureMap(K.Activation("tanh"), X, outputs=3, ridge=0.05, key=KEY)
    out = hf.FeatureMap(K.Linear(), lift(X), outputs=1, ridge=0.02, key=KEY)
    chain = hf.Chain(
        [
            hf.LayerFlow(TANH, X, layers=2),
            lift,
            hf.ControlledFlow(TANH, lift(X), degree=0, steps=2),
            out,
        ]
    )
    result = hf.fit(chain, hf.losses.Landmarks(Y), nu=[0.5, 2.0], tol=1e-9)

    def joint(flat):
        layers, up, alpha, down = np.split(flat, [12, 21, 33])
        x, phi = X, lambda x: np.c_[np.tanh(x), np.ones(len(x))]
        for a in layers.reshape(2, 2, 3):
            x = x + phi(x) @ a.T / 2
        x, a = phi(x) @ up.reshape(3, 3).T, alpha.reshape(3, 4).T
        for _ in range(2):
            k1 = phi(x) @ a
            k2 = phi(x + k1 / 4) @ a
            k3 = phi(x + k2 / 4) @ a
            x = x + (k1 + 2 * k2 + 2 * k3 + phi(x + k3 / 2) @ a) / 12
        prices = (
            0.5 * layers @ layers / 4 + 2 * alpha @ alpha / 2 + 0.05 * up @ up + 0.02 * down @ down
        )
        return prices + np.sum((x @ down - Y[:, 0]) ** 2)

    flat = np.concatenate([np.ravel(block.alpha) for block in result.flow.blocks])
    assert result.objective == pytest.approx(joint(flat), abs=1e-12)
    assert np.abs(scipy.optimize.approx_fprime(flat, joint)).max() < 1e-3
    assert_allclose(result.flow(X), result.points, atol=1e-13)
    first = result.flow.blocks[0]
    phi = np.c_[np.tanh(X), np.ones(len(X))]
    assert_allclose(np.asarray(first.momenta[0]).T @ phi, first.alpha[0], atol=1e-3)
    assert np.abs(first.alpha[0]).max() > 0.05


@pytest.mark.slow
def test_a_later_geodesic_follows_the_points_before_it():
    H = hf.KernelHamiltonian(K.Gaussian(1.0))
    first = hf.LayerFlow(TANH, X, layers=1, alpha=0.2 * RNG.normal(size=(1, 2, 3)))
    chain = hf.Chain([first, hf.GeodesicFlow(H, X, momenta=0.1 * Z, layers=1)])
    second = hf.GeodesicFlow(H, first(X), momenta=0.1 * Z, layers=1)
    assert_allclose(chain(Z), second(first(Z)), atol=1e-14)
    assert_allclose(chain.inverse(chain(Z)), Z, atol=1e-12)
    assert_allclose(chain.energy, first.energy + second.energy)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: hf.Chain(
                [hf.FeatureMap(K.Linear(), X, alpha=np.ones((3, 2))), hf.LayerFlow(TANH, X)]
            ),
            r"do not meet: block 0 gives .*\(8, 3\), and block 1 .*\(8, 2\)",
        ),
        (lambda: hf.Chain([]), "at least one"),
        (lambda: hf.FeatureMap(K.Gaussian(1), X, outputs=2, key=KEY), "with features"),
        (lambda: hf.FeatureMap(K.Linear(), X, outputs=2), "a key"),
        (
            lambda: hf.fit(hf.Chain([hf.LayerFlow(TANH, X)]), jnp.sum, nu=[1, 2]),
            "1 flows, and nu has 2",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def every_kind_of_model():
    """Images through a block of each kind, and a head with a warped kernel."""
    rng = np.random.default_rng(1)

    def noise(*shape):
        return 0.3 * rng.normal(size=shape)

    images, x = noise(4, 2, 2, 1), noise(4, 2)
    rem = K.REM(K.Activation("relu"), patch=(2, 1), stride=(1, 2))
    mirror = K.Equivariant(K.DivergenceFree(0.7), group=[np.eye(2), -np.eye(2)])
    boxed = K.LowRankGaussian(2.0, bounds=([-2, -2], [2, 2]), tol=1e-2)
    blocks = [
        hf.LayerFlow(
            hf.KernelHamiltonian(rem),
            images,
            layers=2,
            alpha=noise(2, 1, 3),
            momenta=noise(2, 4, 2, 2, 1),
        ),
        hf.FeatureMap(K.Activation("tanh"), images, alpha=noise(2, 5), ridge=0.3),
        hf.ControlledFlow(
            hf.KernelHamiltonian(mirror, nugget=0.1),
            x,
            degree=1,
            steps=1,
            coefficients=noise(2, 4, 2),
            adjoint="checkpoint",
        ),
        hf.GeodesicFlow(hf.KernelHamiltonian(boxed), x, momenta=noise(4, 2), layers=1),
    ]
    warped = K.Warped(K.Linear(), hf.LayerFlow(TANH, x, layers=1, alpha=noise(1, 2, 3)))
    head = hf.losses.Ridge(noise(4, 3), warped).head(x)
    return hf.Model(hf.Chain(blocks), head), images + 0.1


@pytest.mark.slow
def test_every_kind_of_model_comes_back_whole(tmp_path):
    model, _ = every_kind_of_model()
    hf.io.save(tmp_path / "model.npz", model, keep_rows=True)
    assert eqx.tree_equal(hf.io.load(tmp_path / "model.npz"), model)


def test_files_of_format_2_still_open():
    expected = json.loads((RELEASED / "version-2.json").read_text())
    model = hf.io.load(RELEASED / "version-2.npz")
    assert_allclose(
        jax.jit(lambda model, x: model(x))(model, np.array(expected["images"])),
        expected["outputs"],
        rtol=1e-10,
    )
    estimator = hf.io.load(RELEASED / "version-2-estimator.npz")
    assert estimator.get_params()["layers"] == 1 and estimator.classes_.tolist() == ["no", "yes"]
    assert_allclose(estimator.decision_function(expected["rows"]), expected["scores"], rtol=1e-10)
