"""The lattice in XLA, against the exact sum and against the C++."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import hamflow as hf
from hamflow._sums import Sizes, _choice, _dense_lattice, fastest
from hamflow._sums._lattice import Lattice, XlaLattice

RNG = np.random.default_rng(1)


@pytest.fixture(autouse=True)
def _in_xla_at_any_size(monkeypatch):
    monkeypatch.setattr(XlaLattice, "cost", classmethod(lambda *_: -1.0))
    monkeypatch.setattr(_dense_lattice, "_TOUCHED_AT_ONCE", 2**12)


def exact(x, a, y, p):
    kernel = np.exp(-cdist(x, y, "sqeuclidean") / 2)
    pulls = kernel * (a @ p.T)
    return kernel @ p, pulls @ y - pulls.sum(axis=1)[:, None] * x


def formula(tol):
    return hf.kernels.Gaussian(1.0, tol)._formula("float64")


@pytest.mark.parametrize(
    ("dim", "tol", "dtype"),
    [
        (2, 1e-4, "float64"),
        pytest.param(3, 1e-4, "float32", marks=pytest.mark.slow),
        pytest.param(1, 1e-10, "float64", marks=pytest.mark.slow),
    ],
)
def test_it_is_within_the_tolerance_wherever_the_points_lie(dim, tol, dtype):
    sums = jax.jit(XlaLattice(formula(tol)).velocity_and_force)
    x, a, y, p = RNG.uniform(-1, 1, (4, 300, dim)).astype(dtype)
    apart = np.where(np.arange(300)[:, None] % 3, 0, 500).astype(dtype)
    for spread, shift in (2, 0), (2, apart), (20, 0), (300, 0):  # the last is beyond every array
        given = spread * x + shift, a, spread * y + shift, p
        for found, true in zip(sums(*given), exact(*(z.astype(float) for z in given)), strict=True):
            assert np.abs(found - true).max() < tol * 300**0.5
    x[5] = np.nan
    assert np.isnan(sums(x, a, y, p)[0]).any(axis=1).nonzero()[0].tolist() == [5]
    assert np.isnan(sums(y, a, x, p)[0]).all()


@pytest.mark.slow
def test_it_is_the_kernel_of_the_cpp_with_its_tangents_and_under_vmap(instruction_sets):
    q, p, dq, dp = RNG.normal(size=(4, 2, 200, 2))
    ours, native = (
        jax.jit(jax.vmap(way.hessian_product))(3 * q, p, dq, dp)
        for way in (XlaLattice(formula(3e-3)), Lattice(formula(3e-3), instruction_sets[-1]))
    )
    assert_allclose(ours, native, atol=1e-11)
    true = jax.vmap(_choice.RadialTiles(formula(None)).hessian_product)(3 * q, p, dq, dp)
    error = np.abs(np.subtract(ours, true)).max()
    assert 1e-6 < error < 0.05 * np.abs(np.array(true)).max()  # so neither was summed exactly


@pytest.mark.slow
def test_a_shot_and_its_gradient_are_within_the_tolerance():
    q, p = RNG.uniform(0, 6, (400, 2)), RNG.normal(0, 0.1, (400, 2))

    def found(tol):
        H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0, tol))
        end, pull = jax.vjp(lambda p: hf.shoot(H, q, p, steps=2, save="end").q[-1], p)
        return end, pull(p)[0]

    (end, slope), (true_end, true_slope) = found(1e-4), found(None)
    assert 0 < np.abs(end - true_end).max() < 1e-4
    assert np.linalg.norm(slope - true_slope) < 1e-4 * np.linalg.norm(true_slope)


def test_many_points_get_it_where_the_cpp_cannot_run(monkeypatch):
    monkeypatch.undo()
    few, many = (Sizes(n, n, 3, 3, np.dtype("float64")) for n in (1000, 10_000))
    assert fastest(formula(1e-4), many, on_cpu=False) is XlaLattice
    assert fastest(formula(1e-4), few, on_cpu=False) is _choice.RadialTiles
