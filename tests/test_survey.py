"""One shot after a fit gives what the flow's own methods give in several."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._flows import _survey

X, P, EXTRA = np.random.default_rng(0).normal(size=(3, 9, 2))
H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.8))


def survey_of(flow):
    return _survey.survey(flow, np.asarray(flow(X)), EXTRA, frames=True)


def least_jacobian(flow):
    return float(flow._with_fields(alignment=None).jacobian_determinant(flow._probes()).min())


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.3, 4.0], ids=["mild", "too fast for equal steps"])
def test_it_agrees_with_the_true_flow_in_any_units(size):
    alignment = hf.align(X, 1e-6 * EXTRA, scale=True)
    flow = hf.GeodesicFlow(H, X, momenta=size * P, alignment=alignment)
    found = survey_of(flow)
    assert_allclose(found.frames[[0, 3, 10]], [flow(X, t) for t in (0, 0.3, 1)], atol=1e-12)
    assert_allclose(found.extra, flow(EXTRA), atol=1e-12)
    assert found.least_jacobian == pytest.approx(least_jacobian(flow), rel=1e-4)


@pytest.mark.slow
def test_more_points_than_are_probed_and_a_map_that_folds(monkeypatch):
    monkeypatch.setattr(_survey, "_MOST_PROBES", 4)
    flow = hf.GeodesicFlow(H, X, control_points=X[:3], momenta=4 * P[:3], steps=1, solver="euler")
    found = survey_of(flow)
    assert_allclose(found.frames[5], (X + flow(X)) / 2, atol=1e-12)
    assert_allclose(found.extra, flow(EXTRA), atol=1e-12)
    assert least_jacobian(flow) <= found.least_jacobian + 1e-9 < 0
