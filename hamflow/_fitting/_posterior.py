"""Laplace's approximation to the posterior of a flow and its head."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from .. import kernels
from .._base import checks
from .._base.memory import require_memory
from .._base.spelling import option
from .._base.types import Points, Scalar
from .._data.shapes import PointsLike, as_points
from .._flows import ControlledFlow, LayerFlow
from .._sums.tiling import map_rows, matmul
from ._model import Model

_AT_ONCE = 2**22  # entries of the tangent features that are held for new points


@final
class Posterior(eqx.Module):
    """The uncertainty of a model that was fitted with the `Ridge` loss, by Laplace's approximation.

    The fit is the most probable network under a Gaussian prior on the weights of the flow and of
    the head. Linearised in those weights, the network is a Gaussian process with the tangent
    kernel. Its mean is the model, and the noise of each output is estimated from the residuals.

    Args:
        model: A `Model` with its training rows. Its flow is a `LayerFlow`, a `ControlledFlow` or
            None, with no nugget. Both kernels must have features.
        nu: The ν of the fit. Without a flow it is not needed.

    Attributes:
        noise: The standard deviation of a target about the true function, for each output. It is
            the root of the residuals' sum of squares over N − γ, where γ is the effective number of
            weights. Rows of weight 0 do not count in N.

    Examples:
        >>> x = np.linspace(-2, 2, 200)[:, None]
        >>> y = 3 * x[:, 0] + np.random.default_rng(0).normal(0, 0.5, 200)
        >>> head = hf.losses.Ridge(y, hf.kernels.Linear(), ridge=1e-6).head(x)
        >>> posterior = hf.Posterior(hf.Model(None, head))
        >>> print(np.round(posterior.interval([[1.0]], coverage=0.95)).ravel())
        [2. 4.]
    """

    model: Model
    noise: Array
    _spreads: tuple[Scalar, Scalar]  # the prior deviations of α and of the head, over the noise
    _design: Float[Array, "targets weights"]  # A, the tangent features of the training rows
    _factor: Array  # Cholesky's, of the smaller of I + AᵀA and I + AAᵀ

    def __init__(self, model: Model, *, nu: ArrayLike | None = None) -> None:
        _require_weights_and_rows(model)
        if model.flow is not None and nu is None:
            raise ValueError("Give the nu that the flow was fitted with, which sets its prior.")
        self.model = model
        price = checks.positive("nu", 1.0 if model.flow is None else nu)
        self._spreads, self._design, self._factor, self.noise = _linearised(model, price)

    def std(self, points: PointsLike) -> Array:
        """The standard deviation of the true function at each point, which leaves out the noise."""
        z = self._like_the_rows(points)
        return _relative_std(self, z) * self.noise[None]

    def interval(self, points: PointsLike, *, coverage: ArrayLike = 0.9) -> tuple[Array, Array]:
        """The lower and upper ends of intervals that hold a new target with this probability."""
        z = self._like_the_rows(points)
        share = checks.scalar("coverage", coverage, z.dtype)
        if (known := checks.concrete(share)) is not None and not 0 < known < 1:
            raise ValueError(f"{option('coverage')} must lie between 0 and 1, not {known:g}.")
        half = ndtri((1 + share) / 2) * self.noise[None] * jnp.hypot(1, _relative_std(self, z))
        mean = self.model(z)
        return mean - half, mean + half

    def sample(self, points: PointsLike, *, key: PRNGKeyArray, count: int = 1) -> Array:
        """The values of `count` random functions at the points, along a new first axis.

        The values have no noise. One key gives the same functions at any points.
        """
        z = self._like_the_rows(points)
        changes = _relative_draws(self, z, checks.key(key), checks.count("count", count))
        return self.model(z)[None] + changes * self.noise[None, None]

    def _like_the_rows(self, points: PointsLike) -> Points:
        (z,) = checks.real_arrays(points=as_points(points))
        checks.require_like("points", z, self.model.head.points)
        return z.astype(self._design.dtype)


def _require_weights_and_rows(model: Model) -> None:
    if not isinstance(model, Model):
        raise ValueError(
            f"Posterior needs a Model, such as result.model, not {type(model).__name__}."
        )
    flow, head = model.flow, model.head
    if not len(head.points):
        raise ValueError(
            "Intervals need the training rows, and this model has none: it was saved without them, "
            "or fitted by mini-batches. Use the original; or fit without mini-batches, and save it "
            "with keep_rows=True or `train --keep-rows`, which shares the rows."
        )
    if head.noise is None:
        raise ValueError("Intervals are for the ridge loss, and not for the hinge or the log loss.")
    if not isinstance(flow, LayerFlow | ControlledFlow | None):
        raise ValueError(
            f"Intervals need a LayerFlow or a ControlledFlow, not a {type(flow).__name__}."
        )
    space = kernels.feature_space(head.kernel)
    if space is None or not space.has_matrix:
        raise ValueError(
            "Intervals need a head with finitely many weights. Give it a kernel with features, "
            "such as RandomFourier in the place of a Gaussian."
        )
    if flow is not None:
        flow.require_weights_alone("An interval")
    outputs = head.coefficients.size // len(head.points)
    weights = outputs * space.size(head.points) + (flow.parameters()[0].size if flow else 0)
    rows = head.coefficients.size
    require_memory(
        3 * rows * weights * head.points.dtype.itemsize,
        f"Linearising {rows:,} targets in {weights:,} weights",
        "Fit fewer rows or fewer layers, or take quantiles of the errors on held-out rows.",
    )


def _tangents(model: Model, spreads: tuple[Scalar, Scalar], z: Points) -> Array:
    """How each output at each point depends on the weights, in units of their prior deviations."""
    flow = model.flow and model.flow.without_points()
    space = kernels.feature_space(model.head.kernel)
    assert space is not None and model.head.alpha is not None

    def outputs(of_flow: list[Array], of_head: Array, x: Array) -> Array:
        end = x[None] if flow is None else flow.with_parameters(of_flow)(x[None])
        return space.evaluate(of_head, kernels.shaped_for(model.head.kernel, end))[0]

    def tangent(x: Array) -> Array:
        weights = [] if flow is None else flow.parameters()
        in_flow, in_head = jax.jacrev(outputs, (0, 1))(weights, model.head.alpha, x)
        parts = [*(spreads[0] * part for part in in_flow), spreads[1] * in_head]
        return jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    return jax.vmap(tangent)(z)


def _solve(design: Array, factor: Array, columns: Array) -> Array:
    """(I + AᵀA)⁻¹ times the columns, which is the weights' covariance over that of the noise."""
    if len(factor) == design.shape[1]:
        return cho_solve((factor, True), columns)
    return columns - matmul(design.T, cho_solve((factor, True), matmul(design, columns)))


