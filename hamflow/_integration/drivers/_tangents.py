"""Steps that also carry tangent vectors, and keep them orthonormal, as Benettin's method does."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import Float, PyTree

from ..._base.types import Scalar
from ..._sums.tiling import matmul
from .._systems import State
from ._steps import Attempt, Stepper
from ._watchful import max_norm

_MOST_WRITTEN_OUT = 4  # More vectors go to LAPACK, which keeps the run from becoming machine code.
# The relative error that an explicit step may make in a tangent. Without this limit, an orbit that
# excites none of the fast modes would take steps at which their tangents blow up.
_TANGENT_TOL = 1e-6


class Tangents(eqx.Module):
    """The tangent vectors with which a run starts, and what to record of them.

    Attributes:
        vectors: Each row is a change of q and then of p, flattened. They are independent.
        weights: The factor by which each entry counts in lengths and angles.
        keeps: What `Growth` holds beside the logarithms.
    """

    vectors: Float[Array, "count state"]
    weights: Float[Array, " state"]
    keeps: Literal["nothing", "frame", "factor"] = eqx.field(static=True, default="nothing")


class Growth(NamedTuple):
    """The tangent map times the first orthonormal frame, as frameᵀ diag(exp(logs)) factor.

    The frame has orthonormal rows, and the factor is upper triangular with ones on its diagonal.
    """

    logs: Float[Array, " count"]
    frame: Float[Array, "count state"] | None
    factor: Float[Array, "count count"] | None


class _Memory(NamedTuple):
    solver: PyTree
    # A solver may remember a force or a copy of the state, and so its memory has tangents too. They
    # follow those of the state in each row.
    rows: Float[Array, "count entries"]
    logs: Float[Array, " count"]
    factor: Float[Array, "count count"] | None


class TangentStepper:
    """A `Stepper` whose memory holds tangent vectors, which each step moves by its derivative."""

    def __init__(
        self,
        stepper: Stepper,
        attempt: Callable[..., Attempt],
        tangents: Tangents,
        rtol: Scalar | None,
    ) -> None:
        """`attempt` stands for the stepper's own. `rtol` is None unless errors are controlled."""
        self._stepper, self._attempt, self._tangents, self._rtol = stepper, attempt, tangents, rtol

    def memory(self, y: State, h: Scalar) -> _Memory:
        def start(y: State) -> tuple[Array, PyTree]:
            memory = self._stepper.memory(y, h)
            return ravel_pytree((y, eqx.filter(memory, eqx.is_inexact_array)))[0], memory

        def push(vector: Array) -> tuple[Array, PyTree]:
            return jax.jvp(start, (y,), (ravel_pytree(y)[1](vector),), has_aux=True)[1:]

        rows, memory = jax.vmap(push, out_axes=(0, None))(self._tangents.vectors)
        factor = jnp.eye(len(rows), dtype=h.dtype) if self._tangents.keeps == "factor" else None
        return _Memory(memory, self._orthonormal(rows)[0], jnp.zeros(len(rows), h.dtype), factor)

    def attempt(self, time: Scalar, y: State, h: Scalar, memory: _Memory) -> Attempt:
        reals, others = eqx.partition(memory.solver, eqx.is_inexact_array)
        unravel = ravel_pytree((y, reals))[1]

        def step(y: State, reals: PyTree) -> tuple[PyTree, Attempt]:
            found = self._attempt(time, y, h, eqx.combine(reals, others))
            return (found.y, eqx.filter(found.memory, eqx.is_inexact_array), found.error), found

        def push(row: Array) -> tuple[Array, PyTree, Attempt]:
            _, (dy, remembered, error), found = jax.jvp(
                step, (y, reals), unravel(row), has_aux=True
            )
            is_checked = self._rtol is not None and self._stepper.is_explicit
            errors = jax.tree.map(_relative, error, dy) if is_checked else None
            return ravel_pytree((dy, remembered))[0], errors, found

        rows, errors, found = jax.vmap(push, out_axes=(0, 0, None))(memory.rows)
        rows, r = self._orthonormal(rows)
        sizes, factor = jnp.diagonal(r), memory.factor
        if factor is not None:
            gaps = jnp.triu(memory.logs[None] - memory.logs[:, None])
            factor = matmul(r / sizes[:, None] * jnp.exp(gaps), factor)
        logs = memory.logs + jnp.log(sizes)
        if errors is not None and self._rtol is not None:
            share = self._rtol / jnp.maximum(self._rtol, _TANGENT_TOL)
            errors = jax.tree.map(lambda e, x: share * max_norm(e) * jnp.abs(x), errors, found.y)
            found = found._replace(error=jax.tree.map(_larger, found.error, errors))
        # If the tangents' implicit equation has diverged, the step fails as if the state's had.
        end = jax.tree.map(lambda x: jnp.where(jnp.isfinite(logs.sum()), x, jnp.nan), found.y)
        return found._replace(y=end, memory=_Memory(found.memory, rows, logs, factor))

    def growth(self, memory: _Memory) -> Growth:
        """Return what is to be recorded of the tangents."""
        frame = memory.rows[:, : len(self._tangents.weights)]
        return Growth(
            memory.logs, frame if self._tangents.keeps == "frame" else None, memory.factor
        )

    def _orthonormal(self, rows: Array) -> tuple[Array, Float[Array, "count count"]]:
        """Return the orthonormal rows, and the triangular R for which Rᵀ times them is `rows`."""
        weights = self._tangents.weights
        if len(rows) > _MOST_WRITTEN_OUT:
            r = jnp.linalg.qr((rows[:, : len(weights)] * weights[None]).T, mode="r")
            r = jnp.sign(jnp.diagonal(r))[:, None] * r
            return jax.scipy.linalg.solve_triangular(r, rows, trans="T"), r

        def inner(a: Array, b: Array) -> Scalar:
            return jnp.sum((a[: len(weights)] * weights) * (b[: len(weights)] * weights))

        done: list[Array] = []
        columns = []
        for row in rows:  # modified Gram–Schmidt
            shares = []
            for earlier in done:
                shares.append(inner(row, earlier))
                row = row - shares[-1] * earlier
            length = jnp.sqrt(inner(row, row))
            done.append(row * (1 / length))
            columns.append(jnp.stack([*shares, length, *[0 * length] * (len(rows) - len(done))]))
        return jnp.stack(done), jnp.stack(columns, axis=1)


def _relative(error: Array, tangent: Array) -> Scalar:
    return max_norm(error) / (max_norm(tangent) + jnp.finfo(tangent.dtype).tiny)


def _larger(a: Array, b: Array) -> Array:
    return jnp.maximum(jnp.abs(a), b)
