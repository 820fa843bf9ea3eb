import matplotlib.figure
import numpy as np
import PIL.Image
import pytest
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose

import hamflow as hf

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
X = np.array([[-1.0, 0.0], [1.0, 0.5], [0.0, 1.5]])
PUSH = np.array([[1.0, 0.0], [-1.0, 0.0], [0.0, 0.5]])


def figure():
    return matplotlib.figure.Figure(dpi=20)


def two_layers(strength):
    """A network, and its points and each layer's energy by the dense formulas."""
    coefficients = strength * np.stack([PUSH, PUSH / 2])
    q, energies = [X], []
    for c in coefficients:
        gram = np.exp(-np.sum((q[-1][:, None] - q[-1]) ** 2, axis=2) / 2)
        energies.append(np.sum(c * (gram @ c)))
        q.append(q[-1] + gram @ c / 2)
    return hf.LayerFlow(H, X, layers=2, coefficients=coefficients), q, energies


def drawn(ax, kind):
    return next(artist for artist in ax.collections if isinstance(artist, kind))


@pytest.mark.slow
def test_networks_show_their_end_points_energies_and_folds():
    (gentle, q, energies), (violent, _, _) = two_layers(0.5), two_layers(6.0)
    shown = hf.plot.side_by_side([gentle, violent], figure=figure())
    inputs, smooth, folded, _, below, _ = shown.axes
    assert_allclose(drawn(inputs, PathCollection).get_offsets(), X)
    assert_allclose(drawn(smooth, PathCollection).get_offsets(), q[-1])
    assert_allclose(below.patches[0].get_data().values, energies)
    assert below.texts[0].get_text() == f"$E$ = {np.mean(energies):.4g}"
    assert (smooth.get_title(), folded.get_title()) == ("2 layers", "2 layers, with folds")
    assert drawn(folded, PolyCollection).get_paths()
    assert not drawn(smooth, PolyCollection).get_paths()


@pytest.mark.slow
def test_a_head_is_drawn_where_it_is_zero_and_the_animation_runs_from_start_to_end(tmp_path):
    flow, q, _ = two_layers(0.5)
    y = np.array([-1.0, 1.0, 1.0])
    model = hf.Model(flow, hf.losses.Ridge(y, hf.kernels.Linear()).head(q[-1]))
    shown, seen = figure(), []
    film = hf.plot.side_by_side_animation([model], classes=y, figure=shown)
    inputs, outputs, *_ = shown.axes
    for ax, function in [(inputs, model), (outputs, model.head)]:
        assert_allclose(function(drawn(ax, ContourSet).get_paths()[0].vertices), 0, atol=1e-3)

    def watch(*_):
        seen.append(np.array(drawn(outputs, PathCollection).get_offsets()))

    film.save(tmp_path / "a.gif", writer="pillow", progress_callback=watch)
    assert_allclose([seen[0], seen[len(seen) // 2], seen[-1]], q, atol=1e-12)
    with PIL.Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames > 16


@pytest.mark.parametrize(
    ("flows", "cause"),
    [
        (lambda: hf.LayerFlow(H, X), r"such as \[flow\]"),
        (list, "one or more"),
        (lambda: [X], "cannot be followed in time"),
        (lambda: [hf.LayerFlow(H, np.eye(3))], "in the plane"),
        (lambda: [hf.LayerFlow(H, X), hf.LayerFlow(H, X + 1)], r"flows\[1\] starts from other"),
        (lambda: [hf.GeodesicFlow(H, X, alignment=np.eye(3))], "alignment"),
    ],
)
def test_what_cannot_be_shown_is_refused(flows, cause):
    with pytest.raises(ValueError, match=cause):
        hf.plot.side_by_side(flows(), figure=figure())
