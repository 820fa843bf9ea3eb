"""The studies of the limits in depth and in the number of samples, and their figures."""

import itertools

import jax
import matplotlib.figure
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.studies import _learning
from hamflow.studies._limits import _population, _slopes

LINEAR = hf.KernelHamiltonian(hf.kernels.Linear())


def best_growth(factor):
    """The least J that takes 1 towards 4 at ν = 1, if the weight a multiplies by `factor(a)`."""
    found = scipy.optimize.minimize_scalar(lambda a: a**2 / 2 + (factor(a) - 4) ** 2, (0, 1))
    return found.fun, factor(found.x)


@pytest.mark.slow
def test_layers_of_one_linear_weight_tend_to_the_exponential():
    """Each layer multiplies by 1 + a/L, with one a for all by symmetry; and the flow by eᵃ."""
    events = []
    with jax.enable_x64(False), pytest.warns(hf.HamflowWarning, match="has not settled"):
        study = hf.studies.depth(
            LINEAR,
            [[1.0]],
            hf.losses.Landmarks([[4.0]]),
            layers=(1, 2, 8),
            callback=lambda done, _: events.append(done),
            on_row=events.append,
        )
    limit, end = best_growth(np.exp)
    exact = {n: best_growth(lambda a, n=n: (1 + a / n) ** n) for n in (1, 2, 8)}
    gaps = [objective - limit for objective, _ in exact.values()]
    assert_allclose([row["gap"] for row in study.rows], gaps, rtol=1e-6)
    slopes = np.diff(np.log(gaps)) / np.diff(np.log(list(exact)))
    assert_allclose([row["gap_slope"] for row in study.rows[1:]], slopes, rtol=1e-5)
    assert study.rows[0]["gap_slope"] is None and not study.settled
    assert events == [0, 1, study.rows[0], 2, study.rows[1], 3, study.rows[2]]
    assert_allclose(study.cloud["q"].ravel(), end ** study.cloud["t"], rtol=1e-5)
    assert_allclose(study.flow.alpha_at(0.3), [[np.log(end)]], rtol=1e-5)
    for count, (_, factor) in exact.items():
        assert_allclose(study.networks[count]([[2.0]]), [[2 * factor]], rtol=1e-5)


def depth_rows(slopes, **others):
    """Rows for L = 8, 16, ... whose gaps have these slopes, as do all measures but the others."""
    rows = []
    values = 2.0 ** np.cumsum([0, *slopes])
    columns = dict.fromkeys(["objective", "gap", "distance", "spread"], values) | others
    for k in range(len(values)):
        row = {key: column[k] for key, column in columns.items()}
        row |= {"layers": 8 << k, "folds": k == 0, "converged": True}
        rows.append(row | _slopes.local_slopes(rows, row))
    return rows


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (depth_rows([-0.17, -0.68, -0.85]), "the gap's local slopes are -0.17, -0.68, -0.85"),
        (depth_rows([-0.1, -0.05, 0]), "another minimum"),
        (depth_rows([-1.6]), "the one slope -1.60"),
        (depth_rows([-1, -1], gap=[4, -2, -1]), "changes its sign"),
        (depth_rows([-1, -1], gap=[4, None, 1]), "zero or unknown"),
        (depth_rows([-1, -1], spread=[8, 2, 1]), "the spread's local slopes are -2.00, -1.00"),
    ],
)
def test_a_rate_that_has_not_settled_gets_its_cause_and_a_remedy(rows, cause):
    doubt = _slopes.why_unsettled(rows)
    assert cause in doubt and "from L = 8 to" in doubt and "larger depths to layers" in doubt


@pytest.mark.parametrize(
    "rows",
    [
        depth_rows([-0.9, -0.95, -0.98]),
        depth_rows([-1.1]),
        depth_rows([-2, -2]),  # as where a symmetry cancels the first order
        depth_rows([-1, -1], gap=[-4, -2, -1], spread=[0, 2, 1]),
    ],
)
def test_slopes_that_agree_have_settled(rows):
    assert _slopes.why_unsettled(rows) is None


def sheared(rng, n):
    q = rng.normal(size=(n, 2))
    return q, q @ np.array([[0.3, 2.0], [0.0, -0.5]])


def linear_alpha(q, p, times):
    """For the linear kernel α = mean(p̄ qᵀ) moves by itself, with α' = ααᵀ − αᵀα."""

    def field(_, flat):
        alpha = flat.reshape(2, 2)
        return (alpha @ alpha.T - alpha.T @ alpha).ravel()

    start = (p.T @ q / len(q)).ravel()
    solved = scipy.integrate.solve_ivp(field, (0, 1), start, t_eval=times, rtol=1e-8, atol=1e-10)
    return solved.y.T.reshape(-1, 2, 2)


