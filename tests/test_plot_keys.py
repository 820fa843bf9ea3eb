"""What lets a picture be read: the axes' labels, the colours, the legend and the colour bar."""

import matplotlib.figure
import numpy as np
import PIL.Image
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.estimators import FlowClassifier


def axes(projection=None):
    return matplotlib.figure.Figure((3, 3), dpi=40).add_subplot(projection=projection)


def tracks(count, d=2):
    return np.random.default_rng(0).normal(size=(2, count, d))


def legend(ax):
    """Each entry's mark, by its name."""
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    return dict(zip(names, ax.get_legend().legend_handles, strict=True))


def ends(ax):
    return next(dots for dots in ax.collections if dots.get_label() == "end")


@pytest.mark.parametrize(
    ("d", "labels"),
    [
        (1, ["$t$", "$q$"]),
        (2, ["$q_1$", "$q_2$"]),
        (3, ["$q_1$", "$q_2$", "$q_3$"]),
        (5, ["first principal axis", "second principal axis"]),
    ],
)
def test_paths_have_labelled_axes_and_classes_in_any_dimension(d, labels):
    ax = hf.plot.path(tracks(3, d), classes=["b", "a", "b"], ax=axes("3d" if d == 3 else None))
    assert [ax.get_xlabel(), ax.get_ylabel(), *([ax.get_zlabel()] if d == 3 else [])] == labels
    assert list(legend(ax))[:2] == ["a", "b"]


def test_a_label_that_is_set_stays():
    ax = axes()
    ax.set_xlabel("east")
    hf.plot.shape(np.eye(2), label="$S$", ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "$x_2$")
    assert ax.get_legend().get_texts()[0].get_parse_math()


def test_each_point_of_a_sample_has_the_colour_that_the_legend_gives_its_class():
    q = tracks(4001)
    ax = hf.plot.path(q, classes=np.where(q[-1, :, 0] > 0, "east", "west"), ax=axes())
    east, west = (to_rgba(legend(ax)[name].get_color()) for name in ("east", "west"))
    drawn = np.asarray(ends(ax).get_offsets())
    assert len(drawn) < 4001 and east != west
    assert_allclose(ends(ax).get_facecolors(), np.where(drawn[:, :1] > 0, east, west))


@pytest.mark.parametrize(
    ("values", "limits"), [([1, 3, 2], (1, 3)), ([-1, 0, 4], (-4, 4)), ([5, 5, 5], (4.5, 5.5))]
)
def test_values_have_a_colour_bar_that_gives_their_colours(values, limits):
    ax = hf.plot.path(tracks(3), values=values, label="$m$", ax=axes())
    (bar,) = ax.child_axes
    assert (bar.get_ylabel(), bar.get_ylim()) == ("$m$", limits)
    assert_allclose(ends(ax).get_facecolors(), bar.collections[-1].to_rgba(np.array(values)))


@pytest.mark.parametrize("label", [None, "$k$ ="])
def test_the_names_of_classes_open_no_formula(label):
    ax = hf.plot.path(tracks(2), classes=[r"$\nosuch$", "_low"], label=label, ax=axes())
    ax.figure.draw_without_rendering()  # which would raise
    first, second, *_ = legend(ax)
    assert "nosuch" in first and second.endswith("_low")


def test_an_animation_keeps_each_class_in_its_colour(tmp_path):
    q, ax = tracks(3), axes()
    hf.plot.animation(q, classes=[7, 2, 7], ax=ax).save(tmp_path / "a.gif", writer="pillow")
    with PIL.Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 2
    at_the_end = {to_rgba(line.get_color()): line.get_xydata() for line in ax.lines}
    assert_allclose(at_the_end[to_rgba(legend(ax)["7"].get_color())], q[-1, [0, 2]])


@pytest.mark.parametrize(
    ("colours", "cause"),
    [
        ({"classes": [0, 1]}, r"shape \(2,\), and there are 21 points"),
        ({"classes": np.eye(21)}, "argmax"),
        ({"classes": range(21)}, "21 classes"),
        ({"values": ["a"] * 21}, "names as classes"),
        ({"values": [0] * 20 + [np.nan]}, "point 20 has nan"),
        ({"classes": [0] * 21, "values": [0] * 21}, "not both"),
    ],
)
def test_colours_that_cannot_be_drawn_are_refused(colours, cause):
    with pytest.raises(ValueError, match=cause):
        hf.plot.path(tracks(21), ax=axes(), **colours)


def classifier(labels):
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = np.resize(labels, len(x))
    return FlowClassifier(0, features=4).fit(x, y), x, y


@pytest.mark.slow
def test_a_map_names_its_classes_and_refuses_others():
    model, x, y = classifier(["b", "a"])
    ax = hf.plot.model(model, x, y, ax=axes())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$x_1$", "$x_2$")
    named = [to_rgba(legend(ax)[name].get_color()) for name in y]
    assert_allclose(ax.collections[-1].get_facecolors(), named)
    with pytest.raises(ValueError, match="the class 'c', which the model was not trained on"):
        hf.plot.model(model, x, np.where(y == "a", "c", y), ax=axes())
    (bar,) = hf.plot.model(*classifier(range(100, 125)), ax=axes()).child_axes
    assert all(int(t.get_text()) == 100 + t.get_position()[1] for t in bar.get_yticklabels())
    assert (bar.get_ylabel(), bar.get_ylim()) == ("class", (-0.5, 24.5))
