"""`hamflow regress` and `hamflow transport`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
MOVED = np.array([[0.0, 0.5], [0.25, 0.25], [-0.5, 0.0]])


def rows(file):
    with open(file, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def change(state):
    np.savetxt("w.txt", MOVED)
    return "transport q.txt p.txt w.txt --width 1"


@pytest.mark.slow
def test_a_carried_shape_is_changed_by_the_transported_momenta(hamflow, state, change):
    shape = np.array([[0.0, 0.0], [np.nan, np.nan], [1.0, 0.5], [0.5, 1.0]])
    hf.io.write("shape.csv", hf.io.Shape(shape))
    found = hamflow(f"{change} --carry shape.csv --out moved --json").json
    carried = hf.shoot(H, *state, carry=shape[[0, 2, 3]], save="end").carried[-1]
    changed = hf.shoot(H, found["q"], found["w"], carry=carried, save="end").carried[-1]
    (written,) = hf.io.read("moved/changed.csv")
    np.testing.assert_allclose(written.points[[0, 2, 3]], changed, atol=1e-7)
    assert found["changed"][1] is None and np.isnan(written.points[1]).all()
    np.testing.assert_allclose(hf.io.load("moved/model.npz")(carried), changed, atol=1e-7)
    assert np.array_equal(np.loadtxt("moved/transported.txt"), found["w"])


def test_transport_prints_or_writes_the_momenta(hamflow, state, change):
    printed = np.loadtxt(hamflow(f"{change} --steps 20").out.splitlines())
    hamflow(f"{change} --steps 20 --out end.csv")
    assert np.array_equal(hf.io.read("end.csv")[0].points, printed)
    np.testing.assert_allclose(printed, hf.transport(H, *state, MOVED, steps=20, save="end").w[-1])


def test_transport_refuses_what_does_not_fit(hamflow, change):
    assert "Give --width" in hamflow("transport q.txt p.txt w.txt", status=2).err
    assert "--solver rk4" in hamflow(f"{change} --solver gauss4", status=2).err
    hamflow(f"{change} --out w.txt", status=2)
    np.savetxt("w.txt", MOVED[:2])
    assert "one momentum to transport for each point" in hamflow(change, status=2).err


@pytest.fixture
def growth(specimens):
    """Four ellipses that widen with age: a long table with their ages, and ages.csv."""
    (start,), ages = hf.io.read("x.csv"), {"a": 2, "b": -2, "c": 6, "d": 2}
    shapes = {name: start.points * [1 + age / 20, 1] for name, age in ages.items()}
    lines = [
        f"{name},{ages[name]},{k},{x},{y}\n"
        for name, points in shapes.items()
        for k, (x, y) in enumerate(points, 1)
    ]
    Path("long.csv").write_text("specimen,age,landmark,x,y\n" + "".join(lines))
    Path("ages.csv").write_text("name,months,sex\nd,24,f\nc,72,f\nb,-24,m\na,24,m\n")
    return np.array(list(shapes.values()))


@pytest.mark.slow
def test_times_come_from_a_list_a_table_or_the_shapes_own_table(hamflow, growth):
    listed = hamflow("regress long.csv --times 2,-2,6,2 --json").json
    np.testing.assert_allclose(listed["fitted"], growth, atol=0.01)
    assert listed["r2"] > 0.99 and listed["converged"]
    for source in ["--times -6,-10,-2,-6", "--time age", "--table ages.csv --time months"]:
        found = hamflow(f"regress long.csv {source} --json")
        assert found.json["fitted"] == listed["fitted"] and "warning" not in found.err
    assert hamflow(f"regress long.csv --time age {found.options} --json").json["r2"] == listed["r2"]


@pytest.mark.slow
def test_the_folder_of_a_regression(hamflow, growth):
    found = hamflow("regress long.csv --time age --predict 8 --out trend --json").json
    assert json.loads(Path("trend/report.json").read_text()) == found
    np.testing.assert_allclose(found["predicted"][0], growth[0] * [1.4 / 1.1, 1], atol=0.03)
    assert hf.io.read("trend/fitted/c.csv")[0].points.tolist() == found["fitted"][2]
    assert hf.io.read("trend/predicted/t_8.csv")[0].points.tolist() == found["predicted"][0]
    assert [shape.points.tolist() for shape in hf.io.read("trend/fitted.csv")] == found["fitted"]
    assert [float(row["time"]) for row in rows("trend/residuals.csv")] == [2, -2, 6, 2]
    first, *_, last = json.loads(Path("trend/path/path.vtk.series").read_text())["files"]
    assert (first["time"], last["time"]) == (-2, 8)
    (end,) = hf.io.read(f"trend/path/{last['name']}")
    np.testing.assert_allclose(end.points, found["predicted"][0])
    flow = hf.io.load("trend/model.npz")
    np.testing.assert_allclose(flow(found["fitted"][1]), found["fitted"][2], atol=1e-7)
    assert Path("trend/trend.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.csv --times 1", "at least two subjects"),
        ("long.csv --times 5,5,5,5", "times are all equal"),
        ("long.csv --times 1,2", "4 subjects, but --times has 2"),
        ("long.csv", "--times --time is required"),
        ("long.csv --table ages.csv --times 1,2,3,4", "by --time"),
        ("long.csv --table ages.csv --time month", "no column 'month'"),
        ("long.csv --table ages.csv --time sex", "holds text"),
        ("long.csv x.csv --table ages.csv --time months", "'x'"),
    ],
)
def test_regress_names_what_is_wrong(hamflow, growth, line, message):
    assert message in hamflow(f"regress {line} --out trend", status=2).err
    assert not Path("trend").exists()
