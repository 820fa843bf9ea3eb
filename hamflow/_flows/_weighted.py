"""Flows that are fitted by their weights: the velocity field at each time is a free variable.

For a kernel with features the field is α φ(x). For any other it is Σ_j Γ(x, q_j) c_j, with free
coefficients on the moving points. A nugget adds nugget·c_i to point i alone, which is its slack.
"""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.memory import require_memory
from .._base.spelling import option
from .._base.types import Points, Scalar, Vectors
from .._data.shapes import PointsLike, as_points
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import Path
from . import _kernel_metric
from ._base import (
    AbstractKernelFlow,
    Metric,
    block_diagonal,
    compiled_run,
    momenta_at_minimum,
    require_hamiltonian,
    step_size,
)

Dim = int | tuple[int, int, int]
"""The dimension of a point, or the height, width and channels of an image."""


def _may_have_nugget(H: KernelHamiltonian) -> bool:
    """A traced nugget counts even if it is 0, since it still has a derivative."""
    return checks.is_traced(H.nugget) or bool(checks.concrete(H.nugget) != 0)


class Weights(NamedTuple):
    """The free variables of the field at one time, or at several times along a first axis.

    Attributes:
        alpha: α, or None if the kernel has no features.
        coefficients: The c_j, or None if the kernel has features and there is no nugget.
    """

    alpha: Array | None
    coefficients: Array | None

    @classmethod
    def along(cls, path: Path, H: KernelHamiltonian) -> "Weights":
        """The weights at each of the times of a shot."""
        has_slack = path.alpha is None or _may_have_nugget(H)
        return cls(path.alpha, path.p if has_slack else None)

    def velocity(self, H: KernelHamiltonian, q: Points, z: Points) -> Vectors:
        """The field at z, when the flow's own points are at q."""
        if self.alpha is not None:
            space = kernels.feature_space(H.kernel)
            assert space is not None
            return space.evaluate(self.alpha, z)
        c = self.coefficients
        assert c is not None
        return kernels.sums_of(H.kernel).apply(z, q, c) / momentum_scale(H, c)

    def slack(self, H: KernelHamiltonian) -> Vectors | float:
        """What the nugget adds to the velocity of each of the flow's own points."""
        c = self.coefficients
        return 0.0 if c is None else H.nugget * c / momentum_scale(H, c)

    def motion(self, H: KernelHamiltonian, q: Points) -> tuple[Vectors, Scalar]:
        """The velocity of the flow's own points q, and the power ‖v‖² with the nugget's share."""
        slack = self.slack(H)
        dq = self.velocity(H, q, q) + slack
        power = jnp.zeros((), q.dtype) if self.alpha is None else jnp.sum(self.alpha**2)
        if (c := self.coefficients) is not None:
            power += jnp.sum(c * (dq if self.alpha is None else slack)) / momentum_scale(H, c)
        return dq, power


