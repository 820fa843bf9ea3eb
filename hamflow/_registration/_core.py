"""What this part takes from the core beyond its declared names."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import kernels, losses
from .._errors import HamflowWarning
from .._fitting import FitResult, fit
from .._flows import GeodesicFlow
from .._flows._align import radius as radius
from .._flows._survey import TIMES as TIMES
from .._flows._survey import compile_survey as compile_survey
from .._flows._survey import survey as survey
from .._sums import RadialFormula
from ..losses._image import interpolate as interpolate

if TYPE_CHECKING:
    import optax


def fit_quietly(
    flow: GeodesicFlow,
    loss: losses.AbstractLoss,
    *,
    nu: float,
    optimizer: "str | optax.GradientTransformation",
    max_evaluations: int,
    tol: float | None,
    callback: Callable[[int, float], object],
    restarts: int = 0,
    seed: int = 0,
) -> FitResult[GeodesicFlow]:
    """`fit`, with no warning about convergence."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit", HamflowWarning)
        return fit(
            flow,
            loss,
            nu=nu,
            optimizer=optimizer,
            max_evaluations=max_evaluations,
            tol=tol,
            restarts=restarts,
            seed=seed,
            callback=callback,
        )


def objective_at_rest(result: FitResult[GeodesicFlow]) -> float:
    """The objective of the flow that moves nothing."""
    return result._objective_at_rest


def with_alignment(flow: GeodesicFlow, matrix: Float[np.ndarray, "d+1 d+1"]) -> GeodesicFlow:
    """The flow, followed by this affine map."""
    return flow._replace(alignment=jnp.asarray(matrix, flow.points.dtype))


def aligned(flow: GeodesicFlow, points: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Where the flow's alignment alone takes the points."""
    return flow._aligned(points)


def formula(kernel: kernels.AbstractRadialKernel, dtype: np.dtype) -> RadialFormula:
    """The kernel, as the sums see it."""
    return kernel._formula(dtype)
