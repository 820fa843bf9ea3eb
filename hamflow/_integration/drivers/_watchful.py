"""The control of steps for a user's own H, of which nothing is known: not even its units.

Errors are measured against the present sizes of q and of p, so no choice of units changes a step.
An error estimate knows only the forces that it has sampled, so steps are also kept short enough to
sample the whole way. Times here are fractions of the interval.
"""

import functools
import operator
from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import PyTree

from ..._base.types import Scalar

LONGEST_STEP = 1 / 32
"""The default limit on a step. A motion in a weak field gives no sign of what is ahead."""

# In free flight there is no sign at all, and the interval may be far longer than the way to an
# obstacle. A step is then at most this share of the time so far, or of `_EARLIEST` if that is more.
_SHARE_IN_FREE_FLIGHT = 1 / 64
_EARLIEST = 2.0**-12
_AIM = 0.05  # The share of the tolerance that the next step should use, so that few are rejected.
_LEAST_FACTOR, _GREATEST_FACTOR = 0.25, 4.0  # by which a step changes
_TRENDS = 0.5, 1.2  # The change of the best size is foreseen only within these factors.
_SHORTEST = 8  # In units of eps: the step under which the time itself has too few digits.
# A shortest step across a jump may err by eps to this power: 2e-5, or 8e-3 in float32. At a power
# of 0.2, Dopri8 in float32 steps through 6% of head-on collisions.
_ROUGHEST = 0.3
_WAKING = 4096  # In units of eps: how long a part that was 0 counts as having only just moved.
_CLOCK_NOISE = 4  # In units of eps: the relative error of the time at which H is evaluated.


class _State(NamedTuple):
    start: Scalar
    best: Scalar  # the size that the last accepted step should have had, or 0 before the first
    forced: Array  # the steps in a row that were accepted only because they could be no shorter
    woke: Array  # if H depends on time: when each part of the state was last exactly 0, or else NaN


