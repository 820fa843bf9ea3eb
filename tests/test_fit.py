import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._fitting._objective import Objective
from hamflow.losses import Landmarks

H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
X = 1.5 * np.array([[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1.0]])
TRUE = 0.2 * np.random.default_rng(0).normal(size=X.shape)
FLOW = hf.GeodesicFlow(H, X)


@pytest.fixture(scope="module")
def y():
    return np.asarray(hf.shoot(H, X, TRUE, rtol=1e-12).q[-1])


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["lbfgs", "levenberg-marquardt"])
def test_momenta_are_recovered_as_nu_vanishes_and_the_minimum_is_stationary(y, optimizer):
    flow = hf.GeodesicFlow(H, X, steps=80)
    for nu in (1, 1e-2, 1e-5, 0):
        result = hf.fit(flow, Landmarks(y), nu=nu, optimizer=optimizer)
        assert result.converged and result.evaluations < 80
        assert np.abs(result.flow.momenta - TRUE).max() < nu + 1e-8
        path = result.flow.shoot(steps=None, rtol=1e-12)
        if nu:
            residual = nu * path.p[-1] + 2 * (result.points - y)
            assert np.linalg.norm(residual) < 1e-6 * np.linalg.norm(nu * path.p[-1])


def test_one_particle_has_a_closed_form():
    result = hf.fit(
        hf.GeodesicFlow(H, [[0, 0]], steps=1), lambda q: jnp.sum((q - 3) ** 2) - 50, nu=1
    )
    assert_allclose(result.flow.momenta, [[2, 2]])
    assert (result.energy, result.loss, result.objective) == pytest.approx((8, 2 - 50, 6 - 50))


@pytest.mark.slow
def test_a_large_deformation_refines_its_steps_and_agrees_with_scipy():
    y = X + 6 * TRUE[::-1]
    result = hf.fit(FLOW, Landmarks(y), nu=0.01)
    assert result.converged and len(result.history) == result.evaluations
    assert result.history[0] == pytest.approx(np.sum((X - y) ** 2))

    def objective(p):
        p = p.reshape(X.shape)
        end = hf.shoot(H, X, p, rtol=1e-12).q[-1]
        return np.r_[(0.01 * H(X, p)) ** 0.5, np.ravel(end - y)]

    assert result.objective == pytest.approx(np.sum(objective(result.flow.momenta) ** 2), rel=1e-7)
    polished = scipy.optimize.least_squares(objective, np.ravel(result.flow.momenta), max_nfev=10)
    assert 2 * polished.cost == pytest.approx(result.objective, rel=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (1e-3, 0), (1, 1e6)])
def test_a_fit_follows_the_units_and_the_origin(y, scale, shift):
    plain = hf.fit(FLOW, Landmarks(y), nu=0.01)
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(scale)), scale * X + shift)
    moved = hf.fit(flow, Landmarks(scale * y + shift), nu=0.01)
    assert moved.converged
    assert_allclose(moved.flow.momenta / scale, plain.flow.momenta, atol=1e-7)


@pytest.mark.slow
def test_fewer_control_points_and_a_missing_landmark_in_float32():
    control, momenta, x = (a.astype("float32") for a in (X[::3], TRUE[::3], X))
    y = np.array(hf.GeodesicFlow(H, x, control_points=control, momenta=momenta)(x))
    y[1] = np.nan
    result = hf.fit(hf.GeodesicFlow(H, x, control_points=control), Landmarks(y), nu=1e-4)
    assert result.converged and result.flow.momenta.dtype == "float32"
    assert_allclose(result.flow.momenta, momenta, atol=1e-3)


def test_a_source_that_is_its_target_needs_one_evaluation():
    result = hf.fit(FLOW, Landmarks(X), nu=1)
    assert (result.converged, result.evaluations, result.objective) == (True, 1, 0)


def test_an_optax_optimiser_reaches_the_same_minimum(y):
    best = hf.fit(FLOW, Landmarks(y), nu=0.1)
    result = hf.fit(FLOW, Landmarks(y), nu=0.1, optimizer=optax.adam(0.02))
    assert result.converged and result.objective == pytest.approx(best.objective, rel=1e-5)


def test_a_tiny_learning_rate_is_not_mistaken_for_convergence(y):
    with pytest.warns(hf.HamflowWarning, match="max_evaluations"):
        result = hf.fit(FLOW, Landmarks(y), nu=0.1, optimizer=optax.sgd(1e-12), max_evaluations=30)
    assert (result.converged, result.status, result.evaluations) == (False, "max_evaluations", 30)


def test_a_warm_start_is_used(y):
    first = hf.fit(FLOW, Landmarks(y), nu=0.1)
    second = hf.fit(first.flow, Landmarks(y), nu=0.1)
    assert second.converged and second.history[0] == pytest.approx(first.objective, rel=1e-4)


def walled(q):
    """Least at x = 0.5, NaN beyond x = 0.6, and so high that the first step goes far beyond."""
    return 100 - q[0, 0] - 0.1 * jnp.log(0.6 - q[0, 0])


def cliff(q):
    return 1 - q[0, 0] + 0 * jnp.sqrt(0.6 - q[0, 0])


def two_wells(q):
    return (q[0, 0] - 0.1) ** 2 * (q[0, 0] + 0.9) ** 2 + 0.05 * q[0, 0]


