"""The commands with models that a file cannot hold whole. The limit is made small."""

from pathlib import Path

import numpy as np
import pytest

import hamflow as hf

TRAIN = "train table.csv --target y --out model.npz --features 8 --nu 1 --tol 0.01"
X = np.random.default_rng(0).normal(size=(300, 2))


@pytest.fixture(autouse=True)
def table(hamflow, monkeypatch):
    rows = np.c_[X, np.sin(X[:, 0]) + X[:, 1] ** 2]
    np.savetxt("table.csv", rows, delimiter=",", header="a,b,y", comments="")
    monkeypatch.setattr("hamflow._base.atomic.MAX_BYTES", 30_000)


@pytest.mark.slow
def test_a_model_over_the_limit_is_saved_compact_and_predicts(hamflow):
    trained = hamflow(f"{TRAIN} --layers 8 --keep-rows --json")
    assert "saved compact" in trained.err
    assert hamflow("predict model.npz table.csv --json").json["rmse"] == trained.json["rmse"]
    assert "is compact" in hamflow("predict model.npz table.csv --std", status=2).err
    assert hamflow("info model.npz --json").json["model"]["type"] == "CompactFlow"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layers 8 --kernel gaussian --width 1", "cannot be saved, since it needs"),
        ("--layers 2000000000", "Lower --layers"),
        ("--features 2000000000", "Lower --features"),
    ],
)
def test_a_fit_that_cannot_be_kept_is_not_started(hamflow, monkeypatch, options, message):
    monkeypatch.setattr(
        "hamflow._supervised._train.fit", lambda *_, **__: pytest.fail("it was started")
    )
    assert message in hamflow(f"{TRAIN} {options}", status=2).err
    assert not Path("model.npz").exists()


@pytest.mark.slow
def test_a_compact_flow_is_applied_part_of_the_way_and_back(hamflow):
    H = hf.KernelHamiltonian(hf.kernels.Linear())
    hf.io.save("flow.npz", hf.LayerFlow(H, X, layers=1, alpha=[2 * np.eye(2)]), compact=True)
    np.savetxt("z.txt", X[:3])
    back = hamflow("apply flow.npz z.txt --time 0.5 --inverse --json").json["points"]
    np.testing.assert_allclose(back, X[:3] / 2)
