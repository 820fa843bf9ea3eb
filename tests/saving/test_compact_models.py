"""Models that are saved without their training rows."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow import _supervised
from hamflow._base import atomic
from hamflow._serialization import require_savable

pytestmark = pytest.mark.slow

K, H = hf.kernels, hf.KernelHamiltonian
RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(300, 2)), RNG.normal(size=(5, 2))
Y = np.sin(X[:, 0]) + X[:, 1] ** 2
TANH = K.Activation("tanh")
HIDDEN = K.RandomFeatures(2, features=4, key=jax.random.key(0))
SMALL = {"layers": 8, "features": 8, "nu": 1.0, "tol": 0.01}
LIMIT = 30_000  # bytes: under the momenta of those layers, and over their weights
MODELS = Path(__file__).parents[1] / "models"


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape) / 4


def network(nugget=0.0):
    return hf.LayerFlow(H(TANH, nugget=nugget), X, layers=2, alpha=noise(2, 2, 3))


def reopened(file, model, **options):
    hf.io.save(file, model, **options)
    return hf.io.load(file)


def longest_axis(file):
    with np.load(file) as archive:
        return max(max(array.shape, default=0) for array in archive.values())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    "make",
    [
        lambda: hf.Model(network(0.1), hf.losses.Ridge(Y, HIDDEN).head(X)),
        lambda: hf.Model(None, hf.losses.Ridge(Y, K.Warped(HIDDEN, network())).head(X)),
        lambda: hf.ControlledFlow(H(K.Linear()), 50 * X, degree=1, alpha=noise(2, 2, 2)),
        lambda: hf.Chain(
            [
                hf.FeatureMap(TANH, X, alpha=noise(2, 3)),
                hf.GeodesicFlow(H(TANH, mean_field=True), X, momenta=noise(300, 2), layers=1),
            ]
        ),
    ],
    ids=["model", "warped", "adaptive", "chain"],
)
def test_a_compact_model_has_no_rows_and_predicts_the_same(file, make):
    model = make()
    compact = reopened(file, model, compact=True)
    assert longest_axis(file) < 10
    # Adaptive steps follow the size of the points, of which the file holds only a power of two.
    is_adaptive = isinstance(model, hf.ControlledFlow)
    assert_allclose(compact(Z), model(Z), rtol=0, atol=1e-7 if is_adaptive else 1e-14)
    assert_array_equal(reopened(file, compact)(Z), compact(Z))
    if isinstance(model, hf.Chain):
        with pytest.raises(ValueError, match="not one flow in time"):
            compact(Z, t=0.5)
        with pytest.raises(ValueError, match="FeatureMap has no inverse"):
            compact.inverse(Z)


def test_what_a_compact_model_can_and_cannot_do(file):
    model = reopened(file, hf.Model(network(), hf.losses.Ridge(Y, HIDDEN).head(X)), compact=True)
    flow = pickle.loads(pickle.dumps(model.flow))
    assert_array_equal(flow(Z, t=0.5), network()(Z, t=0.5))
    assert_array_equal(flow.weights_and_biases()[1], noise(2, 2, 3)[..., -1] / 2)
    assert_allclose(flow.inverse(flow(Z)), Z, atol=1e-9)
    assert flow.points.shape == (0, 2)
    for call in [
        lambda: model.std(Z),
        lambda: hf.fit(flow, hf.losses.Landmarks(X), nu=1.0),
        lambda: hf.Chain([flow, network()]),
    ]:
        with pytest.raises(ValueError, match=r"is compact.*Use the original"):
            call()
    for name in ["energy", "momenta", "shoot", "to_geodesic"]:
        with pytest.raises(AttributeError, match=f"is compact.*has no {name}"):
            getattr(flow, name)


def test_rows_that_a_kernel_needs_are_not_kept_in_silence(file):
    with pytest.raises(ValueError, match="cannot be compact, since its GeodesicFlow"):
        hf.io.save(file, hf.GeodesicFlow(H(K.Gaussian(1.0)), Z), compact=True)
    assert not file.exists()
    model = hf.Model(network(0.1), hf.losses.Ridge(Y[:5], K.Gaussian(1.0)).head(Z))
    with pytest.warns(hf.HamflowWarning, match="only partly compact, since its Head"):
        assert_array_equal(reopened(file, model, compact=True)(Z), model(Z))
    assert longest_axis(file) == 5
    with pytest.warns(hf.HamflowWarning, match="The flow has a nugget"):
        hf.io.load(file).std(Z)


def test_an_estimator_is_made_compact_only_if_it_is_too_large(file, monkeypatch):
    fitted = hf.estimators.FlowRegressor(**SMALL).fit(X, Y)
    assert_array_equal(reopened(file, fitted, keep_rows=True).momenta_, fitted.momenta_)
    monkeypatch.setattr(atomic, "MAX_BYTES", LIMIT)
    with (
        jax.enable_x64(False),
        pytest.warns(hf.HamflowWarning, match="30 kB, so it was saved comp"),
    ):
        compact = reopened(file, fitted, keep_rows=True)
    assert_array_equal(compact.predict(Z), fitted.predict(Z))
    assert_array_equal(compact.transform(Z), fitted.transform(Z))
    assert compact.momenta_ is None and compact.energy_ == fitted.energy_
    with pytest.raises(ValueError, match="is compact"):
        compact.predict(Z, return_std=True)

    monkeypatch.setattr(atomic, "MAX_BYTES", 2000)
    before = file.read_bytes()
    with pytest.raises(ValueError, match=r"cannot be saved, since it needs .* kB to predict"):
        hf.io.save(file, fitted)
    assert file.read_bytes() == before


def test_the_size_of_a_fit_is_known_before_it(file, monkeypatch):
    settings = _supervised.Settings(**SMALL | {"layers": 1}, kernel=K.Gaussian(1.0))
    blank = _supervised.untrained(X, Y, settings, classify=False)
    trained = _supervised.train(X, Y, settings, classify=False)
    shapes = [[np.shape(a) for a in jax.tree.leaves(each.model)] for each in (blank, trained)]
    assert shapes[0] == shapes[1]
    require_savable(file, blank)
    monkeypatch.setattr(atomic, "MAX_BYTES", 3 * X.nbytes)  # the points, coefficients and momenta
    with pytest.raises(ValueError, match="cannot be saved"):
        require_savable(file, blank)


def test_a_compact_file_of_format_3_still_opens():
    expected = json.loads((MODELS / "version-3-compact.json").read_text())
    model = hf.io.load(MODELS / "version-3-compact.npz")
    assert_allclose(model(expected["points"]), expected["outputs"], rtol=1e-12)
