"""Invert a map of steps or layers by Newton's method: steps backward only nearly undo it."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base import checks
from .._base.errors import SolveError
from .._base.types import Jacobians, Points
from .._integration import folds

Linearise = Callable[[Points], tuple[Points, Jacobians]]
_Iterate = tuple[Array, Array, Array, Array, int]

_STEPS = 60  # a bound that leaves room for many halvings; near the solution a few steps suffice


def invert(linearise: Linearise, z: Array, guess: Array, length: Array) -> Array:
    """Solve φ(x) = z for each point by Newton's method. Where φ folds, the result is NaN."""

    def correction(linearise: Linearise, x: Array, z: Array) -> tuple[Array, Array, Array]:
        image, jacobians = linearise(x)
        misses = (z - image).reshape(len(z), jacobians.shape[1])
        step = folds.by_lapack(_solve_unless_folded, jacobians, misses)
        return step.reshape(z.shape), jnp.abs(step).max(axis=1), jnp.sum(misses**2, axis=1)

    frozen, wanted, guess, length = checks.without_gradient(
        (eqx.filter_closure_convert(linearise, z), z, guess, length)
    )
    eps = float(jnp.finfo(z.dtype).eps)
    small = eps**0.5 * length + 16 * eps * jnp.max(jnp.abs(wanted), initial=0)

    def improve(state: _Iterate) -> _Iterate:
        """Take each point's step if it comes closer, or else halve it."""
        x, step, sizes, misses, count = state
        new_step, new_sizes, new_misses = correction(frozen, x + step, wanted)
        better = (new_misses < misses) | (sizes <= small)
        x, step = (
            jnp.where(checks.along(better, x), new, old)
            for new, old in [(x + step, x), (new_step, step / 2)]
        )
        sizes, misses = jnp.where(better, new_sizes, sizes), jnp.minimum(new_misses, misses)
        return x, step, sizes, misses, count + 1

    unknown = jnp.full(len(z), jnp.inf, z.dtype)
    x, step, sizes, _, _ = lax.while_loop(
        lambda state: jnp.any(state[2] > small) & (state[4] < _STEPS),
        improve,
        (guess, jnp.zeros_like(guess), unknown, unknown, 0),
    )
    # One more step from the solution has the derivative of the inverse.
    x = x + step + correction(linearise, x + step, z)[0]
    return checks.nan_unless(sizes <= small, x)


def _solve_unless_folded(jacobians: Jacobians, misses: Array) -> Array:
    step = jnp.linalg.solve(jacobians, misses[..., None])[..., 0]
    is_upright = jnp.linalg.slogdet(jacobians)[0] > 0
    return step * jnp.where(is_upright, 1, jnp.nan)[:, None].astype(step.dtype)


def require_inverted(x: Array, what: str, remedy: str) -> Array:
    """Return the result x of `invert`, or raise if any of it is NaN. `what` names the steps."""
    known = checks.concrete(x)
    if known is not None and np.isnan(known).any():
        failed = np.isnan(known).reshape(len(known), -1).any(axis=1).sum()
        raise SolveError(
            f"The map of {what} could not be inverted at {failed} of the points: it folds. {remedy}"
        )
    return x
