"""The sums that a GPU takes in low dimensions, run on any device, against dense matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hamflow._sums import Family, RadialFormula, derivatives, tiling
from hamflow._sums._radial_tiles import RadialTiles


def bell(s):
    return jnp.exp(-s / 2)


def peak(s):
    return jnp.exp(-jnp.where(s > 0, jnp.sqrt(jnp.where(s > 0, s, 1)), 0))


TERMS = np.array([[1, 0.7], [0.1, 2]])


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    """With tiles so small that a few points take several ragged ones each way."""
    monkeypatch.setattr(tiling, "by_device", lambda on_cpu, elsewhere: elsewhere())
    monkeypatch.setattr(tiling, "_FUSED", (4, 7))
    monkeypatch.setattr(tiling, "sum_pairs", None)  # so that the other sums cannot stand in


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def dense(formula, x, y, p):
    return formula(jnp.sum((x[:, None] - y[None]) ** 2, axis=2)) @ p


def assert_close(found, expected, tolerance=1e-12):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * (1 + np.abs(theirs).max(initial=0)))


@pytest.mark.parametrize(
    ("n", "k", "d", "m", "dtype"),
    [
        (11, 17, 3, 6, "float64"),
        (11, 17, 2, 2, "float32"),
        (1, 1, 1, 1, "float64"),
        (0, 9, 2, 2, "float64"),
        (9, 0, 2, 2, "float64"),
    ],
)
def test_velocity_and_force(n, k, d, m, dtype):
    x, a, y, p = arrays = normal((n, d), (n, m), (k, d), (k, m))
    sums = RadialTiles(RadialFormula(bell))
    found = jax.jit(
        lambda x, a, y, p: (sums.velocity(x, y, p), *sums.velocity_and_force(x, a, y, p))
    )(*(array.astype(dtype) for array in arrays))
    differences = x[:, None] - y[None]
    gram = np.exp(-np.sum(differences**2, axis=2) / 2)
    force = -np.einsum("ij,ijk->ik", gram * (a @ p.T), differences)
    assert all(result.dtype == dtype for result in found)
    assert_close(found, (gram @ p, gram @ p, force), 1e-12 if dtype == "float64" else 1e-6)


def test_a_steep_kernel_has_no_force_between_points_that_differ_by_round_off():
    q, p = np.array([[0.3, 5.0], [0.3, np.nextafter(5.0, 6)]]), np.ones((2, 2))
    v, g = jax.jit(lambda: RadialTiles(RadialFormula(peak, Family.MATERN_12)).field(q, p))()
    assert_close((v, g), (2 * p, 0 * q))


def field_loss(terms, q, p):
    in_q, in_p = derivatives.gradient(RadialTiles(RadialFormula(bell, None, terms)), q, p)
    return jnp.sum(in_q * jnp.cos(in_p))


def dense_field_loss(terms, q, p):
    def hamiltonian(q, p):
        return jnp.sum(p * dense(RadialFormula(bell, None, terms), q, q, p)) / 2

    in_q, in_p = jax.grad(hamiltonian, (0, 1))(q, p)
    return jnp.sum(in_q * jnp.cos(in_p))


def test_derivatives_in_the_points_and_in_the_kernel_in_both_modes():
    inputs = TERMS, *normal((9, 2), (9, 2))

    def both_modes(f):
        return jax.jit(lambda *z: (jax.grad(f, range(3))(*z), jax.jvp(f, z, z)))(*inputs)

    assert_close(both_modes(field_loss), both_modes(dense_field_loss))


@pytest.mark.slow
def test_second_derivatives_under_vmap():
    q, p = normal((2, 9, 2), (9, 2))

    def reverse_over_reverse(f):
        def slope(q):
            return jnp.sum(jax.grad(f, 1)(TERMS, q, p) * p)

        return jax.jit(jax.vmap(jax.grad(slope)))(q)

    assert_close(reverse_over_reverse(field_loss), reverse_over_reverse(dense_field_loss))
