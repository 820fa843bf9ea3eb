"""Repeated visits, maps and pairs, against closed forms and their rates of false positives."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._populations.statistics.model import LinearModel, residuals
from hamflow._populations.statistics.permutations import permutation_test, permute

ANGLES = np.arange(10) * np.pi / 5
CIRCLE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
VISITS = np.array([2, 5, 3, 4, 1, 3, 2, 6, 4, 3, 2, 4])
PEOPLE = np.repeat(np.arange(12), VISITS)
AGES = 3.0 * PEOPLE + np.concatenate([np.arange(count) for count in VISITS])
GROUPS = np.where(PEOPLE % 2, "a", "b")


def without_effect(rng, *shape):
    """Visits of one person are much alike."""
    return rng.normal(size=(12, *shape))[PEOPLE] + 0.3 * rng.normal(size=(len(PEOPLE), *shape))


@pytest.mark.parametrize(("values", "permuted"), [(AGES, "visits"), (GROUPS, "subjects")])
def test_p_is_uniform_under_no_effect_where_pooling_makes_it_small(values, permuted):
    rng, found, pooled = np.random.default_rng(0), [], []
    for seed in range(300):
        x = without_effect(rng, 6)
        test = permutation_test(x @ x.T, values, subject=PEOPLE, permutations=199, seed=seed)
        found.append(test.p)
        pooled.append(permutation_test(x @ x.T, values, permutations=199, seed=seed).p)
    assert test.permuted == permuted and scipy.stats.kstest(found, "uniform").pvalue > 0.01
    assert np.mean(np.array(pooled) < 0.05) > 0.3


def test_the_statistics_are_those_of_the_paired_test_and_of_the_means():
    rng = np.random.default_rng(1)
    x, people = rng.normal(size=16), np.tile(np.arange(8), 2)
    paired = permutation_test(np.outer(x, x), np.repeat(["pre", "post"], 8), subject=people)
    truth = scipy.stats.ttest_rel(x[:8], x[8:])
    assert_allclose(paired.statistic, truth.statistic**2)
    exact = scipy.stats.permutation_test([x[:8] - x[8:]], np.mean, permutation_type="samples")
    assert paired.degrees_of_freedom == (1, 7) and abs(paired.p - exact.pvalue) < 0.02
    between = permutation_test(np.outer(x, x), people < 4, subject=people)
    means = (x[:8] + x[8:]) / 2
    assert_allclose(between.statistic, scipy.stats.f_oneway(means[:4], means[4:]).statistic)


@pytest.mark.parametrize("values", [AGES, GROUPS])
def test_a_map_has_false_positives_in_a_twentieth_of_studies(values):
    rng, names = np.random.default_rng(2), list(map(str, range(len(PEOPLE))))
    model, least = LinearModel.of(values, {}, names, "values", PEOPLE), []
    for seed in range(400):
        x = without_effect(rng, 50, 2).cumsum(axis=1)  # whose places are correlated, and unequal
        least.append(
            permute(model, residuals(model.rows(x), model.nuisance), np.ones(2), 99, seed).p.min()
        )
    assert 0.02 < np.mean(np.array(least) <= 0.05) < 0.05 + 2 * (0.05 * 0.95 / 400) ** 0.5


@pytest.fixture(scope="module")
def crossed():
    """Each of six people widens by their own rate, although the older people are the narrower."""
    rng, rates = np.random.default_rng(3), 0.03 * np.array([0.7, 1.3, 1.0, 0.8, 1.2, 1.0])
    people, years = np.repeat(np.arange(6), 3), np.tile([0.0, 1.0, 2.0], 6)
    widths = 1.2 - 0.08 * people + rates[people] * years
    shapes = CIRCLE * np.c_[widths, np.ones(18)][:, None] + rng.normal(0, 5e-4, (18, 10, 2))
    return shapes, 60 + 2.0 * people + years, [f"p{k}" for k in people], rates


def widening(trend):
    before, after = trend([65.5, 66.5])
    return np.ptp(after.points[:, 0]) / 2 - np.ptp(before.points[:, 0]) / 2


def test_the_slope_within_subjects_is_found_against_the_trend_between_them(crossed, tmp_path):
    shapes, ages, people, rates = crossed
    hf.atlas(shapes).save(tmp_path / "atlas.npz")
    atlas = hf.Atlas.load(tmp_path / "atlas.npz")
    trend = atlas.trend(ages, subject=people)
    assert_allclose(widening(trend), 0.03, rtol=0.1)
    assert_allclose(list(trend.paces.values()), rates / 0.03, rtol=0.1)
    assert (
        widening(atlas.trend(ages)) < 0
        and (trend.residuals <= trend.constant_residuals + 1e-3).all()
    )
    assert_allclose(widening(hf.regress(shapes, ages, subject=people)), 0.03, rtol=0.1)
    assert atlas.test(ages, subject=people).p < 0.001
    assert len(hf.plot.trend(trend).axes) == 4


def test_subjects_of_one_visit_are_named(crossed):
    shapes, ages, people, _ = crossed
    with pytest.raises(ValueError, match="Each subject has only one visit"):
        hf.regress(shapes, ages, subject=range(18))
    with pytest.warns(hf.HamflowWarning, match="only one visit.*'alone'"):
        trend = hf.regress(shapes, ages, subject=[*people[:-1], "alone"])
    assert list(trend.slopes) == sorted(set(people))


@pytest.mark.parametrize("control_points", [None, 1.1 * CIRCLE])
def test_groups_differ_where_they_were_made_to(control_points):
    rng, groups = np.random.default_rng(4), np.repeat(["a", "b", "c"], 8)
    shapes = CIRCLE + rng.normal(0, 0.01, (24, 10, 2))
    shapes[16:, 0, 0] += 0.1
    atlas = hf.atlas(shapes, align="none", width=0.3, control_points=control_points)
    found = atlas.differences(groups, permutations=999)
    assert found.test == atlas.test(groups, permutations=999)
    assert_array_equal(np.flatnonzero(found.p < 0.01), [0])
    for name, mean in found.means.items():
        assert_allclose(mean.points, shapes[groups == name].mean(axis=0), atol=0.004)
    assert found.pairs["a", "b"].p > 0.05 and found.pairs["a", "c"].p == pytest.approx(
        0.003, abs=0.003
    )
    assert found.pairs["a", "c"].p >= 0.003 - 1e-12  # three times the least p that there can be
    assert [ax.get_title() for ax in hf.plot.differences(found).axes[2:5]] == ["a", "b", "c"]


def test_means_are_adjusted_and_allometry_is_a_line():
    sizes, groups = np.linspace(1, 2, 12), np.array([*"aaaababbabbb"])
    shapes = CIRCLE * np.c_[1 + 0.2 * np.log(sizes), np.ones(12)][:, None]
    atlas = hf.atlas(shapes, align="none")
    plain = atlas.differences(groups).means
    adjusted = atlas.differences(groups, adjust={"size": np.log(sizes)}).means
    gaps = [np.abs(each["a"].points - each["b"].points).max() for each in (plain, adjusted)]
    assert gaps[0] > 0.05 and gaps[1] < 0.002
    marks = hf.plot.allometry(atlas.pca(), sizes).collections[0].get_offsets()
    assert np.corrcoef(marks.T)[0, 1] > 0.999
