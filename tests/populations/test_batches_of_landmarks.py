"""Many small targets in one batch, and atlases of dense outlines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._flows import Bundle
from hamflow._populations.atlas.joint_step import joint_step
from hamflow._registration.registrar import Registrar

pytestmark = pytest.mark.slow


def outlines(subjects, points, noise):
    """Ellipses with a bulge each, whose landmarks have slid along them at random."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False) + rng.normal(
        0, noise, (subjects, points)
    )
    radii = 1 + rng.normal(0, 0.08, (subjects, 1)) * np.cos(3 * angles)
    return radii[..., None] * np.stack([1.5 * np.cos(angles), np.sin(angles)], axis=2)


@pytest.fixture
def alone(monkeypatch):
    """The labels of the targets that are fitted one by one."""
    labels, fit = [], Registrar.fit

    def counted(self, target, *arguments, **options):
        labels.append(target.label)
        return fit(self, target, *arguments, **options)

    monkeypatch.setattr(Registrar, "fit", counted)
    return labels


@pytest.mark.parametrize("float32", [False, True])
def test_a_batch_finds_what_each_target_finds_alone(alone, float32):
    source, *targets = 1e6 * outlines(21, 7, 0.1)
    targets[3][2], targets[4] = np.nan, source
    counts = []
    results = hf.register(source, targets, float32=float32, callback=lambda n, _: counts.append(n))
    assert alone == [] and len(counts) == sum(result.evaluations for result in results)
    tol = 1e-3 if float32 else 1e-5
    for k in (0, 3, 4, 19):
        one = hf.register(source, targets[k], **results[k].options, optimizer="lbfgs")
        assert results[k].converged
        assert results[k].objective == pytest.approx(one.objective, rel=tol)
        assert results[k].initial_objective == pytest.approx(one.initial_objective, rel=tol)
        assert_allclose(results[k].points, one.points, atol=1e6 * tol**0.5 / 10)
    assert_allclose(
        results[0].points,
        results[0].flow(source.astype(results[0].points.dtype)),
        atol=1e6 * tol / 10,
    )
    assert results[0].stationarity < 0.05 or float32


@pytest.mark.filterwarnings("ignore::hamflow.HamflowWarning")
def test_a_target_that_the_batch_does_not_finish_is_fitted_alone(alone, monkeypatch):
    source, *targets = outlines(18, 7, 0.02)
    targets[5] = source @ np.array([[0.1, 1], [-1, 0.1]])
    together = hf.register(source, targets)
    assert alone == []
    monkeypatch.setattr("hamflow._fitting._together._MOST_ITERATIONS", 7)
    results = hf.register(source, targets)
    assert 0 < len(alone) < len(targets) and all(result.converged for result in results)
    assert_allclose(*([r.objective for r in each] for each in (results, together)), rtol=1e-4)


def test_dense_landmarks_take_few_evaluations_to_the_minimum_of_lbfgs():
    source, target = outlines(2, 40, 0.015)
    result = hf.register(source, target)
    slow = hf.register(source, target, optimizer="lbfgs", max_evaluations=5000)
    assert result.converged and result.settings["optimizer"] == "newton"
    assert result.objective == pytest.approx(slow.objective, rel=1e-3)
    assert (
        result.objective <= slow.objective * (1 + 1e-6)
        and 3 * result.evaluations < slow.evaluations
    )


def test_an_atlas_of_dense_outlines_falls_in_every_round_and_ends_at_a_minimum():
    shapes = outlines(16, 40, 0.015)
    atlas = hf.atlas(shapes)
    assert atlas.converged and (np.diff(atlas.history) <= 0).all() and len(atlas.history) <= 5
    assert_array_equal(hf.atlas(shapes[::-1]).template.points, atlas.template.points)
    nudge = 2e-3 * np.random.default_rng(1).normal(size=shapes[0].shape)
    for sign in (-1, 1):
        moved = hf.register(atlas.template.points + sign * nudge, shapes, **atlas.options)
        assert sum(result.objective for result in moved) > atlas.objective


def test_the_joint_step_foresees_its_gain_to_third_order():
    template, *shapes = outlines(5, 7, 0.03)
    shapes[0][1] = np.nan

    def fitted(points):
        return hf.register(points, shapes, width=0.8, nu=0.05, tol=1e-10)

    before = fitted(template)
    momenta = np.array([result.flow.momenta for result in before]).reshape(4, -1)
    step = joint_step(
        Bundle(before[0].flow.H, template), np.reshape(shapes, (4, -1)), momenta, 0.05
    )
    after = fitted(template + step.change.reshape(-1, 2))
    gain = sum(result.objective for result in before) - sum(result.objective for result in after)
    assert gain == pytest.approx(step.gain, rel=0.05)
    assert_allclose(step.momenta.sum(axis=0), 0, atol=1e-6)
