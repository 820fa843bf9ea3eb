import csv
import inspect
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

import hamflow as hf
from hamflow._cli import make_parser
from hamflow.io import Image, Shape

ANGLES = np.arange(8) * np.pi / 4
X = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]
Y = X + 0.15 * np.sin(2 * X[:, ::-1] + 1)


@pytest.fixture
def pair(hamflow):
    hf.io.write("x.csv", Shape(X))
    hf.io.write("y.csv", Shape(Y))


@pytest.fixture
def loops(hamflow):
    """The same points as closed curves."""
    cells = np.c_[np.arange(8), np.roll(np.arange(8), -1)]
    hf.io.write("x.vtk", Shape(X, cells))
    hf.io.write("y.vtk", Shape(Y, cells))


def write_blobs():
    rows, columns = np.indices((20, 24))
    for name, centre in [("a.png", 10), ("b.png", 13)]:
        hf.io.write(name, Image(np.exp(-((rows - 9) ** 2 + (columns - centre) ** 2) / 18)))


def points_in(path):
    return hf.io.read(path)[0].points


def test_register_then_apply_and_back(hamflow, pair):
    outcome = hamflow("register x.csv y.csv --out fit --json")
    (result,) = outcome.json["results"]
    assert (
        result["converged"]
        and not result["folds"]
        and "using --loss landmarks --width" in outcome.err
    )
    assert json.loads(Path("fit/report.json").read_text()) == outcome.json
    assert {"registration.png", "path", "model.npz"} <= set(os.listdir("fit"))
    assert_allclose(points_in("fit/warped.csv"), Y, atol=0.005)
    assert result["loss"] == pytest.approx(np.sum((points_in("fit/warped.csv") - Y) ** 2))

    warped = hamflow("apply fit/model.npz x.csv --json --out there.tps").json["points"]
    assert_allclose(warped, points_in("fit/warped.csv"), atol=1e-8)
    assert_allclose(
        hamflow("apply fit/model.npz there.tps --inverse --json").json["points"], X, atol=1e-7
    )
    assert hamflow("info fit/model.npz --json").json["model"]["distance"] == pytest.approx(
        result["distance"]
    )


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (1, 1e6)])
def test_the_choices_follow_the_units_and_ignore_the_origin(hamflow, pair, scale, shift):
    plain = hamflow("register x.csv y.csv --json").json["results"][0]
    hf.io.write("x.csv", Shape(scale * X + shift))
    hf.io.write("y.csv", Shape(scale * Y + shift))
    moved = hamflow("register x.csv y.csv --json").json["results"][0]
    assert moved["distance"] == pytest.approx(scale * plain["distance"], rel=1e-6)


def test_the_model_remembers_the_alignment(hamflow, pair):
    far = 3 * Y @ np.array([[0, 1], [-1, 0]]) + 50
    hf.io.write("many.csv", [Shape(far, name="far"), Shape(Y, name="near")])
    results = hamflow("register x.csv many.csv --align similarity --out fit --json").json["results"]
    assert results[0]["distance"] == pytest.approx(results[1]["distance"], rel=1e-6)
    assert_allclose(points_in("fit/far/warped.csv"), far, atol=0.02)
    assert_allclose(hamflow("apply fit/far/model.npz x.csv --json").json["points"], far, atol=0.02)


def test_one_bad_specimen_spares_the_rest_and_names_stay_text(hamflow, pair):
    names = ["../../escape", "=1+1", "short", "report.json"]
    shapes = [Shape(Y[:5] if name == "short" else Y, name=name) for name in names]
    hf.io.write("targets/all.tps", shapes)
    Path("targets/broken.csv").write_text("1,2\n3\n")
    outcome = hamflow("register x.csv targets --out deep/fit --json", status=2)
    assert [r["converged"] for r in outcome.json["results"]] == [True, True, False, True, False]
    assert "--loss cloud" in outcome.err
    assert sorted(os.listdir()) == ["deep", "targets", "x.csv", "y.csv"] and os.listdir("deep") == [
        "fit"
    ]
    assert len(list(Path("deep/fit").glob("*/model.npz"))) == 3
    for table in ("distances.csv", "momenta.csv"):
        rows = list(csv.reader(Path("deep/fit", table).read_text().splitlines()))
        assert [row[0] for row in rows[1:]] == [
            "../../escape",
            "'=1+1",
            "short",
            "report.json",
            "broken",
        ]
    assert_allclose(
        np.array(rows[1][1:], float), hf.io.load("deep/fit/escape/model.npz").momenta.ravel()
    )


