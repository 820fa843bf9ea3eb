"""`hamflow atlas`, as a user runs it."""

import csv
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf
from hamflow._cli.commands import atlas_statistics
from hamflow._registration.registrar import Registrar

ANGLES = np.arange(8) * np.pi / 4
OVAL = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]


def rows(file):
    with open(file, newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def ovals(hamflow):
    """Eight in a long table, of which the group b is the wider, each in a pose of its own."""
    rng, lines, shapes = np.random.default_rng(0), ["specimen,group,landmark,x,y"], {}
    for k, name in enumerate(["template", "report.json", *"cdefgh"]):
        points = OVAL * [1, 1 + 0.3 * (k % 2)] + 0.03 * rng.normal(size=OVAL.shape)
        shapes[name] = points @ [[np.cos(k), np.sin(k)], [-np.sin(k), np.cos(k)]] + 10 * k
        lines += [f"{name},{'ab'[k % 2]},{i},{x},{y}" for i, (x, y) in enumerate(shapes[name])]
    Path("ovals.csv").write_text("\n".join(lines))
    Path("ages.csv").write_text(
        "id,age,clinic\n" + "".join(f"{n},{k * k},{'xy'[k > 0]}\n" for k, n in enumerate(shapes))
    )
    return shapes


@pytest.fixture
def no_pictures(monkeypatch):
    for name in ("_draw", "_write_mode"):
        monkeypatch.setattr(atlas_statistics, name, lambda *_: None)


@pytest.mark.slow
def test_a_table_becomes_a_study(hamflow, ovals):
    line = "atlas ovals.csv --table ages.csv --test group --test age --test size --out o --json"
    report = hamflow(f"{line} --plot page.svg").json
    assert report["converged"] and np.shape(report["template"]) == (8, 2)
    tests = {test["column"]: test for test in report["tests"]}
    assert tests["group"]["r2"] > 0.9 and tests["age"]["p"] > 0.2
    assert tests["group"]["p"] == pytest.approx(1 / 35, abs=0.005)  # the splits of 8 into 4 and 4
    scores = rows("o/scores.csv")
    assert [row["subject"] for row in scores] == list(ovals)
    assert [float(row["PC1"]) for row in scores] == [first for first, *_ in report["scores"]]
    assert [row["group"] for row in scores] == list("abababab")
    (template,) = hf.io.read("o/template.csv")
    assert template.points.tolist() == report["template"]
    models = sorted(Path("o").glob("*/model.npz"))
    assert len(models) == 8  # though two subjects have the names of other files
    np.testing.assert_allclose(hf.io.load("o/h/model.npz")(template), ovals["h"], atol=0.01)
    for name in ("page.svg", "o/overview.pdf", "o/modes/mode_1/path.vtk.series", "o/tests.csv"):
        assert Path(name).stat().st_size


def test_new_subjects_go_onto_a_saved_atlas(hamflow, ovals, no_pictures):
    first = hamflow("atlas ovals.csv --out o --json").json
    hf.io.write("new.csv", hf.io.Shape(ovals["d"] + 5))
    new = hamflow("atlas new.csv --onto o --out n --json").json
    assert new["template"] == first["template"] and new["explained"] == first["explained"]
    np.testing.assert_allclose(new["scores"], first["scores"][3:4], atol=2e-3)
    assert Path("n/new/model.npz").exists() and not Path("n/atlas.npz").exists()
    assert "Leave out --nu" in hamflow("atlas new.csv --onto o --nu 1", status=2).err
    assert "another place" in hamflow("atlas new.csv --onto o --out o", status=2).err


def test_an_interrupted_run_keeps_the_last_and_resumes_to_the_same_files(
    hamflow, ovals, no_pictures, contents, monkeypatch
):
    def fit(self, target, *rest, **options):
        fitted.append(target.label)
        if len(fitted) == stop_at:
            raise KeyboardInterrupt
        return real(self, target, *rest, **options)

    fitted, stop_at, real = [], None, Registrar.fit
    monkeypatch.setattr(Registrar, "fit", fit)
    hamflow("atlas ovals.csv --out o")
    whole, total = contents("o"), len(fitted)
    fitted, stop_at = [], 13
    assert "Add --resume" in hamflow("atlas ovals.csv --out o", status=130).err
    assert contents("o") == whole
    assert "--nu" in hamflow("atlas ovals.csv --out o --resume --nu 1", status=2).err
    fitted, stop_at = [], None
    assert "resuming after 1 round" in hamflow("atlas ovals.csv --out o --resume").err
    assert len(fitted) <= total - 11
    again = contents("o")
    assert all(again[name] == whole[name] for name in whole if not name.endswith(".npz"))


def test_a_spoilt_checkpoint_gives_way_to_the_one_before(hamflow, ovals, no_pictures, monkeypatch):
    monkeypatch.setattr("hamflow._cli.runs.resume.Checkpoints.is_due", True)
    whole = hamflow("atlas ovals.csv --out o --json").json
    states = sorted(Path("o/.hamflow").rglob("state-*.npz"), key=lambda f: f.stat().st_mtime_ns)
    states[1].write_bytes(b"cut short")
    outcome = hamflow("atlas ovals.csv --out o --resume --json")
    assert "resuming after" in outcome.err and outcome.json == whole
    for state in states:
        state.write_bytes(b"cut short")
    outcome = hamflow("atlas ovals.csv --out o --resume --json")
    assert "is damaged" in outcome.err and outcome.json == whole


def test_an_unreadable_subject_is_left_out_by_name(hamflow, ovals):
    for name, points in list(ovals.items())[2:]:
        hf.io.write(f"in/{name}.csv", hf.io.Shape(points))
    Path("in/d.csv").write_text("x,y\n1,2\n3")
    outcome = hamflow("atlas in --json", status=2)
    assert "d is left out" in outcome.err and outcome.json["converged"]
    assert [row["status"] == "failed" for row in outcome.json["results"]] == [0, 1, 0, 0, 0, 0]
    assert [row is None for row in outcome.json["scores"]] == [0, 1, 0, 0, 0, 0]


def test_a_subject_that_lacks_an_object_is_named(hamflow, ovals, no_pictures):
    for name, points in list(ovals.items())[2:6]:
        hf.io.write(f"in/{name}/top.csv", hf.io.Shape(points[:5]))
        hf.io.write(f"in/{name}/low.vtk", hf.io.Shape(np.c_[points[5:], np.zeros(3)]))
    Path("in/e/low.vtk").unlink()
    assert "give --objects" in hamflow("atlas in", status=2).err
    outcome = hamflow("atlas in --objects --dim 2 --weights low=2 --out o --json", status=2)
    assert "e is left out: The subject e lacks the object low" in outcome.err
    assert outcome.json["settings"]["weights"]["low"] == 2 and "low=2.0" in outcome.options
    assert sorted(file.name for file in Path("o/template").iterdir()) == ["low.vtk", "top.csv"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("one.csv", "at least two subjects, but there is only one"),
        ("ovals.csv --test sex", "there is no column 'sex'"),
        ("ovals.csv --table ages.csv --test sex", "ages.csv"),
        ("ovals.csv --table short.csv --test age", "'h'"),
        ("ovals.csv --table ages.csv --test clinic", "a group of one subject"),
        ("ovals.csv --table ages.csv", "Name a column to test"),
        ("ovals.csv --resume", "Give that as --out"),
        ("ovals.csv --onto ovals.csv", "not a hamflow atlas"),
        ("ovals.csv --objects", "is no folder"),
        ("ovals.csv --weights 3", "NAME=VALUE"),
    ],
)
def test_bad_input_is_named_before_any_fit(hamflow, ovals, monkeypatch, line, message):
    monkeypatch.setattr(Registrar, "fit", None)
    hf.io.write("one.csv", hf.io.Shape(OVAL))
    Path("short.csv").write_text("".join(Path("ages.csv").read_text().splitlines(True)[:-1]))
    assert message in hamflow(f"atlas {line}", status=2).err


