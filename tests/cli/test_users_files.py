"""No file of the user's is destroyed, and no result is read as a subject, however folders nest."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

import hamflow as hf
from hamflow._cli import main
from hamflow._cli.commands import atlas_statistics, register_files
from hamflow._registration.registrar import Registrar

ANGLES = np.arange(8) * np.pi / 4
OVAL = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]
QUICK = "--steps 2 --solver euler --tol 0.01 --json"


def bent(k):
    return OVAL + 0.05 * np.sin(2 * OVAL[:, ::-1] + k)


def write_subjects(folder, names, *, objects=False):
    """Write a file or a folder for each subject, and return all the files."""
    files = []
    for k, name in enumerate(names):
        parts = {f"{name}/top": bent(k)[:4], f"{name}/low": bent(k)[4:]}
        for stem, points in (parts if objects else {name: bent(k)}).items():
            files.append(Path(folder, f"{stem}.csv"))
            hf.io.write(files[-1], hf.io.Shape(points))
    return files


def names_in(report):
    return [row["name"] for row in report["results"]]


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Drawing would take most of the time."""
    monkeypatch.setattr(atlas_statistics, "_draw", lambda *_: None)
    monkeypatch.setattr(register_files.Files, "_draw", lambda _, file, __: store(file, "drawn"))


def store(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


@pytest.fixture
def no_fit(monkeypatch):
    """Any attempt to fit is reported as a fault in hamflow, which fails the test."""
    for name in ("fit", "evaluate"):
        monkeypatch.setattr(Registrar, name, None)


SUBJECTS = ["a", "b", "c", "template", "warped", "scores", "modes", "path", "atlas"]
PLACES = ["", "in", "in/a", "in/atlas", "in/new/deep", "in/template", "out", "out/a", "link"]
RESULTS = [
    *["scores.csv", "report.json", "template.csv", "atlas.npz", "model.npz", "warped.csv", "modes"],
    *["a/model.npz", "b/vertices.csv", "b/warped/top.csv", "template/top.csv", "path/path_000.vtk"],
]
RUNS = st.tuples(
    st.sampled_from(["atlas", "register", "register one"]),
    st.sampled_from(PLACES),
    st.lists(st.sampled_from(RESULTS), max_size=3, unique=True),
)


@pytest.mark.slow
@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    objects=st.booleans(),
    home=st.sampled_from(["in", "out/template", "out/a/warped", "out/modes"]),
    names=st.lists(st.sampled_from(SUBJECTS), min_size=3, max_size=3, unique=True),
    runs=st.lists(RUNS, min_size=1, max_size=3),
)
@example(True, "in", ["a", "b", "template"], [("atlas", "in", [])])
@example(True, "in", list("abc"), [("atlas", "in/atlas", ["report.json"])] * 2)
@example(True, "in", list("abc"), [("atlas", "in", []), ("register", "link", [])] * 2)
@example(False, "in", list("abc"), [("atlas", "in", []), ("register", "in", [])] * 2)
@example(False, "in", list("abc"), [("atlas", "out", ["scores.csv", "modes"])] * 3)
def test_however_folders_nest_no_file_is_lost_and_no_result_is_a_subject(
    hamflow, capsys, monkeypatch, objects, home, names, runs
):
    """Before each run, the user puts files in its folder under the names of results."""

    def fit(*arguments, **options):
        fitted.append(True)
        return real_fit(*arguments, **options)

    fitted, real_fit = [], Registrar.fit
    with tempfile.TemporaryDirectory() as top, monkeypatch.context() as patch:
        patch.chdir(top)
        patch.setattr(Registrar, "fit", fit)
        inputs = {file: file.read_bytes() for file in write_subjects(home, names, objects=objects)}
        Path("link").symlink_to(home)
        source = Path(home, names[0] if objects else f"{names[0]}.csv")
        last = Path(home, names[-1] if objects else f"{names[-1]}.csv")
        strangers, moved = {}, set()
        for number, (command, out, planted) in enumerate(runs):
            for name in planted:
                file = Path(out, name)
                if can_plant(file, Path(home), objects):
                    store(file, text := f"The user's {name}, from before run {number}")
                    strangers[file.resolve()] = text.encode()
            line, expected = {
                "atlas": (f"atlas {home} --rounds 1", names),
                "register": (f"register {source} {home}", names),
                "register one": (f"register {source} {last}", names[-1:]),
            }[command]
            # To a run with one target, the middle subject is a stranger too.
            middle = [Path(home, names[1] + end) for end in (".csv", "/top.csv", "/low.csv")]
            unread = middle if command == "register one" else []
            fitted.clear()
            status = main(f"{line} {QUICK} {'--objects' * objects} --out {out or '.'}".split())
            printed, said = capsys.readouterr()

            kept = {f.read_bytes() for f in Path().glob("**/hamflow-kept/**/*") if f.is_file()}
            for file, content in [*inputs.items(), *strangers.items()]:
                if not holds(file, content):
                    assert file in strangers or file in unread, f"the input {file} has changed"
                    assert "are kept as" in said, f"{file} has changed in silence"
                    strangers.pop(file, None)
                    moved.add(content)
            assert moved <= kept
            if status == 0:
                assert sorted(names_in(json.loads(printed))) == sorted(expected)
            else:
                assert status == 2 and not fitted, said
                assert "is also an input" in said or "folder" in said.splitlines()[-1], said
            if not all(holds(file, content) for file, content in inputs.items()):
                break  # a subject that this run did not read has been moved away, with a note