@final
class WatchfulController(diffrax.AbstractAdaptiveStepSizeController):
    """Keeps the error of each step within the tolerance, and the steps short enough to see forces.

    The state's first two arrays are q and p. An adjoint may put further ones after them.

    Attributes:
        rtol: The error allowed, relative to the largest entry of each array.
        absolute: None, or an error that is allowed besides. `rtol` is then relative to each entry.
        longest: The limit on a step.
        crawls: Whether steps are shorter still in free flight.
        clock: None, unless H depends on time, so that the last entry of p is an energy. It is then
            the user's time at the start, in size and in units of the interval.
    """

    rtol: ArrayLike  # type: ignore[assignment]
    absolute: ArrayLike | None
    longest: Scalar
    crawls: bool = eqx.field(static=True)
    clock: Scalar | None

    @property  # type: ignore[misc]
    def atol(self) -> ArrayLike:  # type: ignore[override, misc]
        """The tolerance that diffrax gives to the root finder of an implicit solver."""
        return self.rtol if self.absolute is None else self.absolute

    def norm(self, tree: PyTree) -> Scalar:  # type: ignore[override, misc]
        return max_norm(tree)

    def wrap(self, direction: ArrayLike) -> "WatchfulController":
        return self

    def init(  # type: ignore[override]
        self, terms: PyTree, t0: Array, t1: Array, y0: PyTree, dt0: Array | None, *unused: object
    ) -> tuple[Array, _State]:
        h = self.longest if dt0 is None else jnp.minimum(dt0, self.longest)
        woke = jnp.full(0 if self.clock is None else len(self._parts(y0)), jnp.nan, h.dtype)
        return t0 + lax.stop_gradient(h), _State(t0, jnp.zeros_like(t0), jnp.int32(0), woke)

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: PyTree,
        y1_candidate: PyTree,
        args: PyTree,
        y_error: PyTree,
        error_order: ArrayLike,
        controller_state: _State,
    ) -> tuple[Array, Array, Array, bool, _State, diffrax.RESULTS]:
        h, state = lax.stop_gradient((t1 - t0, controller_state))
        before, after, errors = map(self._parts, lax.stop_gradient((y0, y1_candidate, y_error)))
        eps = float(jnp.finfo(h.dtype).eps)
        is_shortest = h <= 2 * _SHORTEST * eps
        woke, blurs = self._waking(before, state.woke, lax.stop_gradient(t0), h, is_shortest)
        ratio = self._ratio(before, after, errors, blurs)

        # No step across a jump in the force meets a tight tolerance, and none across the first push
        # on a system at rest meets a relative one. Unlike a collision, either spans at most two.
        is_at_rest = functools.reduce(operator.or_, (max_norm(x) == 0 for x in before))
        is_tolerable = (ratio * self.rtol <= eps**_ROUGHEST) | (is_at_rest & (ratio < jnp.inf))
        is_forced = ~(ratio <= 1) & is_shortest & is_tolerable & (state.forced < 2)
        is_kept = (ratio <= 1) | is_forced

        longest = self.longest
        if self.crawls:
            is_free = max_norm(after[1] - before[1]) < eps**0.5 * max_norm(before[1])
            elapsed = jnp.maximum(lax.stop_gradient(t0) - state.start, _EARLIEST)
            slow = jnp.minimum(longest, _SHARE_IN_FREE_FLIGHT * elapsed)
            is_kept &= ~(is_free & (h > 1.5 * slow))
            longest = jnp.where(is_free, slow, longest)

        # Where the best size is shrinking, as on the way to a close pass, it will shrink again.
        # This is Gustafsson's rule, which saves about one rejection for each such step.
        factor = _rough_power(ratio * (1 / _AIM), -1 / error_order)
        best = h * jnp.where(ratio < jnp.inf, jnp.clip(factor, _LEAST_FACTOR, 1e3), _LEAST_FACTOR)
        trend = jnp.where(is_kept & (state.best > 0), jnp.clip(best / state.best, *_TRENDS), 1)
        size = jnp.minimum(best * trend, _GREATEST_FACTOR * h)
        size = jnp.maximum(jnp.minimum(size, lax.stop_gradient(longest)), _SHORTEST * eps)

        best = jnp.where(is_kept, jnp.minimum(best, _GREATEST_FACTOR * h), state.best)
        forced = jnp.where(is_kept, is_forced * (state.forced + 1), state.forced)
        state = _State(state.start, best, forced, woke)
        results, start = diffrax.RESULTS, jnp.where(is_kept, t1, t0)
        result = results.where(is_shortest & ~is_kept, results.dt_min_reached, results.successful)
        return is_kept, start, start + size.astype(h.dtype), False, state, result

    def _parts(self, y: PyTree) -> list[Array]:
        """Return the arrays that each have a unit of their own."""
        q, p, *others = jax.tree.leaves(y)
        return [q, p, *others] if self.clock is None else [q, p[:-1], p[-1:], *others]

    def _waking(
        self, before: list[Array], woke: Array, t0: Scalar, h: Scalar, is_shortest: Array
    ) -> tuple[Array, list[ArrayLike]]:
        """Return when each part was last 0, and the relative error that the clock leaves in it.

        A part that a force sets moving at some time depends on the time since then. At first that
        difference has only a few digits, so no step could meet a tight relative tolerance. Nor
        could any if the part grows as a high power of it, so the first shortest steps are exempt.
        """
        if self.clock is None:
            return woke, [0] * len(before)
        woke = jnp.where(jnp.array([max_norm(x) == 0 for x in before]), t0, woke)
        eps, age = jnp.finfo(h.dtype).eps, t0 - woke + h
        blurs = _CLOCK_NOISE * eps * (self.clock + woke) / age
        blurs = jnp.where(is_shortest & (age < _WAKING * eps), 1, blurs)
        return woke, list(jnp.where(blurs < jnp.inf, blurs, 0))

    def _ratio(
        self, before: list[Array], after: list[Array], errors: list[Array], blurs: list[ArrayLike]
    ) -> Scalar:
        """Return the largest error as a multiple of its tolerance. It is NaN if the step failed."""
        limits = jnp.finfo(before[0].dtype)
        sizes = [jnp.maximum(jnp.abs(a), jnp.abs(b)) for a, b in zip(before, after, strict=True)]
        if self.absolute is None:
            allowed = [
                (self.rtol + blur) * max_norm(size) + limits.tiny / limits.eps
                for size, blur in zip(sizes, blurs, strict=True)
            ]
        else:
            allowed = [self.absolute + self.rtol * size for size in sizes]
        if self.clock is None:
            # Rounding q changes the force. If q moves by only a few units of its last place, as in
            # a tiny vibration about a point far from 0, the error estimate sees only that noise.
            noise = 2 * limits.eps * max_norm(sizes[0])
            moves = max_norm(after[0] - before[0]), max_norm(after[1] - before[1])
            allowed[1] += moves[1] * (noise / (moves[0] + noise / 4 + limits.tiny))
        pairs = zip(errors, allowed, strict=True)
        ratio = max_norm([e / limit if limit.ndim else max_norm(e) / limit for e, limit in pairs])
        return jnp.where(max_norm(sizes) < jnp.inf, ratio, jnp.nan)


def _rough_power(x: Scalar, exponent: ArrayLike) -> Scalar:
    """Return a small power of x ≥ 0 to within 6%, which is enough for the size of a step.

    The bits of a floating-point number, read as an integer, are nearly its logarithm. The next step
    must wait for this result, and the exact power would add a tenth to the time of a small system.
    """
    one = int(np.float32(1).view(np.int32))
    logarithm = (lax.bitcast_convert_type(x.astype("f4"), "i4") - one).astype("f4")
    bits = (logarithm * jnp.asarray(exponent, "f4")).astype("i4") + one
    return lax.bitcast_convert_type(bits, "f4").astype(x.dtype)


def max_norm(tree: PyTree) -> Scalar:
    """Return the largest |entry|. A mean would let idle particles hide a busy particle's error."""
    return jnp.max(jnp.array([jnp.max(jnp.abs(x), initial=0) for x in jax.tree.leaves(tree)]))