@pytest.mark.slow
def test_the_brain_structures_give_an_atlas_of_two_objects(hamflow, data, no_pictures):
    report = hamflow("atlas --objects --rounds 1 --out o --json", data / "brain_structures").json
    assert len(report["results"]) == 4 and not any(row["folds"] for row in report["results"])
    assert all(row["objective"] < 0.6 * row["initial_objective"] for row in report["results"])
    for name in ("amygdala", "hippocampus"):
        (template,), (warped,) = (
            hf.io.read(f"o/{at}/{name}.vtk") for at in ("template", "s2/warped")
        )
        (subject,) = hf.io.read(data / f"brain_structures/s2/{name}.vtk")
        assert np.array_equal(template.cells, warped.cells)
        assert np.abs(warped.points.mean(axis=0) - subject.points.mean(axis=0)).max() < 2


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["landmarks", "cloud"])
def test_resuming_with_more_rounds_gives_an_unbroken_run(hamflow, no_pictures, contents, loss):
    """Only the fits of clouds are cut short while the template moves."""
    for k in range(3):
        hf.io.write(f"in/{k}.csv", hf.io.Shape(OVAL + 0.3 * np.sin(2 * OVAL[:, ::-1] + k)))
    line = f"atlas in --loss {loss} --steps 2 --solver euler --tol 1e-9 --max-evaluations 40 --json"
    whole = hamflow(f"{line} --rounds 3 --out whole").json
    first = hamflow(f"{line} --rounds 1 --out o").json
    assert first["status"] == "max_rounds" and first["template"] != whole["template"]
    assert hamflow(f"{line} --rounds 1 --out o --resume").json == first
    assert hamflow(f"{line} --rounds 3 --out o --resume").json == whole
    assert contents("o")["momenta.csv"] == contents("whole")["momenta.csv"]
    assert "Give --rounds 3" in hamflow(f"{line} --rounds 1 --out o --resume", status=2).err
