"""The result of a shot, and the record of how its run ended."""

import enum
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from .._base.memory import require_memory
from .._base.precision import in_float64
from ._dense import DenseOutput


class Status(enum.IntEnum):
    """Why a run ended. Compiled code holds it as an integer, and `_diagnosis` words it."""

    OK = 0
    BLEW_UP = 1
    OUT_OF_STEPS = 2
    DIVERGED = 3
    NOT_SEPARABLE = 4
    UNDERFLOW = 5
    MISDESCRIBED = 6
    OFF_CONSTRAINT = 7
    EVENT_NOT_FINITE = 8


class Outcome(NamedTuple):
    """How an integration ended."""

    status: Array
    reached: Array  # the fraction of the interval that was covered
    steps: Array  # those tried, rejected ones included
    rejected: Array | None = None  # or None if no step can be rejected
    evaluations: Array | None = None  # or None if the solver does not tell


class Stats(NamedTuple):
    """The work that a shot took, without the shortened steps that reach saved times and events.

    Attributes:
        steps: The steps that were kept.
        rejected: The adaptive steps that were tried and rejected.
        evaluations: The evaluations of the field, with those of rejected steps and of iterations.
            It is None for diffrax's implicit solvers and for your own, which keep no count, and for
            the implicit solvers of hamflow under one of diffrax's adjoints.
    """

    steps: Int[Array, ""]
    rejected: Int[Array, ""]
    evaluations: Int[Array, ""] | None


class Events(eqx.Module):
    """The crossings of an `Event`, in the order of the run.

    The arrays have a fixed length, as `jit` requires: `most`, or 1 for a terminal event. Their
    entries past `count` are NaN.

    Attributes:
        t: The times of the crossings.
        q: The positions at those times.
        p: The momenta at those times.
        carried: The carried points at those times, or None.
        count: The number of crossings that happened, even if that is more than `most`.
    """

    t: Float[Array, " most"]
    q: Float[Array, "most ..."]
    p: Float[Array, "most ..."]
    carried: Float[Array, "most points *point"] | None
    count: Int[Array, ""]
    _may_have_missed: Bool[Array, ""] = eqx.field(repr=False)


class Path(eqx.Module):
    """The states of a flow at its saved times, as `shoot` returns them.

    Time is the first axis of each array, and includes the start and the end. A path is a pytree, so
    it can be returned from `jit` and `vmap`.

    Attributes:
        t: The saved times.
        q: The positions. If they were given as a pytree, each leaf has the axis of time.
        p: The momenta, in the same structure.
        hamiltonian: The value of H at each time.
        carried: The points that were given as `carry`, or None.
        alpha: For a kernel with features φ, the weights α(t) of the velocity field α φ(x), of shape
            (times, d, features). For any other H it is None.
        ok: Whether the flow reached its end. If not, the states are NaN from where it failed.
        events: The crossings, if an `event` was given. They have the attributes `t`, `q`, `p`,
            `carried` and `count`. For a list of events it is a tuple, with the crossings of each.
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
    events: Events | tuple[Events, ...] | None = eqx.field(default=None, kw_only=True)
    _work: Array | None = eqx.field(repr=False, default=None, kw_only=True)
    _dense: DenseOutput | None = eqx.field(repr=False, default=None, kw_only=True)
    _velocities: PyTree[Array] = eqx.field(repr=False, default=None, kw_only=True)
    _growth: PyTree[Array] = eqx.field(repr=False, default=None, kw_only=True)

    @property
    def stats(self) -> Stats:
        """The counts `steps`, `rejected` and `evaluations`, as `jit` and `vmap` can return them."""
        _, _, tried, rejected, evaluations = self._outcome
        rejected = 0 * tried if rejected is None else rejected
        return Stats(tried - rejected, rejected, evaluations)

    @in_float64("self")
    def at(self, t: ArrayLike) -> tuple[PyTree[Array], PyTree[Array]]:
        """Return q and p at a time, or at an array of times in any order. It needs `dense=True`.

        Each time is reached by a shortened step, and so has the solver's own order. The times may
        be traced and differentiated. A time outside the path is an error, or under `jit` and `vmap`
        gives NaN.

        Examples:
            >>> spring = hf.Hamiltonian(lambda q, p: (q**2 + p**2) / 2)
            >>> q, p = hf.shoot(spring, 1.0, 0.0, t1=10, dense=True).at(np.pi / 3)
            >>> print(f"{q:.6f}")
            0.500000
        """
        if self._dense is None:
            raise ValueError("This path has only its saved times. Shoot it with dense=True.")
        return self._dense(t)

    @property
    def drift(self) -> Array:
        """The largest relative change |H − H₀|/|H₀| at the saved times, which is 0 if exact.

        Only saved times count, so with `save="end"` this is the change at the end alone. Where H₀
        is about 0 because its terms cancel, the size of those terms replaces |H₀|. If H depends on
        time, only the change that ∂H/∂t does not account for counts, and it is divided by the
        largest |H|.
        """
        return _drift(self.hamiltonian, self._work, self._drift_unit)


def energy_errors(path: Path) -> Float[Array, " times"]:
    """Return the signed relative change of H at each saved time. `Path.drift` is the largest."""
    return _relative_errors(path.hamiltonian, path._work, path._drift_unit)


@in_float64("hamiltonian")
@jax.jit
def _relative_errors(hamiltonian: Array, work: Array | None, unit: Array | None) -> Array:
    kept, start = hamiltonian if work is None else hamiltonian + work, hamiltonian[..., 0]
    size = jnp.where(start == 0, 1, jnp.abs(start))
    size = size if unit is None else jnp.where(unit > 0, unit, size)
    return (kept - start[..., None]) / size[..., None]


@in_float64("hamiltonian")
@jax.jit
def _drift(hamiltonian: Array, work: Array | None, unit: Array | None) -> Array:
    return jnp.max(jnp.abs(_relative_errors(hamiltonian, work, unit)), axis=-1)


def path_of_layers(
    q: Array, p: Array | None, hamiltonian: Array, carried: Array | None, alpha: Array | None
) -> Path:
    """Return the `Path` of a network of L layers, whose `q` and `carried` have L + 1 entries."""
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
    """Return the number of steps that made the path, rejected steps included."""
    return path._outcome.steps


def step_times(path: Path) -> Array | None:
    """Return the times between which a dense path took its steps, or None if it is not dense."""
    return None if path._dense is None else path._dense.step_times


def velocities(path: Path) -> PyTree[Array]:
    """Return dq/dt at the saved times, in the structure of q. Only a user's own H records it."""
    return path._velocities


def require_room(state: PyTree[Array], times: int, what: str, remedy: str) -> None:
    """Refuse to save `times` copies of the state, if they cannot fit in memory."""
    leaves = jax.tree.leaves(state)
    numbers = sum(leaf.size for leaf in leaves) + 2  # with t and H
    require_memory(times * numbers * leaves[0].dtype.itemsize, what, remedy)
