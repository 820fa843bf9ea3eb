"""The distances between all pairs of many points or shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from .._base import checks, progress
from .._base.precision import in_float64
from .._data.shapes import Shape
from .._hamiltonians import AbstractHamiltonian
from .._integration import System
from .._registration.inputs import Input
from ._log import Geodesic, not_found, require_reachable, solve
from ._metric import quadratic

# The members of a batch all take as many steps as the slowest, so batches are kept moderate.
_MOST_PAIRS, _MOST_ENTRIES = 256, 2**20


def distances(
    H: AbstractHamiltonian | None,
    shapes: Sequence[PyTree[ArrayLike]] | Input | Sequence[Input],
    *,
    throw: bool = True,
    **options: Any,
) -> Float[np.ndarray | Array, "shapes shapes"]:
    """Find the symmetric matrix of the distances between all pairs of shapes.

    With an H, each entry is the `distance` of one pair, and the call works under `jit`, `vmap` and
    `grad`. Landmarks are taken as they lie, so align them first if their pose should not count.

    With None, the shapes need no correspondence, and may be anything that `hf.register` takes. Each
    is registered to all the others, with the settings that are chosen once for the first. An
    inexact match is not symmetric, so an entry is the root of the mean energy of the two ways.

    Args:
        H: A `KernelHamiltonian`, a `Hamiltonian` that is quadratic in p, or None.
        shapes: A list of points or shapes, or an array with one along its first axis. With None
            for H, it may also be a folder or a file of many shapes.
        throw: Whether a pair without a geodesic raises an error. Otherwise its entries are NaN, as
            they are under `jit` and `vmap`.
        **options: With None for H, the options of `hf.register`.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> print(hf.geometry.distances(H, [[[0.0]], [[1.0]], [[3.0]]]).round(4))
        [[0. 1. 3.]
         [1. 0. 2.]
         [3. 2. 0.]]
    """
    if H is None:
        from .._registration.pairs import registered_distances  # which is slow to import

        return registered_distances(shapes, skip_failures=not throw, **options)
    if options:
        raise ValueError(
            f"{next(iter(options))} is an option for registering. Leave it out, or give None for H."
        )
    if not isinstance(shapes, list | tuple | np.ndarray | Array) or not len(shapes):
        raise ValueError("With an H, shapes must be a list or an array of one or more points.")
    return _between(H, [x.points if isinstance(x, Shape) else x for x in shapes], throw)


@in_float64("shapes")
def _between(H: AbstractHamiltonian, shapes: list[PyTree[ArrayLike]], throw: bool) -> Array:
    if len({str(jax.tree.map(np.shape, x)) for x in shapes}) > 1:
        raise ValueError(
            "The shapes differ in their numbers of points, so their points do not correspond. Give "
            "None for H, to register them."
        )
    named = {f"shapes[{k}]": x for k, x in enumerate(shapes)}
    system, _, others, is_valid = quadratic("distances", H, **{"shapes": shapes[0], **named})
    for k, q in enumerate(others) if throw else ():
        require_reachable(system, others[0], q, ("shapes[0]", f"shapes[{k}]"))
    points, pairs = jnp.stack(others), np.column_stack(np.triu_indices(len(others), 1))
    size = int(np.clip(min(_MOST_ENTRIES // points[0].size ** 2, len(pairs)), 1, _MOST_PAIRS))
    if checks.is_traced((system, points, jnp.zeros(()))):
        lengths = jax.lax.map(
            lambda pair: _length(system, points, pair, True), pairs, batch_size=size
        )
    else:
        lengths = _on_the_host(system, points, pairs, size)
    if throw and (known := checks.concrete(lengths)) is not None:
        for i, j in pairs[np.isnan(known)][:1]:
            others_too = f", nor for {np.isnan(known).sum() - 1} other pairs"
            raise not_found(system, f"from shapes[{i}] to shapes[{j}]{others_too}")
    upper = jnp.zeros((len(points),) * 2, points.dtype).at[tuple(pairs.T)].set(lengths)
    return checks.nan_unless(is_valid, upper + upper.T)


def _length(system: System, points: Array, pair: Array, may_search: bool) -> Array:
    found: Geodesic = solve(system, points[pair[0]], points[pair[1]], may_search)
    return checks.nan_unless(found.is_found, found.length)


_lengths = eqx.filter_jit(eqx.filter_vmap(_length, in_axes=(None, None, 0, None)))


def _on_the_host(system: System, points: Array, pairs: np.ndarray, size: int) -> np.ndarray:
    """Solve in batches, and then search alone for each pair that is left, since few usually are."""
    lengths = np.empty(len(pairs), points.dtype)
    flat = np.asarray(points).reshape(len(points), -1)
    ways = [np.abs(flat[i] - flat[j]).max() for i, j in pairs]
    order = np.argsort(ways)  # Pairs that are as far apart take about as long.
    with progress.bar(
        "distances", total=len(pairs), show=progress.is_wanted(), unit="pair"
    ) as shown:
        for start, stop in itertools.pairwise([*range(0, len(pairs), size), len(pairs)]):
            batch = order[start:stop]
            found = _lengths(system, points, pairs[np.resize(batch, size)], False)
            lengths[batch] = np.asarray(found)[: len(batch)]
            for k in batch[np.isnan(lengths[batch])]:
                lengths[k] = _length(system, points, pairs[k], True)
            shown.update(len(batch))
    return lengths
