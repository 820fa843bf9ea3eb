"""Dense output: the state at any time, by a shortened step from the step that encloses it."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from .._base import checks
from .._base.types import Scalar

# Compiled code needs the size of its table of steps in advance. The default fits in this memory,
# within these bounds. Outside `jit` and `vmap`, a run that fills the table gets a longer one.
_TABLE_BYTES = 2**27
_TABLE_ROWS = 64, 4096


def default_rows(state: PyTree[Array]) -> int:
    """Return the number of adaptive steps that dense output has room for at first."""
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(state))
    return int(np.clip(_TABLE_BYTES // size, *_TABLE_ROWS))


class DenseOutput(eqx.Module):
    """A path's q and p as a function of the user's time.

    Attributes:
        arrays: The arrays of the function, such as the table of steps and whatever H closes over.
        code: The rest of the function, which is static so that a path can leave `jit` and `vmap`.
        step_times: The times at which the steps began, and after them the end of the path.
    """

    arrays: list[Array | None]
    code: tuple[tuple[object, ...], jax.tree_util.PyTreeDef] = eqx.field(static=True)
    step_times: Float[Array, " rows"]

    def __init__(self, state_at: Callable[[Scalar], PyTree[Array]], step_times: Array) -> None:
        leaves, structure = jax.tree.flatten(eqx.filter_closure_convert(state_at, step_times[0]))
        self.arrays, rest = eqx.partition(leaves, eqx.is_array)
        self.code, self.step_times = (tuple(rest), structure), step_times

    def __call__(self, t: ArrayLike) -> tuple[PyTree[Array], PyTree[Array]]:
        if self.step_times.ndim != 1:
            raise ValueError(
                "This is a batch of paths. Use jax.vmap(lambda path: path.at(t))(paths)."
            )
        (given,) = checks.real_arrays(t=t)
        first, last = self.step_times[0], self.step_times[-1]
        low, high = jnp.minimum(first, last), jnp.maximum(first, last)
        # An end that was rounded on its way here, as by `linspace` or by float32, is still the end.
        slack = 4 * max(jnp.finfo(x.dtype).eps for x in (given, first)) * jnp.maximum(-low, high)
        times = given.astype(first.dtype)
        is_inside = (low - slack <= times) & (times <= high + slack)
        if (known := checks.untraced((is_inside, times, first, last))) and not known[0].all():
            raise ValueError(
                f"The time {known[1][~known[0]][0]:g} is outside the path, which runs from "
                f"{known[2]:g} to {known[3]:g}. Give times between those, or shoot further."
            )
        state_at = self.code[1].unflatten(eqx.combine(self.arrays, list(self.code[0])))
        return _evaluated(state_at, times, is_inside)


@eqx.filter_jit
def _evaluated(
    state_at: Callable[[Scalar], PyTree[Array]], times: Array, is_inside: Array
) -> PyTree[Array]:
    def shaped(x: Array) -> Array:
        return checks.nan_unless(is_inside, x.reshape(times.shape + x.shape[1:]))

    one = jax.checkpoint(lambda t: state_at(t), prevent_cse=False)
    return jax.tree.map(shaped, lax.map(one, times.ravel()))
