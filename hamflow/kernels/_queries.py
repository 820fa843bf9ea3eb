"""What other parts may ask about any kernel, be it a built-in one, a user's, or a sum of them."""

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
from ._radial import AbstractRadialKernel
from ._stationary import AbstractStationaryKernel

_ENTRIES = 2**22


def sums_of(kernel: AbstractKernel) -> KernelSums:
    """The kernel's sums, each taken in the fastest way that it has."""
    return kernel._sums()


def feature_space(kernel: AbstractKernel) -> FeatureSpace | None:
    """The kernel's features, or None if they are infinitely many."""
    return kernel._feature_space()


def feature_count(kernel: AbstractKernel, x: Points) -> int | None:
    """The size of that space, for points shaped like these."""
    space = feature_space(kernel)
    return None if space is None else space.size(x)


def terms_of(kernel: AbstractKernel) -> tuple[AbstractKernel, ...]:
    """The kernels of which this one is a weighted sum, or else itself alone."""
    return kernel._terms()


def formula_of(kernel: AbstractRadialKernel, dtype: np.dtype) -> RadialFormula:
    """What `_sums` is given to sum: the kernel at a width of 1."""
    return kernel._formula(dtype)


def is_scalar(kernel: AbstractKernel, x: Points) -> bool:
    """Whether Γ is a number times the identity, for points shaped like these."""
    if isinstance(kernel, AbstractRadialKernel):  # tracing takes as long as a short fit
        return True
    one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
    return eqx.filter_eval_shape(lambda k, x: sums_of(k).matrix(x, x), kernel, one).ndim == 2


def has_tolerance(kernel: AbstractKernel) -> bool:
    """Whether its sums may differ from its formula by more than round-off."""
    stationary = [term for term in kernel._terms() if isinstance(term, AbstractStationaryKernel)]
    return any(term._has_tolerance() for term in stationary)


def shaped_for(kernel: AbstractKernel, x: Points) -> Points:
    """The points as the kernel takes them: images become vectors, unless it takes images."""
    if x.ndim <= 2 or any(term._takes_images() for term in kernel._terms()):
        return x
    return x.reshape(len(x), math.prod(x.shape[1:]))


def length_of(kernel: AbstractKernel, q: Points) -> Scalar:
    """The shortest distance over which the kernel changes, as a unit that has no gradient."""
    lengths = jnp.array([term._length(q) for term in kernel._terms()], q.dtype)
    return lax.stop_gradient(jnp.min(lengths))


def in_widths(kernel: AbstractKernel, x: Points) -> list[Points]:
    """The points in each space where the kernel fades with distance, in its least length there."""
    spaces = [space for term in kernel._terms() for space in term._spaces(x)]
    found = [points / length for points, length in spaces if points is not x]
    if lengths := [length for points, length in spaces if points is x]:
        found.append(x / jnp.min(jnp.array(lengths, x.dtype)))
    return found


def origin_for(kernel: AbstractKernel, q: Points) -> Points | None:
    """A point near q to take as the origin, or None if a shift would change the kernel."""
    terms = kernel._terms()
    stationary = [term for term in terms if isinstance(term, AbstractStationaryKernel)]
    if len(stationary) < len(terms):
        return None
    # A lattice allows only some origins, so it has the first say.
    return lax.stop_gradient(max(stationary, key=has_tolerance)._centre(q))


def gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """k between all pairs, (N, M); or for a matrix-valued kernel its blocks, (N·d, M·d)."""
    values = map_rows(lambda x: kernel._sums().matrix(x, y), x, max(_ENTRIES // y.size, 1))
    if values.ndim == 2:
        return values
    d = math.prod(x.shape[1:])
    return jnp.swapaxes(values, 1, 2).reshape(len(x) * d, len(y) * d)


def scalar_gram(kernel: AbstractKernel, x: Points, y: Points) -> Array:
    """(N, M), where a matrix-valued kernel is stood for by its mean eigenvalue."""

    def rows(x: Array) -> Array:
        values = kernel._sums().matrix(x, y)
        return values if values.ndim == 2 else jnp.trace(values, axis1=2, axis2=3) / values.shape[2]

    return map_rows(rows, x, max(_ENTRIES // y.size, 1))
