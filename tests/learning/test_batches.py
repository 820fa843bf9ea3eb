"""Mini-batches in `fit` and in the estimators, and tables that come in pieces."""

import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from learning_problems import KEY, TANH, K
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import hamflow as hf
from hamflow._fitting._batch_problem import BatchProblem
from hamflow.estimators import FlowClassifier, FlowRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]
KINDS = np.array(["low", "middle", "top"])[np.digitize(Y, [-0.5, 0.5])]
HEAD = K.RandomFeatures(2, features=8, key=KEY)
LOSS = hf.losses.Ridge(Y, HEAD, ridge=0.01)
FLOW = hf.LayerFlow(TANH, X, layers=2)
SMALL = {"layers": 1, "features": 16, "nu": 0.1}

pytestmark = pytest.mark.filterwarnings("ignore:.*layers fold space:hamflow.HamflowWarning")
unconverged = pytest.mark.filterwarnings("ignore:The fit had not converged:hamflow.HamflowWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    "flow",
    [
        FLOW,
        hf.ControlledFlow(TANH, X, degree=1),
        hf.Chain([hf.FeatureMap(K.Linear(), X, alpha=np.eye(2), ridge=0.01), FLOW]),
    ],
    ids=["layers", "continuous", "chain"],
)
def test_batches_reach_a_minimum_of_the_whole_objective(flow, tmp_path):
    result = hf.fit(flow, LOSS, nu=0.3, batch_size=32, tol=1e-4)
    assert result.converged and result.stationarity < 0.05 and not len(result.flow.points)
    whole = hf.fit(result.flow.with_points(X), LOSS, nu=0.3)
    assert whole.objective <= result.objective <= 1.001 * whole.objective
    assert_allclose(result.points, result.flow(X), atol=1e-6)
    hf.io.save(tmp_path / "model.npz", result.model)
    assert_array_equal(hf.io.load(tmp_path / "model.npz")(X), result.model(X))


def test_an_unfinished_fit_reports_its_own_objective_and_repeats_by_its_seed():
    def run(seed):
        with pytest.warns(hf.HamflowWarning, match="epochs ran out"):
            return hf.fit(FLOW, LOSS, nu=0.3, batch_size=32, epochs=3, seed=seed)

    result = run(1)
    head, alpha = result.model.head, result.flow.alpha
    by_hand = np.mean((result.model(X) - Y) ** 2) + 0.01 * np.sum(head.alpha**2)
    assert_allclose(result.objective, by_hand + 0.3 * np.sum(alpha**2) / 4)
    assert result.evaluations == 3 and run(1).objective == result.objective != run(2).objective


@pytest.mark.slow
@unconverged
def test_an_optax_optimiser_a_blow_up_and_an_interrupt():
    def stop(epoch, _):
        if epoch == 2:
            raise KeyboardInterrupt

    adam = {"nu": 0.3, "batch_size": 32, "optimizer": optax.adam(0.02), "epochs": 200}
    assert hf.fit(FLOW, LOSS, **adam).objective < 1.02 * hf.fit(FLOW, LOSS, nu=0.3).objective
    with pytest.warns(hf.HamflowWarning, match="interrupted"):
        assert hf.fit(FLOW, LOSS, **adam, callback=stop).evaluations == 2
    with pytest.raises(hf.SolveError, match="lower learning rate"):
        hf.fit(FLOW, LOSS, nu=0.3, batch_size=32, optimizer=optax.sgd(1e200))