def holds(file, content):
    return file.is_file() and file.read_bytes() == content


def can_plant(file, home, objects):
    """Whether a file can be written, and is neither one of the subjects nor a part of one."""
    if file.is_dir() or any(parent.is_file() for parent in file.parents):
        return False
    if not file.resolve().is_relative_to(home.resolve()):
        return True
    depth = len(file.resolve().relative_to(home.resolve()).parts)
    if not objects:
        return depth > 1 or file.suffix != ".csv"
    return file.suffix not in (".csv", ".vtk") and file.parent.is_dir()


@pytest.mark.parametrize(
    ("line", "clash"),
    [
        ("atlas O --objects --out O", "O/template/low.csv"),
        ("atlas O --objects --out link", "link/template/low.csv"),
        ("atlas lm --template B/template.csv --out B", "B/template.csv"),
        ("atlas lm --template hard.csv --out B", "B/template.csv"),
        ("atlas lm --template soft.csv --out B", "B/template.csv"),
        ("atlas lm --control-points B/control_points.csv --out B", "B/control_points.csv"),
        ("atlas lm --table B/scores.csv --test age --out B", "B/scores.csv"),
        ("atlas lm --template B/a/warped.csv --out B", "B/a/warped.csv"),
        ("atlas B/modes/mode_1 --out B", "B/modes/mode_1/path_000.vtk"),
        ("register B/path/path_000.vtk lm/a.csv --out B", "B/path/path_000.vtk"),
        ("register lm/a.csv B/a lm/b.csv lm/a.csv --out B", "B/a/warped.csv"),
        ("regress B/fitted --times 0,1,2 --out B", "B/fitted/a.csv"),
        ("regress lm --table B/residuals.csv --time age --out B", "B/residuals.csv"),
        (
            "shoot B/path/path_000.vtk lm/a.csv --dim 2 --width 1 --out B",
            "B/points_path/path_000.vtk",
        ),
        (
            "shoot lm/a.csv lm/b.csv --carry end_carried.csv --width 1 --out end.csv",
            "end_carried.csv",
        ),
        ("study depth B/rows.csv --out B", "B/rows.csv"),
    ],
)
def test_a_result_that_would_replace_an_input_is_refused_at_once(
    hamflow, no_fit, contents, line, clash
):
    write_subjects("O", ["a", "b", "template"], objects=True)
    write_subjects("B", ["template", "control_points", "a/warped", "../end_carried"])
    for folder in ("lm", "B/fitted"):
        write_subjects(folder, "abc")
    for folder in ("B/modes/mode_1", "B/path"):
        hf.io.write_series(folder, hf.io.Shape(OVAL), [bent(k) for k in range(3)], [0, 1, 2])
    for name in ("scores", "residuals", "rows"):
        store(f"B/{name}.csv", "id,age\na,1\nb,2\nc,4\n")
    Path("link").symlink_to("O")
    Path("soft.csv").symlink_to("B/template.csv")
    Path("B/points_path").symlink_to("path")
    os.link("B/template.csv", "hard.csv")
    before = contents(".")
    said = hamflow(f"{line} --dim 2" if "vtk" in clash else line, status=2).err
    assert f"{clash} is also an input" in said and contents(".") == before


