"""Polynomials in time, in Legendre's basis made orthonormal on [0, 1]."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre


def basis(times: np.ndarray, degree: int) -> np.ndarray:
    """The polynomials at these times: (times, degree + 1)."""
    return legendre.legvander(2 * times - 1, degree) * np.sqrt(2 * np.arange(degree + 1) + 1)


def projection(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's nodes, and the matrix that takes values there to coefficients."""
    nodes, weights = legendre.leggauss(degree + 1)
    times = (nodes + 1) / 2
    return times, basis(times, degree).T * weights / 2


def combine(factors: np.ndarray | Array, weights: Array) -> Array:
    """Combinations of the weights along their first axis."""
    return jnp.tensordot(jnp.asarray(factors, weights.dtype), weights, 1, precision="highest")


@functools.cache
def _factors(degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Polynomial k is lead[k] Π_j (slope[k, j] t + offset[k, j]), a product over its roots."""
    slope, offset = np.zeros((degree + 1, degree)), np.ones((degree + 1, degree))
    for k in range(1, degree + 1):
        slope[k, :k], offset[k, :k] = 4, -2 * (legendre.leggauss(k)[0] + 1)
    return np.sqrt(2 * np.arange(degree + 1) + 1) / np.prod(slope + offset, axis=1), slope, offset


def at(weights: Array, t: Array) -> Array:
    """Σ_k weights[k] P_k(t). A product over roots, unlike the recurrence, compiles fast."""
    lead, slope, offset = (x.astype(weights.dtype) for x in _factors(len(weights) - 1))
    return combine(lead * jnp.prod(slope * t + offset, axis=1), weights)