@pytest.mark.slow
def test_the_working_memory_of_a_step_follows_the_batch():
    def temporary_bytes(rows):
        x = np.resize(X, (rows, 2))
        loss = hf.losses.Ridge(x[:, 0], HEAD)
        problem = BatchProblem.of(FLOW, jax.numpy.asarray(x), loss, jax.numpy.ones(()))
        step = jax.jit(jax.grad(problem.estimate)).lower(problem.start(), np.arange(32))
        return step.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(20_000) == temporary_bytes(100) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": "lbfgs"}, "does not go with the optimizer 'lbfgs'"),
        ({"restarts": 2}, "does not go with restarts"),
        ({"polish": True}, "does not go with polish"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"epochs": 0.5}, "epochs must be"),
        ({"batch_size": None, "epochs": 3}, "Give batch_size too"),
        ({"flow": hf.GeodesicFlow(TANH, X)}, "a momentum on each of its points"),
        ({"flow": hf.LayerFlow(hf.KernelHamiltonian(K.Gaussian(1.0)), X)}, "without features"),
        ({"flow": hf.LayerFlow(hf.KernelHamiltonian(K.Linear(), nugget=0.1), X)}, "nugget"),
        ({"loss": hf.losses.Landmarks(X)}, "not Landmarks"),
        ({"loss": hf.losses.OptimalRecovery(Y, HEAD)}, "not OptimalRecovery"),
        ({"loss": hf.losses.Ridge(Y, K.Gaussian(1.0))}, "head with scalar features"),
        ({"loss": hf.losses.Ridge(Y, HEAD, nugget=0.1)}, "head's nugget"),
        ({"loss": hf.losses.Ridge(Y[1:], HEAD)}, "100 points and 99 targets"),
    ],
)
def test_what_does_not_go_with_batches_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        hf.fit(**{"flow": FLOW, "loss": LOSS, "nu": 0.1, "batch_size": 8} | change)


@unconverged
def test_a_weighted_head_alone_by_batches_is_ridge_regression():
    weights = RNG.uniform(0, 2, 100)
    ours = FlowRegressor(0, head_kernel=K.Linear(), ridge=0.1, standardize=False, batch_size=25)
    theirs = Ridge(alpha=0.1 * weights.sum(), fit_intercept=False).fit(X, Y, weights)
    assert_allclose(ours.fit(X, Y, weights).predict(X), theirs.predict(X), atol=2e-3)


@pytest.mark.slow
@unconverged
@pytest.mark.parametrize("loss", ["log", "hinge", "ridge"])
def test_a_classifier_by_batches_holds_no_rows_and_goes_on_after_loading(loss, tmp_path):
    x = (X * [1e-6, 1e6] + [1e-5, 0]).astype("f4")
    options = SMALL | {"loss": loss, "nu": 1.0, "ridge": 0.01}  # at which there is one minimum
    model = FlowClassifier(**options, batch_size=32, epochs=500).fit(x, KINDS)
    whole = FlowClassifier(**options).fit(x.astype(float), KINDS)
    assert model.objective_ == pytest.approx(whole.objective_, rel=0.03)
    assert model.momenta_ is None and model.model_.flow.alpha.dtype == "float32"
    assert all(len(x) not in np.shape(leaf) for leaf in jax.tree.leaves(model.model_))
    hf.io.save(tmp_path / "model.npz", model)
    loaded = hf.io.load(tmp_path / "model.npz")
    assert loaded.get_params() == model.get_params()
    assert loaded.stationarity_ == model.stationarity_
    assert_array_equal(loaded.decision_function(x), model.decision_function(x))
    assert loaded.partial_fit(x, KINDS).objective_ == pytest.approx(model.objective_, rel=0.1)


@pytest.mark.slow
def test_probabilities_belong_to_the_log_loss():
    model = FlowClassifier(**SMALL, loss="log", ridge=1e-3).fit(X, KINDS)
    chances = model.predict_proba(X)
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(X))
    entropy = -np.log(chances[np.equal.outer(KINDS, model.classes_)]).mean()
    penalties = 0.1 * model.energy_ / 2 + 1e-3 * np.sum(model.model_.head.alpha**2)
    assert_allclose(model.objective_, entropy + penalties)
    assert model.stationarity_ < 0.1 and not hasattr(FlowClassifier(), "predict_proba")