ONE = hf.GeodesicFlow(H, [[0.0]], steps=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer", ["lbfgs", optax.sgd(optax.piecewise_constant_schedule(50.0, {1: 1e-4}))]
)
def test_a_step_that_blows_up_is_backed_off(optimizer):
    result = hf.fit(ONE, walled, nu=0, optimizer=optimizer, tol=1e-10)
    assert result.converged and result.points[0, 0] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.slow
def test_a_warm_start_converges_where_the_loss_has_no_gradient_at_zero():
    flow = hf.GeodesicFlow(H, [[0.0]], momenta=[[0.5]], steps=1)
    result = hf.fit(flow, lambda q: jnp.linalg.norm(q) + jnp.sum((q - 2) ** 2), nu=0)
    assert result.converged and result.points[0, 0] == pytest.approx(1.5)


def test_a_wall_of_nan_is_not_convergence():
    with pytest.warns(hf.HamflowWarning, match="no step lowers"):
        result = hf.fit(ONE, cliff, nu=0)
    assert result.status == "stalled" and result.points[0, 0] == pytest.approx(0.6)


@pytest.mark.slow
def test_restarts_are_seeded_and_find_the_lower_well():
    assert hf.fit(ONE, two_wells, nu=0).points[0, 0] > 0
    first, second = (hf.fit(ONE, two_wells, nu=0, restarts=4, seed=1) for _ in range(2))
    assert first.points[0, 0] < -0.8
    assert_array_equal(first.history, second.history)


def test_an_interrupt_keeps_the_best_point(y):
    def interrupt(evaluations, objective):
        if evaluations == 4:
            raise KeyboardInterrupt

    with pytest.warns(hf.HamflowWarning, match="interrupted"):
        result = hf.fit(FLOW, Landmarks(y), nu=0.1, callback=interrupt, restarts=2)
    assert (result.status, result.evaluations) == ("interrupted", 4)
    assert result.objective == pytest.approx(min(result.history), rel=1e-4)
    assert result.objective < result.history[0] / 2


def test_steps_that_are_too_coarse_are_reported():
    flow = hf.GeodesicFlow(H, X, steps=1, solver="euler")
    with pytest.warns(hf.HamflowWarning, match="more steps"):
        result = hf.fit(flow, Landmarks(X + 6 * TRUE), nu=0.01)
    assert result.status == "inaccurate" and not result.converged


def test_a_start_that_is_not_finite_raises():
    with pytest.raises(hf.SolveError, match="not finite at the start"):
        hf.fit(hf.GeodesicFlow(H, [[1.0]], steps=1), cliff, nu=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flow": H}, "needs a flow"),
        ({"loss": X}, "Landmarks"),
        ({"loss": Landmarks(X[:3])}, "made for 3 points"),
        ({"loss": lambda q: q}, "one number"),
        ({"nu": -1}, "nu must be"),
        ({"optimizer": "adam"}, "optax.adam"),
        ({"optimizer": "levenberg-marquardt", "loss": jnp.sum}, "sum of squares"),
        ({"max_evaluations": 0}, "max_evaluations"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        hf.fit(**{"flow": FLOW, "loss": Landmarks(X), "nu": 1, **changes})


def test_fit_says_that_it_cannot_be_traced():
    with pytest.raises(ValueError, match="Python loop"):
        jax.jit(lambda y: hf.fit(FLOW, Landmarks(y), nu=1).objective)(X)


@pytest.mark.slow
@pytest.mark.parametrize(("reach", "stays"), [(0.2, True), (2.5, False)])
def test_a_draft_of_two_steps_is_kept_only_while_it_is_accurate(reach, stays, monkeypatch):
    x = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(0.6)), x)
    loss = hf.losses.Landmarks(x + reach * np.sin(x[:, ::-1]) * [1, -1])
    plain, steps, original = hf.fit(flow, loss, nu=0.05), [], Objective.search_with

    def search_with(objective, problem):
        steps.append(problem.flow.steps)
        original(objective, problem)

    monkeypatch.setattr(Objective, "search_with", search_with)
    monkeypatch.setattr("hamflow._flows._geodesic._MANY_PAIRS", 0)
    drafted = hf.fit(flow, loss, nu=0.05)
    assert steps[:2] == ([2] if stays else [2, 3]) and drafted.converged
    np.testing.assert_allclose(drafted.points, drafted.flow(x), atol=1e-8)
    assert drafted.objective == pytest.approx(plain.objective, rel=1e-4)
    with pytest.warns(hf.HamflowWarning, match="not converged"):
        cut_short = hf.fit(flow, loss, nu=0.05, max_evaluations=9)
    assert cut_short.objective < cut_short.history[0] / 4  # the draft's progress is kept


@pytest.mark.parametrize("reach", [0.5, 1.5, 4.0])
def test_the_result_has_the_true_flows_points_however_it_was_checked(reach):
    x = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(0.6)), x)
    result = hf.fit(
        flow, hf.losses.Landmarks(x + reach * np.sin(x[:, ::-1]) * [1, -1]), nu=0.05, tol=1e-2
    )
    true = result.flow.shoot(rtol=1e-12, save="end").q[-1]
    np.testing.assert_allclose(result.points, true, rtol=0, atol=1e-7)
