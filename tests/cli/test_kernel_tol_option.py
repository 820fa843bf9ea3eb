"""`--kernel-tol`, and the way to sum that `register` picks without it."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._native.loading import native

needs_native = pytest.mark.skipif(
    not native().is_wanted or jax.default_backend() != "cpu",
    reason="only the native code has a lattice, and only a CPU runs it",
)


@needs_native
def test_a_shot_advises_the_option_only_where_it_would_take_it(hamflow):
    q = np.random.default_rng(0).uniform(0, 2, (3100, 3))
    np.save("q.npy", q)
    np.save("p.npy", np.full_like(q, 3 / len(q)))
    line = "shoot q.npy p.npy --steps 2 --solver euler --json --width"
    exact, fast = hamflow(f"{line} 1"), hamflow(f"{line} 1 --kernel-tol 1e-4")
    assert "--kernel-tol 0.0001 would make" in exact.err and not fast.err.count("note")
    assert 0 < np.abs(np.subtract(fast.json["q"], exact.json["q"])).max() < 1e-4
    asked = hamflow(f"{line} 1 --kernel-tol 0")
    assert asked.json == exact.json and "note" not in asked.err
    assert "would make" not in hamflow(f"{line} 0.001").err
    assert "exact sums are the fastest" in hamflow(f"{line} 0.001 --kernel-tol 1e-4").err
    assert "for the gaussian" in hamflow(f"{line} 1 --kernel cauchy --kernel-tol 0.1", status=2).err


@pytest.fixture
def curves(hamflow):
    """A circle and an ellipse, of more points than get a momentum each by default."""
    index = np.arange(2100)
    circle = np.c_[np.cos(index * np.pi / 1050), np.sin(index * np.pi / 1050)]
    for name, axes in [("a.vtk", [1, 1]), ("b.vtk", [1.2, 0.9])]:
        hf.io.write(name, hf.io.Shape(circle * axes, np.c_[index, np.roll(index, -1)]))
    return "register a.vtk b.vtk --width 0.8 --loss-width 0.5 --json"


@needs_native
@pytest.mark.slow
def test_register_picks_the_lattice_and_prints_options_that_repeat_it(hamflow, curves):
    picked = hamflow(curves)
    settings, (row,) = picked.json["settings"], picked.json["results"]
    assert settings["kernel_tol"] == 1e-4 and settings["sums"]["loss"] == "the lattice"
    assert "the loss by the lattice" in picked.err and settings["control_points"] < 100
    assert hamflow(f"register a.vtk b.vtk --json {picked.options}").json == picked.json

    exact = hamflow(f"{curves} --kernel-tol 0").json
    assert exact["settings"]["sums"] == {"flow": "native pairs", "loss": "native pairs"}
    assert exact["settings"]["control_points"] == settings["control_points"]
    assert exact["results"][0]["distance"] == pytest.approx(row["distance"], rel=1e-3)


@needs_native
@pytest.mark.slow
def test_a_given_tolerance_puts_a_momentum_on_every_point_and_is_saved(hamflow, curves):
    (row,) = hamflow(f"{curves} --kernel-tol 1e-3 --out fit").json["results"]
    assert row["converged"] and row["residual"] < 0.01 and not row["folds"]
    flow = hf.io.load("fit/model.npz")
    assert flow.H.kernel.tol == 1e-3 and len(flow.momenta) == 2100
    assert_allclose(flow(flow.points), hf.io.read("fit/warped.vtk")[0].points, atol=1e-6)


def test_a_tolerance_that_brings_no_gain_gets_a_note(planned, state):
    outcome = planned("register q.txt q.txt --kernel-tol 1e-20 --json")
    assert "exact sums are the fastest" in outcome.err and "--control-spacing" in outcome.err
    assert "lattice" not in outcome.json["settings"]["sums"]["flow"]
