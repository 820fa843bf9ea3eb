"""Components against the SVD of K^½ p, and permutation tests against SciPy."""

import itertools
import tracemalloc

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from scipy.spatial.distance import cdist

import hamflow as hf
from hamflow._data.objects import Objects
from hamflow._data.specimens import FlowPoints
from hamflow._populations.statistics.components import components_of, gram_of
from hamflow._populations.statistics.permutations import permutation_test
from hamflow._populations.statistics.values import check_values
from hamflow.io import Shape

RNG = np.random.default_rng(1)
X = np.random.default_rng(0).normal(size=(6, 2))


def components(momenta, points=X, template=None, *, H=None, **options):
    H = H or hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
    flow = hf.GeodesicFlow(H, points, steps=4, **options)
    return components_of(flow, momenta, FlowPoints(template or Shape(points)), [""] * len(momenta))


@pytest.mark.parametrize(("nugget", "mean_field"), [(0.0, False), (0.3, True)])
def test_components_are_the_svd_of_whitened_momenta(nugget, mean_field):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0), nugget=nugget, mean_field=mean_field)
    K = np.exp(-cdist(X, X, "sqeuclidean") / 2) + nugget * np.eye(6)
    root = scipy.linalg.sqrtm(K) / (6 if mean_field else 1)
    p = RNG.normal(size=(9, 6, 2)) + 3
    white = (root @ p).reshape(9, -1)
    u, s, vt = np.linalg.svd(white - white.mean(0), full_matrices=False)
    found = components(p, H=H)
    signs = np.sign((u[:, :8] ** 3).sum(0))
    np.testing.assert_allclose(found.scores, (u * s)[:, :8] * signs, atol=1e-10)
    np.testing.assert_allclose(found.variances, s[:8] ** 2 / 8)
    np.testing.assert_allclose(found.explained, s[:8] ** 2 / np.sum(s**2))
    modes = (root @ found.modes).reshape(8, -1)
    np.testing.assert_allclose(modes, signs[:, None] * vt[:8], atol=1e-10)
    np.testing.assert_allclose(gram_of(hf.GeodesicFlow(H, X), p), white @ white.T)
    np.testing.assert_allclose(found.scores_of(p), found.scores, atol=1e-10)
    new = found.mean + 2 * found.modes[1]
    np.testing.assert_allclose(found.scores_of(new), 2 * np.eye(8)[1], atol=1e-10)


def test_a_kernel_of_matrices_gives_the_hamiltonians_inner_product():
    H = hf.KernelHamiltonian(hf.kernels.DivergenceFree(width=1.0))
    a, b = p = RNG.normal(size=(2, 6, 2))
    assert gram_of(hf.GeodesicFlow(H, X), p)[0, 1] == pytest.approx((H(X, a + b) - H(X, a - b)) / 2)


@pytest.mark.parametrize("subjects", [2, 7])
def test_the_order_of_subjects_changes_no_sign(subjects):
    p = RNG.normal(size=(subjects, 6, 2))
    forward, backward = components(p), components(p[::-1])
    np.testing.assert_allclose(backward.scores[::-1], forward.scores, atol=1e-10)
    np.testing.assert_allclose(backward.modes, forward.modes, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_off_makes_no_component_in_any_unit(dtype):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1e-4))
    points = (1e-4 * (X + 100)).astype(dtype)
    p = np.tensordot(RNG.normal(size=(40, 2)) * [1, 0.02], RNG.normal(size=(2, 6, 2)), 1)
    p = (1e-5 * (p + RNG.normal(size=(6, 2)))).astype(dtype)
    assert components(p, points, H=H).scores.shape == (40, 2)
    same = components(np.repeat(p[:1] / 3, 7, axis=0), points, H=H)
    assert same.scores.shape == (7, 0)
    with pytest.raises(ValueError, match="do not differ"):
        same.shape(0, 1.0)


def test_modes_are_shot_from_one_compilation(caplog):
    parts = {"line": Shape(X[:4] / 2, [[0, 1], [2, 3]]), "marks": Shape(X[4:] + 1)}
    template = Objects(parts, "template")
    found = components(RNG.normal(size=(5, 6, 2)) / 5, template.points, template, control_points=X)
    shape = found.shape(1, -2.0)
    with jax.log_compiles():
        frames, deviations = found.series(1, frames=5)
        found.series(2)
    assert "Compiling" not in caplog.text
    assert deviations.tolist() == [-2, -1, 0, 1, 2]
    assert shape["line"].cells.tolist() == [[0, 1], [2, 3]]
    np.testing.assert_allclose(frames[[0, 2]], [shape.points, template.points])
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
    p = -2 * found.scores[:, 1].std(ddof=1) * found.modes[1]
    np.testing.assert_allclose(
        shape.points, hf.GeodesicFlow(H, X, momenta=p, steps=4)(template.points)
    )