def test_specimens_are_chosen_by_name_or_index(hamflow):
    hf.io.write("all.csv", [Shape(X, name="a"), Shape(Y, name="0"), Shape(X, name="c")])
    line = "register all.csv all.csv --json --source-specimen 2"
    report = hamflow(f"{line} --target-specimen 0 --target-specimen #0").json
    assert report["settings"]["source"] == "c"
    assert [(r["name"], r["distance"] > 0) for r in report["results"]] == [
        ("0", True),
        ("a", False),
    ]
    assert (
        "names are a, 0, c" in hamflow("register all.csv all.csv --source-specimen z", status=2).err
    )


def test_an_unconverged_fit_says_so_and_is_written(hamflow, pair):
    outcome = hamflow("register x.csv y.csv --max-evaluations 3 --out fit --json")
    assert (
        not outcome.json["results"][0]["converged"]
        and outcome.json["results"][0]["evaluations"] == 3
    )
    assert "--max-evaluations" in outcome.err and hf.io.load("fit/model.npz").energy > 0


def test_turned_and_mirrored_landmarks_get_a_warning(planned, pair):
    hf.io.write("y.csv", [Shape(Y, name="a"), Shape(-Y, name="b"), Shape(Y * [1, -1], name="c")])
    said = planned("register x.csv y.csv").err
    assert "b is turned" in said and "c looks like a mirror" in said
    assert "a is turned" not in said and said.count("mirror") == 1


@pytest.mark.parametrize(
    ("shift", "options", "message"),
    [
        (50, "--width 1", "far from the source, and the way there distorts it. Give --align rigid"),
        (0, "--nugget 1", "a nugget moves"),
        (0, "--width 0.1 --control-spacing 9", "Check --control-points or --control-spacing"),
    ],
)
def test_plans_that_would_mislead_get_a_warning(planned, pair, shift, options, message):
    assert message not in planned("register x.csv y.csv").err
    hf.io.write("y.csv", Shape(Y + shift))
    assert message in planned(f"register x.csv y.csv {options}").err


def test_a_poor_match_gets_a_warning(hamflow, pair):
    assert "warning" not in hamflow("register x.csv y.csv").err
    hf.io.write("y.csv", Shape(Y + 1))
    said = hamflow("register x.csv y.csv --max-evaluations 2 --width 1 --nu 1000").err
    assert "The match is poor. Look at --plot, and try a lower --nu" in said


def test_an_interrupt_still_gives_the_tables(planned, pair):
    report = planned("register x.csv y.csv x.csv --out fit --json").json
    assert [(r["status"], r["distance"]) for r in report["results"]] == [("interrupted", None)] * 2
    assert json.loads(Path("fit/report.json").read_text()) == report


def test_coarse_stages_are_chosen_only_with_the_loss_width(planned, loops):
    def stages(options):
        return planned(f"register x.vtk y.vtk --json {options}").json["settings"]["coarse_stages"]

    settings = planned("register x.vtk y.vtk --json").json["settings"]
    assert settings["coarse_stages"] == [2 * settings["loss_width"]]
    assert stages("--loss-width 1") == stages("--coarse-stages none") == []
    assert stages("--max-evaluations 39") == []
    assert stages("--loss-width 1 --coarse-stages 4,2") == [4, 2]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--loss-width 1 --control-points x.vtk",
        "--coarse-stages none --kernel cauchy --nugget 0.1 --steps 3 --solver heun --tol 1e-5",
        "--loss landmarks --align similarity --max-evaluations 7 --restarts 2 --seed 5 --float32",
    ],
)
def test_the_printed_options_make_the_same_plan(planned, loops, options):
    first = planned(f"register x.vtk y.vtk --json {options}")
    again = planned(f"register x.vtk y.vtk --json {first.options}")
    assert (again.json, again.options) == (first.json, first.options)
    flags = {word for word in options.split() if word.startswith("--")}
    assert flags <= set(first.options.split())


def test_each_option_of_the_command_is_an_argument_of_the_library():
    options = vars(make_parser().parse_args(["register", "a", "b"]))
    arguments = inspect.signature(hf.register).parameters
    assert options.keys() - arguments.keys() == {
        "command",
        "device",
        "json",
        "out",
        "plot",
        "resume",
        *["surface", "triangles"],  # which are `hf.surface`
        *["landmarks", "correspondences"],  # which are `hf.carry_landmarks`
        "scheduler",
    }
    assert arguments.keys() - options.keys() == {"callback", "executor", "skip_failures"}
    for name in options.keys() & arguments.keys() - {"source", "target"}:
        assert arguments[name].default == options[name], name


