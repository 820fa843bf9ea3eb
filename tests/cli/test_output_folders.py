"""An output folder holds one run, and neither a failure nor a full disk loses a result."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hamflow as hf
from hamflow._base.atomic import store
from hamflow._cli.runs.folder import Folder, claimed, last_step

SHOOT = "shoot q.txt p.txt --width 1 --steps 10"
REGISTER = "register x.csv many.csv --out fit --json"


def blow_up():
    raise hf.SolveError("It blew up.")


@contextlib.contextmanager
def room_for(size):
    """The system refuses to write more than so many bytes to any file."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


NAMES = st.sets(
    st.sampled_from(["a.txt", "b.txt", "c/a.txt", "c/d/e.txt", "f g/$.txt"]), min_size=1
)


@given(st.lists(st.tuples(NAMES, st.sampled_from(["done", "failed", "cut"])), max_size=4))
def test_a_folder_shows_only_the_last_run_that_wrote_and_only_success_deletes(runs):
    def texts(files):
        return {file.read_text() for file in files}

    with tempfile.TemporaryDirectory() as home:
        out, shown = Path(home), set()
        store(out / "c/mine.txt", "mine")
        for number, (names, end) in enumerate(runs):
            before = texts(out.rglob("*.txt"))
            with contextlib.suppress(hf.SolveError), claimed(out, "any") as folder:
                with folder.step() as staged:
                    for name in names:
                        store(staged(out / name), f"{number} {name}")
                    if end == "failed":
                        blow_up()
                shown = {f"{number} {name}" for name in names}
                if end == "done":
                    folder.complete()
            visible = (file for file in out.rglob("*.txt") if ".hamflow" not in file.parts)
            assert texts(visible) == shown | {"mine"}
            assert end == "done" or before <= texts(out.rglob("*.txt"))


def test_a_record_cut_anywhere_gives_only_true_facts(tmp_path):
    with claimed(tmp_path, "any") as folder:
        for part in "ab":
            with folder.step(part, {"is": part}) as staged:
                store(staged(tmp_path / part), part)
    record = tmp_path / ".hamflow/any.jsonl"
    whole, counts = record.read_bytes(), []
    for size in range(len(whole) + 1):
        record.write_bytes(whole[:size])
        found = Folder(tmp_path, "any").resume()
        counts.append(sum(found.get(part) == {"is": part} for part in "ab"))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2} and counts[-2] == 1


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    out = tmp_path / "out"

    def run():
        with claimed(out, "any") as folder, last_step(folder) as staged:
            store(staged(out / "a.txt"), "same")

    run()
    record = out / ".hamflow/any.jsonl"
    record.write_text(record.read_text().replace("a.txt", "../a.txt"))
    store(tmp_path / "a.txt", "same")
    run()
    assert (tmp_path / "a.txt").read_text() == "same"


@pytest.mark.parametrize("line", [SHOOT, "register q.txt p.txt", "study depth", "demo"])
def test_the_second_of_two_runs_at_once_is_refused(hamflow, state, line):
    with claimed(Path("deep/out"), "any"):
        assert "another run is writing" in hamflow(f"{line} --out deep/out", status=2).err
    assert sorted(os.listdir()) == ["p.txt", "q.txt"]


@pytest.mark.slow
def test_a_shot_without_carry_and_with_fewer_frames_leaves_none_of_the_last(
    hamflow, state, contents
):
    hamflow(f"{SHOOT} --carry q.txt --out out")
    Path("out/points_path/notes.txt").write_text("mine")
    shorter = SHOOT.replace("10", "5")
    assert "warning" not in hamflow(f"{shorter} --out out").err
    hamflow(f"{shorter} --out fresh")
    assert contents("out") == contents("fresh") | {"points_path/notes.txt": b"mine"}
    assert not Path("out/carried_path").exists() and not list(Path().glob("out/.hamflow/earlier*"))


@pytest.mark.slow
def test_what_is_edited_or_an_input_stays(hamflow, state):
    hamflow(f"{SHOOT} --carry q.txt --out out")
    Path("out/carried.txt").write_text("edited")
    said = hamflow(f"{SHOOT} --out out".replace("q.txt", "out/carried_path/path_000.vtk")).err
    assert said.splitlines()[-1].endswith("stay as they are: out/carried.txt")
    assert Path("out/carried.txt").read_text() == "edited"
    assert os.listdir("out/carried_path") == ["path_000.vtk"]
    hamflow(f"{SHOOT} --carry q.txt --out end.csv")
    assert "end_carried.csv is from another run" in hamflow(f"{SHOOT} --out end.csv").err


@pytest.mark.slow
def test_a_target_that_now_fails_is_set_aside_and_one_that_is_dropped_goes(
    hamflow, specimens, fits, contents
):
    hamflow(REGISTER)
    first = contents("fit")
    fits.before = dict.fromkeys("abcd", blow_up)
    assert "still holds the run before" in hamflow(REGISTER, status=1).err
    assert contents("fit") == first

    fits.before["b"] = blow_up
    assert "kept in fit/.hamflow/earlier-1" in hamflow(f"{REGISTER} --nu 0.1", status=1).err
    assert not Path("fit/b").exists() and contents("fit")["a/warped.csv"] != first["a/warped.csv"]
    assert contents("fit/.hamflow/earlier-1") == first

    hamflow(f"{REGISTER} --target-specimen a --target-specimen b --plot fit/view.svg")
    hamflow(f"{REGISTER} --target-specimen d --target-specimen c")
    assert {name.split("/")[0] for name in contents("fit")} == {
        *"cd",
        *("report.json", "report.html", "distances.csv", "momenta.csv", "control_points.csv"),
    }


@pytest.mark.slow
def test_apply_adds_its_files_and_points_out_those_of_another_run(hamflow, specimens):
    hamflow(REGISTER)
    hf.io.write("two.csv", specimens[:2])
    for points in ("many.csv", "x.csv", "two.csv"):
        done = hamflow(f"apply fit/a/model.npz {points} --out warped")
    assert [shape.name for shape in hf.io.read("warped")] == ["a", "b", "c", "d", "x"]
    assert "stay as they are: warped/c.csv, warped/d.csv, warped/x.csv" in done.err


@pytest.mark.slow
def test_a_full_disk_names_the_file_prints_the_results_and_spares_the_last_run(
    hamflow, state, specimens, contents
):
    np.savetxt("t.csv", np.c_[np.arange(20) % 7, np.sin(np.arange(20))], delimiter=",")
    hamflow(REGISTER)
    shutil.copy("fit/a/model.npz", "flow.npz")
    for line, out, named in [
        (SHOOT, "out", "out/points.txt"),
        (SHOOT, "path.npz", "path.npz"),
        ("apply flow.npz many.csv", "warped", "warped/a.csv"),
        ("train t.csv --target 1 --layers 0", "model.npz", "model.npz"),
        ("predict model.npz t.csv", "found.csv", "found.csv"),
    ]:
        hamflow(f"{line} --out {out}")
        # The held-out score needs a second training, which does not start once saving has failed.
        expected, before = re.sub(r"held_out_rmse .*\n", "", hamflow(line).out), contents(".")
        with room_for(50):
            full = hamflow(f"{line} --out {out}", status=1)
        assert f"error: {named}: File too large. Make room" in full.err and "wrote" not in full.err
        assert full.out == expected and contents(".") == before

    with room_for(50):
        full = hamflow(REGISTER, status=1)
    assert contents(".") == before and "fit/d/model.npz: File too large" in full.err
    expected = json.loads(before["fit/report.json"])["results"]
    assert [row | {"error": None} for row in full.json["results"]] == expected
