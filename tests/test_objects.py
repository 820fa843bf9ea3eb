"""Several objects in one deformation."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import hamflow as hf
from hamflow._data.objects import Objects
from hamflow._registration.options import Options
from hamflow._registration.plan import plan_registration
from hamflow._registration.targets import prepare_target
from hamflow._registration.terms.choice import choose_term

ANGLES = np.arange(24) * np.pi / 12
CELLS = np.c_[np.arange(24), np.roll(np.arange(24), -1)]
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
MARKS = np.array([[-0.4, 0.0], [0.4, 0.1], [0.0, 0.5]])
SHIFT = np.array([0.15, -0.1])
SOURCE = {"outline": hf.io.Shape(CIRCLE, CELLS), "marks": MARKS}
TARGET = {"marks": MARKS + SHIFT, "outline": hf.io.Shape(CIRCLE * [1.3, 0.9], CELLS)}


def scaled(subject, factor):
    return {
        "outline": hf.io.Shape(subject["outline"].points * factor, CELLS),
        "marks": subject["marks"] * factor,
    }


def varifold(x, y, width):
    def product(x, y):
        (c, n), (d, m) = ((z[CELLS].mean(axis=1), z[CELLS[:, 1]] - z[CELLS[:, 0]]) for z in (x, y))
        lengths = np.outer(*(np.linalg.norm(v, axis=1) for v in (n, m)))
        return np.sum(
            np.exp(-cdist(c, d, "sqeuclidean") / (2 * width**2)) * (n @ m.T) ** 2 / lengths
        )

    return product(x, x) - 2 * product(x, y) + product(y, y)


@pytest.fixture(scope="module")
def result():
    return hf.register(SOURCE, TARGET)


def test_both_objects_are_matched_by_name(result):
    assert result.converged and result.settings["loss"] == {
        "outline": "varifold",
        "marks": "landmarks",
    }
    np.testing.assert_allclose(result.warped["marks"].points, TARGET["marks"], atol=0.005)
    x = result.warped["outline"].points
    np.testing.assert_allclose(np.hypot(x[:, 0] / 1.3, x[:, 1] / 0.9), 1, atol=0.03)


def test_a_given_weight_and_width_are_those_of_the_objective():
    found = hf.register(
        SOURCE, TARGET, weights={"marks": 0.02, "outline": 3}, loss_width={"outline": 0.4}
    )
    warped = {key: shape.points for key, shape in found.warped.items()}
    loss = 3 * varifold(warped["outline"], TARGET["outline"].points, 0.4)
    loss += 0.02 * np.sum((warped["marks"] - TARGET["marks"]) ** 2)
    assert found.loss == pytest.approx(loss, rel=1e-6)
    assert np.abs(warped["marks"] - TARGET["marks"]).max() > 0.03
    assert any("marks" in note and "chosen" in note for note in found.notes)


def test_the_options_repeat_the_fit(result):
    again = hf.register(SOURCE, TARGET, **result.options)
    assert again.objective == pytest.approx(result.objective, rel=1e-9)


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**40])
def test_a_cloud_beside_landmarks_is_weighed_alike_in_any_unit(factor):
    """The one loss has no unit, and the other that of a squared length."""

    def weights(factor):
        source, target = (
            Objects({"cloud": hf.io.Shape(s["outline"].points), "marks": hf.io.Shape(s["marks"])})
            for s in (scaled(SOURCE, factor), scaled(TARGET, factor))
        )
        return plan_registration(source, [target], Options(loss={"cloud": "cloud"}))[0].term.weights

    assert weights(factor) == pytest.approx({"cloud": 1, "marks": weights(1)["marks"] / factor**2})


def test_landmarks_settle_the_pose_of_a_symmetric_outline():
    turn = np.array([[np.cos(2.5), -np.sin(2.5)], [np.sin(2.5), np.cos(2.5)]])
    source = Objects({"outline": SOURCE["outline"], "marks": hf.io.Shape(MARKS)})
    moved = {k: hf.io.Shape(2 * s.points @ turn.T + 30, s.cells) for k, s in source.items()}
    term = choose_term(source, [Objects(moved)], Options(align="similarity"))
    aligned = prepare_target(Objects(moved), term).aligned
    np.testing.assert_allclose(aligned.points, source.points, atol=1e-9)


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        (SOURCE, {"marks": MARKS}, {}, "lacks the object outline; it has marks"),
        (SOURCE, MARKS, {}, "only one consists of named objects"),
        (SOURCE, TARGET | {"marks": MARKS[:2]}, {}, "marks has 2 landmarks"),
        (SOURCE | {"marks": np.eye(3)}, TARGET, {}, "outline is 2-D and marks is 3-D"),
        ({}, TARGET, {}, "no objects"),
        (
            SOURCE,
            TARGET,
            {"weights": {"bone": 1}},
            "no object bone. The objects are outline, marks",
        ),
        (SOURCE, TARGET, {"weights": {"marks": -1}}, "weights"),
        (SOURCE, TARGET, {"weights": 3}, "a number for each"),
        (SOURCE, TARGET, {"weights": {"marks": 0, "outline": 0}}, "nothing is to match"),
        (SOURCE, TARGET, {"loss_width": {"marks": 1}}, "landmarks loss of marks has no width"),
        (MARKS, MARKS, {"weights": {"marks": 1}}, "is for several objects"),
    ],
)
def test_bad_objects_and_options_are_named(source, target, options, message):
    with pytest.raises(ValueError, match=message):
        hf.register(source, target, **options)


@pytest.mark.slow
def test_a_hippocampus_with_five_landmarks_matches_both(data):
    (bone,) = hf.io.read(data / "brain_structures/s1/hippocampus.vtk")
    centred = bone.points - bone.points.mean(axis=0)
    bent = hf.io.Shape(bone.points + 2 * np.sin(centred[:, [1, 2, 0]] / 12), bone.cells)
    rows = [0, 60, 120, 180, 240]
    both = hf.register(
        {"bone": bone, "marks": bone.points[rows]}, {"bone": bent, "marks": bent.points[rows]}
    )
    alone = hf.register(bone, bent)
    misses = [
        np.linalg.norm(x - bent.points, axis=1)
        for x in (both.warped["bone"].points, alone.warped.points)
    ]
    assert both.converged and misses[0][rows].max() < min(0.05, misses[1][rows].max() / 5)
    assert misses[0].mean() < 1.1 * misses[1].mean() < 0.5
