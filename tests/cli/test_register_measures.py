"""What `register` writes of each point, for one shape and for several objects."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf


def table(file):
    with open(file, newline="") as stream:
        header, *rows = csv.reader(stream)
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def numbers(columns, *names):
    return np.array([[cell or "nan" for cell in columns[name]] for name in names], float).T


def test_a_format_without_point_data_gets_a_table(hamflow, specimens):
    hamflow("register x.csv many.csv --target-specimen a --out fit")
    columns, (source,) = table("fit/vertices.csv"), hf.io.read("x.csv")
    assert ",".join(columns) == "vertex,x,y,displacement_x,displacement_y,residual,log_jacobian"
    assert columns["vertex"] == tuple("12345678")
    end = hf.io.read("fit/warped.csv")[0].points
    assert_allclose(numbers(columns, "x", "y"), end)
    assert_allclose(numbers(columns, "displacement_x", "displacement_y"), end - source.points)
    gaps = np.linalg.norm(end - specimens[0].points, axis=1)
    assert_allclose(numbers(columns, "residual")[:, 0], gaps)


def test_a_warped_mesh_is_registered_again_but_not_applied_with_its_old_measures(
    hamflow, specimens
):
    (source,) = hf.io.read("x.csv")
    hf.io.write("x.vtk", hf.io.Shape(source.points, np.c_[:7, 1:8]))
    line = "many.csv --loss landmarks --target-specimen"
    hamflow(f"register x.vtk {line} a --out one")
    assert "warning" not in hamflow(f"register one/warped.vtk {line} b --out two").err
    assert Path("two/warped.vtk").read_text().count("residual") == 1
    assert not Path("two/vertices.csv").exists()
    assert "have moved since" in hamflow("apply two/model.npz one/warped.vtk --out moved.vtk").err
    for file in ["moved.vtk", "two/path/path_000.vtk", "two/path/path_010.vtk"]:
        assert "residual" not in Path(file).read_text()


@pytest.mark.slow
def test_each_object_has_its_own_file_series_and_kind_of_residual(hamflow):
    def subject(folder, count, radius, marks):
        angles = np.arange(count) * 2 * np.pi / count
        ring = radius * np.c_[np.cos(angles), np.sin(angles), np.zeros(count)]
        sides = np.c_[:count, np.roll(np.arange(count), -1)]
        hf.io.write(f"{folder}/ring.ply", hf.io.Shape(ring, sides))
        hf.io.write(f"{folder}/marks.csv", hf.io.Shape(marks))

    marks = np.array([[0, 0, 0.5], [np.nan] * 3, [0.3, 0, -0.5]])
    subject("a", 12, 1.0, marks)
    subject("b", 200, 1.2, np.nan_to_num(marks) * 1.2)
    hamflow("register a b --objects --out fit")
    assert sorted(os.listdir("fit/warped")) == ["marks.csv", "ring.ply"]
    ends = {file.stem: hf.io.read(file)[0].points for file in Path("fit/warped").iterdir()}
    for name, end in ends.items():
        (last,) = hf.io.read(f"fit/path/{name}/path_010.vtk", dim=3)
        assert_allclose(last.points, end[~np.isnan(end[:, 0])])
    columns = table("fit/vertices.csv")
    residuals, objects = numbers(columns, "residual")[:, 0], np.array(columns["object"])
    x, y, z = ends["ring"].T
    assert_allclose(residuals[objects == "ring"], np.hypot(np.hypot(x, y) - 1.2, z), atol=2e-4)
    gaps = np.linalg.norm(ends["marks"] - 1.2 * marks, axis=1)
    assert_allclose(residuals[objects == "marks"], gaps)
    assert Path("fit/registration.png").exists()
