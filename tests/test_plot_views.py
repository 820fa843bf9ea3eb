"""Views of shapes in space, judged by their pixels; and the figure of a fit."""

import matplotlib.figure
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow.plot._views import PaintedShape, colour_scale, draw_view, frame_views, principal_views


def figure():
    return matplotlib.figure.Figure((2, 2), dpi=50)


def ball(centre=(0, 0, 0), count=300):
    z, angle = np.linspace(-1, 1, count), 2.4 * np.arange(count)
    x = np.c_[np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z]
    return hf.io.Shape(x + centre, ConvexHull(x).simplices)  # which face either way


def colours_at(layers, view, *places):
    ax = figure().add_axes((0, 0, 1, 1))
    draw_view(ax, layers, view)
    frame_views([ax], [view], np.concatenate([layer.shape.points for layer in layers]))
    (canvas := FigureCanvasAgg(ax.figure)).draw()
    columns, rows = ax.transData.transform(places).astype(int).T
    return np.asarray(canvas.buffer_rgba())[::-1][rows, columns, :3] / 255


def test_the_views_follow_the_principal_axes_and_none_is_a_mirror():
    turn = Rotation.random(random_state=0).as_matrix()
    points = np.r_[np.diag([2, 5, 1]), -np.diag([2, 5, 1]), [[np.nan] * 3]] @ turn.T + 100
    views = principal_views(points)
    extents = [np.ptp(points[:-1] @ view.T, axis=0) for view in views]
    assert_allclose(extents, [[10, 4, 2], [10, 2, 4], [4, 2, 10]])
    assert_allclose(np.linalg.det(views), 1)


@pytest.mark.parametrize("side, channel", [(1, 0), (-1, 2)])
def test_the_nearer_surface_hides_the_other(side, channel):
    layers = [PaintedShape(ball((0, 0, 0.5)), "red"), PaintedShape(ball((0, 0, -0.5)), "blue")]
    (seen,) = colours_at(layers, np.diag([side, 1.0, side]), (0, 0))
    assert seen[channel] > 0.8 and seen.sum() == seen[channel]


def test_a_surface_is_lit_by_its_slope_and_coloured_by_its_values():
    places = (-0.27, 0.36), (0.3, -0.3), (0.5, -0.6)
    facing, oblique, grazing = colours_at([PaintedShape(ball(), "white")], np.eye(3), *places)[:, 0]
    assert facing > 0.95 and facing - 0.1 > oblique > grazing + 0.1
    layer = PaintedShape(ball(), values=ball().points[:, 0] + 1)
    seen = colours_at([layer], np.eye(3), (-0.5, 0), (0.5, 0))
    expected = colour_scale([layer]).to_rgba(np.array([0.5, 1.5]))[:, :3]
    assert_allclose(seen / seen[:, :1], expected / expected[:, :1], atol=0.04)


def test_several_objects_are_drawn_under_one_label():
    objects = {"line": hf.io.Shape(np.eye(2), [[0, 1]]), "marks": np.ones((3, 2))}
    ax = hf.plot.shape(objects, ax=figure().add_subplot(), label="both")
    assert len(ax.collections) == 2 and [t.get_text() for t in ax.get_legend().texts] == ["both"]
    with pytest.raises(ValueError, match="nothing to draw"):
        hf.plot.shape({})


@pytest.mark.slow
def test_a_plain_fit_in_space_is_coloured_by_the_distance_to_the_target():
    source, target = 0.3 * np.eye(3), hf.io.Shape([[-9, -9, 1], [9, -9, 1], [0, 9, 1]], [[0, 1, 2]])
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), source, layers=2)
    result = hf.fit(flow, hf.losses.Landmarks(source + 0.2), nu=0.1)
    *views, bar, before, curve = hf.plot.registration(source, target, result, figure=figure()).axes
    assert len(views) == 3 and len({np.ptp(ax.get_xlim()).round(9) for ax in views}) == 1
    assert_allclose(bar.get_ylim(), [0, 1 - result.points[:, 2].min()], rtol=1e-2)
    assert before.get_title() == "Before" and not curve.patches


@pytest.mark.slow
def test_the_convergence_marks_each_stage_with_its_width():
    angles = np.arange(12) * np.pi / 6
    ring = np.c_[np.cos(angles), np.sin(angles)]
    result = hf.register(ring, ring * [1.3, 1], loss="cloud", loss_width=0.5, coarse_stages=[2, 1])
    ax = hf.plot.convergence(result, ax=figure().add_subplot())
    first, second = result.stage_ends
    spans = [(patch.get_x() - 0.5, patch.get_width()) for patch in ax.patches]
    assert spans == [(0, first), (first, second - first)]
    assert [t.get_text() for t in ax.get_legend().texts] == ["stage of width 2", "stage of width 1"]
