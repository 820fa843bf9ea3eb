"""Find out whether a shot failed by leaving a box, and which box would have held its particles.

Once a particle has left the box the shot is NaN, so it does not show how far the particles would
have gone. The shot is therefore repeated with roomier kernels.
"""

from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import numpy as np

from ..._base import checks
from ..._base.errors import BoundsError
from ..._base.types import Points, Scalar
from .._base import AbstractKernel
from .._radial import Gaussian
from .boxes import Extent, bounds_error, is_bounded, replace_domains, watch
from .gaussian import LowRankGaussian, box_around, feature_counts, is_affordable

_MOST_FOR_EXACT = 4096  # Up to this many particles, the O(N²) Gaussian repeats the shot.
# For more particles, boxes that are wider by these many widths are tried in turn.
_MARGINS = 2, 6, 18
_ROUGH_TOL = 1e-3  # The tolerance in those boxes. A loose tolerance needs few features.


def refuse_escaped_particles(
    kernel: AbstractKernel, q0: np.ndarray, track: Callable[[AbstractKernel], np.ndarray | None]
) -> None:
    """After a shot has failed, raise if it would have succeeded without the kernel's boxes.

    Args:
        kernel: With concrete arrays.
        q0: Where the particles start.
        track: Shoots again with another kernel, and gives the positions at a series of times, or
            None if that fails too.
    """
    if not _replaceable(kernel):
        return
    start = watch(_energy, kernel, q0)
    for roomier in _roomier_kernels(kernel, start, len(q0)):
        if (positions := track(roomier)) is not None:
            raise _error(start, [watch(_energy, kernel, q) for q in positions])
    if len(q0) > _MOST_FOR_EXACT:
        raise BoundsError(
            "The flow blows up, or its particles leave every box that a LowRankGaussian can "
            "afford. Use smaller momenta, more steps or a larger width, or Gaussian."
        )


@eqx.filter_jit
def _energy(kernel: AbstractKernel, q: Points) -> Scalar:
    return checks.cast(kernel, q.dtype)._sums().energy(q, q)


def _replaceable(kernel: AbstractKernel) -> set[int]:
    """The ids of the kernels with a box that may be replaced by others.

    A kernel inside a flow may not be replaced, since the flow's weights belong to its features.
    """

    def is_leaf(node: object) -> bool:
        return is_bounded(node) or not isinstance(node, AbstractKernel)

    return {id(node) for node in jax.tree.leaves(kernel, is_leaf=is_leaf) if is_bounded(node)}


def _roomier_kernels(
    kernel: AbstractKernel, start: list[Extent], particles: int
) -> Iterator[AbstractKernel]:
    replaceable = _replaceable(kernel)
    for margin in [None] if particles <= _MOST_FOR_EXACT else _MARGINS:
        kernels = [
            _wider(extent, margin) if id(extent.kernel) in replaceable else extent.kernel
            for extent in start
        ]
        affordable = [each for each in kernels if each is not None]
        if len(affordable) == len(kernels):
            yield replace_domains(kernel, affordable)


def _wider(extent: Extent, margin: float | None) -> AbstractKernel | None:
    """The kernel in a box that is wider by `margin` widths, or None if that has too many features.

    Without a margin, the result is the exact Gaussian.
    """
    kernel, points = extent
    assert isinstance(kernel, LowRankGaussian)
    if margin is None:
        return Gaussian(kernel.width)
    box = box_around(points, kernel.bounds, room=margin * float(kernel.width))
    tol = max(kernel.tol, _ROUGH_TOL)
    if not is_affordable(feature_counts(kernel.width, box, tol)):
        return None
    return LowRankGaussian(kernel.width, bounds=box, tol=tol)


def _error(start: list[Extent], each_time: list[list[Extent]]) -> BoundsError:
    """Make the error from each kernel's extents at the start and at each time of the shot."""
    whole, strides = [], [0.0]
    for (kernel, _), *extents in zip(start, *each_time, strict=True):
        boxes = np.array([box_around(points, room=0) for _, points in extents if len(points)])
        whole.append(Extent(kernel, boxes.reshape(-1, kernel.bounds.shape[1])))
        # A solver's stage can go about as far past a step as the step itself goes.
        strides.append(np.abs(np.diff(boxes, axis=0)).max(initial=0) / float(kernel.width))
    outside = any(extent.clearance < 0 for extent in start)
    what = "A particle starts outside" if outside else "A particle leaves"
    return bounds_error(what, whole, max(strides))
