"""`hf.register` and `hf.resample`. tests/cli compares them with the command."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow.io import Image, Shape

ANGLES = np.arange(8) * np.pi / 4
X = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]
Y = X + 0.15 * np.sin(2 * X[:, ::-1] + 1)
QUICK = {"steps": 4, "solver": "rk4"}


@pytest.fixture(scope="module")
def result():
    return hf.register(X, Y, **QUICK)


def test_the_result_agrees_with_its_flow(result):
    assert result.converged and not result.folds and result.settings["loss"] == "landmarks"
    assert_allclose(result.warped.points, Y, atol=0.005)
    assert_allclose(result.flow(X), result.warped.points, atol=1e-12)
    assert result.residual == pytest.approx(np.linalg.norm(result.warped.points - Y) / np.sqrt(8))
    assert result.initial_objective == pytest.approx(np.sum((X - Y) ** 2))

    width, p = result.settings["width"], np.asarray(result.flow.momenta)
    gram = np.exp(-np.sum((X[:, None] - X) ** 2, axis=2) / (2 * width**2))
    assert width == pytest.approx(0.4 * np.sqrt(2.5))
    assert result.distance == pytest.approx(np.sqrt(np.sum(gram * (p @ p.T))))


def test_its_options_repeat_it(result):
    assert {"width", "nu", "steps"} <= result.options.keys()
    assert_array_equal(hf.register(X, Y, **result.options).flow.momenta, result.flow.momenta)


def test_shapes_lists_and_paths_give_the_same(result, tmp_path):
    hf.io.write(tmp_path / "x.csv", Shape(X))
    hf.io.write(tmp_path / "y.tps", Shape(Y))
    for pair in [(Shape(X), Y.tolist()), (tmp_path / "x.csv", str(tmp_path / "y.tps"))]:
        assert hf.register(*pair, **QUICK).distance == result.distance


def test_several_targets_give_a_list(result, tmp_path):
    both = tmp_path / "both.csv"
    hf.io.write(both, [Shape(Y, name="bent"), Shape(X, name="same")])
    for targets in ([Y, Shape(X)], np.stack([Y, X]), both, tmp_path):
        assert [r.distance for r in hf.register(X, targets, **QUICK)] == [result.distance, 0]
    assert [r.distance for r in hf.register(X, [Y], **QUICK)] == [result.distance]
    picked = hf.register(both, both, source_specimen="same", target_specimen=0, **QUICK)
    assert (picked.target.name, picked.distance) == ("bent", result.distance)


def test_warnings_speak_of_arguments():
    with pytest.warns(hf.HamflowWarning) as caught:
        found = hf.register(X, Y + 50, width=1.0, max_evaluations=2, **QUICK)
    far, unconverged, *_ = (str(warning.message) for warning in caught)
    assert far.endswith("Give align='rigid'.") and "not converged" in unconverged
    assert not found.converged and caught[0].filename == __file__


def test_an_interrupt_keeps_the_best_point_and_ends_the_list():
    def interrupt(evaluations, objective):
        if evaluations == 4:
            raise KeyboardInterrupt

    with pytest.warns(hf.HamflowWarning) as caught:
        (found,) = hf.register(X, [Y, Y], callback=interrupt, **QUICK)
    assert found.status == "interrupted" and found.objective < found.initial_objective
    assert "only the first 1 of 2" in str(caught[-1].message)


def test_it_can_go_on_after_targets_that_fail(result):
    def blow_up(*_):
        if not failures:
            failures.append(True)
            raise hf.SolveError("It blew up.")

    failures, targets = [], ["absent.csv", Y[:5], Y, Y]
    with pytest.warns(hf.HamflowWarning) as caught:
        found = hf.register(X, targets, skip_failures=True, callback=blow_up, **QUICK)
    assert found[:3] == [None] * 3 and found[3].distance == result.distance
    reasons = ["absent.csv", "has 5 landmarks", "It blew up"]
    assert all(why in str(each.message) for why, each in zip(reasons, caught, strict=True))


def test_it_computes_in_float64_however_jax_is_set(result):
    with jax.enable_x64(False):
        found = hf.register(X, Y, **QUICK)
        assert found.distance == result.distance and found.flow.momenta.dtype == np.float64
        assert_array_equal(found.warped.points, result.warped.points)
        assert_allclose(found.flow(X.astype(np.float32)), result.warped.points, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (Y[:5], {}, "give loss='cloud'"),
        ([Y, Y[:5]], {}, "The target #1 has 5 landmarks"),
        ([], {}, "There is no target"),
        ("absent.csv", {}, "absent.csv"),
        (Image(np.eye(4)), {}, "is an image, but the loss is 'landmarks'"),
        (Y, {"loss": "varifolds"}, "loss must be one of"),
        (Y, {"kernel": "tanh"}, "kernel must be one of"),
        (Y, {"width": 0}, "width must be a finite number above zero"),
        (Y, {"nu": -1}, "nu must"),
        (Y, {"loss_width": 1}, "Leave out loss_width"),
        (Y, {"loss": "cloud", "coarse_stages": 2}, "coarse_stages must be a list"),
        (Y, {"control_points": X, "control_spacing": 1}, "not both"),
        (Y, {"control_points": np.ones((2, 3))}, "control_points is 3-D"),
        (Y, {"target_specimen": 3}, "target_specimen=3: no specimen"),
        (Y, {"float32": True, "width": 1e-4}, "Leave out float32=True"),
    ],
)
def test_bad_input_names_the_argument(target, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        hf.register(X, target, **options)
    assert "--" not in str(caught.value)


def test_an_array_that_may_be_an_image_must_be_declared():
    with pytest.raises(ValueError, match="kind='points' or kind='image'"):
        hf.register(np.eye(5), np.eye(5))


@pytest.fixture(scope="module")
def shift():
    """A flow that moves all of a small image by two columns."""
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e6))
    return hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[0.0, 2.0]], **QUICK)


VALUES = np.random.default_rng(0).uniform(size=(3, 6))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, [0, 0, 0, 1, 2, 3]),
        ({"t": 0.5}, [0, 0, 1, 2, 3, 4]),
        ({"inverse": True}, [2, 3, 4, 5, 5, 5]),
        ({"like": np.zeros((3, 9))}, [0, 0, 0, 1, 2, 3, 4, 5, 5]),
    ],
)
def test_resample_moves_pixels_with_the_flow(shift, options, columns):
    moved = hf.resample(shift, Image(VALUES, "noise"), **options)
    assert moved.name == "noise"
    assert_allclose(moved.values, VALUES[:, columns], atol=1e-8)


@pytest.mark.slow
def test_resample_keeps_to_the_range_of_a_sharp_edge(shift):
    edge = np.tile([0, 0, 0, 1, 1, 1], (3, 1))
    moved = hf.resample(shift, edge, t=0.25, labels=False).values
    assert_allclose(moved[0], [0, 0, 0, 0.5, 1, 1], atol=1e-8)
    assert set(hf.resample(shift, edge, t=0.25).values.ravel()) == {0, 1}  # a mask is not blended


def test_resample_refuses_what_it_cannot_do(shift, result):
    with pytest.raises(ValueError, match=r"such as hf.register\(...\).flow, not a Registration"):
        hf.resample(result, VALUES)
    with pytest.raises(ValueError, match="image is 3-D"):
        hf.resample(shift, np.ones((2, 2, 2)))
    with pytest.raises(ValueError, match=r"like must be an hf\.io\.Image or an array"):
        hf.resample(shift, VALUES, like=(3, 6))
    with pytest.raises(ValueError, match="not one flow in time"):
        hf.resample(hf.Chain([shift, shift]), VALUES, t=0.5)
