"""The result of a shot."""

import enum
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PyTree

from .._memory import require_memory


class Status(enum.IntEnum):
    OK = 0
    BLEW_UP = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    NOT_SEPARABLE = 4
    UNDERFLOW = 5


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
    _drift_unit: Array | None = eqx.field(repr=False, default=None)

    @property
    def drift(self) -> Array:
        """The largest |H − H₀|/|H₀| at the saved times. The exact flow has none.

        Times that are not saved do not count, so with `save="end"` it is that at the end alone.
        Where H₀ is about 0 because its terms cancel, their size takes the place of |H₀|.
        """
        return _drift(self.hamiltonian, 0 if self._drift_unit is None else self._drift_unit)


@jax.jit
def _drift(hamiltonian: Array, unit: Array | int) -> Array:
    start = hamiltonian[..., 0]
    change = jnp.max(jnp.abs(hamiltonian - start[..., None]), axis=-1)
    return change / jnp.where(unit > 0, unit, jnp.where(start == 0, 1, jnp.abs(start)))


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


def require_room(state: PyTree[Array], times: int, what: str, remedy: str) -> None:
    """Refuse a path of so many such states, if it cannot fit in memory."""
    leaves = jax.tree.leaves(state)
    numbers = sum(leaf.size for leaf in leaves) + 2  # with t and H
    require_memory(times * numbers * leaves[0].dtype.itemsize, what, remedy)