@pytest.mark.slow
def test_a_samplers_errors_are_those_of_the_matrix_equation():
    draws, rows = [], []

    def recorded(rng, n):
        draws.append(sheared(rng, n))
        return draws[-1]

    options = {"sizes": (50, 200), "seeds": 2, "momentum_scale": 0.5}
    study = hf.studies.mean_field(LINEAR, sampler=recorded, on_row=rows.append, **options)
    exact = {
        n: np.array([linear_alpha(q, p / 2, study.alpha["t"]) for q, p in group])
        for n, group in itertools.groupby(draws, key=lambda draw: len(draw[0]))
    }
    (limit,) = exact[study.limit["particles"]]
    assert_allclose(study.alpha["limit"], limit, atol=1e-5)
    assert_allclose(study.alpha["samples"], [exact[50][-1], exact[200][-1]], atol=1e-5)
    assert study.limit["alpha_norm"] == pytest.approx(np.linalg.norm(limit[-1]), rel=1e-5)
    assert rows == study.rows and study.trained_rate is None
    for row in rows:
        squares = ((exact[row["n"]] - limit) ** 2).sum(axis=(2, 3)).mean(axis=0)
        found = [row[key] ** 2 for key in ("start_error", "end_error", "error")]
        assert_allclose(found, [squares[0], squares[-1], squares.mean()], rtol=1e-4)

    def stuck(rng, n):
        return sheared(np.random.default_rng(0), n)

    def aimless(rng, n):
        return rng.normal(size=(2, n, 2))

    with pytest.warns(hf.HamflowWarning, match="draws from the rng"):
        hf.studies.mean_field(LINEAR, sampler=stuck, **options)
    with pytest.warns(hf.HamflowWarning) as caught:
        hf.studies.mean_field(LINEAR, sampler=aimless, **options)
    noise, still = (str(warning.message) for warning in caught)
    assert "lost in noise" in noise and "Raise momentum_scale from 0.5" in still
    with pytest.raises(hf.SolveError, match="smaller momenta"):
        hf.studies.mean_field(LINEAR, sampler=sheared, **options | {"momentum_scale": 1e4})


@pytest.mark.slow
def test_the_example_bends_its_cloud_and_its_error_falls_like_one_over_root_n():
    study = hf.studies.mean_field(sizes=(128, 4096), seeds=4)
    start, _, end = study.cloud["q"]
    assert study.limit["momentum_scale"] == 1 and study.limit["movement"] > 1 / 3
    assert np.linalg.norm(end - start) > np.linalg.norm(start) / 3
    unexplained = np.linalg.lstsq(np.c_[start, np.ones(len(start))], end)[1]  # by an affine map
    assert np.sqrt(unexplained.sum()) > np.linalg.norm(start) / 10
    assert study.end_rate == pytest.approx(-0.5, abs=0.1)
    assert study.trained_rate == pytest.approx(-0.5, abs=0.2)
    assert study.rows[-1]["end_error"] < study.limit["alpha_norm"] / 10


def zeros(*shapes):
    return lambda rng, n: [np.zeros([n if k == "n" else k for k in shape]) for shape in shapes]


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        (lambda rng, n: np.zeros((n, 2)), r"returned one array of the shape \(32, 2\)"),
        (lambda rng, n: None, "returned the type NoneType"),
        (zeros(["n"], ["n"]), r"positions have the shape \(32,\) for n = 32.*\(n, 1\)"),
        (zeros(["n", 2], [2, "n"]), r"momenta have the shape \(2, 32\) for n = 32"),
        (zeros([32, 2], [32, 2]), r"positions have the shape \(32, 2\) for n = 256"),
        (zeros(["n", 2], ["n", 3]), r"the shape \(32, 2\), and its momenta \(32, 3\)"),
        (lambda rng, n: np.zeros((2, n, n)), "in 32 dimensions, and then in 256"),
        (lambda rng, n: (np.zeros((n, 1)), None), "momenta are not an array of real numbers"),
        (
            lambda rng, n: (np.zeros((n, 1)), np.where(np.arange(n) == 5, np.nan, 1)[:, None]),
            "momenta hold NaN or infinity in 1 of 32 rows, first in row 5",
        ),
        (lambda rng, n: rng.gauss(n), "at line .* of .*test_limits.py: AttributeError"),
        (lambda n: n, r"must take \(rng, n\), but it takes \(n\)"),
        ("ring", "names no Python file. Give FILE.py:NAME"),
    ],
)
def test_a_faulty_sampler_gets_the_cause(sampler, cause):
    with pytest.raises(ValueError, match=cause):
        hf.studies.mean_field(sampler=sampler, sizes=(4, 8))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sampler": sheared, "points": [[0.0]]}, "Leave out the points"),
        ({"sampler": sheared, "H": hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))}, "features"),
        ({"sampler": sheared, "sizes": (2, 10**9)}, "A limit of .* particles needs .* Lower sizes"),
        (
            {"H": LINEAR, "points": [[0.0]], "loss": np.sum},
            "Give Ridge, Hinge, CrossEntropy or Landmarks",
        ),
        ({"momentum_scale": 0}, "momentum_scale"),
        ({"on_row": lambda: None}, r"on_row must take \(row\)"),
    ],
)
def test_the_mean_field_refuses_what_it_cannot_measure(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        hf.studies.mean_field(**arguments)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([1.0, -1, 1], {"class": [1, 0, 1]}),
        ([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]], {"class": [2, 0, 1]}),
        ([[1.0, 1], [0, 1], [0, 0]], {"value": [1, 0, 0]}),
        ([0.5, 1, 0], {"value": [0.5, 1, 0]}),
    ],
)
def test_targets_are_told_apart_as_classes_or_values(targets, expected):
    found = _learning.labels(hf.losses.Ridge(targets, hf.kernels.Linear()))
    assert {key: value.tolist() for key, value in found.items()} == expected