@pytest.mark.parametrize("allocate", [np.zeros, lambda shape: jax.numpy.zeros(shape).sum().item()])
def test_a_lack_of_memory_is_named(hamflow, monkeypatch, allocate):
    monkeypatch.setattr("hamflow._cli.commands.versions.run", lambda _: allocate((10**8, 10**8)))
    assert "Memory ran out" in hamflow("versions", status=1).err


def test_no_output_replaces_an_input_and_older_results_are_pointed_out(hamflow, pair):
    hamflow("register x.csv y.csv y.csv --out fit")
    before = Path("x.csv").read_text(), Path("fit/y/warped.csv").read_text()
    for line in [
        "apply fit/y/model.npz x.csv --out .",
        "register fit/y/warped.csv y.csv --out fit/y",
    ]:
        assert "also an input" in hamflow(line, status=2).err
    assert before == (Path("x.csv").read_text(), Path("fit/y/warped.csv").read_text())
    shutil.rmtree("fit/.hamflow")  # as in a folder from before there were records
    assert "from another run" in hamflow("register x.csv y.csv x.csv --out fit").err


def test_landmarks_that_the_source_lacks_keep_their_numbers(hamflow, pair):
    hf.io.write("x.csv", Shape(np.r_[X[:2], [[np.nan, np.nan]], X[2:]]))
    hf.io.write("y.csv", Shape(np.r_[Y[:2], [[9, 9]], Y[2:]]))
    assert hamflow("register x.csv y.csv --out fit --json").json["results"][0]["residual"] < 0.01
    for name in ("warped", "momenta", "control_points"):
        assert np.flatnonzero(np.isnan(points_in(f"fit/{name}.csv")[:, 0])).tolist() == [2]


def test_a_fold_is_reported(hamflow, pair):
    hf.io.write("y.csv", Shape(X[[1, 0, *range(2, 8)]]))
    outcome = hamflow("register x.csv y.csv --steps 1 --solver euler --json")
    assert outcome.json["results"][0]["folds"] and "The map folds" in outcome.err


@pytest.mark.parametrize("loss", ["current", "cloud"])
@pytest.mark.slow
def test_targets_of_different_sizes_share_one_compilation(hamflow, loss, caplog):
    for count in (20, 24, 30):
        angles, index = 2 * np.pi * np.arange(count) / count, np.arange(count)
        points = np.c_[count / 20 * np.cos(angles), np.sin(angles)]
        hf.io.write(f"{count}.vtk", Shape(points, np.c_[index, np.roll(index, -1)]))
    with jax.log_compiles():
        report = hamflow(f"register 20.vtk 24.vtk 30.vtk --loss {loss} --steps 4 --json").json
    # One loss serves all the targets, and one compares the source with itself to choose ν.
    assert 1 <= caplog.text.count("Compiling jit(_with_gradient)") <= 2
    assert caplog.text.count("Compiling jit(_step_back)") <= 1
    (source,), (target,), width = (
        hf.io.read("20.vtk"),
        hf.io.read("24.vtk"),
        report["settings"]["loss_width"],
    )
    unpadded = (
        hf.losses.PointCloud(target, width=width)
        if loss == "cloud"
        else hf.losses.Current(source, target, width=width)
    )
    assert report["results"][0]["initial_objective"] == pytest.approx(
        float(unpadded(source.points))
    )
    assert all(r["loss"] < r["initial_objective"] / 10 for r in report["results"])