@pytest.mark.slow
def test_a_stream_learns_as_the_whole_table_does_and_survives_a_pickle():
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = FlowClassifier(**SMALL, loss="log", batch_size=25)
    model.partial_fit(frame, KINDS, classes=["top", "low", "middle"])
    for _ in range(150):
        for rows in (slice(50), slice(50, 100)):
            model.partial_fit(frame[rows][["b", "a"]], KINDS[rows])
    whole = FlowClassifier(**SMALL, loss="log", ridge=0.01).fit(frame, KINDS)
    assert np.abs(model.predict_proba(frame) - whole.predict_proba(frame)).mean() < 0.02
    copy = pickle.loads(pickle.dumps(model))
    found = [
        each.partial_fit(frame[:50], KINDS[:50]).predict_proba(frame) for each in (model, copy)
    ]
    assert_array_equal(*found)
    assert whole.partial_fit(frame, KINDS).score(frame, KINDS) > 0.8


def test_what_a_stream_cannot_take_is_named():
    model = FlowClassifier(0, features=8)
    with pytest.raises(ValueError, match="needs `classes`"):
        model.partial_fit(X, KINDS)
    model.partial_fit(X * [1, 0], KINDS, classes=KINDS)
    with pytest.warns(hf.HamflowWarning, match="Column 1 of X .* was constant"):
        model.partial_fit(X, KINDS)
    x = X * [1, 0]
    with pytest.raises(ValueError, match="no class 'other'"):
        model.partial_fit(x[:2], ["low", "other"])
    with pytest.raises(ValueError, match="classes must stay"):
        model.partial_fit(x, KINDS, classes=["low", "top"])
    with pytest.raises(ValueError, match="features has changed"):
        model.set_params(features=9).partial_fit(x, KINDS)
    with pytest.raises(ValueError, match=r"partial_fit needs .* kernel without features"):
        FlowRegressor(kernel=K.Gaussian(1.0)).partial_fit(X, Y)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"batch_size": 8, "optimizer": "levenberg-marquardt"}, None, "does not go with"),
        ({"batch_size": 8, "optimizer": "lbfgs"}, None, "does not go with the optimizer 'lbfgs'"),
        ({"batch_size": 8, "nugget": 0.1}, None, "Leave out nugget"),
        ({"batch_size": 8, "head_nugget": 0.1}, None, "Leave out head_nugget"),
        ({"batch_size": 8, "loss": "recovery"}, None, "not OptimalRecovery"),
        ({"batch_size": 8, "epochs": 2, "max_evaluations": 2}, None, "not both"),
        ({"batch_size": -1}, None, "batch_size must be"),
        ({"epochs": 2}, None, "Give batch_size too"),
        ({"loss": "log"}, None, "log loss is for classes"),
        ({}, np.ones(99), r"sample_weight .* shape \(100,\), not \(99,\)"),
        ({"loss": "recovery"}, np.ones(100), "nothing to weigh"),
    ],
)
def test_the_estimators_name_what_does_not_go_together(options, weights, message):
    with pytest.raises(ValueError, match=message):
        FlowRegressor(**SMALL | options).fit(X, Y, weights)


def test_a_row_of_no_weight_may_hold_anything():
    weights, options = np.r_[0, np.ones(99)], {"layers": 0, "features": 8}
    x, y = np.r_[[[1e20, 0]], X[1:]], np.r_[1e30, Y[1:]]
    wanted = FlowRegressor(**options).fit(X[1:], Y[1:]).predict(X)
    assert_allclose(FlowRegressor(**options).fit(x, y, weights).predict(X), wanted)


def test_a_long_table_is_predicted_in_pieces(monkeypatch):
    model = FlowRegressor(0, features=8).fit(X, Y)
    monkeypatch.setattr("hamflow._supervised._trained._AT_ONCE", 1)
    assert_allclose(model.predict(np.tile(X, (83, 1))), np.tile(model.predict(X), 83))
