"""Warnings about registrations that are valid, but unlikely to be what the user wants."""

import numpy as np
import scipy.spatial

from .. import io
from .._flows._align import radius
from . import _inputs
from ._choices import Choices, spacing_of
from ._inputs import Item

_FAR = 3.0  # radii between the centres
_POOR = 0.1  # radii of residual
_CRUSHED = 1e-3  # of the volume


def on_target(loss: str, source: Item, target: Item) -> str | None:
    """What will make this target hard to reach."""
    if isinstance(source, io.Image) and isinstance(target, io.Image):
        same = source.values.shape == target.values.shape
        return None if same else "differs from the source in size. Pixels are not rescaled to fit."
    x, y = (item.points[_inputs.present(item)] for item in (source, target))
    if loss == "landmarks" and (advice := _on_pose(source.points, target.points)):
        return advice
    if np.linalg.norm(x.mean(axis=0) - y.mean(axis=0)) > _FAR * radius(x) > 0:
        return "lies far from the source, and the way there distorts it. Give --align rigid."
    return None


def _on_pose(x: np.ndarray, y: np.ndarray) -> str | None:
    """What is wrong with the pose of landmarks y, if a flow from x would have to wring them."""
    both = ~np.isnan(x[:, 0] + y[:, 0])
    x, y = (z[both] - z[both].mean(axis=0) for z in (x, y))
    if len(x) <= x.shape[1] or not (x.any() and y.any()):
        return None
    u, sizes, vt = np.linalg.svd((y / np.linalg.norm(y)).T @ (x / np.linalg.norm(x)))
    # Each misfit is half the squared distance between the shapes at unit size.
    as_given, best = 1 - np.sum(u * sizes * vt.T), 1 - sizes.sum()
    if np.linalg.det(u @ vt) < 0 and 2 * sizes[-1] > max(2 * best, 0.02):
        return "looks like a mirror image of the source, which no flow can make. Reflect it."
    if as_given > max(0.5, 2 * best):
        return "is turned far from the source, which makes the fit hard. Give --align rigid."
    return None


def on_control_points(choices: Choices, x: np.ndarray) -> str | None:
    if choices.control_points is None:
        return None
    gaps = scipy.spatial.KDTree(choices.control_points).query(x)[0]
    if not (beyond := int(np.sum(gaps > 2 * choices.width))):
        return None
    return (
        f"{beyond} of the source's points are over two widths from any control point, and can "
        "hardly be steered. Check --control-points or --control-spacing, or raise --width."
    )


def on_exact_flow(choices: Choices) -> str:
    """For a user who gave a tolerance, and may expect a cost that is linear in the points."""
    remedy = " If that is slow, give --control-spacing." * (choices.control_points is None)
    return f"exact sums are the fastest way to meet --kernel-tol for this flow.{remedy}"


def on_result(loss: str, source: Item, target: Item, row: dict) -> str | None:
    """What is wrong with a fit, even if it has converged."""
    if row["folds"]:
        return "the map folds. Take more --steps, or raise --nu or --width."
    orientation = " A current needs shapes oriented alike; try --loss varifold." * (
        loss == "current"
    )
    if row["min_jacobian"] < _CRUSHED:
        share = f"{row['min_jacobian']:.1e}"
        return f"the map crushes a volume to {share} of itself. Raise --nu or --width.{orientation}"
    if row["residual"] is None:
        poor = row["loss"] > row["initial_objective"] / 2 > 0
    else:
        size = radius(source.points[_inputs.present(source)])
        poor = (
            row["residual"]
            > max(_POOR * size, 0 if loss == "landmarks" else spacing_of(target))
            > 0
        )
    remedy = "Look at --plot, and try a lower --nu, another --width, or --align."
    return f"the match is poor. {remedy}{orientation}" if poor else None
