"""A step-size controller for diffrax that takes an exact number of steps."""

from typing import NamedTuple, final

import diffrax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from . import _steps


class _Remaining(NamedTuple):
    end: Array
    h: Array
    steps: Array


@final
class EqualSteps(diffrax.AbstractStepSizeController):
    """Divides the interval evenly into steps of about dt0, and stops where the state blows up."""

    def wrap(self, direction: ArrayLike) -> "EqualSteps":
        return self

    def init(  # type: ignore[override]
        self, terms: PyTree, t0: Array, t1: Array, y0: PyTree, dt0: Array, *unused: object
    ) -> tuple[Array, _Remaining]:
        count = jnp.maximum(jnp.round((t1 - t0) / dt0), 1)
        h = (t1 - t0) / count
        return t0 + h, _Remaining(t1, h, (count - 1).astype(jnp.int32))

    def adapt_step_size(  # type: ignore[override]
        self,
        t0: Array,
        t1: Array,
        y0: PyTree,
        y1_candidate: PyTree,
        args: PyTree,
        y_error: PyTree,
        error_order: ArrayLike,
        controller_state: _Remaining,
    ) -> tuple[Array, Array, Array, bool, _Remaining, diffrax.RESULTS]:
        end, h, left = controller_state
        good = _steps.finite(y1_candidate)
        result = diffrax.RESULTS.where(good, diffrax.RESULTS.successful, diffrax.RESULTS.nonfinite)
        following = end - (left - 1).astype(h.dtype) * h
        return good, jnp.where(good, t1, t0), following, False, _Remaining(end, h, left - 1), result
