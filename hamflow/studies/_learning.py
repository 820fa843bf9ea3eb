"""What the studies that fit networks share: their input, their fits and their statistics."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from .._base import checks
from .._data.grids import Points
from .._data.shapes import PointsLike, as_points
from .._fitting import FitResult, fit_quietly
from .._flows import AbstractFlow
from .._hamiltonians import KernelHamiltonian
from ..losses import AbstractHeadLoss, Loss

Task = tuple[KernelHamiltonian, Points, Loss]
"""A learning problem: the kernel's Hamiltonian, the input points and the loss."""

_Flow = TypeVar("_Flow", bound=AbstractFlow)


def task_or_example(
    H: KernelHamiltonian | None,
    points: PointsLike | None,
    loss: Loss | None,
    example: Callable[[], Task],
) -> Task:
    """Return the user's problem with its points in float64, or the example if none is given."""
    if H is None and points is None and loss is None:
        return example()
    if not isinstance(H, KernelHamiltonian) or points is None or loss is None:
        raise ValueError("Give a KernelHamiltonian, points and a loss; or none, for the example.")
    (x,) = checks.real_arrays(points=as_points(points))
    return H, np.asarray(x, float), loss


def labels(loss: Loss) -> dict[str, np.ndarray]:
    """Return what to colour the points by: each one's `class`, or its first target's `value`.

    A loss without a head has no targets, and gives an empty dict.
    """
    if not isinstance(loss, AbstractHeadLoss):
        return {}
    y = np.asarray(loss.targets).reshape(len(loss.targets), -1)
    is_binary = any(set(np.unique(y)) == pair for pair in ({0, 1}, {-1, 1}))
    if is_binary and y.shape[1] == 1:
        return {"class": (y[:, 0] > 0).astype(int)}
    if is_binary and ((y > 0).sum(axis=1) == 1).all():
        return {"class": y.argmax(axis=1)}
    return {"value": y[:, 0]}


def increasing(name: str, values: Sequence[int], *, least: int = 1) -> list[int]:
    """Return the distinct counts in order. A rate needs at least two of them."""
    numbers = sorted({checks.count(name, value, least=least) for value in np.ravel(values)})
    if len(numbers) < 2:
        raise ValueError(f"A rate needs two or more different {name}.")
    return numbers


def quiet_fit(
    flow: _Flow, loss: Loss, *, nu: float, tol: float, max_evaluations: int
) -> FitResult[_Flow]:
    """Fit without warnings, which the study gives itself. Ctrl-C ends the whole study."""
    result = fit_quietly(flow, loss, nu=nu, tol=tol, max_evaluations=max_evaluations)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    return result


def slope(sizes: Sequence[int], errors: Sequence[float | None]) -> float | None:
    """Return the slope of log |error| against log size, or None if under two errors are usable.

    Errors that are None, zero or not finite are left out.
    """
    pairs = [(n, abs(e)) for n, e in zip(sizes, errors, strict=True) if e and np.isfinite(e)]
    logs = np.log(np.reshape(pairs, (-1, 2)))
    return float(np.polyfit(logs[:, 0], logs[:, 1], 1)[0]) if len(pairs) > 1 else None


def rms(squares: Sequence[float]) -> tuple[float | None, float | None]:
    """Return √mean(squares) and its standard error, or None twice for under two squares."""
    if len(squares) < 2:
        return None, None
    root = float(np.sqrt(np.mean(squares)))
    return root, float(np.std(squares, ddof=1) / np.sqrt(len(squares)) / (2 * root or 1))
