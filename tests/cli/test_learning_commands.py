"""`train`, `predict`, and the study of sensitivity."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"size": RNG.normal(size=40), "fixed": 3.0, "age": RNG.uniform(20, 80, 40)})
TABLE["price"] = 100 * np.sin(2 * TABLE["size"]) + TABLE["age"]
TRAIN = "train table.csv --target price --layers 1 --features 8 --nu 0.1 --out model.npz"


@pytest.fixture
def table(hamflow):
    TABLE.to_csv("table.csv")


def test_train_and_predict_agree_with_the_estimator(hamflow, table):
    trained = hamflow(f"{TRAIN} --json --plot fit.png")
    assert trained.json["inputs"] == ["size", "fixed", "age"] and "labels the rows" in trained.err
    estimator = hf.estimators.FlowRegressor(1, features=8, nu=0.1).fit(
        TABLE.iloc[:, :3], TABLE.price
    )
    mean, std = estimator.predict(TABLE.iloc[:, :3], return_std=True)
    assert trained.json["objective"] == pytest.approx(estimator.objective_, rel=1e-9)
    TABLE.assign(note="x").iloc[:, ::-1].rename(columns=str.upper).to_csv(
        "other.tsv", sep=";", decimal=",", index=False
    )
    predicted = hamflow("predict model.npz other.tsv --std --json --out found.csv")
    assert_allclose(predicted.json["predictions"], mean, rtol=1e-6)
    assert (
        predicted.json["rmse"] == pytest.approx(trained.json["rmse"]) and "'NOTE'" in predicted.err
    )
    assert_allclose(pd.read_csv("found.csv")[["price", "price_std"]], np.c_[mean, std], rtol=1e-6)
    assert hamflow("info model.npz --json").json["model"]["targets"] == ["price"]
    assert "hamflow predict" in hamflow("apply model.npz other.tsv --columns 2,3", status=2).err
    TABLE.rename(columns={"age": "years"}).to_csv("renamed.csv", index=False)
    error = hamflow("predict model.npz renamed.csv", status=2).err
    assert "needs the column 'age'" in error and "'years' instead" in error


@pytest.mark.slow
def test_classes_without_a_header(hamflow):
    x = TABLE[["size", "age"]]
    x.assign(kind=np.where(x["size"] > 0, "big one", "None")).to_csv(
        "t.csv", header=False, index=False
    )
    x.to_csv("new.csv", header=False, index=False)
    report = hamflow("train t.csv --target -1 --layers 0 --out m.npz --json --plot map.png").json
    assert report["classes"] == ["None", "big one"] and report["accuracy"] > 0.9
    header, *found = hamflow("predict m.npz new.csv").out.splitlines()
    assert (
        header == "2"
        and np.mean((np.array(found) == "big one") == (x["size"] > 0)) == report["accuracy"]
    )


def test_names_that_are_numbers_codes_and_large_offsets(hamflow):
    table = pd.DataFrame({"2019": 1.7e9 + 30 * RNG.permutation(40), "2020": TABLE["size"] > 0})
    table.assign(code=np.where(table["2019"] > 1.7e9 + 585, "01", "02")).to_csv(
        "t.csv", index=False
    )
    report = hamflow("train t.csv --target code --header --layers 0 --float32 --out m.npz --json")
    assert report.json["classes"] == ["01", "02"] and report.json["accuracy"] > 0.9
    table.astype(int).iloc[:, ::-1].to_csv("new.csv", index=False)
    found = hamflow("predict m.npz new.csv --json").json["predictions"]
    assert found == hamflow("predict m.npz t.csv --header --json").json["predictions"]
    table.astype(int).to_csv("bare.csv", index=False, header=False)
    assert "Give the table a header" in hamflow("predict m.npz bare.csv", status=2).err


def test_an_empty_column_and_a_class_that_is_spelled_twice_are_pointed_out(hamflow):
    TABLE.assign(blank="", kind=["C"] + ["c", "d", "d"] * 13).to_csv("t.csv", index=False)
    said = hamflow("train t.csv --target kind --layers 0").err
    assert "'blank' is empty" in said and "'C' and 'c' are taken for two classes" in said


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"age": TABLE.age.where(TABLE.index != 5)}, "", "line 7: the column 'age' has a missing"),
        ({"price": TABLE.price.where(TABLE.index != 0)}, "", "column 'price' has a missing"),
        ({"town": "Ely"}, "", "the column 'town' holds text, such as 'Ely'"),
        ({"age": ["4o"] + [1] * 39}, "", "line 2: in the column 'age', '4o' is not a number"),
        ({}, "--target prise", "no column 'prise'. Did you mean 'price'"),
        ({}, "--kernel gaussian", "needs a width"),
        ({}, "--loss hinge", "--task classification"),
        ({"price": [f"{k}%" for k in range(40)]}, "", "remove their units"),
        ({}, "--inputs price", "'price' is in --inputs"),
    ],
)
def test_a_fault_in_a_table_is_named(hamflow, change, options, message):
    TABLE.assign(**change).to_csv("table.csv", index=False)
    assert message in hamflow(f"{TRAIN} {options}", status=2).err
    assert not Path("model.npz").exists()


@pytest.mark.slow
def test_sensitivity_of_a_shot_and_of_a_model(hamflow, table):
    line = "study sensitivity --table table.csv --target price --features 8 --layers 1 --nu 0.1"
    report = hamflow(f"{line} --nuggets 0.001,1 --seeds 2 --time 2000 --json --out chaos").json
    assert report["exponents"][0] > 0.08 and report["pairing_error"] < 1e-3
    assert report["rows"][-1]["t"] == 2000 and report["drift"] < 1e-8
    stiff, relaxed = report["model"]["rows"]
    assert relaxed["movement"] < stiff["movement"] / 2 and relaxed["error"] > stiff["error"]
    assert Path("chaos/sensitivity.png").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit had not converged:hamflow.HamflowWarning")
def test_weighted_batches_with_probabilities_agree_with_the_estimator(hamflow):
    x, kinds, weights = (
        TABLE[["size", "age"]],
        np.where(TABLE.price > 50, "dear", "cheap"),
        TABLE.age,
    )
    x.assign(kind=kinds, trust=weights).to_csv("t.csv", index=False)
    options = "--layers 1 --features 8 --loss log --batch-size 16 --epochs 20 --sample-weight trust"
    trained = hamflow(f"train t.csv --target kind {options} --out m.npz --json --plot map.png")
    assert trained.json["inputs"] == ["size", "age"] and "Raise --epochs" in trained.err
    model = hf.estimators.FlowClassifier(1, features=8, loss="log", batch_size=16, epochs=20)
    chances = model.fit(x, kinds, weights).predict_proba(x)
    assert trained.json["stationarity"] == pytest.approx(model.stationarity_)
    found = hamflow("predict m.npz t.csv --probabilities --json --out p.csv").json
    assert found["classes"] == ["cheap", "dear"]
    assert_allclose(found["probabilities"], chances)
    assert_allclose(pd.read_csv("p.csv")[["p(cheap)", "p(dear)"]], chances)
    assert hamflow("info m.npz --json").json["model"]["dim"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--batch-size 8 --nugget 0.1", "Leave out --nugget"),
        ("--batch-size 8 --kernel gaussian --width 1", "--batch-size needs"),
        ("--epochs 3", "Give --batch-size too"),
        ("--sample-weight size", "The column 'size' must be finite and not negative"),
        ("--sample-weight age --inputs age", "in --sample-weight too"),
    ],
)
def test_train_names_what_does_not_go_with_batches_or_weights(hamflow, table, options, message):
    assert message in hamflow(f"{TRAIN} {options}", status=2).err
    assert not Path("model.npz").exists()
