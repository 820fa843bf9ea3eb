"""Shapes from the other side of the body, stray vertices, and the verdict on a fit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow._data.objects import Objects
from hamflow._data.strays import without_strays
from hamflow._registration.options import Options
from hamflow._registration.plan import plan_registration
from hamflow._registration.pose import Pose
from hamflow.io import Shape

_HEIGHTS, _TURNS = np.linspace(-1, 1, 200), 2.4 * np.arange(200)
BALL = np.c_[np.sqrt(1 - _HEIGHTS**2)[:, None] * np.c_[np.cos(_TURNS), np.sin(_TURNS)], _HEIGHTS]
CELLS = ConvexHull(BALL).simplices
CELLS = np.where(np.linalg.det(BALL[CELLS])[:, None] > 0, CELLS, CELLS[:, ::-1])  # facing outwards
FLIP = np.array([-1.0, 1, 1])


def rib(bow=9.0, twist=7.0):
    """A bone whose two ends bend in two planes, so that it has a side unless `twist` is 0."""
    x = BALL[:, :1]
    bends = np.c_[0 * x, bow * x.clip(min=0) ** 2, twist * x.clip(max=0) ** 2]
    return BALL * [20, 8, 6] * (1 + [0, 0.25, 0.25] * x) + bends


def posed(points):
    return Rotation.from_rotvec([0.4, 0.6, 0.9]).apply(points) + np.array([30, 5, 0])


SOURCE, TARGET = Shape(rib(), CELLS), Shape(posed(rib(10.5)), CELLS)
MIRRORED = Shape(TARGET.points * FLIP, CELLS[:, ::-1])


def volume(shape):
    return np.linalg.det(shape.points[shape.cells]).sum() / 6


def side(source, target, **options):
    _, (found,) = plan_registration(source, [target], Options(align="rigid", **options))
    return round(np.linalg.det(found.alignment))


@pytest.fixture(scope="module")
def plain():
    return hf.register(SOURCE, TARGET, align="rigid")


@pytest.fixture(scope="module")
def mirrored():
    return hf.register(SOURCE, MIRRORED, align="rigid")


def test_a_mirrored_mesh_gives_the_plain_result_and_says_so(plain, mirrored):
    assert mirrored.mirrored and not plain.mirrored and not mirrored.folds
    assert "mirror image" in mirrored.notes[0] and not (plain.notes or plain.doubts)
    assert mirrored.distance == pytest.approx(plain.distance, rel=0.02)
    assert_allclose(mirrored.warped.points * FLIP, plain.warped.points, atol=0.05)
    assert_allclose(mirrored.log_jacobians, plain.log_jacobians, atol=0.01)
    assert_allclose([mirrored.determinant, mirrored.scale], [-1, 1])
    assert plain.angle == pytest.approx(np.degrees(np.linalg.norm([0.4, 0.6, 0.9])), abs=3)


@pytest.mark.parametrize("suffix", [".vtk", ".ply", ".stl", ".obj"])
def test_a_saved_model_that_mirrors_keeps_a_surface_facing_outwards(mirrored, tmp_path, suffix):
    hf.io.save(tmp_path / "model.npz", mirrored.flow)
    hf.io.write(file := tmp_path / f"bone{suffix}", SOURCE)
    hf.io.write(file, hf.apply(hf.io.load(tmp_path / "model.npz"), hf.io.read(file)[0]))
    assert volume(hf.io.read(file)[0]) == pytest.approx(volume(MIRRORED), rel=0.02)
    assert volume(MIRRORED) > 0


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_a_mirrored_quad_keeps_its_diagonal(mirrored, tmp_path, suffix):
    (file := tmp_path / "quad.obj").write_text("v 0 0 0\nv 2 0 0\nv 2 2 1\nv 0 2 0\nf 1 2 3 4\n")
    (quad,) = hf.io.read(file)
    hf.io.write(out := tmp_path / f"out{suffix}", hf.apply(mirrored.flow, quad))
    assert quad.cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert hf.io.read(out)[0].cells.tolist() == [[0, 3, 2], [0, 2, 1]]


def test_a_current_sees_a_mirrored_target_from_outside():
    assert hf.register(SOURCE, MIRRORED, align="rigid", loss="current").score > 0.95


@pytest.mark.parametrize("loss", ["varifold", "cloud", "landmarks"])
def test_the_option_chooses_the_side(loss):
    assert [side(SOURCE, target, loss=loss) for target in (TARGET, MIRRORED)] == [1, -1]
    assert side(SOURCE, MIRRORED, loss=loss, mirror="never") == 1
    assert side(SOURCE, TARGET, loss=loss, mirror="always") == -1


@pytest.mark.parametrize("twist", [0.0, 0.3])
def test_a_nearly_symmetric_shape_is_not_turned_over(twist):
    assert side(Shape(rib(9, twist), CELLS), Shape(posed(rib(12, -4)), CELLS)) == 1


def test_a_mirror_needs_an_alignment():
    with pytest.raises(ValueError, match="Give align='rigid' too"):
        hf.register(SOURCE, TARGET, mirror="always")


def test_the_wrong_side_is_doubted_and_no_advice_was_taken_already():
    marks = [Shape(shape.points[::20]) for shape in (SOURCE, MIRRORED)]
    with pytest.warns(hf.HamflowWarning) as caught:
        result = hf.register(*marks, align="rigid", mirror="never", nu=100.0)
    assert "better in its mirror image. Leave out mirror" in result.doubts[0]
    assert len(caught) == len(result.doubts) and "align" not in " ".join(result.doubts)


def test_an_atlas_brings_both_sides_to_one():
    marks = [rib(bow)[::20] for bow in (8, 9, 10, 11)]
    same, mixed = hf.atlas(marks), hf.atlas([marks[0] * FLIP, *marks[1:]])
    assert [r.mirrored != mixed.results[1].mirrored for r in mixed.results] == [1, 0, 0, 0]
    assert mixed.objective == pytest.approx(same.objective, rel=1e-3)


@given(st.floats(1, 179), st.floats(0.01, 100), st.booleans())
def test_a_pose_is_told_by_its_angle_and_its_scale(angle, scale, mirrors):
    matrix, sign = np.eye(4), -1 if mirrors else 1
    matrix[:3, :3] = (
        scale * Rotation.from_euler("z", angle, degrees=True).as_matrix() * [1, 1, sign]
    )
    assert_allclose(Pose.of(matrix), [angle, scale, sign * scale**3, 1], rtol=1e-6)


def with_a_speck(shape):
    speck = 150 + 0.5 * np.eye(3)
    return Shape(np.r_[shape.points, speck], np.r_[shape.cells, [len(shape.points) + np.arange(3)]])


def with_an_unused_vertex(shape):
    return Shape(np.r_[shape.points, [[-400, 300, 900]]], shape.cells)


@pytest.mark.parametrize("spoil", [with_a_speck, with_an_unused_vertex])
@pytest.mark.parametrize("role", ["source", "target"])
def test_strays_change_nothing(plain, spoil, role):
    pair = {"source": SOURCE, "target": TARGET}
    result = hf.register(**pair | {role: spoil(pair[role])}, align="rigid")
    assert result.settings["width"] == pytest.approx(plain.settings["width"])
    assert_allclose(result.warped.points[: len(BALL)], plain.warped.points, atol=0.05)
    assert result.residual == pytest.approx(plain.residual, rel=0.1)


def test_a_second_bone_and_a_long_spine_are_no_strays():
    two = Shape(np.r_[rib(), rib() / 2 + 200], np.r_[CELLS, CELLS + len(BALL)])
    spine = Shape(np.r_[rib(), [[0, 0, 300]], rib()[:1] + 0.01], np.r_[CELLS, [[0, 200, 201]]])
    assert without_strays(two) is two and without_strays(spine) is spine


@pytest.mark.slow
def test_a_wall_that_the_target_lacks_is_not_crushed():
    is_hole = np.all(BALL[CELLS] @ [0.6, 0.8, 0] > 0.6, axis=1)
    target = Shape(rib(10.5), CELLS[~is_hole])
    result = hf.register(SOURCE, target)
    crushed = hf.register(SOURCE, target, loss="varifold")
    own, plain = (np.linalg.norm(r.points - rib(10.5), axis=1).mean() for r in (result, crushed))
    assert result.settings["loss"] == "lenient" and result.min_jacobian > 0.5
    assert own < plain / 2 and crushed.min_jacobian < 0.5, (own, plain, crushed.min_jacobian)


def test_two_swapped_landmarks_are_named():
    marks, order = rib()[::20], [0, 1, 2, 5, 4, 3, 6, 7, 8, 9]
    for rows, named in [(order, "The landmarks 3 and 5"), (slice(None), "")]:
        plan, (target,) = plan_registration(Shape(marks), [Shape(rib(10.5)[::20][rows])], Options())
        assert [doubt[:21] for doubt in plan.term.doubts(target.aligned)] == [named] * bool(named)


def miss(result):
    return np.linalg.norm(result.points[: len(BALL)] - rib(10.5), axis=1).mean()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::hamflow.HamflowWarning")
@pytest.mark.parametrize("surplus", ["lid", "inner wall"])
def test_a_wall_that_the_source_lacks_does_not_blow_it_up(surplus):
    source, target = SOURCE, Shape(rib(10.5), CELLS)
    if surplus == "lid":
        source = Shape(rib(), CELLS[~np.all(BALL[CELLS] @ [0.6, 0.8, 0] > 0.5, axis=1)])
    else:
        target = Shape(np.r_[rib(10.5), 0.7 * rib(10.5)], np.r_[CELLS, CELLS + len(BALL)])
    result, forced = hf.register(source, target), hf.register(source, target, loss="varifold")
    assert result.settings["loss"] == "lenient" and result.min_jacobian > 0.3
    assert miss(result) < 0.7 * miss(forced), (miss(result), miss(forced))


def test_each_object_gets_the_loss_that_it_would_get_alone():
    holed = Shape(rib(10.5) + 40, CELLS[~np.all(BALL[CELLS] @ [0.6, 0.8, 0] > 0.5, axis=1)])
    source = Objects({"a": SOURCE, "b": Shape(rib() + 40, CELLS)})
    target = Objects({"a": Shape(rib(9.5), CELLS), "b": holed})
    plan, _ = plan_registration(source, [target], Options())
    assert plan.term.settings()["loss"] == {"a": "varifold", "b": "lenient"}


@pytest.mark.slow
def test_a_close_match_of_unrelated_curves_is_doubted(data):
    figure = hf.io.read(data / "starmen/shapes/s0_visit0.vtk")[0]
    with pytest.warns(hf.HamflowWarning, match="very unevenly"):
        result = hf.register(data / "skulls/skull_sapiens.vtk", figure, align="similarity")
    assert result.score > 0.5


@pytest.mark.slow
def test_every_tooth_is_put_on_its_side_and_no_skull_is_turned_over(truth, data):
    for case in [*truth.teeth(data), *truth.skulls(data)]:
        _, (found,) = plan_registration(case.source, [case.target], Options(align=case.align))
        assert (np.linalg.det(found.alignment) < 0) == case.is_mirrored, case.name
