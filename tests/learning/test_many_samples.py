"""The study of ever more samples, and the density of the mean field."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import hamflow as hf
from hamflow._cli import main

RNG = np.random.default_rng(0)
TANH = hf.KernelHamiltonian(hf.kernels.Activation("tanh"), mean_field=True)


def test_the_errors_of_a_linear_head_are_those_of_ridge_regression():
    x, unseen = RNG.normal(size=(2, 30, 3))
    y, wanted = (z @ [1, 2, 3] + RNG.normal(size=30) for z in (x, unseen))
    plain = {"head_kernel": hf.kernels.Linear(), "ridge": 0.1, "standardize": False}
    study = hf.studies.samples(x, y, test=(unseen, wanted), sizes=[10, 30], layers=[0], **plain)
    few, whole = study.rows
    peer = Ridge(alpha=3.0, fit_intercept=False).fit(x, y)
    assert_allclose(whole["test_error"], np.mean((peer.predict(unseen) - wanted) ** 2))
    assert_allclose(whole["train_error"], np.mean((peer.predict(x) - y) ** 2))
    assert whole["test_error_sem"] < 1e-10 < few["test_error_sem"]


def test_a_rare_class_is_in_every_sample():
    x, y = RNG.normal(size=(60, 2)), np.array(["rare"] + 59 * ["usual"])
    study = hf.studies.samples(x, y, test=(x, y), sizes=[4], layers=[0], features=8)
    assert study.error == "share misclassified" and study.models[4, 0](x).shape == (60, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [20]}, "Only 16 rows are left"),
        ({"depth": 3}, "no option depth"),
        ({"test": (np.ones((2, 5)), np.ones(2))}, "The test has 5 inputs"),
        ({"test": (np.ones((2, 2)), [1, np.nan])}, "missing or infinite"),
    ],
)
def test_a_bad_study_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hf.studies.samples(RNG.normal(size=(20, 2)), RNG.normal(size=20), **options)


@pytest.mark.slow
def test_the_command_writes_a_row_for_each_size_and_depth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hamflow._cli.runtime._use_cache", lambda: None)
    x = RNG.uniform(-2, 2, 100)
    np.savetxt("t.csv", np.c_[x, np.sin(3 * x)], delimiter=",", header="x,y", comments="")
    line = "study samples t.csv --target y --sizes 40,80 --layers 0,4 --features 8 --out out"
    assert main(line.split()) == 0
    rows = np.genfromtxt("out/rows.csv", delimiter=",", names=True)
    assert rows[["n", "layers"]].tolist() == [(40, 0), (40, 4), (80, 0), (80, 4)]
    assert rows["test_error"][3] < rows["test_error"][2] and (tmp_path / "out/samples.png").exists()


def gaussian(q, p):
    return jnp.exp(-(q**2) / 2 - (p - q) ** 2 / 2) / (2 * np.pi)


def test_the_density_of_a_linear_field_and_its_rate_of_change_have_a_closed_form():
    H, (q, p) = hf.KernelHamiltonian(hf.kernels.Linear()), RNG.normal(size=(2, 5, 1))

    def found(t):
        return hf.mean_field.density(H, lambda t: t * jnp.eye(1), gaussian, q, p, t=t)

    def wanted(t):
        return gaussian(q * jnp.exp(-(t**2) / 2), p * jnp.exp(t**2 / 2))[:, 0]

    assert_allclose(jax.vmap(found)(jnp.array([0, 0.7])), [wanted(0), wanted(0.7)], atol=1e-8)
    assert_allclose(
        jax.grad(lambda t: found(t).sum())(0.7), jax.jacfwd(wanted)(0.7).sum(), atol=1e-6
    )


@pytest.mark.slow
def test_the_density_has_the_mass_and_the_moments_of_a_large_sample():
    q, noise = RNG.normal(size=(2, 20_000, 1))
    crowd = hf.shoot(TANH, q, q + noise)
    side = np.linspace(-9, 9, 181)
    grid = [x.reshape(-1, 1) for x in np.meshgrid(side, side)]
    masses = 0.1**2 * np.array(hf.mean_field.density(TANH, crowd, gaussian, *grid))
    assert masses.sum() == pytest.approx(1, abs=0.005)
    assert masses @ grid[0][:, 0] ** 2 == pytest.approx(float(np.mean(crowd.q[-1] ** 2)), rel=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The forward flow")
def test_the_mean_field_study_takes_the_cross_entropy():
    x = RNG.normal(size=(400, 2))
    loss = hf.losses.CrossEntropy((x[:, 1] > np.sin(2 * x[:, 0])).astype(int), TANH.kernel)
    study = hf.studies.mean_field(TANH, x, loss, sizes=(100, 1600), seeds=4)
    assert abs(study.trained_rate + 0.5) < 0.2 and abs(study.start_rate + 0.5) < 0.15