def _variances(design: Array, factor: Array, tangents: Array) -> Float[Array, "points outputs"]:
    rows = tangents.reshape(-1, tangents.shape[-1])
    variances = jnp.sum(rows * _solve(design, factor, rows.T).T, axis=1)
    return jnp.maximum(variances, jnp.finfo(rows.dtype).tiny).reshape(tangents.shape[:2])


@eqx.filter_jit
def _linearised(model: Model, nu: Scalar) -> tuple[tuple[Scalar, Scalar], Array, Array, Array]:
    """The fields of a `Posterior`.

    With noise of variance σ², N·J/(2σ²) is the negative log posterior. A weight of the head thus
    has the prior variance σ²/(Nλ), and for E = c‖α‖² an entry of α has 2σ²/(Nνc).
    """
    head, flow = model.head, model.flow
    assert head.noise is not None
    rows, dtype = len(head.points), head.points.dtype
    noises = jnp.broadcast_to(head.noise, rows)  # Nλ + ρ, over each row's weight
    shift = 1 / jnp.mean(1 / noises)
    count = jnp.sum(noises * jnp.finfo(dtype).eps < shift).astype(dtype)
    roots = jnp.sqrt(shift / noises * count / rows)[:, None]
    cost = jnp.ones((), dtype)
    if isinstance(flow, LayerFlow | ControlledFlow):
        (alpha,) = flow.parameters()
        cost = flow.without_points().with_parameters([jnp.ones_like(alpha)]).energy / alpha.size
    spreads = jnp.sqrt(2 / (count * nu.astype(dtype) * cost)), jnp.sqrt(rows / (count * shift))
    tangents = roots[..., None] * _tangents(model, spreads, (flow or head).points)
    design = tangents.reshape(-1, tangents.shape[-1])
    tall = design if len(design) >= design.shape[1] else design.T
    factor = jnp.linalg.cholesky(matmul(tall.T, tall) + jnp.eye(tall.shape[1], dtype=dtype))
    residuals = roots * noises[:, None] * head.coefficients.reshape(rows, -1)
    freedom = count - jnp.sum(_variances(design, factor, tangents), axis=0)
    noise = jnp.sqrt(jnp.sum(residuals**2, axis=0) / jnp.maximum(freedom, jnp.finfo(dtype).eps))
    return spreads, design, factor, noise.reshape(head.coefficients.shape[1:])


def _points_at_once(posterior: Posterior) -> int:
    return max(_AT_ONCE // (posterior._design.shape[1] * posterior.noise.size), 1)


@eqx.filter_jit
def _relative_std(posterior: Posterior, z: Points) -> Array:
    def variances(z: Points) -> Array:
        tangents = _tangents(posterior.model, posterior._spreads, z)
        return _variances(posterior._design, posterior._factor, tangents)

    found = map_rows(variances, z, _points_at_once(posterior))
    return jnp.sqrt(found).reshape(len(z), *posterior.noise.shape)


@eqx.filter_jit
def _relative_draws(posterior: Posterior, z: Points, key: PRNGKeyArray, count: int) -> Array:
    """For standard normal ε and η, (I + AᵀA)⁻¹(ε + Aᵀη) has the covariance (I + AᵀA)⁻¹."""
    design = posterior._design
    normal = jax.random.normal(key, (sum(design.shape), count), design.dtype)
    right = normal[len(design) :] + matmul(design.T, normal[: len(design)])
    weights = _solve(design, posterior._factor, right)

    def changes(z: Points) -> Array:
        return matmul(_tangents(posterior.model, posterior._spreads, z), weights)

    found = map_rows(changes, z, _points_at_once(posterior))
    return jnp.moveaxis(found, -1, 0).reshape(count, len(z), *posterior.noise.shape)