def panels(figure):
    """The axes by their titles, less the letter."""
    return {ax.get_title()[4:]: ax for ax in figure.axes if ax.get_title()}


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_figure_of_depth_shows_paths_by_class_and_the_local_slopes():
    q = np.random.default_rng(0).normal(size=(3, 4, 2))
    study = hf.studies.DepthStudy(
        rows=depth_rows([-0.17, -0.68, -0.85]),
        rate=-0.58,
        distance_rate=-1,
        spread_rate=None,
        limit={"objective": 0},
        cloud={"t": np.linspace(0, 1, 3), "q": q, "class": np.array([0, 1, 1, 0])},
    )
    axes = panels(hf.plot.depth(study, figure=matplotlib.figure.Figure(), class_names=["_a", "$"]))
    flow = axes["Continuous flow"]
    assert_allclose(flow.collections[0].get_segments(), q.swapaxes(0, 1))
    first, second, third, fourth = map(tuple, flow.collections[0].get_colors())
    assert first == fourth != second == third and legend_of(flow) == ["_a", "$"]
    assert_allclose(axes["Local slopes: not settled"].lines[0].get_ydata(), [-0.17, -0.68, -0.85])
    assert legend_of(axes["Gap"])[:2] == ["gap: slope $-0.58$", "folded"]
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes.values())
    with pytest.raises(ValueError, match="2 classes, and class_names has 1"):
        hf.plot.depth(study, figure=matplotlib.figure.Figure(), class_names=["a"])


def test_the_figure_of_the_mean_field_shows_alpha_both_errors_and_the_scaling():
    q, p, limit = np.random.default_rng(0).normal(size=(3, 3, 4, 1))
    errors = {"start_error": 1, "end_error": 3, "trained_error": None}
    errors |= {f"{key}_sem": 0.1 for key in errors}
    t = np.linspace(0, 1, 3)
    study = hf.studies.MeanFieldStudy(
        rows=[{"n": n} | errors for n in (4, 16)],
        rate=0,
        trained_rate=None,
        limit={"momentum_scale": 0.25, "movement": 0.5},
        cloud={"t": t, "q": q, "p": p},
        alpha={"t": t, "limit": limit, "samples": np.array([limit + 2, limit + 1])},
    )
    figure = hf.plot.mean_field(study, figure=matplotlib.figure.Figure())
    axes = panels(figure)
    assert "momenta scaled by 0.25" in figure.subfigs[0].get_suptitle()
    assert_allclose(axes["$t = 1$"].collections[0].get_offsets(), np.c_[q[-1], p[-1]])
    drawn = [line.get_ydata() for line in axes["Weights of one sample, and their limit"].lines[:3]]
    assert_allclose(drawn, limit[None, :, 0, 0] + [[0], [2], [1]])
    lines = {line.get_label(): line.get_ydata() for line in axes["Error in the weights"].lines}
    assert_allclose([lines["forward, $t = 0$"], lines["forward, $t = 1$"]], [[1, 1], [3, 3]])
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in axes.values())


@pytest.mark.parametrize("picks", [[2, 0, 1], [2, 0, 1, 1, 0, 2]])
def test_a_sample_keeps_each_row_with_its_weight(picks):
    x, y, weights = np.array([[1.0], [2], [-1]]), np.array([1.0, -1, 3]), np.array([0.2, 0.3, 2.5])
    loss = hf.losses.Ridge(y, hf.kernels.Linear(), ridge=0.1, weights=weights)
    least = np.mean(weights * y**2) - np.mean(weights * y * x[:, 0]) ** 2 / (
        np.mean(weights * x[:, 0] ** 2) + 0.1
    )
    assert_allclose(_population.loss_of_sample(loss, np.array(picks))(x[picks]), least)
