"""What other parts may ask about any kernel: a built-in kernel, a user's, or a sum of kernels.

These are functions and not methods, since methods would be part of the users' interface too.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.types import Points, Scalar
from .._sums import RadialFormula
from .._sums.tiling import map_rows
from ._base import AbstractKernel
from ._interfaces import FeatureSpace, KernelSums
from ._radial import AbstractRadialKernel, Gaussian
from ._stationary import AbstractStationaryKernel

_ENTRIES = 2**22  # Numbers in one block of rows of a Gram matrix: 32 MB in float64.


def sums_of(kernel: AbstractKernel) -> KernelSums:
    """The kernel's sums, each of which is computed in the fastest way that suits the kernel."""
    return kernel._sums()


def feature_space(kernel: AbstractKernel) -> FeatureSpace | None:
    """The kernel's feature space, or None if it has infinitely many features."""
    return kernel._feature_space()


def feature_count(kernel: AbstractKernel, x: Points) -> int | None:
    """The number of the kernel's features for points like x, or None if it is infinite."""
    space = feature_space(kernel)
    return None if space is None else space.size(x)


def terms_of(kernel: AbstractKernel) -> tuple[AbstractKernel, ...]:
    """The terms of a weighted sum of kernels. Any other kernel is its own only term."""
    return kernel._terms()


def formula_of(kernel: AbstractRadialKernel, dtype: np.dtype) -> RadialFormula:
    """The kernel's formula at a width of 1, in the form that `_sums` takes."""
    return kernel._formula(dtype)


def is_scalar(kernel: AbstractKernel, x: Points) -> bool:
    """Whether Γ(x, y) is a number times the identity, for points of the shape of those in x."""
    if isinstance(kernel, AbstractRadialKernel):  # the tracing below takes as long as a short fit
        return True
    one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
    return eqx.filter_eval_shape(lambda k, x: sums_of(k).matrix(x, x), kernel, one).ndim == 2


def has_tolerance(kernel: AbstractKernel) -> bool:
    """Whether the kernel's sums may differ from its formula by more than round-off."""
    stationary = [term for term in kernel._terms() if isinstance(term, AbstractStationaryKernel)]
    return any(term._has_tolerance() for term in stationary)


def least_tolerance_of(kernel: AbstractKernel) -> float:
    """The error that every term of the kernel allows, which is 0 if any term is exact."""
    return min((term.tol or 0.0) if isinstance(term, Gaussian) else 0.0 for term in kernel._terms())


def known_length(kernel: AbstractKernel, q: np.ndarray) -> float:
    """`length_of` as a number. Nothing is compiled for a kernel that has widths."""
    return min(
        abs(float(term.width if isinstance(term, AbstractStationaryKernel) else term._length(q)))  # type: ignore[arg-type]
        for term in kernel._terms()
    )


def shaped_for(kernel: AbstractKernel, x: Points) -> Points:
    """Flatten images into vectors, unless the kernel takes images. Vectors stay as they are."""
    if x.ndim <= 2 or any(term._takes_images() for term in kernel._terms()):
        return x
    return x.reshape(len(x), math.prod(x.shape[1:]))


def length_of(kernel: AbstractKernel, q: Points) -> Scalar:
    """The shortest distance over which the kernel changes. It is a unit, so it has no gradient."""
    lengths = jnp.array([term._length(q) for term in kernel._terms()], q.dtype)
    return lax.stop_gradient(jnp.min(lengths))


def in_widths(kernel: AbstractKernel, x: Points) -> list[Points]:
    """The points in units of the kernel's shortest length, in each space that the kernel uses.

    There is one array for each space in which some term fades with distance: the space of x itself,
    and the space that each warped or lifted term takes x to.
    """
    spaces = [space for term in kernel._terms() for space in term._spaces(x)]
    found = [points / length for points, length in spaces if points is not x]
    if lengths := [length for points, length in spaces if points is x]:
        found.append(x / jnp.min(jnp.array(lengths, x.dtype)))
    return found


def origin_for(kernel: AbstractKernel, q: Points) -> Points | None:
    """A point near q that may serve as the origin, or None if a shift would change the kernel."""
    terms = kernel._terms()
    stationary = [term for term in terms if isinstance(term, AbstractStationaryKernel)]
    if len(stationary) < len(terms):
        return None
    # A term that sums on a lattice chooses the origin, since it must be one of the lattice's nodes.
    return lax.stop_gradient(max(stationary, key=has_tolerance)._centre(q))


def gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """The Gram matrix k(x_i, y_j), for the few algorithms that must factorise it.

    Its shape is (N, M) for a scalar kernel. For a matrix-valued kernel it is (N·d, M·d), with a
    block for each pair of points.
    """
    values = map_rows(lambda x: kernel._sums().matrix(x, y), x, max(_ENTRIES // y.size, 1))
    if values.ndim == 2:
        return values
    d = math.prod(x.shape[1:])
    return jnp.swapaxes(values, 1, 2).reshape(len(x) * d, len(y) * d)


def scalar_gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """An (N, M) Gram matrix, in which each block of a matrix-valued kernel becomes trace/d."""

    def rows(x: Array) -> Array:
        values = kernel._sums().matrix(x, y)
        return values if values.ndim == 2 else jnp.trace(values, axis1=2, axis2=3) / values.shape[2]

    return map_rows(rows, x, max(_ENTRIES // y.size, 1))
