"""What the studies of learning share: their examples, their quiet fits, and their statistics."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float

from .. import kernels, losses
from .._base import checks
from .._data.shapes import PointsLike, as_points
from .._fitting import FitResult, fit_quietly
from .._flows import AbstractFlow
from .._hamiltonians import KernelHamiltonian

Points = Float[np.ndarray, "n d"]
Loss = losses.Loss
HeadLoss = losses.AbstractHeadLoss
Task = tuple[KernelHamiltonian, Points, Loss]
_Flow = TypeVar("_Flow", bound=AbstractFlow)


def parabola() -> Task:
    """The paper's synthetic problem: y = x² + x + noise at 100 points, with 10 tanh features."""
    x = np.linspace(-5, 5, 100)
    y = x**2 + x + np.random.default_rng(0).normal(size=len(x))
    head = kernels.RandomFeatures(1, features=10, key=jax.random.key(2))
    return KernelHamiltonian(kernels.Activation("tanh")), x[:, None], losses.Ridge(y, head)


def wave(count: int) -> Task:
    """Samples of y = sin 2x + noise for a normal x, with 16 tanh features."""
    x, noise = np.random.default_rng(0).normal(size=(2, count))
    head = kernels.RandomFeatures(1, features=16, key=jax.random.key(0))
    loss = losses.Ridge(np.sin(2 * x) + 0.2 * noise, head)
    return KernelHamiltonian(kernels.Activation("tanh")), x[:, None], loss


def checked(
    H: KernelHamiltonian | None,
    points: PointsLike | None,
    loss: Loss | None,
    example: Callable[[], Task],
) -> Task:
    """The user's problem in float64, or else the example."""
    if H is None and points is None and loss is None:
        return example()
    if not isinstance(H, KernelHamiltonian) or points is None or loss is None:
        raise ValueError("Give a KernelHamiltonian, points and a loss; or none, for the example.")
    (x,) = checks.real_arrays(points=as_points(points))
    return H, np.asarray(x, float), loss


def with_head(loss: Loss) -> HeadLoss:
    """The loss, which must be one that fits a head to targets."""
    if not isinstance(loss, HeadLoss):
        raise ValueError("This study needs a loss with a head, such as hf.losses.Ridge.")
    return loss


def labels(loss: Loss) -> dict[str, np.ndarray]:
    """Each point's `class`, or else the `value` of its first target, if the loss has a head."""
    if not isinstance(loss, HeadLoss):
        return {}
    y = np.asarray(loss.targets).reshape(len(loss.targets), -1)
    is_binary = any(set(np.unique(y)) == pair for pair in ({0, 1}, {-1, 1}))
    if is_binary and y.shape[1] == 1:
        return {"class": (y[:, 0] > 0).astype(int)}
    if is_binary and ((y > 0).sum(axis=1) == 1).all():
        return {"class": y.argmax(axis=1)}
    return {"value": y[:, 0]}


def increasing(name: str, values: Sequence[int], *, least: int = 1) -> list[int]:
    """The distinct counts in order, of which there must be enough to measure a rate."""
    numbers = sorted({checks.count(name, value, least=least) for value in np.ravel(values)})
    if len(numbers) < 2:
        raise ValueError(f"A rate needs two or more different {name}.")
    return numbers


def quiet_fit(
    flow: _Flow, loss: Loss, *, nu: float, tol: float, max_evaluations: int
) -> FitResult[_Flow]:
    """A fit whose status and folds the caller reports, and which passes an interrupt on."""
    result = fit_quietly(flow, loss, nu=nu, tol=tol, max_evaluations=max_evaluations)
    if result.status == "interrupted":
        raise KeyboardInterrupt
    return result


def slope(sizes: Sequence[int], errors: Sequence[float | None]) -> float | None:
    """The slope of log |error| against log size, leaving out errors that are None or zero."""
    pairs = [(n, abs(e)) for n, e in zip(sizes, errors, strict=True) if e and np.isfinite(e)]
    logs = np.log(np.reshape(pairs, (-1, 2)))
    return float(np.polyfit(logs[:, 0], logs[:, 1], 1)[0]) if len(pairs) > 1 else None


def rms(squares: Sequence[float]) -> tuple[float | None, float | None]:
    """The root of the mean over the seeds, and its standard error."""
    if len(squares) < 2:
        return None, None
    root = float(np.sqrt(np.mean(squares)))
    return root, float(np.std(squares, ddof=1) / np.sqrt(len(squares)) / (2 * root or 1))
