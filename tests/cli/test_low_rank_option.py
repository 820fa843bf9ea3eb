"""`--kernel-tol`."""

import numpy as np
from numpy.testing import assert_allclose

import hamflow as hf


def test_a_shot_widens_its_box_suggests_the_option_and_knows_when_not_to(hamflow):
    q = np.random.default_rng(0).uniform(0, 2, (3100, 1))
    np.save("q.npy", q)
    np.save("p.npy", np.full_like(q, 3 / len(q)))
    line = "shoot q.npy p.npy --steps 4 --solver euler --json --width"
    exact, fast = hamflow(f"{line} 1"), hamflow(f"{line} 1 --kernel-tol 1e-7")
    assert "--kernel-tol 0.0001 would make" in exact.err and "now wider" in fast.err
    assert_allclose(fast.json["q"], exact.json["q"], atol=1e-6)
    assert "the exact sum is cheaper" in hamflow(f"{line} 0.001 --kernel-tol 1e-7").err
    assert "for the gaussian" in hamflow(f"{line} 1 --kernel cauchy --kernel-tol 0.1", status=2).err


def test_a_registration_goes_on_in_a_wider_box(hamflow, monkeypatch):
    angles = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    circle, cells = (
        np.c_[np.cos(angles), np.sin(angles)],
        np.c_[range(500), np.roll(range(500), -1)],
    )
    hf.io.write("a.vtk", hf.io.Shape(circle, cells))
    hf.io.write("b.vtk", hf.io.Shape(circle * [1.5, 0.8], cells))
    # A box that only just holds the shapes, so that the fit comes to a wall.
    tight = np.array([[-1.501, -1.001], [1.501, 1.001]])
    monkeypatch.setattr(
        "hamflow._cli._low_rank.Gaussians.around", classmethod(lambda cls, *_: cls(1e-3, tight))
    )
    line = "register a.vtk b.vtk --width 0.8 --loss-width 0.5 --nu 0.01 --steps 3 --solver ralston"
    outcome = hamflow(f"{line} --kernel-tol 1e-3 --json --out fit")
    (row,) = outcome.json["results"]
    assert "now wider" in outcome.err and "cheaper" not in outcome.err
    assert row["residual"] < 0.02 and not row["folds"]
    flow = hf.io.load("fit/model.npz")
    assert isinstance(flow.H.kernel, hf.kernels.LowRankGaussian) and len(flow.momenta) == 500
