"""The result of a shot, and the account of one that failed."""

import enum
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from .._spelling import option


class Status(enum.IntEnum):
    OK = 0
    BLEW_UP = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3


class Outcome(NamedTuple):
    """How an integration ended."""

    status: Array
    reached: Array  # the fraction of the interval that was covered
    steps: Array  # those tried, rejected ones included


class Path(eqx.Module):
    """A flow at its saved times. Time is the first axis, and includes the start and the end.

    Attributes:
        t: The times.
        q: The positions.
        p: The momenta.
        hamiltonian: H at each time.
        carried: The points given as `carry`, or None.
        alpha: For a kernel with features, α(t) of shape (times, d, features), or else None.
        ok: Whether the flow reached its end. If not, all is NaN from where it failed.
    """

    t: Float[Array, " times"]
    q: Float[Array, "times ..."]
    p: Float[Array, "times ..."]
    hamiltonian: Float[Array, " times"]
    carried: Float[Array, "times points *point"] | None
    alpha: Float[Array, "times d features"] | None
    ok: Bool[Array, ""]
    _outcome: Outcome = eqx.field(repr=False)

    @property
    def drift(self) -> Array:
        """max |H − H₀|/|H₀|, or max |H| where H₀ = 0. The exact flow has none."""
        start = self.hamiltonian[..., :1]
        change = jnp.abs(self.hamiltonian - start) / jnp.where(start == 0, 1, jnp.abs(start))
        return jnp.max(change, axis=-1)


def path_of_layers(
    q: Array, p: Array | None, hamiltonian: Array, carried: Array | None, alpha: Array | None
) -> Path:
    """The path of a network, whose `q` and `carried` have one entry more than it has layers."""
    layers = len(q) - 1
    ok = jnp.isfinite(q[-1]).all() & (carried is None or jnp.isfinite(carried).all())
    status = jnp.where(ok, int(Status.OK), int(Status.BLEW_UP))
    return Path(
        t=jnp.arange(layers + 1, dtype=q.dtype) / layers,
        q=q,
        p=p,  # type: ignore[arg-type]
        hamiltonian=hamiltonian,
        carried=carried,
        alpha=alpha,
        ok=ok,
        _outcome=Outcome(status, ok.astype(q.dtype), jnp.asarray(layers)),
    )


def steps_tried(path: Path) -> Array:
    """The number of steps that made the path, rejected ones included."""
    return path._outcome.steps


def explain(path: Path, t1: float, steps: int | None) -> str:
    """Why the shot failed, when, and what to do."""
    status, reached, tried = path._outcome
    when = f"t = {float(reached) * t1 + 0.0:.6g} of {t1:.6g}"
    if status == Status.OUT_OF_STEPS:
        return (
            f"The flow used up its {int(tried)} steps at {when}. Particles may be colliding. "
            "Use smaller momenta, a wider kernel, a nugget or looser tolerances, "
            f"or raise {option('max_steps')}."
        )
    if status == Status.DIVERGED:
        return (
            f"A step did not converge at {when}. Take more steps than {steps}; "
            "if the time reached stays the same, the flow itself blows up there."
        )
    first = "Stop before that time" if steps is None else f"Take more steps than {steps}"
    remedy = f"{first}, or use smaller momenta, a wider kernel or a nugget."
    if reached == 0:
        remedy += (
            " A Hamiltonian or kernel of your own must have a finite gradient at the start: "
            "a square root of the distance has none where a particle meets itself."
        )
    return f"The flow blew up at {when}. {remedy}"
