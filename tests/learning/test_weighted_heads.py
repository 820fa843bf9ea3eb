"""Weights of rows, and the cross-entropy head, against scikit-learn and repeated rows."""

import jax
import numpy as np
import pytest
from learning_problems import K, gaussian, slope
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

import hamflow as hf

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(24, 2)), RNG.normal(size=(5, 2))
CLASSES = np.digitize(X[:, 0] + 0.5 * RNG.normal(size=24), [-0.4, 0.4])
COUNTS = RNG.integers(0, 4, 24)


def test_the_log_loss_is_logistic_regression():
    loss = hf.losses.CrossEntropy(CLASSES, K.Linear(), ridge=0.02, weights=COUNTS)
    theirs = LogisticRegression(C=1 / (2 * 0.02 * COUNTS.sum()), fit_intercept=False, tol=1e-12)
    theirs.fit(X, CLASSES, sample_weight=COUNTS)
    assert_allclose(softmax(loss.head(X)(NEW), axis=1), theirs.predict_proba(NEW), atol=1e-6)
    entropy = -np.average(theirs.predict_log_proba(X)[range(24), CLASSES], weights=COUNTS)
    assert_allclose(loss(X), entropy + 0.02 * np.sum(theirs.coef_**2))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [K.Activation("tanh"), K.Gaussian(1.0)], ids=["φ", "no φ"])
def test_the_log_loss_has_true_derivatives_in_both_precisions(kernel):
    loss = hf.losses.CrossEntropy(CLASSES, kernel, ridge=1e-3)
    way, gradient = RNG.normal(size=X.shape), jax.jit(jax.grad(loss))
    assert_allclose(np.vdot(gradient(X), way), slope(loss, X, way), rtol=1e-6)
    assert_allclose(jax.jvp(gradient, (X,), (way,))[1], slope(gradient, X, way), atol=1e-6)
    both = jax.vmap(loss)(np.array([X, 2 * X], "f4"))
    assert both.dtype == "float32"
    assert_allclose(both, [loss(X), loss(2 * X)], rtol=1e-3)


def test_weighted_ridge_is_kernel_ridge():
    head = hf.losses.Ridge(X[:, 0] ** 2, K.Gaussian(1.0), ridge=0.01, weights=COUNTS + 0.5).head(X)
    theirs = KernelRidge(alpha=0.01 * (COUNTS + 0.5).sum(), kernel="precomputed")
    theirs.fit(gaussian(X, X), X[:, 0] ** 2, sample_weight=COUNTS + 0.5)
    assert_allclose(head(NEW), theirs.predict(gaussian(NEW, X)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "kernel"),
    [
        *[(kind, K.Activation("tanh")) for kind in ("Ridge", "Hinge")],
        *[(kind, K.Gaussian(1.0)) for kind in ("Ridge", "Hinge", "CrossEntropy")],
    ],
)
def test_a_weight_counts_a_row_so_many_times(kind, kernel):
    make, y = getattr(hf.losses, kind), np.sign(CLASSES - 0.5) if kind == "Hinge" else CLASSES
    weighted, rows = make(y, kernel, weights=1e-30 * COUNTS), np.arange(24).repeat(COUNTS)
    repeated = make(y[rows], kernel)
    assert_allclose(weighted(X), repeated(X[rows]), rtol=1e-8)
    assert_allclose(weighted.head(X)(NEW), repeated.head(X[rows])(NEW), atol=1e-6)
    if kind == "Ridge":
        assert_allclose(jax.grad(weighted)(X), jax.grad(lambda x: repeated(x[rows]))(X), atol=1e-9)
        assert_allclose(weighted.head(X).std(NEW), repeated.head(X[rows]).std(NEW))


@pytest.mark.parametrize(
    ("targets", "weights", "message"),
    [
        (CLASSES, np.ones(23), r"shape \(24,\), not \(23,\)"),
        (CLASSES, np.ones((24, 1)), r"shape \(24,\), not \(24, 1\)"),
        (CLASSES, np.r_[1, -1, np.ones(22)], "row 1 .* has -1"),
        (CLASSES, np.r_[np.nan, np.ones(23)], "row 0 .* has nan"),
        (CLASSES, np.zeros(24), "is zero"),
        (CLASSES - 1, None, "classes that count from 0"),
        (np.ones((24, 2)), None, "add up to 1"),
    ],
)
def test_refusals(targets, weights, message):
    with pytest.raises(ValueError, match=message):
        hf.losses.CrossEntropy(targets, K.Linear(), weights=weights)
