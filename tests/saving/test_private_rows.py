"""A model that is saved with no options holds none of its training rows."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._cli import main
from hamflow.estimators import FlowClassifier, FlowRegressor

pytestmark = pytest.mark.filterwarnings("ignore:The fit had not converged")

K = hf.kernels
ROWS = 41  # a prime that is the length of nothing else in a model
RNG = np.random.default_rng(0)
X, Z = RNG.normal(3, 2, size=(ROWS, 2)), RNG.normal(3, 2, size=(5, 2))
Y = np.sin(X[:, 0]) + X[:, 1]
LABELS = np.where(X[:, 0] > 3, "ill", "well")
WEIGHTS = RNG.uniform(0.5, 2, ROWS)
SMALL = {"layers": 1, "features": 6, "nu": 1.0, "max_evaluations": 4}
HIDDEN = K.RandomFeatures(2, features=6, key=jax.random.key(0))
TESTS = Path(__file__).parents[1]
slow = pytest.mark.slow


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def hamflow(capsys, monkeypatch, tmp_path):
    """Run the command in the folder of `file`, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EQX_ON_ERROR", "raise")
    monkeypatch.setattr("hamflow._cli.runtime._use_cache", lambda: None)
    Path("patients.csv").write_bytes(Path(__file__).with_name("patients.csv").read_bytes())

    def run(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run


def reopened(file, model, **options):
    hf.io.save(file, model, **options)
    return hf.io.load(file)


def leaks(file, table):
    """The members of the file with an entry for each row, or with a value from the table."""
    cells = np.r_[table, (table - table.mean(axis=0)) / table.std(axis=0)].ravel()
    cells = cells[cells != cells.round()]  # a whole number is in every file by chance
    with np.load(file) as archive:
        arrays = {name: array for name, array in archive.items() if array.dtype.kind in "fiub"}
        text = str(archive["header"])
    arrays["header"] = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text), float)
    found = [
        name
        for name, array in arrays.items()
        if (name != "header" and any(side and side % len(table) == 0 for side in array.shape))
        or np.isclose(array.reshape(-1, 1), cells, rtol=1e-11, atol=0).any()
    ]
    return found + ["a list in the header"] * (longest_list(json.loads(text)) >= len(table))


def longest_list(node):
    if isinstance(node, dict):
        return max(map(longest_list, node.values()), default=0)
    return max([len(node), *map(longest_list, node)]) if isinstance(node, list) else 0


@slow
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_train_keeps_the_patients_out_unless_asked(hamflow, task):
    table = np.loadtxt("patients.csv", delimiter=",", skiprows=1)
    if task == "classification":
        table[:, 2] = table[:, 2] > 0
        np.savetxt("patients.csv", table, "%g", ",", header="age,dose,outcome", comments="")
    said = hamflow("train patients.csv --target outcome --out m.npz").err
    hamflow("train patients.csv --target outcome --out whole.npz --keep-rows")
    assert leaks("m.npz", table) == []
    assert "flow.model.flow.points" in leaks("whole.npz", table)
    assert hamflow("predict m.npz patients.csv") == hamflow("predict whole.npz patients.csv")
    facts, whole = (
        json.loads(hamflow(f"info {name}.npz --json").out)["model"] for name in ("m", "whole")
    )
    for name in ["type", "kernel", "layers", "inputs", "classes", "objective", "energy"]:
        assert facts[name] == pytest.approx(whole[name])

    # The Gram matrix of 256 features at 20 rows would give the rows away, so it is left out too.
    with np.load("m.npz") as archive:
        assert max(array.size for array in archive.values()) == 256 * 2
    if task == "regression":
        assert "without its error bound" in said and "--keep-rows" in said
        assert "--keep-rows" in hamflow("predict m.npz patients.csv --std", status=2).err
        hamflow("predict whole.npz patients.csv --std")
    else:
        assert "warning" not in said


