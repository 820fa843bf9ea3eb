"""The data term for points that correspond, row by row."""

from typing import final

import numpy as np
import scipy.spatial
from jaxtyping import Float

from ... import losses
from ..._base.errors import some
from ..._base.sizes import rounded_up
from ..._base.spelling import option
from ..._data.grids import Points
from ..._data.specimens import Item, present
from .base import DataTerm

_ASTRAY = 3.0  # times the median way of the landmarks, and times the way to the other's place


@final
class LandmarkTerm(DataTerm):
    """Σ |x_i − y_i|². A landmark that either shape lacks is left out."""

    name = "landmarks"
    softness = 0.003  # landmarks cannot slide, so they can be matched more closely than curves
    clear_gain = 0.5  # a few landmarks can fit a mirror image somewhat better by chance
    is_matched = True
    power = 2

    def loss(self, target: Item, scale: float | None) -> losses.AbstractLoss:
        goals = self.goals(target)
        spare = np.full((rounded_up(len(goals)) - len(goals), goals.shape[1]), np.nan)
        whole = losses.Landmarks(np.r_[goals, spare].astype(self.options.dtype))
        return losses.of_rows(whole, slice(0, len(goals)), len(whole.target))

    def goals(self, target: Item) -> Points:
        return target.points[present(self.source)]

    def why_not_partial(self) -> None:
        """A broken specimen just has missing landmarks."""

    def default_nu(self, scale: float | None) -> float:
        """Moving all N landmarks by δ costs N·δ²."""
        return self.softness * self._share_of_a_bump() * len(self.points)

    @property
    def default_tol(self) -> float:
        """The minimum is sharp, so the search goes on as far as the floating type allows."""
        return 1e-4 if self.options.float32 else 1e-6

    def compliance(self) -> Float[np.ndarray, " n"]:
        return np.full(len(self.points), 0.5)  # the loss pulls with twice the distance

    def distances(self, moved: Item, target: Item) -> dict[str, Float[np.ndarray, " n"]]:
        return {"": np.linalg.norm(moved.points - target.points, axis=1)}

    def residual(self, moved: Item, target: Item) -> float:
        return float(np.sqrt(np.nanmean(np.sum((moved.points - target.points) ** 2, axis=1))))

    def shortfall(self, moved: Item, target: Item) -> float:
        return 0.0

    def doubts(self, target: Item) -> list[str]:
        """A flow can carry two landmarks past each other, so only their starts show a swap."""
        rows = np.flatnonzero(present(self.source) & present(target))
        x, y = self.source.points[rows], target.points[rows]
        gaps, nearest = scipy.spatial.KDTree(y).query(x)
        ways = np.linalg.norm(x - y, axis=1)
        is_astray = ways > _ASTRAY * np.maximum(gaps, np.median(ways))
        pairs = [
            f"{rows[i]} and {rows[j]}"
            for i, j in enumerate(nearest)
            if i < j and nearest[j] == i and is_astray[i] and is_astray[j]
        ]
        if not pairs:
            return []
        return [
            f"The landmarks {some(pairs)} (from 0) each lie where the source has the other. Check "
            "their order in both files."
        ]

    def resolution(self, item: Item) -> float:
        return 0.0

    def travel(self, target: Item) -> float:
        return self.residual(self.source, target)

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        if len(item.points) != len(self.source.points):
            are_meshes = item.cells is not None and self.source.cells is not None
            remedy = option("loss", "varifold" if are_meshes else "cloud")
            raise ValueError(
                f"{name} has {len(item.points)} landmarks and the source has "
                f"{len(self.source.points)}. For points that do not correspond, give {remedy}."
            )
        if not (present(item) & present(self.source)).any():
            raise ValueError(f"{name} has no landmark that the source has too.")

    def obstacle(self, target: Item) -> str | None:
        both = present(self.source) & present(target)
        return _bad_pose(self.source.points[both], target.points[both]) or super().obstacle(target)


def _bad_pose(x: Points, y: Points) -> str | None:
    """What is wrong with the pose of y, if a flow from x would have to wring the landmarks."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    if len(x) <= x.shape[1] or not (x.any() and y.any()):
        return None
    u, sizes, vt = np.linalg.svd((y / np.linalg.norm(y)).T @ (x / np.linalg.norm(x)))
    # Each misfit is half the squared distance between the shapes at unit size.
    as_given, best = 1 - np.sum(u * sizes * vt.T), 1 - sizes.sum()
    if np.linalg.det(u @ vt) < 0 and 2 * sizes[-1] > max(2 * best, 0.02):
        remedy = option("align", "rigid")
        return f"looks like a mirror image of the source, which no flow can make. Give {remedy}."
    if as_given > max(0.5, 2 * best):
        remedy = option("align", "rigid")
        return f"is turned far from the source, which makes the fit hard. Give {remedy}."
    return None