class AbstractWeightedFlow(AbstractKernelFlow):
    """A flow of `Weights`, whose first axis runs over the layers or over a basis in time."""

    H: KernelHamiltonian
    points: Points
    alpha: Float[Array, "time d features"] | None
    coefficients: Float[Array, "time points *point"] | None
    momenta: Array | None

    @abc.abstractmethod
    def _quadrature_weight(self) -> float:
        """The factor w in E = w Σ_k ‖v_k‖², where k runs along the first axis of the weights."""

    def _set_fields(
        self,
        H: KernelHamiltonian,
        points: PointsLike | None,
        dim: Dim | None,
        count: int,
        alpha: ArrayLike | None,
        coefficients: ArrayLike | None,
        momenta: ArrayLike | None,
    ) -> None:
        """Check and set the fields in `__init__`. The weights' first axis has `count` entries."""
        require_hamiltonian(type(self).__name__, H)
        x, a, c, self.momenta = checks.real_arrays(
            points=_given_or_one(points, dim),
            alpha=alpha,
            coefficients=coefficients,
            momenta=momenta,
        )
        kernels.require_points_for(H.kernel, "points", x)
        self.H, self.points = checks.cast(H, x.dtype), x
        features = kernels.feature_count(self.H.kernel, x)
        if features is None and a is not None:
            raise ValueError("This kernel has no features, and so no alpha. Give coefficients.")
        slack = features is None or _may_have_nugget(H)
        if not slack and c is not None:
            raise ValueError(
                "A kernel with features has coefficients only for a nugget. Give alpha."
            )
        if features is None:
            self.alpha = None
        else:
            self.alpha = _or_zeros("alpha", a, (count, x.shape[-1], features), x)
        self.coefficients = _or_zeros("coefficients", c, (count, *x.shape), x) if slack else None
        if points is None:
            self.require_weights_alone("Giving `dim` in the place of points")
            self.points = x[:0]

    @property
    def energy(self) -> Scalar:
        """The energy E = ∫‖v‖² dt, in the kernel's norm. It includes the nugget's share."""
        if len(self.points) or self.alpha is None:
            return super().energy
        return self._quadrature_weight() * jnp.sum(self.alpha**2)

    def to_geodesic(self, *, tol: float = 1e-3) -> Any:
        """Convert to the `GeodesicFlow` of the initial momenta, and check that it is the same map.

        At a minimum, the weights follow from the initial momenta by Hamilton's equations.

        Args:
            tol: How far an end point may lie from this flow's, as a fraction of the largest
                displacement of any point.

        Raises:
            SolveError: If shooting diverges or does not meet `tol`. Under `jit` the momenta are NaN
                instead.
        """
        if self.momenta is None:
            raise ValueError(
                "Only a minimum has momenta. Use the flow that hf.fit returns, for a nu above zero "
                "and no mini-batches; or for a network trained otherwise, flow.mechanics(...).flow."
            )
        geodesic = geodesic_of(self, self.momenta)
        missed = relative_miss(geodesic, self.points, _end_points(self))
        good, known = missed <= checks.not_negative("tol", tol), checks.concrete(missed)
        if known is not None and not good:
            how = (
                f"misses its end points by {known:.2g} of the way" if known < np.inf else "diverges"
            )
            raise SolveError(
                f"Shooting from the first momenta {how}, so they do not stand for this flow. Fit "
                "it with a smaller tol, and more layers or a higher degree. At a small nu a "
                "network can lie on another root of the momentum step: then keep its weights."
            )
        return geodesic.with_parameters(checks.nan_unless(good, geodesic.parameters()))

    def _time(self, t: ArrayLike) -> Scalar:
        return checks.fraction("t", t, self.points.dtype)

    def parameters(self) -> list[Array]:
        return jax.tree.leaves(weights_of(self))

    def with_parameters(self, parameters: list[Array]) -> Self:
        weights = jax.tree.unflatten(jax.tree.structure(weights_of(self)), parameters)
        return self._with_fields(**weights._asdict(), momenta=None)

    def _depends_on_points(self) -> bool:
        return self.alpha is None

    def without_points(self) -> Self:
        return self._with_fields(points=self.points[:0], momenta=None)

    def _reason_for_points(self) -> str | None:
        if self.alpha is None:
            return (
                "the field of a kernel without features is a sum over the points. Give the flow a "
                "kernel with features, such as Activation or RandomFourier"
            )
        if self.coefficients is not None:
            return f"a nugget gives each point a slack of its own. Leave out {option('nugget')}"
        return None

    def step_sizes(self) -> list[Array]:
        return [self._unit() * step_size(self.H.kernel, self.points)]

    def _field_alone(self) -> tuple[Weights, Points]:
        """The fewest weights and own points that still give the same field at other points."""
        if self._depends_on_points():
            return weights_of(self), self.points
        return Weights(self.alpha, None), self.points[:1]

    def metric(self, nu: Array) -> Metric:
        for_alpha = jnp.where(nu > 0, nu, 1) * self._quadrature_weight()
        for_momenta = for_alpha / momentum_scale(self.H, self.points) ** 2
        if self.alpha is None:
            at_one_time = _kernel_metric.for_momenta(self.H, self.points, for_momenta)
            return block_diagonal([jax.tree_util.Partial(_at_each_time, at_one_time)])
        metrics = [_kernel_metric.for_weights(for_alpha)]
        if self.coefficients is not None:
            metrics.append(_kernel_metric.for_weights(for_momenta * self.H.nugget))
        return block_diagonal(metrics)

    def random_change(self, rng: np.random.Generator) -> list[Array]:
        x = self.points
        noise = jax.tree.map(
            lambda w: jnp.asarray(rng.normal(size=w.shape), x.dtype), weights_of(self)
        )
        speed = jnp.max(jnp.abs(jax.tree.map(lambda w: w[0], noise).motion(self.H, x)[0]))
        return [w * self._unit() / jnp.where(speed > 0, speed, 1) for w in jax.tree.leaves(noise)]

    def at_minimum(self, searched: Self, loss: Callable[[Points], Scalar], nu: Array) -> Self:
        if not nu > 0:
            return self
        return self._with_fields(momenta=momenta_at_minimum(searched, loss, nu))


def weights_of(flow: AbstractWeightedFlow) -> Weights:
    """The weights of a `LayerFlow` or a `ControlledFlow`."""
    return Weights(flow.alpha, flow.coefficients)


@functools.singledispatch
def geodesic_of(flow: AbstractWeightedFlow, momenta: Array) -> AbstractKernelFlow:
    """The `GeodesicFlow` of these momenta. Its module imports this module, so it registers here."""
    raise NotImplementedError(f"A {type(flow).__name__} has no geodesic.")


def _end_points(flow: AbstractKernelFlow) -> Points:
    """Where the flow takes its points, with no gradient."""
    return compiled_run(checks.without_gradient(flow))[0]


@eqx.filter_jit
def relative_miss(flow: AbstractKernelFlow, start: Points, end: Points) -> Scalar:
    """The largest distance of the flow's end points from `end`, over the largest |end − start|."""
    way = jnp.max(jnp.abs(end - jax.lax.stop_gradient(start)))
    floor = jnp.finfo(end.dtype).eps ** 0.5 * flow._unit()
    share = jnp.max(jnp.abs(_end_points(flow) - end)) / jnp.maximum(way, floor)
    return jnp.where(jnp.isnan(share), jnp.inf, share)


def _given_or_one(points: PointsLike | None, dim: Dim | None) -> object:
    """The points, or a single point of the dimension `dim` that stands in while a flow is made."""
    if (points is None) == (dim is None):
        raise ValueError("Give the flow either its points or their dimension, `dim`.")
    if points is not None:
        return as_points(points)
    sides = dim if isinstance(dim, tuple | list) else (dim,)
    return np.broadcast_to(0, (1, *(checks.count("dim", side) for side in sides)))


def _at_each_time(metric: Metric, gradients: Array) -> Array:
    return jnp.moveaxis(metric(jnp.moveaxis(gradients, 0, 1)), 1, 0)


def _or_zeros(name: str, given: Array | None, shape: tuple[int, ...], x: Points) -> Array:
    if given is not None and given.shape != shape:
        raise ValueError(f"{name} must have the shape {shape} here, not {given.shape}.")
    if given is not None:
        return given
    require_memory(
        math.prod(shape) * x.dtype.itemsize,
        f"Holding the flow's {name}, of the shape {shape},",
        "Use fewer layers or a lower degree.",
    )
    return jnp.zeros(shape, x.dtype)
