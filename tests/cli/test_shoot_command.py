import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import hamflow as hf

WIDTH = 353.5533905932738
SHOOT = "shoot q.txt p.txt --width 1 --steps 10"


def true_geodesic(q, p, width):
    def field(t, y):
        q, p = y.reshape(2, -1, 2)
        z = q[:, None] - q[None]
        k = np.exp(-np.sum(z**2, 2) / (2 * width**2))
        return np.r_[k @ p, np.einsum("ij,ijk->ik", k * (p @ p.T), z) / width**2].ravel()

    end = scipy.integrate.solve_ivp(
        field, (0, 1), np.r_[q, p].ravel(), "DOP853", rtol=1e-13, atol=1e-13
    )
    return end.y[:, -1].reshape(2, -1, 2)


@pytest.mark.slow
def test_deformetricas_own_result_and_the_true_geodesic(hamflow, data):
    folder = data / "deformetrica"
    files = folder / "control_points.txt", folder / "momenta.txt"
    line = f"shoot --width {WIDTH} --json"
    euler = hamflow(
        f"{line} --steps 10 --solver euler --out end.vtk --carry", folder / "grid.vtk", *files
    )
    theirs = str(folder / "Shooting__GeodesicFlow__{}__tp_10__age_1.00.{}")
    assert_allclose(
        euler.json["q"], np.loadtxt(theirs.format("ControlPoints", "txt")), rtol=0, atol=1e-6
    )
    assert_allclose(euler.json["p"], np.loadtxt(theirs.format("Momenta", "txt")), rtol=0, atol=1e-6)
    (grid,), (their_grid,) = hf.io.read("end_carried.vtk"), hf.io.read(theirs.format("grid", "vtk"))
    assert_allclose(grid.points, their_grid.points, rtol=0, atol=1e-3)

    exact = hamflow(line, *files)
    expected = true_geodesic(*map(np.loadtxt, files), WIDTH)
    assert_allclose([exact.json["q"], exact.json["p"]], expected, rtol=0, atol=1e-6)
    assert exact.json["drift"] < 1e-7 and exact.err == ""


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("X,Y\r\n0.5,0.25\r\n\r\n1.5,-0.5\r\n-0.75,1.25\r\n", "utf-8-sig"),
        ("label;x;y\na;0,5;0,25\nb;1,5;-0,5\nc;-0,75;1,25\n", "utf-16"),
        ("My points\n# in mm\n0.5\t0.25\n1.5\t-0.5\n-0.75\t1.25\n", "utf-8"),
        (",x,y\n0,0.5,0.25\n1,1.5,-0.5\n2,-0.75,1.25\n", "utf-8"),
    ],
)
def test_table_forms_give_the_result_of_the_clean_file(hamflow, state, text, encoding):
    Path("table.csv").write_bytes(text.encode(encoding))
    result = hamflow(f"{SHOOT.replace('q.txt', 'table.csv')} --json").json
    assert result == hamflow(f"{SHOOT} --json").json
    assert_allclose([result["q"], result["p"]], true_geodesic(*state, 1), atol=1e-4)


def test_positions_and_momenta_from_one_table(hamflow, state):
    np.savetxt("both.csv", np.hstack(state), delimiter=",", header="qx,qy,px,py", comments="")
    line = "shoot both.csv both.csv --width 1 --steps 10 --columns qx,qy --momenta-columns px,py"
    assert hamflow(line).out == hamflow(SHOOT).out


@pytest.mark.slow
def test_every_kind_of_output_holds_the_same_end_points(hamflow, state):
    end = np.array(hamflow(f"{SHOOT} --json --out end.json --plot path.png").json["q"])
    Path("printed.txt").write_text(hamflow(SHOOT).out)
    for name in ("end.csv", "folder", "path.npz"):
        hamflow(f"{SHOOT} --out {name}")
    for name in ("printed.txt", "end.csv", "folder/points.txt", "folder/points_path/path_010.vtk"):
        np.testing.assert_array_equal(hf.io.read(name)[0].points, end)
    with np.load("path.npz") as path, PIL.Image.open("path.png") as picture:
        assert path["q"].shape == (11, 3, 2) and (path["q"][-1] == end).all()
        assert np.std(np.asarray(picture)) > 5


