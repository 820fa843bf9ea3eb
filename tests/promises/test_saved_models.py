"""A model that was saved with a release opens, and gives the outputs that it gave then.

Each folder of `released` holds .npz files that the release wrote, and in `outputs.json` the
`inputs` and `outputs` of each. To add a release, add its folder.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

RELEASED = Path(__file__).parent / "released"
RELEASES = sorted(folder for folder in RELEASED.iterdir() if folder.is_dir())
MODELS = sorted(RELEASED.glob("*/*.npz"))


def records_of(release):
    return json.loads((release / "outputs.json").read_text(encoding="utf-8"))


def outputs_of(model, inputs):
    if isinstance(model, hf.estimators.FlowClassifier):
        return model.decision_function(inputs)
    if isinstance(model, hf.estimators.FlowRegressor):
        return model.predict(inputs)
    return model(inputs)


def check_outputs(model, record):
    found = np.asarray(outputs_of(model, np.array(record["inputs"])))
    assert found.shape == np.shape(record["outputs"])
    assert_allclose(found, record["outputs"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_model_has_a_record_and_every_record_a_model(release):
    names = {file.stem for file in release.glob("*.npz")}
    assert names and names == set(records_of(release))


@pytest.mark.parametrize("file", MODELS, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_released_model_gives_its_outputs_and_again_when_saved_anew(file, tmp_path):
    record = records_of(file.parent)[file.stem]
    model = hf.io.load(file)
    check_outputs(model, record)

    hf.io.save(tmp_path / "again.npz", model, keep_rows=True)
    again = hf.io.load(tmp_path / "again.npz")
    assert type(again) is type(model)
    check_outputs(again, record)


@pytest.mark.parametrize("name", ["batches", "regressor"])
def test_an_estimator_that_saved_lbfgs_as_its_default_goes_on_by_mini_batches(name):
    file = RELEASED / "c7b803e" / f"{name}.npz"
    with np.load(file) as arrays:
        assert json.loads(str(arrays["header"]))["model"]["settings"]["optimizer"] == "lbfgs"
    model, x = hf.io.load(file), np.array(records_of(file.parent)[name]["inputs"])
    assert model.optimizer is None
    passes = model.evaluations_
    assert model.partial_fit(x, model.predict(x)).evaluations_ == passes + 1
