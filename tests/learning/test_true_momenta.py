"""A fit by shooting ends with the adjoint's momenta, or says that it does not."""

import jax
import numpy as np
import pytest
from learning_problems import K
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._fitting import _polish

H = hf.KernelHamiltonian(K.Gaussian(1.0))
LINE = np.linspace(-1, 1, 12)[:, None]
BEND = hf.losses.Landmarks(LINE + 0.3 * np.sign(LINE))


def fit_line(**options):
    return hf.fit(hf.GeodesicFlow(H, LINE, steps=5), BEND, nu=1.0, **options)


def distance_from_adjoint(result, loss, nu):
    path = result.flow.shoot()
    p = nu * path.p[-1]
    return np.linalg.norm(p + jax.grad(loss)(path.q[-1])) / np.linalg.norm(p)


@pytest.mark.slow
def test_the_polish_changes_the_momenta_and_not_the_objective():
    rough, fine = fit_line(polish=False), fit_line()
    assert rough.stationarity == pytest.approx(distance_from_adjoint(rough, BEND, 1.0))
    assert rough.stationarity > 0.1 and distance_from_adjoint(fine, BEND, 1.0) < 1e-5
    assert fine.stationarity < 1e-5 and fine.objective == pytest.approx(rough.objective, rel=1e-5)


@pytest.mark.slow
def test_a_polish_that_is_skipped_fails_or_is_interrupted_says_so(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(_polish, "_MOST_UNASKED", 11)
        assert "polish=True" in fit_line().message and fit_line(polish=True).stationarity < 1e-5
    rough = fit_line(polish=False)
    monkeypatch.setattr(_polish, "_NEWTON_STEPS", 0)
    with pytest.warns(hf.HamflowWarning, match="could not be found"):
        assert fit_line().stationarity == rough.stationarity
    monkeypatch.setattr(_polish, "_solve_adjoint_condition", interrupt)
    with pytest.warns(hf.HamflowWarning, match="interrupted"):
        assert fit_line().objective == rough.objective


@pytest.mark.slow
def test_under_the_hinge_only_support_vectors_keep_momentum():
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (60, 2))
    y = np.sign(x[:, 1] - 0.7 * np.sin(2 * x[:, 0]))
    loss = hf.losses.Hinge(y, K.Gaussian(1.0), ridge=0.002)
    result = hf.fit(hf.GeodesicFlow(H, x), loss, nu=0.05)
    assert result.stationarity < 1e-3 and distance_from_adjoint(result, loss, 0.05) < 1e-3
    on_or_in_margin = y * result.model.head(result.points) < 1 + 1e-5
    assert 2 < on_or_in_margin.sum() < 20
    assert_allclose(result.flow.sparse().control_points, x[on_or_in_margin])


@pytest.mark.slow
def test_two_spirals():
    """Round-off decides which minimum is reached, and whether in 600 or 4,000 evaluations."""
    turn = np.linspace(0.6, 2 * np.pi, 20)
    arm = turn[:, None] / np.pi * np.c_[np.cos(turn), np.sin(turn)]
    loss = hf.losses.Ridge(np.repeat([-1.0, 1.0], 20), K.Linear(), ridge=0.01)
    for round_off in (0, 1e-15, 3e-15):
        flow = hf.GeodesicFlow(H, (1 + round_off) * np.r_[arm, -arm])
        result = hf.fit(flow, loss, nu=0.01, max_evaluations=20_000)
        assert result.stationarity < 1e-3 and distance_from_adjoint(result, loss, 0.01) < 1e-3
