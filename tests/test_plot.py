import jax
import matplotlib.figure
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))


def axes(projection=None):
    return matplotlib.figure.Figure((2, 2), dpi=40).add_subplot(projection=projection)


def shot(d):
    q, p = np.random.default_rng(0).normal(size=(2, 4, d))
    return hf.shoot(H, q, p / 2, steps=3, solver="euler", throw=False)  # it drifts


@pytest.mark.parametrize("d", [2, 3, *(pytest.param(d, marks=pytest.mark.slow) for d in (1, 5))])
def test_paths_are_drawn_and_animated_in_any_dimension(d, tmp_path):
    path, projection = shot(d), "3d" if d == 3 else None
    ax = axes(projection)
    assert hf.plot.path(path, ax=ax) is ax
    ax.figure.savefig(tmp_path / "path.png")
    if d == 1:
        assert_allclose([line.get_ydata() for line in ax.lines], path.q[..., 0].T)
    elif d == 2:
        assert_allclose(ax.collections[0].get_segments(), np.swapaxes(path.q, 0, 1))
    hf.plot.animation(path, ax=axes(projection)).save(tmp_path / "flow.gif", writer="pillow")
    with PIL.Image.open(tmp_path / "flow.gif") as gif:
        assert gif.n_frames == 4


def test_drift_is_relative():
    path = shot(2)
    assert np.abs(hf.plot.drift(path, ax=axes()).lines[0].get_ydata()).max() == pytest.approx(
        float(path.drift)
    )


def test_a_grid_covers_its_box_and_is_deformed():
    ax = hf.plot.grid(lambda z: z**2, bounds=([0, 0], [4, 2]), lines=5, ax=axes())
    lines = np.array(ax.collections[0].get_segments())
    assert_allclose(lines[:5, 0, 0], [0, 1, 4, 9, 16])
    assert_allclose(lines.max(axis=(0, 1)), [16, 4])


def test_wrong_axes_and_batches_are_refused():
    with pytest.raises(ValueError, match="projection='3d'"):
        hf.plot.path(shot(3), ax=axes())
    with pytest.raises(ValueError, match="batch"):
        hf.plot.path(jax.tree.map(lambda x: x[None], shot(2)), ax=axes())