@pytest.mark.parametrize(
    "options",
    [
        {"layers": 0},
        {"layers": 0, "standardize": False},
        {"layers": 0, "head_nugget": 0.1},
        {"layers": 0, "loss": "recovery", "head_nugget": 0.1},
        pytest.param({}, marks=slow),
        pytest.param({"layers": None}, marks=slow),
        pytest.param({"nugget": 0.1}, marks=slow),
        pytest.param({"kernel": K.Linear()}, marks=slow),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The flow has a nugget")
def test_a_regressor_predicts_and_bounds_as_before(file, options):
    fitted = FlowRegressor(**SMALL | options).fit(X, Y)
    with jax.enable_x64(False):
        again = reopened(file, fitted)
    assert leaks(file, np.c_[X, Y]) == [] and again.momenta_ is None
    expected = fitted.predict(Z, return_std=True)
    assert_allclose(again.predict(Z, return_std=True), expected, rtol=1e-8)
    assert_allclose(again.transform(Z), fitted.transform(Z), rtol=1e-8)
    assert_array_equal(reopened(file, again).predict(Z, True), again.predict(Z, True))


def test_the_bound_of_weighted_rows_is_the_gaussian_process_formula(file):
    head = hf.losses.Ridge(Y, HIDDEN, ridge=0.1, weights=WEIGHTS).head(X)
    again = reopened(file, hf.Model(None, head))
    assert leaks(file, np.c_[X, Y, WEIGHTS]) == []
    at_x, at_z = (np.asarray(jax.vmap(HIDDEN.features)(points)) for points in (X, Z))
    noisy = at_x @ at_x.T + np.diag(0.1 * WEIGHTS.sum() / WEIGHTS)
    covariance = at_z @ at_z.T - at_z @ at_x.T @ np.linalg.solve(noisy, at_x @ at_z.T)
    assert_allclose(again.std(Z), np.sqrt(np.diag(covariance)), rtol=1e-9)


@slow
@pytest.mark.parametrize(
    "options",
    [{}, {"layers": 0, "loss": "hinge"}, {"layers": 0, "loss": "log"}, {"batch_size": ROWS}],
    ids=str,
)
def test_a_classifier_scores_and_goes_on_learning_as_before(file, options):
    fitted = FlowClassifier(**SMALL | options).fit(X, LABELS)
    again = reopened(file, fitted)
    assert leaks(file, X) == [] and again.model_.head._covariance_root is None
    assert_array_equal(again.decision_function(Z), fitted.decision_function(Z))
    if "loss" not in options:
        scores = [each.partial_fit(X, LABELS).decision_function(Z) for each in (again, fitted)]
        assert_allclose(*scores, rtol=1e-12)
        hf.io.save(file, again)
        assert leaks(file, X) == []


@pytest.mark.parametrize(
    ("rows", "weights"),
    [(np.arange(6), None), (np.arange(ROWS) % 6, None), (np.arange(ROWS), np.arange(ROWS) < 6)],
    ids=["few", "repeated", "without weight"],
)
def test_a_gram_matrix_of_no_more_rows_than_features_is_left_out(file, rows, weights):
    model = hf.Model(None, hf.losses.Ridge(Y[rows], HIDDEN, weights=weights).head(X[rows]))
    with pytest.warns(hf.HamflowWarning, match="without its error bound.*recover the 6 training"):
        again = reopened(file, model)
    with pytest.raises(ValueError, match=r"no error bound.*keep_rows=True"):
        again.std(Z)
    hf.io.save(file, model, compact=True)  # which does not warn


def test_a_gram_matrix_that_may_determine_the_rows_is_not_kept_in_silence(file):
    model = hf.Model(None, hf.losses.Ridge(Y[:10], HIDDEN).head(X[:10]))  # 20 numbers, 21 entries
    with pytest.warns(hf.HamflowWarning, match="a search may recover them.*compact=True"):
        assert_allclose(reopened(file, model).std(Z), model.std(Z), rtol=1e-9)


def test_a_model_that_needs_its_rows_says_so(file):
    fitted = FlowRegressor(0, head_kernel=K.Gaussian(1.0)).fit(X, Y)
    with pytest.warns(hf.HamflowWarning, match="anyone with this file.*Head cannot predict"):
        again = reopened(file, fitted)
    assert_array_equal(again.predict(Z, True), fitted.predict(Z, True))
    hf.io.save(file, fitted, keep_rows=True)  # which does not warn
    with pytest.raises(ValueError, match="Give one"):
        hf.io.save(file, fitted, keep_rows=True, compact=True)


@pytest.mark.parametrize("kernel", [K.Linear(), K.LowRankGaussian(20.0, bounds=([-9, -9], [9, 9]))])
def test_a_compact_flow_holds_no_ones_value(file, kernel):
    hf.io.save(file, hf.LayerFlow(hf.KernelHamiltonian(kernel), X, layers=1), compact=True)
    assert leaks(file, X) == []


def test_the_rows_of_an_earlier_file_are_not_lost_in_silence(file):
    old = hf.io.load(TESTS / "models/version-2-estimator.npz")
    assert old.momenta_ is not None
    assert_array_equal(reopened(file, old, keep_rows=True).momenta_, old.momenta_)
    with pytest.warns(hf.HamflowWarning, match="came from a file with training rows.*keep_rows"):
        assert reopened(file, old).momenta_ is None


def test_an_estimator_of_format_4_still_opens():
    expected = json.loads((TESTS / "models/version-4-estimator.json").read_text())
    estimator = hf.io.load(TESTS / "models/version-4-estimator.npz")
    found = estimator.predict(expected["rows"], return_std=True)
    assert_allclose(found, [expected["predictions"], expected["std"]], rtol=1e-10)