def test_components_refuse_what_they_cannot_do():
    p = RNG.normal(size=(3, 6, 2))
    for call, message in [
        (lambda: components(p[:1]), "two subjects or more"),
        (lambda: components(p * np.nan), "NaN"),
        (lambda: components(p).scores_of(p[:, :5]), r"control points' shape, \(6, 2\)"),
        (lambda: components(p).shape(2, 1.0), "no component 2. Give one from 0 to 1"),
        (lambda: components(p).shape(0, np.nan), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_one_dimension_gives_fishers_and_pearsons_tests():
    groups, x = np.repeat([*"abc"], [10, 14, 16]), RNG.normal(size=40)
    y = RNG.normal(size=40) + 0.3 * x + 0.5 * (groups == "a") + 100
    test = permutation_test(np.outer(y, y), groups)
    anova = scipy.stats.f_oneway(*(y[groups == g] for g in "abc"))
    assert (test.degrees_of_freedom, test.groups) == ((2, 37), {"a": 10, "b": 14, "c": 16})
    assert test.statistic == pytest.approx(anova.statistic)
    assert test.p == pytest.approx(anova.pvalue, abs=0.02)
    test, pearson = permutation_test(np.outer(y, y), 1e9 + 1e3 * x), scipy.stats.pearsonr(x, y)
    assert (test.r2, test.groups) == (pytest.approx(pearson.statistic**2), {})
    assert test.p == pytest.approx(pearson.pvalue, abs=0.02)


def residual(y, *columns):
    design = np.column_stack([np.ones(len(y)), *columns])
    return y - design @ np.linalg.lstsq(design, y)[0]


@pytest.mark.parametrize("adjusted", [False, True])
def test_p_is_that_of_every_permutation_with_its_ties(adjusted):
    y, size = RNG.normal(size=(6, 3)), RNG.normal(size=6)
    sex, others = np.arange(6) < 3, [size] if adjusted else []
    y[sex] += 1.5

    def ratio(y):
        return np.sum(residual(y, *others) ** 2) / np.sum(residual(y, *others, sex) ** 2) - 1

    rest = residual(y, *others)
    ratios = [ratio(y - rest + rest[list(order)]) for order in itertools.permutations(range(6))]
    test = permutation_test(y @ y.T, sex, permutations=200_000, adjust=size if adjusted else None)
    assert test.p == pytest.approx(np.mean(np.array(ratios) >= ratio(y) - 1e-9), abs=0.003)
    assert test.statistic == pytest.approx(ratio(y) * (4 - adjusted))
    gain = np.sum(rest**2) - np.sum(residual(y, *others, sex) ** 2)
    assert test.r2 == pytest.approx(gain / np.sum(residual(y) ** 2))


def test_p_is_uniform_without_an_effect_even_beside_a_confounder():
    shuffled, adjusted, unadjusted = [], [], []
    groups = np.repeat([*"abc"], 8)
    for seed in range(300):
        size = RNG.normal(size=24) + 2 * (groups == "a")
        y = RNG.normal(size=(24, 4)) + size[:, None]
        options = {"permutations": 199, "seed": seed}
        shuffled.append(permutation_test(y @ y.T, RNG.permutation(groups), **options).p)
        adjusted.append(permutation_test(y @ y.T, groups, adjust={"size": size}, **options).p)
        unadjusted.append(permutation_test(y @ y.T, groups, **options).p)
    assert scipy.stats.kstest(shuffled, "uniform").pvalue > 0.01
    assert scipy.stats.kstest(adjusted, "uniform").pvalue > 0.01
    assert np.median(unadjusted) < 0.02


def test_the_observed_order_counts_and_memory_is_bounded():
    x = RNG.normal(size=500)
    tracemalloc.start()
    test = permutation_test(np.outer(x, x), x, permutations=39_999)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (test.p, test.r2, test.statistic) == (1 / 40_000, pytest.approx(1), np.inf)
    assert peak < 8 * 500 * 40_000 / 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "a", "a", "b"], "group of one subject: 'b' has only 'z'"),
        ([True] * 4, "single group, 'True'"),
        ([2.5] * 4, "constant, 2.5"),
        ([1, np.nan, 2, np.inf], "missing or infinite value for 'x', 'z'"),
        (["a", None, "b", np.nan], "missing or infinite value for 'x', 'z'"),
        ([1, 2, 3], "3 values, for 4 subjects"),
        ("sex", r"the shape \(\), for 4 subjects"),
        ([1, 1, "b", "b"], "both 1 and 'b'"),
    ],
)
def test_values_that_cannot_be_tested(values, message):
    with pytest.raises(ValueError, match=f"^The column .*{message}"):
        check_values(values, "wxyz", "The column")


def test_models_that_cannot_be_tested():
    y, x = RNG.normal(size=(4, 3)), np.array([1.0, 2, 4, 8])
    for gram, options, message in [
        (y @ y.T, {"adjust": 2 * x + 1}, "follows wholly from adjust"),
        (y @ y.T, {"adjust": {"u": x**2, "v": x**3}}, "fit any 4 subjects exactly"),
        (y @ y.T, {"adjust": {"u": x[:3]}}, "adjust: 'u' has 3 values"),
        (y @ y.T, {"permutations": 0}, "permutations must be"),
        (np.full((4, 4), 0.1), {}, "do not differ, so"),
        (np.outer(x**2, x**2), {"adjust": x**2}, "do not differ beyond"),
        (y, {}, "symmetric matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            permutation_test(gram, x, **options)
