"""Particles on two devices, and in two processes, give what one device gives."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow.kernels._low_rank import features

pytestmark = pytest.mark.sharding

K = hf.kernels
SCRIPT = Path(__file__).parents[1] / "scripts" / "several_processes.py"
BOXED = K.LowRankGaussian(0.8, bounds=([-3, -3], [3, 3]), tol=1e-2)


@pytest.fixture(scope="module")
def mesh():
    return Mesh(jax.devices("cpu")[:2], "particles")


def particles(count):
    return np.random.default_rng(0).uniform(-1, 1, (2, count, 2))


def on(mesh, array):
    spec = PartitionSpec() if len(array) % 2 else PartitionSpec("particles")
    return jax.device_put(array, NamedSharding(mesh, spec))


def gradient_of(kernel, **options):
    def loss(p, q):
        H = hf.KernelHamiltonian(kernel, nugget=0.1, mean_field=True)
        return jnp.mean(jnp.sin(hf.shoot(H, q, p, save="end", **options).q[-1]))

    return jax.jit(jax.value_and_grad(loss, (0, 1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "count"),
    [
        (K.Activation("tanh"), 1000),
        (BOXED, 1202),
        (BOXED, 1201),
        (K.Gaussian(0.8), 101),
        (K.Gaussian(0.8, 1e-4), 1001),
    ],
    ids=["tanh", "low-rank", "uneven", "exact", "lattice"],
)
def test_values_and_gradients_are_equal_and_only_alpha_crosses(mesh, kernel, count, monkeypatch):
    monkeypatch.setattr(features, "_ENTRIES", 1)  # so that each device has several tiles
    both, (q, p) = gradient_of(kernel, steps=2, solver="ralston"), particles(count)
    lowered = both.lower(on(mesh, p), on(mesh, q))
    products = re.findall(r"stablehlo.dot_general.*", lowered.as_text())
    assert products or "hamflow_" in lowered.as_text()  # the native sums have none
    assert all("HIGHEST" in line for line in products)  # which a GPU needs to be told
    compiled = lowered.compile()
    (value, gradients), (expected, slopes) = compiled(on(mesh, p), on(mesh, q)), both(p, q)
    assert_allclose(value, expected, rtol=1e-12)
    assert_allclose(gradients, slopes, rtol=1e-10, atol=1e-16)
    text = compiled.as_text()
    assert "callback" not in text and "all-reduce" in text
    if count % 2 == 0:
        assert not re.search("all-gather|all-to-all|collective-permute", text)
        crossing = re.findall(r"= (.*) all-reduce(?:-start)?\(", text)
        sizes = [
            np.prod([int(n) for n in shape.split(",") if n])
            for line in crossing
            for shape in re.findall(r"\w\[([\d,]*)\]", line)
        ]
        assert max(sizes) == 2 * getattr(kernel, "rank", 3)


@pytest.mark.slow
def test_an_adaptive_shot_on_a_mesh_of_explicit_axes(mesh):
    H, (q, p) = hf.KernelHamiltonian(K.Activation("tanh"), mean_field=True), particles(64)
    explicit = jax.make_mesh(
        (2,), ("particles",), (jax.sharding.AxisType.Explicit,), devices=mesh.devices.tolist()
    )
    path = hf.shoot(H, on(explicit, q), on(explicit, p), solver="tsit5")
    assert len(path.q.sharding.device_set) == 2 and not path.q.is_fully_replicated
    assert_allclose(path.q, hf.shoot(H, q, p, solver="tsit5").q, atol=1e-12)
    with pytest.raises(ValueError, match="needs automatic ones"):
        jax.jit(lambda q: hf.shoot(H, q, q))(on(explicit, q))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit had not converged")
def test_a_fit_takes_the_same_steps_on_two_devices(mesh):
    q, noise = particles(41)
    H, loss = (
        hf.KernelHamiltonian(K.Activation("tanh")),
        hf.losses.Landmarks(1.2 * q + 0.05 * noise),
    )
    one, two = (
        hf.fit(hf.GeodesicFlow(H, x, layers=2), loss, nu=3.0, max_evaluations=8)
        for x in (q, on(mesh, q))
    )
    assert_allclose(two.history, one.history, rtol=1e-10)
    assert len(two.points.sharding.device_set) == 2 and one.history[-1] < one.history[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [200, 201])
def test_two_processes_on_the_loopback_address(monkeypatch, count):
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES", raising=False)  # each process has one
    command = [sys.executable, str(SCRIPT), "--processes", "2", "--particles", str(count)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    output = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert output.returncode == 0, output.stderr
    found = json.loads(re.search(r"\{.*\}", output.stdout)[0])
    assert found.pop("devices") == 2
    for name, expected in runpy.run_path(str(SCRIPT))["compute"](count).items():
        assert_allclose(found[name], expected, rtol=1e-10, err_msg=name)
