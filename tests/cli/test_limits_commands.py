"""`study depth` and `study mean-field`."""

import json
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import hamflow as hf

SAMPLERS = """
import numpy as np

def turning(rng, n):
    print("drawing")
    q = rng.normal(size=(n, 2))
    return q, q[:, ::-1] * [-2, 2]

def flat(rng, n):
    return rng.normal(size=n), rng.normal(size=n)

def undefined(rng, n):
    return np.full((n, 2), np.nan), np.ones((n, 2))

def broken(rng, n):
    return 1 / 0

SIZE = 3
"""


@pytest.fixture
def files(hamflow):
    Path("mine.py").write_text(SAMPLERS)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=40), "age": rng.uniform(20, 80, 40)})
    table.assign(price=100 * np.sin(2 * table["size"]) + table.age).to_csv("table.csv", index=False)


@pytest.mark.slow
def test_the_gap_to_the_limit_falls_like_one_over_the_depth(hamflow):
    report = hamflow("study depth --layers 2,32,64,128,256 --json --out depth").json
    assert all(abs(report[key] + 1) < 0.15 for key in ("rate", "distance_rate", "spread_rate"))
    assert [row["folds"] for row in report["rows"]] == [True] + [False] * 4 and report["settled"]
    assert len(pd.read_csv("depth/rows.csv")) == 5 and Path("depth/depth.png").exists()


def test_a_table_reaches_the_study_with_its_kernel_and_the_figure_with_its_classes(
    hamflow, monkeypatch
):
    def study(H, points, loss, *, nu, callback, on_row):
        assert isinstance(H.kernel, hf.kernels.Gaussian) and (H.kernel.width, nu) == (0.5, 0.1)
        row = dict.fromkeys(["objective", "gap", "distance", "spread", "converged"], 1)
        cloud = {"q": np.array([points, 2 * points]), "class": np.argmax(loss.targets, axis=1)}
        rates = dict.fromkeys(["rate", "distance_rate", "spread_rate"], 0.0)
        rows = [row | {"layers": count, "folds": False} for count in (1, 2)]
        return hf.studies.DepthStudy(rows=rows, limit=row, cloud=cloud, **rates)

    monkeypatch.setattr(hf.studies, "depth", study)
    Path("arms.csv").write_text("x,arm\n0.5,$left\n1.5,$right$\n3,$left\n4.5,$right$\n")
    line = "study depth arms.csv --target arm --kernel gaussian --width 0.5 --plot depth.svg"
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert "rates have not settled" in hamflow(line).out
    assert ">$right$</text>" in Path("depth.svg").read_text()


def test_rows_are_printed_and_saved_before_the_study_ends(hamflow, monkeypatch):
    def cut_short(*, callback, on_row):
        on_row({"layers": 1, "gap": -1.25e-7, "gap_slope": None})
        on_row({"layers": 1024, "gap": 0.5, "gap_slope": -1.0})
        raise KeyboardInterrupt

    monkeypatch.setattr(hf.studies, "depth", cut_short)
    assert hamflow("study depth --out out", status=130).out.splitlines() == [
        "layers gap         gap_slope",
        "1      -1.25e-07   -",
        "1024   0.5         -1",
    ]
    assert pd.read_csv("out/rows.csv").gap.tolist() == [-1.25e-7, 0.5]


@pytest.mark.slow
def test_the_error_in_alpha_falls_like_one_over_root_n_on_a_table(hamflow, files):
    line = (
        "study mean-field table.csv --target price --features 8 --nu 0.5 --sizes 128,2048 --seeds 8"
    )
    report = hamflow(f"{line} --json --out field").json
    assert report["rate"] == pytest.approx(-0.5, abs=0.1)
    assert report["trained_rate"] == pytest.approx(-0.5, abs=0.2)
    assert all(0 < row["error_sem"] < row["error"] / 5 for row in report["rows"])
    assert Path("field/mean-field.png").exists()


@pytest.mark.slow
def test_a_sampler_in_a_file_gives_the_rows_that_it_gives_in_python(hamflow, files):
    line = "study mean-field --sampler mine.py:turning --sizes 16,256 --seeds 2 --seed 3"
    outcome = hamflow(f"{line} --activation sigmoid --momentum-scale 0.5 --out field")
    assert "drawing" in outcome.err and "drawing" not in outcome.out
    assert "trained" not in outcome.out and "momenta times 0.5" in outcome.out
    exec(SAMPLERS, names := {})
    H = hf.KernelHamiltonian(hf.kernels.Activation("sigmoid"))
    study = hf.studies.mean_field(
        H, sampler=names["turning"], sizes=(16, 256), seeds=2, seed=3, momentum_scale=0.5
    )
    saved = json.loads(Path("field/study.json").read_text())
    assert saved["rows"] == study.rows and saved["alpha"]["limit"] == study.alpha["limit"].tolist()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mean-field --sampler mine.py:flat", "positions have the shape (32,)"),
        ("mean-field --sampler mine.py:undefined", "positions hold NaN"),
        ("mean-field --sampler mine.py:broken", "at line 16 of mine.py: ZeroDivisionError"),
        ("mean-field --sampler mine.py:SIZE", "has the type int. Make it a function of (rng, n)"),
        ("mean-field --sampler mine.py", "needs a name"),
        ("mean-field --sampler none.py:turning", "Check the path"),
        ("mean-field --sampler turning", "--sampler turning names no Python file"),
        ("mean-field table.csv --sampler mine.py:turning", "Leave out the table"),
        ("mean-field --sampler mine.py:turning --nu 1", "Leave out --nu"),
        ("depth --kernel gaussian", "--kernel needs a table"),
        ("depth table.csv --target price --width 1", "--width needs --kernel"),
        ("depth table.csv --target price --kernel gaussian", "Give --width"),
    ],
)
def test_bad_input_gets_its_cause_and_writes_nothing(hamflow, files, line, cause):
    assert cause in hamflow(f"study {line} --out out", status=2).err
    assert not Path("out").exists()
