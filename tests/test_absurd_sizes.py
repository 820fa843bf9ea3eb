"""A size that cannot fit in memory is refused before anything is allocated."""

from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest

import hamflow as hf
from hamflow._base.memory import in_units, require_memory
from hamflow._supervised import Settings, train

K = hf.kernels
LINEAR = hf.KernelHamiltonian(K.Linear())
X = np.random.default_rng(0).normal(size=(50, 2))
MANY = np.arange(20_000.0)[:, None]


@pytest.fixture(autouse=True)
def machine_of_one_gigabyte(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu"))


def test_the_message_gives_the_need_the_memory_and_the_remedy():
    require_memory(10**9, "This", "Take less.")
    with pytest.raises(ValueError, match=r"^This needs 64 GB, and this machine has 1 GB\. Take"):
        require_memory(64 * 10**9 + 64, "This", "Take less.")
    sizes = [12, 999_499, 999_500, 1_234_567_890_123, 4e21]
    assert list(map(in_units, sizes)) == ["12 bytes", "999 kB", "1 MB", "1.23 TB", "4,000 EB"]


def test_accelerators_may_have_more_than_the_host(monkeypatch):
    card = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 80 * 10**9})
    monkeypatch.setattr(jax, "local_devices", lambda: [card, card])
    require_memory(150e9, "This", "")
    with pytest.raises(ValueError, match="has 160 GB"):
        require_memory(170e9, "This", "")


def learn(**settings):
    return train(X, X[:, 0], Settings(**settings), classify=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learn(layers=10**8, head_kernel=K.Linear()), "100,000,000 layers .* 99.2 GB"),
        (lambda: learn(features=10**9), "1,000,000,000 features for 50 rows needs 424 GB"),
        (lambda: train(MANY, MANY[:, 0], Settings(), classify=True), "20,000 classes .* 3.2 GB"),
        (lambda: hf.LayerFlow(LINEAR, X, layers=10**9), "alpha.* needs 32 GB"),
        (lambda: hf.LayerFlow(LINEAR, MANY, layers=10**4).shoot(), "10,000 layers needs 1.6 GB"),
        (
            lambda: hf.fit(hf.LayerFlow(LINEAR, MANY, layers=10**4), lambda q: q.sum(), nu=1.0),
            "Fitting 10,000 layers to 20,000 points needs 1.6 GB",
        ),
        (lambda: hf.ControlledFlow(LINEAR, X, degree=10**5), "degree 100,000 needs 160 GB"),
        (lambda: hf.GeodesicFlow(LINEAR, X).to_weights(degree=10**5), "100,000 needs 160 GB"),
        (lambda: hf.ControlledFlow(LINEAR, X).to_layers(10**8), "layers needs 9.6 GB"),
        (
            lambda: hf.FeatureMap(K.Linear(), X, outputs=10**9, key=jax.random.key(0)),
            "outputs needs 16 GB",
        ),
        (lambda: hf.losses.Ridge(MANY, K.Gaussian(1.0)).head(MANY), "20,000 points needs 3.2 GB"),
    ],
)
def test_an_absurd_size_is_refused_with_its_need(call, message):
    with pytest.raises(ValueError, match=f"{message}, and this machine has 1 GB"):
        call()
