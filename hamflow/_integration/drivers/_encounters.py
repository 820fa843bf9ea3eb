"""Keep adaptive steps from carrying two points past each other unseen.

A kernel of short range leaves a distant particle in straight flight, where the error of a step is
nil. Steps then grow until all their stages straddle the next encounter. So a step is limited by
distances too: two points that close in may travel, relative to each other, by half the distance
between them or by one width, whichever is more. Some stage then sees each encounter, and the
control of errors takes over.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from ..._base.types import Scalar
from .._systems import Sites, State

_SAFETY = 0.9  # Proposed steps stay this far under the limit, so that few are rejected.
# Up to this many particles are compared with every point. More are gathered into `_BUNDLES` groups,
# so that the cost grows as N and not as N².
_MOST_UNBUNDLED = 1024
_BUNDLES = 256
# Dot products of up to this many coordinates are written out, so that XLA fuses them.
_MOST_WRITTEN_OUT = 4
_TILE = 2**18  # The coordinates of pairs that are held at once: 2 MiB in float64.

_Tracks = Float[Array, "2 points d"]
"""The points before a step and after it, in units of the kernel's width."""

_Limits = Float[Array, "2"]
"""The longest safe step from the start of a step and from its end, as multiples of that step."""


@final
class EncounterController(diffrax.AbstractAdaptiveStepSizeController):
    """Takes the steps of an error controller, but shortens them where points may meet.

    Attributes:
        errors: The controller of errors.
        sites: The system's `sites`, as a function of the rescaled state that is being integrated.
        template: The structure of that state. Adjoints put further leaves after the state's own.
    """

    errors: diffrax.PIDController
    sites: Callable[[State], list[Sites]]
    template: jax.tree_util.PyTreeDef = eqx.field(static=True)
    rtol: ArrayLike  # type: ignore[assignment]
    atol: ArrayLike  # type: ignore[assignment]
    norm: Callable[[PyTree], ArrayLike]  # type: ignore[assignment]

    def __init__(
        self,
        errors: diffrax.PIDController,
        sites: Callable[[State], list[Sites]],
        template: jax.tree_util.PyTreeDef,
    ) -> None:
        self.errors, self.sites, self.template = errors, sites, template
        # Implicit solvers look for their tolerances here.
        self.rtol, self.atol, self.norm = errors.rtol, errors.atol, errors.norm

    def wrap(self, direction: ArrayLike) -> "EncounterController":
        return self

    def init(self, *arguments: PyTree) -> tuple[ArrayLike, PyTree]:  # type: ignore[override]
        return self.errors.init(*arguments)

    def adapt_step_size(  # type: ignore[override]
        self, t0: Array, t1: Array, y0: PyTree, y1: PyTree, *rest: PyTree
    ) -> tuple[Array, Array, Array, ArrayLike, PyTree, diffrax.RESULTS]:
        is_accurate, start, end, jumped, memory, result = self.errors.adapt_step_size(
            t0, t1, y0, y1, *rest
        )
        h, proposed = t1 - t0, jnp.asarray(end - start)
        # The end of an inaccurate step may lie anywhere, and says nothing.
        before, after = lax.stop_gradient((self._state(y0), self._state(y1)))
        after = jax.tree.map(lambda a, b: jnp.where(is_accurate, b, a), before, after)
        limits = [
            _limits(jax.tree.map(lambda *ends: jnp.stack(ends), first, last), proposed / h)
            for first, last in zip(self.sites(before), self.sites(after), strict=True)
        ]
        now, following = jnp.min(jnp.stack(limits), axis=0).astype(h.dtype)
        is_kept = is_accurate & ~(now < 1)
        longest = _SAFETY * h * jnp.where(is_kept, following, now)
        is_stuck = longest < (self.errors.dtmin if self.errors.dtmin is not None else 0)
        result = diffrax.RESULTS.where(is_stuck, diffrax.RESULTS.dt_min_reached, result)
        start = jnp.where(is_kept, t1, t0)
        return is_kept, start, start + jnp.fmin(proposed, longest), jumped, memory, result

    def _state(self, y: PyTree) -> State:
        return self.template.unflatten(jax.tree.leaves(y)[: self.template.num_leaves])