def test_a_folder_with_the_name_of_a_result_is_refused_at_once(hamflow, no_fit):
    write_subjects("lm", "abc")
    store("B/scores.csv/mine.txt", "mine")
    assert "B/scores.csv is a folder" in hamflow("atlas lm --out B", status=2).err


@pytest.mark.slow
def test_what_the_user_wrote_or_edited_is_kept_for_good(hamflow, contents):
    write_subjects("lm", "abc")
    store("B/scores.csv", "mine")
    store("elsewhere.csv", "linked")
    Path("B/momenta.csv").symlink_to("../elsewhere.csv")
    assert "kept as B/hamflow-kept/1/" in hamflow(f"atlas lm {QUICK} --out B").err
    store("B/a/warped.csv", "edited")
    assert "kept as B/hamflow-kept/2/a/warped.csv" in hamflow(f"atlas lm {QUICK} --out B").err
    assert "kept" not in hamflow(f"atlas lm {QUICK} --out B").err
    assert contents("B/hamflow-kept") == {
        "1/scores.csv": b"mine",
        "1/momenta.csv": b"linked",
        "2/a/warped.csv": b"edited",
    }
    assert Path("elsewhere.csv").read_text() == "linked"
    report = Path("B/report.json").read_bytes()
    hamflow(f"register lm/a.csv lm/b.csv {QUICK} --out B")
    assert contents("B/hamflow-kept")["3/report.json"] == report


@pytest.mark.slow
def test_results_among_the_subjects_are_no_subjects(hamflow):
    names = [f"s{k}" for k in range(9)]
    write_subjects("A", names)
    hamflow(f"atlas A {QUICK} --out A --plot A/page.png")
    assert names_in(hamflow(f"atlas A {QUICK} --plot A/page.jpg").json) == names
    quick = {"steps": 2, "solver": "euler", "tol": 0.01}
    assert list(hf.atlas("A", **quick).names) == names
    assert len(hf.register("A/s0.csv", "A", **quick)) == 9
    assert len(hf.io.read("A/modes/mode_1")) > 2  # a folder of nothing but results is read

    Path("A/scores.csv").write_text(Path("A/scores.csv").read_text() + "\n")
    with pytest.warns(hf.HamflowWarning, match="left out: scores.csv"):
        assert [shape.name for shape in hf.io.read("A")] == names


@pytest.mark.slow
def test_an_output_folder_among_the_subjects_folders_is_no_subject(hamflow):
    write_subjects("O", "abc", objects=True)
    for out in ("O/atlas", "O/atlas", "O", "O/a", "O/runs/1"):
        report = hamflow(f"atlas O --objects {QUICK} --out {out}").json
        assert names_in(report) == list("abc") and list(report["settings"]["loss"]) == [
            "low",
            "top",
        ]
        store("O/atlas/notes.txt", "mine")
    said = hamflow("atlas O", status=2).err
    assert "are the results of a run" in said and "give --objects" in said
    assert len(hamflow(f"register O/a O/b --objects {QUICK}").json["results"]) == 1


