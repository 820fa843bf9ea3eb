"""One branch of minima: the continuous flow, and the networks that are fitted from it."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from .._fitting import FitResult
from .._flows import ControlledFlow, LayerFlow, own_determinants, weights_of
from .._hamiltonians import KernelHamiltonian
from .._integration import Path
from ._learning import Loss, Points, quiet_fit

_DEGREES = (15, 31)
_EVALUATIONS = 3000
_AHEAD = 8  # depths that are compiled ahead; `fit` would forget the code of many more


class _Accuracy(NamedTuple):
    tol: float
    tail: float  # the share of J that the last quarter of the polynomials may be worth


_OF_ALPHA = _Accuracy(tol=1e-10, tail=1e-6)
# Coefficients on the points are free to wander where the kernel hardly sees them. Past 1e-8 they
# creep along there for most of a fit, and that part of their tail is worth next to nothing.
_OF_COEFFICIENTS = _Accuracy(tol=1e-8, tail=1e-4)


class Network(NamedTuple):
    """Fitted layers, the path of their points, and det(I + dt Dv) along it."""

    fit: FitResult[LayerFlow]
    path: Path
    determinants: Float[np.ndarray, "layers points"]


def fit_limit(
    H: KernelHamiltonian, x: Points, loss: Loss, nu: float
) -> tuple[FitResult[ControlledFlow], bool]:
    """The continuous minimum, and whether its polynomials in time have a high enough degree."""
    flow = ControlledFlow(H, x, degree=_DEGREES[0])
    for degree in _DEGREES:
        start = jax.tree.map(functools.partial(_padded, degree=degree), weights_of(flow))
        result = quiet_fit(
            ControlledFlow(H, x, degree=degree, alpha=start.alpha, coefficients=start.coefficients),
            loss,
            nu=nu,
            tol=_accuracy(flow).tol,
            max_evaluations=_EVALUATIONS,
        )
        flow = result.flow
        # Coefficients decay geometrically, so those left out are worth less than the last quarter.
        tail = jax.tree.map(lambda w: w[-(len(w) // 4) :], weights_of(flow))
        powers = jax.vmap(lambda weights: weights.motion(H, x)[1])(tail)
        if nu * float(powers.sum()) / 2 <= _accuracy(flow).tail * abs(result.objective):
            return result, True
        if not result.converged:
            break
    return result, False


def fit_network(
    start: LayerFlow, loss: Loss, nu: float, evaluations: int = _EVALUATIONS
) -> Network:
    result = quiet_fit(start, loss, nu=nu, tol=_accuracy(start).tol, max_evaluations=evaluations)
    return Network(result, result.flow.shoot(), np.asarray(own_determinants(result.flow)))


@contextlib.contextmanager
def compiling_networks(
    H: KernelHamiltonian, x: Points, loss: Loss, nu: float, depths: Sequence[int]
) -> Iterator[Callable[[int], None]]:
    """Have another core compile `fit_network` for each depth, while this one fits the limit.

    What is yielded waits for one depth's code, if that is under way. Failures are dropped here,
    since the real fit meets them again.
    """

    def rehearse(layers: int) -> None:
        with jax.enable_x64(True):  # which each thread sets for itself
            fit_network(ControlledFlow(H, x, degree=_DEGREES[0]).to_layers(layers), loss, nu, 1)

    def wait(layers: int) -> None:
        if layers in rehearsals and not rehearsals[layers].cancel():
            concurrent.futures.wait([rehearsals[layers]])

    other_core = concurrent.futures.ThreadPoolExecutor(1)
    try:
        rehearsals = {layers: other_core.submit(rehearse, layers) for layers in depths[:_AHEAD]}
        yield wait
    finally:
        other_core.shutdown(wait=False, cancel_futures=True)


def _accuracy(flow: ControlledFlow | LayerFlow) -> _Accuracy:
    return _OF_COEFFICIENTS if flow.alpha is None else _OF_ALPHA


def _padded(coefficients: Array, degree: int) -> Array:
    """The same polynomials, with zeros for the coefficients up to this degree."""
    other_axes = [(0, 0)] * (coefficients.ndim - 1)
    return jnp.pad(coefficients, [(0, degree + 1 - len(coefficients)), *other_axes])
