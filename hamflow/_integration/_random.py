"""Random flows: the limit of a residual network with independent Gaussian weights."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._sums.tiling import map_rows, matmul
from ..kernels import AbstractKernel
from ._path import require_room

# A kernel without features is sampled by a Cholesky factor of its matrix. With this many rows, the
# matrix alone takes 3.2 GB in float64.
_MOST_ROWS = 20_000


def sample_flow(
    kernel: AbstractKernel, x: ArrayLike, *, scale: ArrayLike = 1.0, steps: int = 64, key: Array
) -> Array:
    """Draw one random flow of the points x, over the times from 0 to 1.

    The flow solves the Itô equation dz = scale·ψᵀ(z) dB, where Γ = ψᵀψ. All points share one field
    of noise, so the increments at x and y have the covariance scale² Γ(x, y) dt.

    For a kernel with features, a key gives the same flow whichever points follow it, at a cost of
    O(N). Any other kernel factorises its matrix at each step, in O(N³), and the flow then depends
    on the set of points as well as on the key.

    Args:
        kernel: The kernel Γ.
        x: The points at t = 0, of shape (N, d).
        scale: The strength of the noise, zero or more. A model that was fitted with the weights ν
            and λ is the most probable model under the scale √(2λ/ν).
        steps: The number of Euler–Maruyama steps, which are the layers of a random network.
        key: A JAX random key.

    Returns:
        The positions, of shape (steps + 1, N, d).

    Raises:
        SolveError: If the points do not stay finite. Under `jit` they are NaN instead.

    Examples:
        >>> import jax
        >>> x = np.linspace(0, 1, 5)[:, None]
        >>> hf.sample_flow(hf.kernels.Gaussian(0.5), x, steps=16, key=jax.random.key(0)).shape
        (17, 5, 1)
    """
    z = _checked_points("sample_flow", kernel, x)
    size = checks.positive("scale", scale, or_zero=True)
    steps = checks.count("steps", steps)
    require_room(z, steps + 1, f"A random flow of {steps:,} steps", "Take fewer steps.")
    return _checked_sample(_sample_flow, kernel, z, size, steps, checks.key(key))


def sample_prior(
    kernel: AbstractKernel,
    x: ArrayLike,
    *,
    head: AbstractKernel,
    outputs: int = 1,
    scale: ArrayLike = 1.0,
    steps: int = 64,
    key: Array,
) -> Array:
    """Draw one function ξ∘φ, a Gaussian process ξ composed with a random flow φ, at x.

    Args:
        kernel: The kernel of the flow φ, as in `sample_flow`.
        x: The points, of shape (N, d).
        head: The covariance of ξ.
        outputs: The number of independent components of ξ, for a scalar `head`.
        scale: The strength of the flow's noise, as in `sample_flow`.
        steps: The number of steps of the flow.
        key: A JAX random key.

    Returns:
        The values, of shape (N, outputs), or of the shape of x if the head is matrix-valued.

    Examples:
        >>> import jax
        >>> kernel, x = hf.kernels.Gaussian(0.5), np.linspace(0, 1, 5)[:, None]
        >>> hf.sample_prior(kernel, x, head=kernel, steps=4, key=jax.random.key(0)).shape
        (5, 1)
    """
    first, second = jax.random.split(checks.key(key))
    end = sample_flow(kernel, x, scale=scale, steps=steps, key=first)[-1]
    kernels.require_kernel("The head", head)
    z = _checked_points("sample_prior", head, kernels.shaped_for(head, end))
    if outputs != 1 and not kernels.is_scalar(head, z):
        raise ValueError("A matrix-valued head gives one vector for each point. Leave out outputs.")
    return _checked_sample(_sample_head, head, z, checks.count("outputs", outputs), second)


def _checked_points(caller: str, kernel: AbstractKernel, x: ArrayLike) -> Array:
    kernels.require_kernel(caller, kernel)
    (z,) = checks.real_arrays(x=x)
    kernels.require_points_for(kernel, "x", z)
    rows = len(z) if kernels.is_scalar(kernel, z) else z.size
    if kernels.feature_space(kernel) is None and rows > _MOST_ROWS:
        raise ValueError(
            f"{caller} would factorise the kernel's matrix for {len(z)} points, which is too "
            "large. Use a kernel with features, such as LowRankGaussian or RandomFourier."
        )
    return z


def _checked_sample(sample: Callable[..., Array], *arguments: PyTree) -> Array:
    values = kernels.within_domains(
        "The random flow has points outside", sample, *arguments, margin=2
    )
    if checks.has_failed(values):
        raise SolveError("The random flow did not stay finite. Use a smaller scale or more steps.")
    return values


def _twins(kernel: AbstractKernel, z: Array) -> Array | slice:
    """Return, for each point, the index of the first point that equals it.

    Round-off in a Cholesky factor would part such twins. Features need no factor, so with them each
    point stands for itself.
    """
    if kernels.feature_space(kernel) is not None:
        return slice(None)
    flat = lax.stop_gradient(z).reshape(len(z), -1)

    def rows(some: Array) -> Array:
        return jnp.argmax((some[:, None] == flat[None]).all(axis=2), axis=1)

    return map_rows(rows, flat, max(2**22 // flat.size, 1))


def _gaussian_field(kernel: AbstractKernel, z: Array, columns: int, key: Array) -> Array:
    """Draw a Gaussian field with the kernel as its covariance, and return it at z."""
    if (space := kernels.feature_space(kernel)) is not None:
        return space.evaluate(kernels.normal(key, (columns, space.size(z)), z.dtype), z)
    matrix = kernels.gram(kernel, z, z)
    scalar = len(matrix) == len(z) and z.ndim == 2
    # K L⁻ᵀ ξ, with L Lᵀ = K + εI, has the covariance K to within ε. Unlike L ξ it is a smooth
    # field, with no noise of its own between neighbours.
    size = jnp.maximum(jnp.trace(matrix), jnp.finfo(z.dtype).tiny ** 0.5)
    jitter = 4 * jnp.finfo(z.dtype).eps * size * jnp.eye(len(matrix), dtype=z.dtype)
    noise = kernels.normal(key, (len(matrix), columns if scalar else 1), z.dtype)
    factor = jnp.linalg.cholesky(matrix + jitter)
    values = matmul(matrix, jax.scipy.linalg.solve_triangular(factor, noise, trans=1, lower=True))
    return values if scalar else values.reshape(z.shape)


def _tie_twins(values: Array, twins: Array | slice) -> Array:
    """Replace each point's value by that of its twin, but keep its own derivative."""
    fixed = lax.stop_gradient(values)
    return fixed[twins] + (values - fixed)


@eqx.filter_jit
def _sample_flow(kernel: AbstractKernel, x: Array, scale: Array, steps: int, key: Array) -> Array:
    kernel, twins = checks.cast(kernel, x.dtype), _twins(kernel, x)
    size = scale.astype(x.dtype) / math.sqrt(steps)

    def step(z: Array, key: Array) -> tuple[Array, Array]:
        z = _tie_twins(z + size * _gaussian_field(kernel, z, z.shape[-1], key), twins)
        return z, z

    path = lax.scan(jax.checkpoint(step, prevent_cse=False), x, jax.random.split(key, steps))[1]
    return jnp.concatenate([x[None], path])


@eqx.filter_jit
def _sample_head(kernel: AbstractKernel, z: Array, outputs: int, key: Array) -> Array:
    kernel = checks.cast(kernel, z.dtype)
    columns = outputs if kernels.is_scalar(kernel, z) else z.shape[-1]
    return _tie_twins(_gaussian_field(kernel, z, columns, key), _twins(kernel, z))
