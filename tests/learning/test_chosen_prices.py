"""The estimators choose ν and the ridge from the data."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score

import hamflow as hf
from hamflow._supervised import Settings, held_out_quality
from hamflow.estimators import FlowClassifier, FlowRegressor


def table(rows, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, np.sin(x[:, 0]) + x[:, 1] ** 2 / 2 + noise * rng.normal(size=rows)


def test_the_defaults_match_a_straight_line_on_diabetes():
    x, y = (part[:440] for part in load_diabetes(return_X_y=True))  # so that folds are of one size
    line, flow = (
        cross_val_score(m, x, y, cv=5).mean() for m in (LinearRegression(), FlowRegressor())
    )
    assert flow > line - 0.03 > 0.44


def test_the_ridge_is_the_likeliest_by_scipys_density():
    from scipy.stats import multivariate_normal

    x, y = table(120, 0.3)
    kernel = hf.kernels.Gaussian(1.0)
    ridge = FlowRegressor(0, head_kernel=kernel, standardize=False).fit(x, y).ridge_
    gram = np.exp(-np.sum((x[:, None] - x[None]) ** 2, axis=2) / 2)

    def likelihood(ridge):
        shape = gram / (120 * ridge) + np.eye(120)
        noise = y @ np.linalg.solve(shape, y) / 120
        return multivariate_normal(cov=noise * shape).logpdf(y)

    assert ridge == pytest.approx(
        max(np.outer(10.0 ** np.arange(-7, 1), [1, 2, 5]).flat, key=likelihood)
    )


@pytest.mark.filterwarnings("ignore:.* layers fold space")  # as they may to drop five columns
def test_noise_gets_a_stiff_flow_and_what_only_a_flow_can_learn_a_soft_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 6))
    noise = FlowRegressor(features=32).fit(x[:300], rng.normal(size=300))
    assert noise.nu_ == 1 and np.std(noise.predict(x[300:])) < 0.15
    y = np.sin(3 * x[:, 0]) + 0.05 * rng.normal(size=400)  # in which five columns play no part
    wave, head = (FlowRegressor(L).fit(x[:300], y[:300]) for L in (4, 0))
    assert wave.nu_ < 0.1
    assert wave.score(x[300:], y[300:]) > 0.8 > 0.5 > head.score(x[300:], y[300:])


def test_what_was_chosen_is_saved_and_repeats_the_fit(tmp_path):
    x, y = table(60, 0.2)
    first = FlowRegressor(1, features=16).fit(x, y)
    given = {"nu": first.nu_, "ridge": first.ridge_, "head_kernel": first.head_kernel_}
    assert np.allclose(FlowRegressor(1, **given).fit(x, y).predict(x), first.predict(x), atol=1e-5)
    hf.io.save(tmp_path / "model.npz", first, compact=True)
    loaded = hf.io.load(tmp_path / "model.npz")
    assert (loaded.nu, loaded.ridge) == (None, None)
    assert (loaded.nu_, loaded.ridge_) == (first.nu_, first.ridge_)
    assert loaded.partial_fit(x, y).ridge_ == first.ridge_


def test_order_units_copies_and_large_weights_do_not_change_the_choice():
    x, y = table(120, 0.3)

    def choice(x, y, weights=None):
        fitted = FlowRegressor(1, features=16).fit(x, y, weights)
        return fitted.nu_, fitted.ridge_, float(np.std(fitted.head_kernel_.weights))

    plain = choice(x, y)
    assert choice(x[::-1], y[::-1]) == plain
    assert choice(1000 * x + 5, y / 7 - 3) == plain
    assert choice(x, y, np.full(120, 1000.0)) == plain
    assert choice(np.tile(x, (3, 1)), np.tile(y, 3)) == plain


def test_a_table_of_two_distinct_rows_is_learned():
    x = np.arange(120.0)[:, None] % 2
    assert FlowRegressor(0, features=16).fit(x, 3 * x[:, 0]).score(x, 3 * x[:, 0]) > 0.99


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_the_other_losses_do_not_overfit_noisy_labels(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2100, 5))
    y = x[:, 0] + rng.logistic(size=2100) / 1.5 > 0
    best = np.mean((x[100:, 0] > 0) == y[100:])
    fitted = FlowClassifier(0, features=64, loss=loss).fit(x[:100], y[:100])
    assert fitted.score(x[100:], y[100:]) > best - 0.04


def test_a_held_out_score_is_not_flattered_by_overfitting_or_by_copies():
    x, _ = table(100, 0)
    y = np.random.default_rng(1).normal(size=100)
    memorise = Settings(layers=0, ridge=1e-9, head_kernel=hf.kernels.Gaussian(0.05))
    score = held_out_quality(np.tile(x, (2, 1)), np.tile(y, 2), memorise, classify=False)
    assert score["rmse"] > 0.7
    assert held_out_quality(x[:5], y[:5], memorise, classify=False) == {}
