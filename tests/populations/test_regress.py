"""Geodesic regression, against known geodesics and against least squares."""

import jax
import numpy as np
import pytest

import hamflow as hf

ANGLES = np.arange(8) * np.pi / 4
START = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]
MOMENTA = 0.7 * np.c_[np.sin(2 * ANGLES), np.cos(3 * ANGLES + 1)]
H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
TIMES = np.array([4.0, 0.0, 8.0, 2.0, 6.0, 2.0])  # out of order, and one twice
RNG = np.random.default_rng(1)


def true_shapes(times, start=START, momenta=MOMENTA):
    return np.stack([hf.shoot(H, start, momenta, t1=t / 8, save="end").q[-1] for t in times])


def points(shapes):
    return np.stack([shape.points for shape in shapes])


def curve(x):
    return hf.io.Shape(x, np.c_[np.arange(len(x)), np.roll(np.arange(len(x)), -1)])


@pytest.fixture(scope="module")
def noisy():
    return true_shapes(TIMES) + 0.02 * np.random.default_rng(0).normal(size=(6, 8, 2))


@pytest.fixture(scope="module")
def trend(noisy):
    return hf.regress(noisy, TIMES, width=1.0)


@pytest.mark.slow
class TestLandmarks:
    """These share their sizes and their times, and so their compiled code."""

    def test_a_geodesic_is_recovered_and_goes_on(self):
        found = hf.regress(true_shapes(TIMES), TIMES, width=1.0, nu=1e-6)
        further = [-4.0, 3.0, 12.0]
        np.testing.assert_allclose(points(found(further)), true_shapes(further), atol=1e-3)
        np.testing.assert_allclose(found.flow.momenta, MOMENTA, atol=1e-3)
        line = np.polyfit(TIMES, true_shapes(TIMES).reshape(6, -1), 1)
        assert np.abs([12, 1] @ line - true_shapes([12.0]).ravel()).max() > 0.1

    def test_the_fit_is_nearer_to_the_truth_than_the_noisy_shapes_are(self, trend, noisy):
        truth = true_shapes(TIMES)
        assert trend.converged and not trend.folds
        assert np.linalg.norm(points(trend.fitted) - truth) < 0.7 * np.linalg.norm(noisy - truth)

    def test_the_figures_follow_their_definitions(self, trend, noisy):
        squares = np.sum((points(trend.fitted) - noisy) ** 2, axis=2)
        scatter = np.sum((noisy - noisy.mean(axis=0)) ** 2, axis=2)
        cost = trend.settings["nu"] * H(trend.flow.points, trend.flow.momenta)
        assert trend.r2 == pytest.approx(1 - squares.sum() / scatter.sum(), abs=1e-12)
        assert trend.objective == pytest.approx(cost + squares.sum())
        np.testing.assert_allclose(trend.residuals, np.sqrt(squares.mean(axis=1)))
        np.testing.assert_allclose(trend.constant_residuals, np.sqrt(scatter.mean(axis=1)))
        np.testing.assert_allclose(points(trend(TIMES)), points(trend.fitted), atol=1e-7)

    def test_the_flow_runs_from_the_earliest_time_to_the_latest(self, trend, tmp_path):
        hf.io.save(tmp_path / "model.npz", trend.flow)
        flow = hf.io.load(tmp_path / "model.npz")
        np.testing.assert_allclose(flow(trend(0).points), trend(8).points, atol=1e-7)

    @pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 2.0**-10), (-3e-20, 1e-21), (0, 1e200)])
    def test_the_unit_and_the_origin_of_time_do_not_matter(self, trend, noisy, origin, unit):
        found = hf.regress(noisy, origin + unit * TIMES, width=1.0)
        assert found.objective == pytest.approx(trend.objective)
        np.testing.assert_allclose(found(origin + unit * 11).points, trend(11).points, atol=1e-5)

    def test_nor_do_those_of_length(self, trend, noisy):
        found = hf.regress((noisy + 1e3) * 1e-9, TIMES, width=1e-9)
        assert found.objective == pytest.approx(1e-18 * trend.objective, rel=1e-5, abs=0)
        np.testing.assert_allclose(found(11).points * 1e9 - 1e3, trend(11).points, atol=1e-4)

    def test_missing_landmarks_are_filled_in(self, noisy):
        gappy = noisy.copy()
        gappy[0, 1] = gappy[2, 5] = gappy[1, 0] = np.nan
        found = hf.regress(gappy, TIMES, width=1.0)
        np.testing.assert_allclose(points(found.fitted), true_shapes(TIMES), atol=0.06)
        assert found.constant_loss == pytest.approx(np.nansum((gappy - np.nanmean(gappy, 0)) ** 2))

    def test_alignment_removes_each_subjects_pose(self, noisy):
        turns = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in RNG.normal(size=6)]
        posed = noisy @ np.array(turns) + RNG.normal(size=(6, 1, 2))
        found, plain = (hf.regress(x, TIMES, width=1.0, align="rigid") for x in (posed, noisy))
        assert found.r2 == pytest.approx(plain.r2, abs=1e-5) and found.r2 > 0.9

    def test_shapes_that_do_not_differ_have_no_r2(self):
        with pytest.warns(hf.HamflowWarning, match="do not differ"):
            found = hf.regress([START + 0.1] * 6, TIMES, width=1.0)
        assert np.isnan(found.r2)
        np.testing.assert_allclose(found(20).points, START + 0.1)

    def test_an_interrupt_keeps_the_best_point(self, noisy):
        def stop(evaluations, objective):
            if evaluations == 4:
                raise KeyboardInterrupt

        with pytest.warns(hf.HamflowWarning, match="interrupted"):
            found = hf.regress(noisy, TIMES, width=1.0, callback=stop)
        assert found.status == "interrupted" and len(found.history) == 4 and found.r2 > 0

    def test_it_is_as_accurate_where_jax_is_set_to_float32(self, trend, noisy):
        with jax.enable_x64(False):
            found = hf.regress(noisy, TIMES, width=1.0)
            later = found(11).points
        assert found.flow.points.dtype == "float64"
        np.testing.assert_allclose(later, trend(11).points, atol=1e-12)


