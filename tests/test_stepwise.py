"""Shots that are stepped from the host: their values, and how little they compile."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._base.sizes import rounded_up
from hamflow._fitting._flow_problem import FlowProblem
from hamflow._flows import HostedFlow, determinants_of
from hamflow._integration import extrapolated
from hamflow._populations.regression.problem import TrendProblem, Unknowns

Q, P, Z, GOAL = np.random.default_rng(0).normal(size=(4, 7, 2))
KERNEL = hf.kernels.Gaussian(1.2)
H = hf.KernelHamiltonian(KERNEL, nugget=0.05)
ALIGNMENT = np.array([[0.0, -2, 5], [2, 0.3, 1], [0, 0, 1]])


def curve(count, lobes):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = (1 + 0.2 * np.cos(lobes * angles))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return hf.io.Shape(points, np.c_[np.arange(count), np.roll(np.arange(count), -1)])


@given(count=st.integers(1, 10**7), is_linear=st.booleans())
def test_sizes_are_rounded_up_by_little_and_only_once(count, is_linear):
    size = rounded_up(count, is_linear=is_linear)
    assert count <= size <= max(8, count * (1.5 if count <= 256 else 1.25))
    assert rounded_up(size, is_linear=is_linear) == size


def test_extrapolation_finds_a_limit_or_says_that_it_cannot():
    counts, taken = [2, 3, 4, 6, 8, 11, 16, 22], []

    def series(n):
        taken.append(n)
        return np.array([1 + 3 / n**4 - 2 / n**5 + 1 / n**6, 5.0])

    assert_allclose(extrapolated(series, counts, 1e-6), [1, 5], atol=1e-6)
    assert max(taken) <= 11  # where the series itself is still off by 2e-4
    assert extrapolated(lambda n: np.array([1 / n]), counts, 1e-6) is None
    assert extrapolated(lambda n: np.array([np.nan]), counts, 1e-6) is None


@pytest.mark.parametrize("dim", [1, 2, 3, 4])
def test_small_determinants_are_those_of_lapack(dim):
    matrices = np.random.default_rng(0).normal(size=(5, 2, dim, dim))
    assert_allclose(determinants_of(matrices), np.linalg.det(matrices))


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 3},
        pytest.param(
            {"steps": 2, "solver": "midpoint", "alignment": ALIGNMENT}, marks=pytest.mark.slow
        ),
        pytest.param({"steps": 3, "control_points": Z, "mean_field": True}, marks=pytest.mark.slow),
    ],
)
def test_a_fit_sees_the_objective_and_the_gradient_that_jax_gives(options):
    options = dict(options)
    own = hf.KernelHamiltonian(KERNEL, nugget=0.05, mean_field=options.pop("mean_field", False))
    problem = FlowProblem(
        hf.GeodesicFlow(own, Q, **options), hf.losses.Landmarks(GOAL), jnp.array(0.3)
    )
    found = problem.evaluator()(P)
    whole = jax.jit(jax.value_and_grad(lambda p: problem.with_parameters(p).evaluate().objective))
    value, gradient = whole(P)
    assert found.objective == pytest.approx(float(value), rel=1e-13)
    assert_allclose(found.gradient, gradient, atol=1e-12)


@pytest.mark.slow
def test_it_gives_what_the_adaptive_flow_gives():
    flow = hf.GeodesicFlow(H, Q, momenta=P, alignment=ALIGNMENT)
    hosted, (end, energy) = HostedFlow(flow), flow.run()
    assert_allclose(hosted.end()[0], end, atol=1e-7)
    assert hosted.end()[1] == pytest.approx(float(energy))
    assert_allclose(hosted.moved(Z, -0.4), flow(Z, -0.4), atol=1e-7)
    assert_allclose(hosted.moved(Z, inverse=True), flow.inverse(Z), atol=1e-7)
    assert_allclose(hosted.determinants(Z), flow.jacobian_determinant(Z), rtol=1e-7)
    assert_allclose(hosted.advanced(0.7).p, flow.shoot(t1=0.7, save="end").p[-1], atol=1e-7)


@pytest.mark.slow
def test_particles_that_could_jump_over_each_other_are_not_trusted_to_few_steps():
    narrow = hf.KernelHamiltonian(hf.kernels.Gaussian(0.001))
    flow = hf.GeodesicFlow(narrow, [[-0.437, 0], [0.451, 0.002]], momenta=[[1.0, 0], [-1, 0]])
    end, _ = HostedFlow(flow).end()
    assert np.abs(end[:, 1]).min() > 0.05  # they pass two widths apart, and are thrown aside
    assert_allclose(end, flow.run()[0], atol=1e-9)


def test_the_hessian_of_a_fit_is_exact_at_a_minimum_with_large_residuals():
    flow, nu = hf.GeodesicFlow(H, Q, steps=20), 0.5
    track = HostedFlow(flow).shot_of(P).state()
    loss = hf.losses.Landmarks(track.q + nu * track.p / 2)  # for which P is the minimum
    problem = FlowProblem(flow, loss, jnp.array(nu))
    evaluate, axes = problem.evaluator(), 1e-5 * np.eye(P.size).reshape(-1, *P.shape)
    rows = [(evaluate(P + axis).gradient - evaluate(P - axis).gradient).ravel() for axis in axes]
    assert_allclose(problem.hessian(P), np.array(rows) / 2e-5, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("by_flow", [False, True])
@pytest.mark.parametrize("control_points", [None, Z])
def test_a_regression_sees_the_gradient_of_its_objective(by_flow, control_points):
    times = -0.4, 0.0, 0.13, 0.6, 0.6
    problem = TrendProblem(
        start=hf.GeodesicFlow(H, Q, control_points=control_points),
        unknowns=Unknowns(jnp.asarray(0.2 * Z), jnp.asarray(P)),
        each_loss=[hf.losses.Landmarks(Q + t * GOAL) for t in times],
        nu=jnp.array(0.3),
        offset_nu=jnp.array(0.2),
        pace=jnp.array(1.0),
        times=times,
        by_flow=by_flow,
        has_own_steps=False,
    )
    x, evaluate = np.r_[0.2 * Z, P].ravel(), problem.levels()[0].approximation.evaluator()
    rises = [
        evaluate(x + step).objective - evaluate(x - step).objective
        for step in 1e-6 * np.eye(x.size)
    ]
    assert_allclose(evaluate(x).gradient, np.array(rises) / 2e-6, atol=1e-7)
    adaptive = dataclasses.replace(problem, has_own_steps=True).measured()
    assert_allclose(problem.measured().end, adaptive.end, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["varifold", "cloud"])
def test_shapes_of_about_one_size_share_their_code(compiled, loss):
    hf.register(curve(50, 2), curve(53, 3), loss=loss)
    compiled.clear()
    result = hf.register(curve(57, 2), curve(61, 3), loss=loss)
    assert set(compiled) <= {"_precondition"}
    width = result.settings["loss_width"]
    own = hf.losses.PointCloud(result.target, width=width)
    if loss == "varifold":
        own = hf.losses.Varifold(result.source, result.target, width=width)
    assert result.loss == pytest.approx(float(own(result.flow(result.source.points))), rel=1e-6)


@pytest.mark.slow
def test_a_regression_at_new_times_and_of_more_subjects_compiles_nothing(compiled):
    def regress(times):
        return hf.regress([Q + 0.1 * t * P + 0.01 * np.sin(9 * t) * Z for t in times], times)

    regress([0, 1, 3])(2.0)
    compiled.clear()
    trend = regress([0.3, 0.4, 1.7, 2.2, 2.9])
    trend([0.5, 4.0])
    assert compiled == [] and trend.r2 > 0.98


@pytest.mark.slow
def test_the_stages_of_an_image_share_one_flow(compiled):
    y, x = np.indices((61, 67))
    a, b = (np.exp(-((x - 33 - shift) ** 2 + (y - 30) ** 2) / 200) for shift in (0, 2))
    jax.clear_caches()
    result = hf.register(a, b, kind="image")
    assert len(result.stage_ends) == 2 and result.converged
    assert compiled.count("_step") == compiled.count("_step_back") == 1 and "_run" not in compiled
