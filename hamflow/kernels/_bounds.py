"""What to say, and which box to try next, when particles leave a low-rank kernel's."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from .. import _checks
from .._errors import BoundsError
from ._base import AbstractKernel
from ._low_rank import (
    LowRankGaussian,
    box_around,
    clearance,
    error_for,
    feature_counts,
    is_affordable,
)
from ._radial import Gaussian

_EXACT = 4096  # particles up to which the exact kernel finds where they go


def replace_boxes(tree: Any, change: Callable[[LowRankGaussian], AbstractKernel]) -> Any:
    """Change each low-rank kernel in a kernel, a Hamiltonian or a flow."""

    def is_box(node: Any) -> bool:
        return isinstance(node, LowRankGaussian)

    return jax.tree.map(lambda node: change(node) if is_box(node) else node, tree, is_leaf=is_box)


def refuse_escape(H: Any, state: Any, run: Callable[..., Any] | None) -> None:
    """After a failure, raise if a box was its cause. `run(H, q, p)` gives the path again."""
    H, (q, p, z) = _checks.untraced((H, state))
    boxes = H.kernel._boxes()
    if run is None:
        points = q if z is None else np.concatenate([q, z])
        room = 2 * min(float(kernel.width) for kernel in boxes)
        raise error_for(boxes, points, "A flow that is given by weights has points outside", room)
    for change in _wider(boxes, q):
        path = run(replace_boxes(H, change), q, p)
        if path.ok:
            track = np.asarray(path.q)
            leap = float(
                np.abs(np.diff(track, axis=0)).max()
            )  # a stage can go this far past a step
            ends = np.concatenate([track.min(axis=1), track.max(axis=1)])
            outside = min(clearance(kernel, q) for kernel in boxes) < 0
            raise error_for(
                boxes, ends, f"A particle {'starts outside' if outside else 'leaves'}", leap
            )
    if len(q) > _EXACT:
        raise BoundsError(
            "The flow blows up, or its particles leave every box that a LowRankGaussian can "
            "afford. Use smaller momenta, more steps or a larger width, or Gaussian."
        )


def _wider(boxes: Any, q: np.ndarray) -> Iterator[Callable[[LowRankGaussian], AbstractKernel]]:
    if len(q) <= _EXACT:
        yield lambda kernel: Gaussian(kernel.width)
        return
    for margin in (2, 6, 18):

        def box(kernel: LowRankGaussian, margin: int = margin) -> np.ndarray:
            return box_around(q, kernel.bounds, room=margin * float(kernel.width))

        if all(is_affordable(feature_counts(k.width, box(k), max(k.tol, 1e-3))) for k in boxes):
            yield lambda k, box=box: LowRankGaussian(k.width, bounds=box(k), tol=max(k.tol, 1e-3))  # type: ignore[misc]
