"""The scripts of the paper's experiments, in their quick modes."""

import gzip
import importlib
import json
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


@pytest.fixture
def digits(tmp_path):
    """IDX files of ten noisy patterns of 6×6 pixels, two of them gzipped."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(200, size=(10, 6, 6))
    for part, count, suffix in [("train", 40, ".gz"), ("t10k", 20, "")]:
        labels = np.arange(count) % 10
        for name, array in [
            ("images-idx3", patterns[labels] + rng.integers(50, size=(count, 6, 6))),
            ("labels-idx1", labels),
        ]:
            data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            data += array.astype("u1").tobytes()
            (tmp_path / f"{part}-{name}-ubyte{suffix}").write_bytes(
                gzip.compress(data) if suffix else data
            )
    return tmp_path


@pytest.mark.slow
def test_an_interrupted_experiment_goes_on_where_it_stopped(script, digits, monkeypatch):
    paper, runs = script("paper"), []
    arguments = [
        "mnist",
        "--mnist",
        str(digits),
        "--quick",
        "--sizes",
        "40",
        "--out",
        str(digits / "out"),
    ]
    original = paper.run

    def run(experiment, activation, layers, data):
        runs.append(layers)
        if len(runs) == 2:
            raise KeyboardInterrupt
        return original(experiment, activation, layers, data)

    monkeypatch.setattr(paper, "run", run)
    with pytest.raises(KeyboardInterrupt):
        paper.main(arguments)
    paper.main(arguments)
    assert runs == [0, 2, 2]
    plain, deep = (json.loads(file.read_text()) for file in sorted(digits.glob("out/mnist/*.json")))
    assert deep["objective"] < plain["objective"] and deep["test_error"] == 0
    assert len(list(digits.glob("out/mnist-*.png"))) == 3


def test_a_cut_file_is_refused_by_name(script, digits):
    file = digits / "t10k-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(SystemExit, match="t10k-images-idx3-ubyte is damaged"):
        script("_datasets").images("mnist", digits)