@pytest.mark.slow
def test_options_reach_the_flow(hamflow, state):
    line = "shoot q.txt p.txt --kernel matern52 --width 2 --nugget 0.1 --mean-field --time -0.5"
    result = hamflow(f"{line} --steps 2 --solver heun --float32 --json").json
    H = hf.KernelHamiltonian(hf.kernels.Matern(2, smoothness=2.5), nugget=0.1, mean_field=True)
    assert_allclose(
        result["q"], hf.shoot(H, *state, t1=-0.5, steps=2, solver="heun").q[-1], atol=1e-6
    )
    assert result["hamiltonian"] == pytest.approx(float(H(*state)))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1 2\n3 4\n", "", "shapes differ"),
        ("1 2\nnan nan\n3 4\n", "", "point 2 of 3 is missing or NaN"),
        ("1 2\ninf 0\n3 4\n", "", "infinite"),
        ("x y\n", "", "q.txt"),
        ("", "", "empty"),
        ("1 2\n3 4 5\n6 7\n", "", "line 2"),
        (None, "--width 0", "greater than zero"),
        (None, "--width nan", "greater than zero"),
        (None, "--nugget -1", "not negative"),
        (None, "--solver rk45", "known solvers"),
        (None, "--kernel tanh", "no width"),
        (None, "--carry absent.csv", "absent.csv: No such file"),
        (None, "--out q.txt", "also an input"),
        (None, "--out end.xlsx", "must end in"),
        (None, "--plot q.txt/a.png", "not a folder"),
        (None, "--tol 1e-3", "one or the other"),
    ],
)
def test_bad_input_exits_with_2(hamflow, state, content, options, message):
    if content is not None:
        Path("q.txt").write_text(content)
    outcome = hamflow(f"{SHOOT} {options}", status=2)
    assert message in outcome.err and outcome.out == ""


def test_a_drift_above_one_percent_gets_a_warning(hamflow, state):
    coarse = hamflow("shoot q.txt p.txt --width 1 --steps 1 --solver euler --json")
    assert coarse.json["drift"] > 0.01 and "warning: H drifts by" in coarse.err
    assert hamflow(SHOOT).err == ""


def test_a_folder_of_results_does_not_replace_an_input(hamflow, state):
    os.rename("p.txt", "momenta.txt")
    assert "also an input" in hamflow("shoot q.txt momenta.txt --width 1 --out .", status=2).err
    assert sorted(os.listdir()) == ["momenta.txt", "q.txt"]


def test_a_failed_flow_exits_with_1_and_keeps_the_earlier_file(hamflow, state):
    Path("end.csv").write_text("earlier")
    np.savetxt("p.txt", 1e3 * state[1])
    outcome = hamflow("shoot q.txt p.txt --kernel linear --steps 10 --out end.csv", status=1)
    assert "blew up at t = " in outcome.err and "more steps" in outcome.err
    assert Path("end.csv").read_text() == "earlier"


def test_long_shots_show_progress(hamflow, state, monkeypatch):
    monkeypatch.setattr("hamflow._cli.bars._LONG", 0)
    monkeypatch.setattr("hamflow._base.progress._DELAY", 0)
    monkeypatch.setattr("hamflow._base.progress._LOGGED_EVERY", 0)
    outcome = hamflow(f"{SHOOT} --json")
    assert "shooting:  50%" in outcome.err and len(outcome.json["q"]) == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the cache folder as Linux does")
def test_a_second_run_compiles_nothing_large(state, tmp_path):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    env = {name: value for name, value in env.items() if not name.startswith("JAX_COMPILATION")}
    del env["EQX_ON_ERROR"], env["TF_CPP_MIN_LOG_LEVEL"]
    command = [sys.executable, "-m", "hamflow", "shoot", "q.txt", "p.txt", "--width", "1"]
    first, second = (
        subprocess.run(command, env=env, capture_output=True, text=True, check=True) for _ in "12"
    )
    hit = "cache hit for 'jit__run'"
    assert hit not in first.stderr and hit in second.stderr and first.stdout == second.stdout
    assert "cpu_aot_loader" not in second.stderr


def test_info_gives_null_for_a_missing_landmark(hamflow):
    Path("two.tps").write_text("LM=2\n1 2\n-1 -1\nID=a\nLM=2\n3 4\n5 6\nID=b\n")
    shapes = hamflow("info two.tps --json").json["shapes"]
    assert [(s["name"], s["points"]) for s in shapes] == [
        ("a", [[1, 2], None]),
        ("b", [[3, 4], [5, 6]]),
    ]
    assert "2 points in 2-D" in hamflow("info two.tps").out
    assert "--specimen" in hamflow("shoot two.tps two.tps --width 1", status=2).err


@pytest.mark.slow
def test_a_study_of_the_users_files(hamflow, state):
    line = (
        "study integrators q.txt p.txt --width 1 --solver euler,rk4 --accuracy 1e-4 --seconds 0.5"
    )
    outcome = hamflow(f"{line} --out study")
    assert "Fewest evaluations to 0.0001: --solver rk4 --steps" in outcome.out
    assert sorted(os.listdir("study")) == [
        ".hamflow",
        "integrators.pdf",
        "integrators.png",
        "runs.csv",
        "study.json",
        "summary.csv",
        "summary.tex",
    ]
    assert Path("study/runs.csv").read_text().startswith("problem,solver,steps,")
    assert "known solvers" in hamflow("study integrators --solver rk45", status=2).err


@pytest.mark.slow
def test_layers_match_the_reference(hamflow, reference):
    case = reference("discrete_layers.json")["cases"][1]
    np.savetxt("q.txt", case["q_first"])
    np.savetxt("p.txt", case["p_first"])
    found = hamflow("shoot q.txt p.txt --width 0.7 --nugget 0.1 --layers 4 --json --plot a.png")
    np.testing.assert_allclose(found.json["q"], case["q"][-1], atol=1e-10)