@pytest.mark.slow
def test_curves_that_do_not_correspond_move_with_landmarks_as_one():
    def subject(time, count):
        a = RNG.uniform() + np.linspace(0, 2 * np.pi, count, endpoint=False)
        axes = [1 + 0.3 * time, 1 - 0.2 * time]
        return {"rim": curve(np.c_[np.cos(a), np.sin(a)] * axes), "marks": START / 4 * axes}

    subjects = [subject(0, 24), subject(1, 27), subject(0, 21)]
    found = hf.regress(subjects, [0, 1, 0], control_spacing=0.4)
    assert found.converged and not found.folds and found.r2 > 0.95
    halfway = found(0.5)
    np.testing.assert_allclose(np.hypot(*(halfway["rim"].points / [1.15, 0.9]).T), 1, atol=0.03)
    np.testing.assert_allclose(halfway["marks"].points, START / 4 * [1.15, 0.9], atol=0.03)
    np.testing.assert_allclose(points(found([0, 1, 0])), points(found.fitted), atol=1e-6)


@pytest.mark.slow
def test_a_face_that_shows_surprise(data):
    found = hf.regress(data / "surprise", np.arange(0, 40, 5))
    assert found.converged and not found.folds and found.r2 > 0.55


@pytest.mark.parametrize(
    ("shapes", "times", "options", "message"),
    [
        ([START], [1], {}, "at least two subjects"),
        ([START, START], [3, 3], {}, "times are all equal, to 3"),
        ([START, START], [1, 2, 3], {}, "2 subjects, but times has 3"),
        ([START, START], [1, np.nan], {}, "must be finite"),
        ([START, START], [-1e308, 1e308], {}, "larger unit"),
        ([START, START], np.array([0, 1], "datetime64[D]"), {}, "dates as days"),
        ([START, START], [1, 2], {"table": "ages.csv"}, "name of one of its columns"),
        ([START, START], "age", {}, "no column 'age'"),
        ([START, START, START[:5]], [1, 2, 3], {}, "#2 has 5 landmarks"),
        ([hf.io.Image(np.eye(3))] * 2, [1, 2], {}, "not images"),
        (
            [{"a": curve(START), "b": START}, {"a": curve(START)}, {"a": curve(START), "b": START}],
            [1, 2, 3],
            {},
            "#1 lacks the object b",
        ),
    ],
)
def test_bad_input_is_refused(shapes, times, options, message):
    with pytest.raises(ValueError, match=message):
        hf.regress(shapes, times, **options)


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="unexpected keyword argument 'widht'"):
        hf.regress([START, START], [1, 2], widht=1)