@pytest.mark.slow
def test_strays_in_a_subjects_folder_are_no_objects(hamflow):
    write_subjects("O", "abc", objects=True)
    store("O/a/README.txt", "About this subject")
    store("O/b/notes.txt", "It was scanned twice.")
    Image.new("L", (8, 8)).save("O/a/photo.jpg")
    outcome = hamflow(f"atlas O --objects {QUICK}")
    assert list(outcome.json["settings"]["loss"]) == ["low", "top"]
    assert "photo.jpg has no match" in outcome.err and "notes.txt has no match" in outcome.err
    said = hamflow("register O/a O/c --objects", status=2).err
    assert "the photograph photo.jpg is read as one of the subject's objects" in said


@pytest.mark.slow
def test_only_a_name_that_the_user_gave_is_replaced(hamflow, contents):
    write_subjects("lm", "abc")
    for name in ("end.csv", "end_carried.csv", "view_a.png"):
        store(name, name)
    for _ in range(2):
        hamflow("shoot lm/a.csv lm/b.csv --carry lm/c.csv --width 1 --steps 2 --out end.csv")
        hamflow(f"register lm/a.csv lm {QUICK} --plot view.png")
    assert len(hf.io.read("end.csv")[0].points) == 8
    assert contents("hamflow-kept") == {
        "1/end_carried.csv": b"end_carried.csv",
        "2/view_a.png": b"view_a.png",
    }


@pytest.mark.slow
def test_work_in_a_run_that_was_set_aside_outlives_it(hamflow, specimens, fits, contents):
    def interrupt():
        raise KeyboardInterrupt

    line = f"register x.csv many.csv {QUICK} --out fit"
    hamflow(line)
    fits.before["c"] = interrupt
    hamflow(f"{line} --nu 0.1", status=130)
    store("fit/.hamflow/earlier-1/a/warped.csv", "edited")
    hamflow(f"{line} --nu 0.1 --resume")
    assert contents("fit/.hamflow/earlier-1") == {"a/warped.csv": b"edited"}


@pytest.mark.slow
def test_no_saved_file_tells_where_the_data_lay(hamflow, tmp_path):
    home = tmp_path / "the user's name"
    write_subjects(home, "abc")
    store(home / "d.csv", "x,y\n1,2\n3")
    hamflow(f"atlas {QUICK} --out atlas", home, status=2)
    hamflow(f"register {QUICK} --out fit --plot", home / "p.png", home / "a.csv", home, status=2)
    (home / "d.csv").unlink()
    shutil.rmtree(home / ".hamflow")
    for picture in home.glob("*.png"):
        picture.unlink()
    hamflow(f"regress {QUICK} --times 0,1,2 --out trend", home)
    for out in ("atlas", "fit", "trend"):
        assert json.loads(Path(out, "report.json").read_text())["hamflow"] == hf.__version__
        for file in filter(Path.is_file, Path(out).rglob("*")):
            text = file.read_bytes().decode("latin-1")
            if file.suffix == ".npz":
                with np.load(file) as arrays:
                    text += "".join(str(a) for a in arrays.values() if a.dtype.kind == "U")
            assert home.name not in text and tmp_path.name not in text, file
    assert hf.Atlas.load("atlas").left_out["d"].startswith("d.csv, line 3")


@pytest.mark.slow
@pytest.mark.parametrize("line", ["atlas lm", "register lm/a.csv lm"])
def test_another_release_does_not_resume_a_run(hamflow, monkeypatch, line):
    write_subjects("lm", "abc")
    hamflow(f"{line} {QUICK} --out o")
    monkeypatch.setattr("hamflow._cli.runs.resume.__version__", "99.0")
    said = hamflow(f"{line} {QUICK} --out o --resume", status=2).err
    assert f"hamflow's version ({hf.__version__} there, 99.0 here)" in said