def _limits(tracks: tuple[_Tracks, _Tracks | None], wanted: Scalar) -> _Limits:
    """Return lower bounds on the safe steps, as multiples of the step that made the tracks.

    A bound in O(N) comes first. Pairs are examined only if it would reject this step, or more than
    halve the next step, which the error controller has proposed as `wanted`.
    """
    particles, carried = tracks
    points = particles if carried is None else jnp.concatenate([particles, carried], axis=1)
    points, particles, wanted = lax.stop_gradient((points, particles, wanted))
    moves = points[1] - points[0]
    # No two moves differ by more than the diameter of a ball around them all.
    middle = (moves.min(axis=0) + moves.max(axis=0)) / 2
    rough = jnp.full(2, 1 / (2 * jnp.max(_length(moves - middle[None]))))

    def look_closer(state: tuple[Array, _Limits]) -> tuple[Array, _Limits]:
        return jnp.array(False), jnp.maximum(
            state[1], _pairwise_limits(points, _bundled(particles))
        )

    # A loop of at most one round. Unlike a `cond`, it is skipped under `vmap` too.
    is_tight = rough[0] < jnp.maximum(1, wanted / 2)
    return lax.while_loop(lambda state: state[0], look_closer, (is_tight, rough))[1]


class _Bundles(NamedTuple):
    """Groups of particles. The track of one member, the leader, stands for each group."""

    tracks: _Tracks
    radius: Float[Array, " points"]  # the largest distance to the leader, at either end
    slack: Float[Array, " points"]  # the largest difference from the leader's move


def _bundled(particles: _Tracks) -> _Bundles:
    """Group the particles by farthest-point sampling, unless they are few."""
    count, dtype = particles.shape[1], particles.dtype
    if count <= _MOST_UNBUNDLED:
        return _Bundles(particles, jnp.zeros(count, dtype), jnp.zeros(count, dtype))

    def add_leader(state: tuple[Array, Array], bundle: Array) -> tuple[tuple[Array, Array], Array]:
        gaps, bundles = state
        leader = jnp.argmax(gaps)
        new = jnp.max(_length(particles - particles[:, leader, None]), axis=0)
        return (jnp.minimum(gaps, new), jnp.where(new < gaps, bundle, bundles)), leader

    first = jnp.full(count, jnp.inf, dtype), jnp.zeros(count, jnp.int32)
    (gaps, bundles), leaders = lax.scan(add_leader, first, jnp.arange(_BUNDLES, dtype=jnp.int32))
    moves = particles[1] - particles[0]
    strays = _length(moves - moves[leaders[bundles]])
    radius, slack = (jnp.zeros(_BUNDLES, dtype).at[bundles].max(x) for x in (gaps, strays))
    return _Bundles(particles[:, leaders], radius, slack)


def _pairwise_limits(points: _Tracks, bundles: _Bundles) -> _Limits:
    """Return the least safe step over all pairs of a point and a bundle that may close in."""
    columns = jnp.moveaxis(points, -1, 0)

    def dot(a: Array, b: Array) -> Array:
        """Return the dot product over the first axis."""
        if len(a) > _MOST_WRITTEN_OUT:
            return jnp.sum(a * b, axis=0)
        return sum((a[k] * b[k] for k in range(1, len(a))), a[0] * b[0])

    def against(bundle: tuple[Array, Scalar, Scalar]) -> _Limits:
        leader, radius, slack = bundle
        apart = columns - leader.T[..., None]
        move = apart[:, 1:] - apart[:, :1]
        distance, travel = jnp.sqrt(dot(apart, apart)), jnp.sqrt(dot(move, move))
        uncertainty = radius * travel + slack * (distance + radius)
        are_parting = dot(apart, move) >= uncertainty
        allowed = jnp.maximum(1, (distance - radius) / 2)
        return jnp.min(jnp.where(are_parting, jnp.inf, allowed / (travel + slack)), axis=1)

    each = bundles.tracks.swapaxes(0, 1), bundles.radius, bundles.slack
    return jnp.min(lax.map(against, each, batch_size=max(_TILE // points.size, 1)), axis=0)


def _length(vectors: Array) -> Array:
    return jnp.sqrt(jnp.sum(vectors * vectors, axis=-1))
