"""Find out whether a computation failed because a point left the box of a kernel.

Such a kernel gives NaN for a point outside. To find out whether that was the cause of a failure,
the computation is run again with each such kernel reporting the points that reach it. So nothing
that wraps one needs to know of boxes, nor to say where it takes points.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from ..._base import checks
from ..._base.errors import BoundsError
from ..._base.types import Points, Scalar

Tree = TypeVar("Tree")
Result = TypeVar("Result")

# The least room, in widths, between the points and the box that an error suggests.
_LEAST_MARGIN = 0.5

_logs: dict[int, list[np.ndarray]] = {}
_log_numbers = itertools.count()


@final
class ExtentRecorder(eqx.Module):
    """Records on the host the bounding box of each array of points that passes through it."""

    log: Int[Array, ""]  # an array, so that a new log needs no compiling

    def __call__(self, x: Points) -> Points:
        """Return x, plus zeros from the callback, so that the compiler cannot drop the callback."""
        seen = lax.stop_gradient(x)
        finite = jnp.isfinite(seen).all(axis=1, keepdims=True)
        low = jnp.min(seen, axis=0, where=finite, initial=jnp.inf)
        high = jnp.max(seen, axis=0, where=finite, initial=-jnp.inf)
        corners = jnp.stack([low, high])
        like = jax.ShapeDtypeStruct(corners.shape, corners.dtype)
        zeros = jax.pure_callback(_write, like, self.log, corners, vmap_method="broadcast_all")
        return x + zeros[:1]


def _write(log: np.ndarray, corners: np.ndarray) -> np.ndarray:
    rows = np.asarray(corners, float).reshape(-1, corners.shape[-1])
    _logs[int(np.ravel(log)[0])].append(rows[np.isfinite(rows).all(axis=1)])
    return np.zeros_like(corners)


class Bounded(eqx.Module):
    """A kernel with a box. It passes each point that must be inside through any `_recorder`."""

    width: eqx.AbstractVar[Scalar]
    bounds: eqx.AbstractVar[Float[Array, "2 d"]]
    _recorder: eqx.AbstractVar[ExtentRecorder | None]


class Extent(NamedTuple):
    """A kernel with a box, and points whose bounding box holds every point that reached it."""

    kernel: Bounded
    points: Float[np.ndarray, "points d"]

    @property
    def clearance(self) -> float:
        """The points' least distance from the box's walls, in widths. Outside it is negative."""
        low, high = np.asarray(self.kernel.bounds)
        least = np.min(np.minimum(self.points - low, high - self.points), initial=np.inf)
        return float(least / self.kernel.width)


def is_bounded(node: object) -> bool:
    return isinstance(node, Bounded)


def domains(tree: PyTree) -> list[Bounded]:
    """Find every kernel with a box in a pytree."""
    return list(filter(is_bounded, jax.tree.leaves(tree, is_leaf=is_bounded)))


def replace_domains(tree: Tree, kernels: Sequence[eqx.Module]) -> Tree:
    """Replace the tree's kernels that have a box by `kernels`, in the order of `domains`."""
    rest = iter(kernels)
    return jax.tree.map(lambda x: next(rest) if is_bounded(x) else x, tree, is_leaf=is_bounded)


def watch(function: Callable[..., object], *arguments: PyTree) -> list[Extent]:
    """Call `function` on concrete arguments, and return the extent of each of their `domains`."""
    kernels = domains(arguments)
    numbers = [next(_log_numbers) for _ in kernels]
    watched = []
    for kernel, number in zip(kernels, numbers, strict=True):
        _logs[number] = [np.zeros((0, kernel.bounds.shape[1]))]
        recorder = ExtentRecorder(jnp.int32(number))
        watched.append(
            eqx.tree_at(lambda k: k._recorder, kernel, recorder, is_leaf=lambda x: x is None)
        )
    try:
        jax.block_until_ready(function(*replace_domains(arguments, watched)))
    finally:
        points = [np.concatenate(_logs.pop(number)) for number in numbers]
    return list(map(Extent, kernels, points))


def refuse_escape(
    what: str, function: Callable[..., object], *arguments: PyTree, margin: float = 0.0
) -> None:
    """Raise if `function(*arguments)` takes points outside a box.

    Args:
        what: The start of the message, such as "A particle is outside".
        function: It must be compiled, so that it raises nothing itself.
        arguments: They hold the kernels.
        margin: The widths of room to leave in the box that the error advises.
    """
    if domains(arguments) and (known := checks.untraced(arguments)) is not None:
        extents = watch(function, *known)
        if any(extent.clearance < 0 for extent in extents):
            raise bounds_error(what, extents, margin)


def within_domains(
    what: str, function: Callable[..., Result], *arguments: PyTree, margin: float = 0.0
) -> Result:
    """Return `function(*arguments)`, or raise as `refuse_escape` does if a box has made it NaN."""
    result = function(*arguments)
    if domains(arguments) and checks.has_failed(result):
        refuse_escape(what, function, *arguments, margin=margin)
    return result


def bounds_error(what: str, extents: Sequence[Extent], margin: float = 0.0) -> BoundsError:
    """Make the error that suggests a larger box.

    The suggested box serves every kernel that has the dimension of the kernel with the least
    clearance. It leaves `margin` widths of room, and its corners are rounded outwards so that they
    are short to type.
    """
    dimension = min(extents, key=lambda extent: extent.clearance).points.shape[1]
    alike = [extent for extent in extents if extent.points.shape[1] == dimension]
    room = max(margin, _LEAST_MARGIN) * min(float(kernel.width) for kernel, _ in alike)
    corners = np.concatenate(
        [np.r_[points - room, points + room, np.asarray(kernel.bounds)] for kernel, points in alike]
    )
    grain = 10 ** np.floor(np.log10(room) - 1)
    rounded = np.floor(corners.min(axis=0) / grain), np.ceil(corners.max(axis=0) / grain)
    lower, upper = ([float(f"{x * grain:.12g}") + 0.0 for x in corner] for corner in rounded)
    error = BoundsError(
        f"{what} the box of the LowRankGaussian, where its features are wrong. "
        f"Give it bounds=({lower}, {upper})."
    )
    error.bounds = np.array(lower), np.array(upper)
    return error
