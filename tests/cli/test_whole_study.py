"""From segmentations to the page of checks, by the command."""

import csv
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import vtk
from numpy.testing import assert_allclose
from vtk.util.numpy_support import vtk_to_numpy

import hamflow as hf
from hamflow._cli.commands import report_page
from hamflow._cli.commands.register_report import Job

slow = pytest.mark.slow
ODD = '<b>&"'
ANGLES = np.arange(10) * np.pi / 5
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]


def write_balls(count):
    """Ellipsoids of growing length, in 2 mm voxels, with landmarks at the ends of two of them."""
    x, y, z = 2 * (np.indices((16, 12, 12)) - np.array([7.5, 5.5, 5.5])[:, None, None, None])
    affine = np.array([[2, 0, 0, -15], [0, 2, 0, -11], [0, 0, 2, -11], [0, 0, 0, 1.0]])
    for k in range(count):
        inside = (x / (10 + k)) ** 2 + (y / 8) ** 2 + (z / 6) ** 2 < 1
        hf.io.write(f"labels/s{k}.nii.gz", hf.io.Image(inside * (1 + (x > 0)), affine=affine))
        if k < 2:
            hf.io.write(f"marks/s{k}.mrk.json", hf.io.Shape([[10 + k, 0, 0], [-10 - k, 0, 0]]))


@slow
def test_segmentations_give_surfaces_landmarks_and_a_map(hamflow):
    write_balls(4)
    Path("table.csv").write_text("id,kind\ns0,short\ns1,short\ns2,long\ns3,long\n")
    line = "atlas labels --surface --triangles 200 --align none --landmarks marks"
    hamflow(f"{line} --table table.csv --test kind --out out")
    table = pd.read_csv("out/landmarks.csv")
    assert_allclose(table[table.specimen == "s3"].iloc[:, 2], [13, -13], atol=1)
    dense = hf.io.read("out/correspondences.tps")
    assert_allclose(dense[2].points, hf.io.read("out/s2/warped.vtk")[0].points, atol=1e-3)
    assert list(pd.read_csv("out/landmark_errors.csv").name) == ["s0", "s1"]
    folder, reader = "out/differences/kind", vtk.vtkPolyDataReader()
    lengths = [
        np.ptp(hf.io.read(f"{folder}/mean_{k}.vtk")[0].points[:, 0]) for k in ("short", "long")
    ]
    assert_allclose(lengths, [21, 25], atol=1.5)
    reader.SetFileName(f"{folder}/map.vtk")
    reader.Update()
    on_mesh = vtk_to_numpy(reader.GetOutput().GetPointData().GetArray("f"))
    assert_allclose(on_mesh, pd.read_csv(f"{folder}/map.csv").f)

    hamflow(
        "register labels/s0.nii.gz labels --surface --triangles 200 --landmarks marks --out each"
    )
    assert_allclose(hf.io.read("each/landmarks.tps")[3].points[:, 0], [13, -13], atol=1)


def test_bad_input_is_named_before_anything_is_fitted(hamflow):
    write_balls(2)
    assert (
        "s0 has no label '9'. Choose from 0, 1, 2"
        in hamflow("atlas labels --surface 9", status=2).err
    )
    hf.io.write("marks/s1.mrk.json", hf.io.Shape(np.eye(3)))
    found = hamflow("atlas labels --surface --landmarks marks --out out", status=2)
    assert "of s1 number 3, but those of s0 number 2" in found.err and "using" not in found.err
    with socket.socket() as unused:  # which holds a port, and does not listen on it
        unused.bind(("127.0.0.1", 0))
        line = f"atlas labels --scheduler tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "no Dask scheduler answers there" in hamflow(line, status=2).err


@pytest.fixture
def visits(hamflow):
    """Four people who each widen with age, although the older ones are the narrower."""
    rng, rows = np.random.default_rng(0), []
    for person, year in np.ndindex(4, 3):
        points = CIRCLE * [1.2 - 0.1 * person + 0.03 * year, 1] + rng.normal(0, 1e-3, (10, 2))
        hf.io.write(f"shapes/scan{len(rows)}.csv", hf.io.Shape(points))
        rows.append([f"scan{len(rows)}", f"p{person}", 60 + 2 * person + year, "ab"[person % 2]])
    pd.DataFrame(rows, columns=["file", "Person ID", "age", "arm"]).to_csv("t.csv", index=False)


@slow
def test_repeated_subjects_are_found_and_never_pooled_in_silence(hamflow, visits):
    def widening(found):
        before, after = np.array(found.json["predicted"])[:, 0, 0]
        return after - before

    line = "regress shapes --table t.csv --time age --predict 63,64 --json"
    found = hamflow(f"{line} --out trend")
    assert "12 shapes are of only 4 subjects" in found.err and "--subject none" in found.err
    assert widening(found) == pytest.approx(0.03, rel=0.1)
    assert widening(hamflow(f"{line} --subject none")) < 0
    assert_allclose(pd.read_csv("trend/slopes.csv").pace, 1, atol=0.15)

    files = "trend/control_points.csv trend/momenta.csv trend/momenta.csv"
    moved = hamflow(f"transport {files} --width {found.json['settings']['width']} --json").json
    flow = hf.io.load("trend/model.npz")
    assert_allclose(moved["q"], flow(flow.points), atol=1e-6)

    tests = hamflow("atlas shapes --table t.csv --test age --test arm --json --out out").json[
        "tests"
    ]
    assert [(t["permuted"], t["df_residual"]) for t in tests] == [("visits", 7), ("subjects", 2)]
    assert len(pd.read_csv("out/differences/age/slopes.csv")) == 4


def test_a_doubtful_column_of_subjects_is_asked_for(hamflow, visits):
    table = pd.read_csv("t.csv")
    table.assign(**{"Person ID": [0, *range(11)]}).to_csv("t.csv", index=False)
    found = hamflow("atlas shapes --table t.csv --test arm", status=2)
    assert "give --subject 'Person ID'" in found.err


@slow
def test_the_page_shows_the_worst_first_in_a_browser_and_fetches_nothing(hamflow):
    playwright, browser = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    rng = np.random.default_rng(0)
    with open("shapes.csv", "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["specimen", "site", "x", "y"])
        for k in range(9):
            points = CIRCLE * [1, 2.5 if k == 4 else 1] + rng.normal(0, 0.02, (10, 2))
            name, site = ODD if k == 4 else f"s{k}", "<i>" * (k % 2) + "site"
            rows.writerows([name, site, *point] for point in points)
    hamflow("atlas shapes.csv --test site --out out")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=browser).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("out/report.html").absolute().as_uri())
        assert page.locator("article h3 span").first.inner_text() == ODD
        assert page.locator("article:has(mark)").count() == 1 and not page.locator("b, i").count()
        widths = page.eval_on_selector_all("img", "images => images.map(x => x.naturalWidth)")
    assert len(widths) == 9 + 3 and min(widths) > 300 and requests == [address]


@slow
def test_a_page_of_500_surfaces_is_small(hamflow):
    write_balls(2)
    source, target = (hf.surface(f"labels/s{k}.nii.gz", triangles=200) for k in (0, 1))
    job = Job("subject")
    job.record(hf.register(source, target), is_drawn=True)
    report_page.write_page(Path(), "Many", 500 * [job], {})
    assert 1e6 < os.path.getsize("report.html") < 10e6
