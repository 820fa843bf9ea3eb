"""The scikit-learn estimators."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from mlxtend.data import boston_housing_data
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hamflow as hf
from hamflow.estimators import FlowClassifier, FlowRegressor, from_trained, trained_of

pytestmark = pytest.mark.filterwarnings("ignore:.*layers fold space:hamflow.HamflowWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) * [1, 100, 0] + [0, 1e4, 7]
Y = np.c_[np.sin(2 * X[:, 0]), X[:, 1] * X[:, 0]]
FRAME = pd.DataFrame(X, columns=["a", "b", "constant"])
SMALL = {"layers": 1, "features": 16}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hamflow.HamflowWarning", "ignore:Skipping check")
@pytest.mark.parametrize(
    ("kind", "loss"), [(FlowRegressor, "ridge"), (FlowClassifier, "ridge"), (FlowClassifier, "log")]
)
def test_scikit_learns_own_checks(kind, loss):
    results = check_estimator(kind(layers=1, features=32, max_evaluations=20, loss=loss))
    assert sum(result["status"] == "passed" for result in results) > 45


def test_without_layers_it_is_kernel_ridge_with_its_bound():
    x, kernel = X[:, :1], hf.kernels.Gaussian(1.0)
    options = {"head_kernel": kernel, "ridge": 0.01, "head_nugget": 0.02}
    mean, std = FlowRegressor(0, **options).fit(x, Y).predict(x + 0.5, return_std=True)
    z, y = (x - x.mean()) / x.std(), (Y - Y.mean(axis=0)) / Y.std(axis=0)
    theirs = KernelRidge(alpha=60 * 0.03, kernel="rbf", gamma=0.5)
    moved = z + 0.5 / x.std()
    assert_allclose(mean, theirs.fit(z, y).predict(moved) * Y.std(axis=0) + Y.mean(axis=0))
    across = np.exp(-((z - moved.T) ** 2) / 2)
    assert_allclose(
        std, np.outer(np.sqrt(1 - np.diag(theirs.fit(z, across).predict(moved))), Y.std(axis=0))
    )


@pytest.mark.slow
def test_a_grid_search_compiles_once_for_all_penalties(caplog):
    pipeline = make_pipeline(StandardScaler(), FlowRegressor(**SMALL))
    GridSearchCV(pipeline, {"flowregressor__nu": [0.5]}, cv=2).fit(X, Y)
    grid = {"flowregressor__nu": [0.1, 1], "flowregressor__ridge": [0.003, 0.3]}
    with jax.log_compiles():
        search = GridSearchCV(pipeline, grid, cv=2).fit(X, Y)
        assert (
            "Compiling" not in caplog.text and len(set(search.cv_results_["mean_test_score"])) == 4
        )
        search.predict(np.tile(X, (20, 1)))
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_a_flow_beats_the_same_head_alone_on_held_out_data():
    splits = ShuffleSplit(10, test_size=0.1, random_state=0)
    x, y = boston_housing_data()
    deep, plain = (
        -cross_val_score(
            FlowRegressor(layers, nu=0.01, ridge=0.01),
            x,
            y,
            cv=splits,
            scoring="neg_mean_squared_error",
        ).mean()
        for layers in (4, 0)
    )
    assert deep < 0.9 * plain
    x, y = make_moons(300, noise=0.2, random_state=0)
    deep, plain = (
        cross_val_score(FlowClassifier(layers, nu=0.01, ridge=0.01), x, y, cv=splits).mean()
        for layers in (4, 0)
    )
    assert deep >= plain


@pytest.fixture(scope="module")
def fitted():
    return FlowRegressor(**SMALL, nu=0.1, tol=1e-10).fit(FRAME, Y)


@pytest.mark.slow
def test_the_momenta_make_the_first_layer_and_transform_warps(fitted):
    z = np.c_[StandardScaler().fit_transform(X[:, :2]), np.zeros(60)]
    phi = np.c_[np.tanh(z), np.ones(60)]
    alpha = fitted.momenta_.T @ phi / 60
    assert fitted.converged_ and fitted.energy_ == pytest.approx(np.sum(alpha**2), rel=1e-3)
    assert_allclose(fitted.transform(FRAME), z + phi @ alpha.T, atol=1e-3)
    assert fitted.energy_ > 0.1


@pytest.mark.slow
def test_columns_are_found_by_name_and_faults_are_named(fitted):
    expected = fitted.predict(FRAME)
    assert np.array_equal(
        fitted.predict(FRAME[["constant", "b", "a"]].assign(constant=9)), expected
    )
    for table, message in [
        (FRAME.rename(columns={"b": "c"}), "Missing: 'b'. Not seen in fit: 'c'"),
        (FRAME.assign(b=FRAME.b.where(FRAME.index != 3)), "Column 'b' of X has a missing .* row 3"),
        (FRAME.assign(a=pd.Timestamp(0)), "Column 'a' of X holds times"),
        (FRAME.assign(a="red"), "Column 'a' of X holds text, such as 'red'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(table)
    years = pd.DataFrame(X, columns=[2019, 2020, 2021])
    plain = FlowRegressor(0).fit(years, Y)
    assert np.array_equal(plain.predict(years.iloc[:, ::-1]), plain.predict(X))
    with pytest.raises(ValueError, match="Column 1 of y has a missing"):
        FlowRegressor().fit(X, Y * [1, np.nan])


def test_saved_and_pickled_estimators_keep_float64_without_x64(fitted, tmp_path):
    hf.io.save(tmp_path / "model.npz", fitted)
    with jax.enable_x64(False):
        for again in hf.io.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted)):
            assert np.array_equal(again.predict(FRAME), fitted.predict(FRAME))
            assert (
                again.get_params() == fitted.get_params() and again.objective_ == fitted.objective_
            )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"loss": "hinge", "head_nugget": 0.01}, {"layers": None}], ids=str
)
def test_three_labels_of_any_kind_with_a_nugget(options):
    labels = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    model = FlowClassifier(**SMALL | {"nu": 0.1, "nugget": 0.001} | options).fit(X, labels)
    assert model.score(X, labels) > 0.9 and model.momenta_.shape == X.shape
    assert model.momenta_.any(axis=1).all() == ("loss" not in options)


def test_two_labels_and_the_name_of_a_series():
    side = pd.Series(np.where(X[:, 0] > 0, "right", "left"), name="side")
    model = FlowClassifier(0).fit(FRAME, side)
    assert model.score(FRAME, side) > 0.9
    assert np.array_equal(model.decision_function(FRAME) > 0, model.predict(FRAME) == "right")
    assert trained_of(model).targets == ["side"] and trained_of(FlowClassifier()) is None
    assert np.array_equal(from_trained(trained_of(model)).predict(FRAME), model.predict(FRAME))


@pytest.mark.slow
def test_a_missing_extra_names_its_command():
    code = "import sys; sys.modules['sklearn'] = None; from hamflow.estimators import *"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[sklearn]"' in result.stderr


@pytest.mark.slow
def test_every_seed_that_scikit_learn_allows(tmp_path):
    drawn = set()
    for seed in [0, 2**31 - 1, 2**31, np.uint32(2**32 - 1)]:
        model = FlowRegressor(0, features=16, ridge=0.01, random_state=seed).fit(X, Y)
        theirs = hf.kernels.RandomFeatures(3, features=16, key=jax.random.key(int(seed)))
        assert np.array_equal(model.model_.head.kernel.weights, theirs.weights)
        hf.io.save(tmp_path / "model.npz", model)
        assert hf.io.load(tmp_path / "model.npz").random_state == seed
        drawn.add(float(theirs.biases[0]))
    assert len(drawn) == 4
    for seed in [-1, 2**32]:
        with pytest.raises(ValueError, match=r"random_state must be .* 2\*\*32 - 1"):
            FlowRegressor(0, random_state=seed).fit(X, Y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit had not converged")
def test_an_estimator_with_multi_steps_is_cloned_fitted_and_saved(tmp_path):
    optimizer = optax.MultiSteps(optax.adam(0.01), every_k_schedule=2)
    model = clone(FlowRegressor(**SMALL, optimizer=optimizer, max_evaluations=10))
    model.set_params(activation=jax.numpy.tanh).fit(X, Y)  # a function that has a name
    assert model.objective_ < FlowRegressor(0, features=16).fit(X, Y).objective_
    hf.io.save(tmp_path / "model.npz", model)
    assert np.array_equal(hf.io.load(tmp_path / "model.npz").predict(X), model.predict(X))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["datetime64[ns]", "datetime64[D]", "float32", "bool", "U1"])
def test_saved_labels_keep_their_type(tmp_path, kind):
    labels = (X[:, 0] > 0).astype(int).astype(kind)
    model = FlowClassifier(0, features=16).fit(X, labels)
    hf.io.save(tmp_path / "model.npz", model)
    found = hf.io.load(tmp_path / "model.npz").predict(X)
    assert found.dtype == labels.dtype and np.array_equal(found, model.predict(X))


def test_a_kernels_parameters_are_set_by_nested_names():
    K = hf.kernels
    given = K.Gaussian(3.0, tol=1e-3)
    model = FlowRegressor(kernel=given).set_params(
        kernel__width=1,
        head_kernel__second__kernel__smoothness=2.5,
        head_kernel=K.Linear() + 2 * K.Matern(0.5),
        nu=0.5,
    )
    assert model.kernel == K.Gaussian(1.0, tol=1e-3) and given.width == 3 and model.nu == 0.5
    assert model.head_kernel == K.Linear() + 2 * K.Matern(0.5, smoothness=2.5)
    parameters = model.get_params()
    assert parameters["kernel__width"] == 1 and parameters["head_kernel__second__factor"] == 2
    assert FlowRegressor().set_params(**parameters).get_params() == parameters
    for change, message in [
        ({"kernel__width": -1}, "width must be finite and greater than zero"),
        ({"kernel__widht": 1}, "kernel__widht: this Gaussian has width, tol"),
        ({"kernel": None, "kernel__width": 1}, "since kernel is None"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**change)


@pytest.mark.slow
def test_a_search_over_widths_remakes_tables_and_keeps_random_draws():
    K, box, key = hf.kernels, ([-3], [3]), jax.random.key(3)
    for make in [
        lambda width: K.LowRankGaussian(width, bounds=box, tol=0.01),
        lambda width: K.RandomFourier(1, features=8, width=width, key=key),
    ]:
        assert FlowRegressor(kernel=make(2.0)).set_params(kernel__width=1).kernel == make(1.0)
    pipeline = make_pipeline(StandardScaler(), FlowRegressor(0, head_kernel=K.Gaussian(9.0)))
    grid = {"flowregressor__head_kernel__width": [0.001, 1, 1000]}
    search = GridSearchCV(pipeline, grid, cv=2, refit=False).fit(X, Y)
    assert search.best_params_ == {"flowregressor__head_kernel__width": 1}