@pytest.mark.slow
def test_images(hamflow):
    write_blobs()
    (result,) = hamflow("register a.png b.png --out fit --json").json["results"]
    (warped,), (target,) = hf.io.read("fit/warped.png"), hf.io.read("b.png")
    assert not result["folds"] and np.abs(warped.values - target.values).max() < 0.05
    hamflow("apply fit/model.npz b.png --inverse --out back.png")
    assert np.abs(hf.io.read("back.png")[0].values - hf.io.read("a.png")[0].values).max() < 0.05


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (Shape(Y[:5]), "", "--loss cloud"),
        (Shape(np.c_[Y, Y[:, 0]]), "", "--dim"),
        (Shape(Y), "--loss varifold", "--loss landmarks or --loss cloud"),
        (Shape(Y), "--loss image", "not an image"),
        (Shape(Y), "--loss-width 1", "Leave out --loss-width"),
        (Shape(Y), "--coarse-stages 1", "Leave out --coarse-stages"),
        (Shape(Y), "--coarse-stages 1,0", "greater than zero"),
        (Shape(Y), "--loss cloud --coarse-stages 2,1 --max-evaluations 40", "--max-evaluations"),
        (Shape(Y), "--target-specimen z", "--target-specimen z: no specimen"),
        (Shape(Y), "--float32 --width 1e-4", "Leave out --float32"),
        (Shape(Y), "--nu -1", "--nu"),
        (Shape(Y), "--solver leapfrog", "--steps"),
        (Shape(Y), "--out x.csv", "not a folder"),
        (Shape(Y * np.nan), "", "only missing"),
    ],
)
def test_bad_input_names_the_option_that_helps(hamflow, pair, target, options, message):
    hf.io.write("y.tps", target)
    assert message in hamflow(f"register x.csv y.tps {options}", status=2).err


def test_apply_refuses_a_damaged_model(hamflow, pair):
    Path("model.npz").write_bytes(b"PK")
    assert (
        "model.npz: this is not a hamflow model" in hamflow("apply model.npz x.csv", status=2).err
    )


@pytest.mark.slow
def test_the_skulls_match_with_no_options(hamflow, data):
    files = data / "mesh/skull_template.vtk", data / "mesh/skull_neandertalis.vtk"
    outcome = hamflow("register --json --out fit", *files)
    (result,) = outcome.json["results"]
    assert result["converged"] and not result["folds"] and "warning" not in outcome.err
    source, target, warped = map(points_in, [*files, "fit/warped.vtk"])
    before, after = (KDTree(target).query(x)[0].mean() for x in (source, warped))
    assert after < before / 3


@pytest.mark.slow
def test_the_hippocampi_reach_the_known_objective(hamflow, data):
    line = "register --width 5 --loss varifold --loss-width 3 --nu 1 --max-evaluations 60 --json"
    (result,) = hamflow(line, data / "mesh/hippo1.vtk", data / "mesh/hippo2.vtk").json["results"]
    assert result["initial_objective"] == pytest.approx(12629.8, abs=0.05)
    assert result["objective"] <= 48 and result["evaluations"] <= 60 and not result["folds"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["csv/apes.csv", "tps/dolphin-crania-unscaled.TPS", "tps/sceloporine_maxilla_missing.TPS"],
)
def test_real_collections_match_with_no_options(hamflow, data, name):
    shapes = hf.io.read(data / name)
    awkward = [
        np.isnan(s.points).any() or len(np.unique(s.points, axis=0)) < len(s.points) for s in shapes
    ]
    chosen = sorted(range(1, len(shapes)), key=lambda i: not awkward[i])[:3]
    options = " ".join(f"--target-specimen #{i}" for i in chosen)
    for result in hamflow(f"register --json {options}", data / name, data / name).json["results"]:
        assert result["converged"] and not result["folds"]
        assert result["loss"] < 0.02 * result["initial_objective"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["skulls", "apes", "image"])
def test_the_library_and_the_printed_options_repeat_the_command(hamflow, request, case):
    if case == "image":
        write_blobs()
        files = "a.png", "b.png"
    elif case == "apes":
        files = [request.getfixturevalue("data") / "csv/apes.csv"] * 2
    else:
        folder = request.getfixturevalue("data") / "mesh"
        files = folder / "skull_template.vtk", folder / "skull_neandertalis.vtk"
    outcome = hamflow("register --json --out fit", *files)
    assert hamflow(f"register --json --out again {outcome.options}", *files).json == outcome.json

    found = hf.register(*files)
    results = found if case == "apes" else [found]
    for result, row in zip(results, outcome.json["results"], strict=True):
        assert result.settings == outcome.json["settings"]
        for key in row.keys() - {"name", "error"}:  # the command's code is optimised less
            expected = row[key]
            if isinstance(expected, float):
                expected = pytest.approx(expected, rel=1e-6)
            assert getattr(result, key) == expected, key
    if case == "image":
        assert_allclose(found.warped.values, hf.io.read("fit/warped.png")[0].values, atol=1 / 255)
    if case == "skulls":
        assert_allclose(found.warped.points, points_in("fit/warped.vtk"), atol=1e-5)
        assert (found.distance, found.residual) == pytest.approx((102.687, 1.48073), rel=1e-2)
