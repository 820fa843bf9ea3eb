"""Flows that are fitted by their weights: the velocity field at each time is a free variable.

For a kernel with features the field is α φ(x). For any other it is Σ_j Γ(x, q_j) c_j, with free
coefficients on the moving points. A nugget adds nugget·c_i to point i alone, which is its slack.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import KernelHamiltonian
from .._integration._driven import Rates
from . import _kernel_metric
from ._base import AbstractKernelFlow, Metric, join, joined_metric, require_hamiltonian, split


class Control(NamedTuple):
    """The free variables at one time, or stacked along a first axis."""

    alpha: Array | None
    coefficients: Array | None

    def velocity(self, H: KernelHamiltonian, q: Array, z: Array) -> Array:
        """The field at z, when the flow's own points are at q."""
        if self.alpha is not None:
            return H.kernel._velocity(self.alpha, z)
        assert self.coefficients is not None
        return H.kernel._apply(z, q, self.coefficients) / H._count(self.coefficients)

    def slack(self, H: KernelHamiltonian) -> Any:
        c = self.coefficients
        return 0.0 if c is None else H.nugget * c / H._count(c)

    def rates(self, H: KernelHamiltonian, q: Array, z: Array | None, own: bool = True) -> Rates:
        """Without `own`, the points q stand still, which is harmless if there is an α."""
        v, slack = self.velocity(H, q, q) if own else jnp.zeros_like(q), self.slack(H)
        power = jnp.zeros((), q.dtype) if self.alpha is None else jnp.sum(self.alpha**2)
        if (c := self.coefficients) is not None:
            power += jnp.sum(c * (slack if self.alpha is not None else v + slack)) / H._count(c)
        dq = v + slack if own else v
        return Rates(dq, None if z is None else self.velocity(H, q, z), power, self.alpha)


class AbstractWeightedFlow(AbstractKernelFlow):
    """The first axis of the weights runs over the layers, or over a basis in time."""

    H: KernelHamiltonian
    points: Array
    alpha: Array | None
    coefficients: Array | None
    momenta: Array | None

    @abc.abstractmethod
    def _share(self) -> float:
        """E for a field of norm 1 in one entry of the weights."""

    @abc.abstractmethod
    def _first_momenta(self, momenta: Array) -> dict[str, Any]:
        """The arguments of the `GeodesicFlow` that these momenta make."""

    def _set(
        self, H: Any, points: Any, count: int, alpha: Any, coefficients: Any, momenta: Any
    ) -> None:
        require_hamiltonian(type(self).__name__, H)
        x, a, c, self.momenta = _checks.real_arrays(
            points=getattr(points, "points", points),
            alpha=alpha,
            coefficients=coefficients,
            momenta=momenta,
        )
        H.kernel._require_points("points", x)
        self.H, self.points = _checks.cast(H, x.dtype), x
        features, nugget = self.H.kernel._feature_count(x), _checks.concrete(H.nugget)
        if features is None and a is not None:
            raise ValueError("This kernel has no features, and so no alpha. Give coefficients.")
        slack = features is None or nugget is None or nugget > 0
        if not slack and c is not None:
            raise ValueError(
                "A kernel with features has coefficients only for a nugget. Give alpha."
            )
        shape = count, x.shape[-1], features
        self.alpha = None if features is None else _or_zeros("alpha", a, shape, x)
        self.coefficients = _or_zeros("coefficients", c, (count, *x.shape), x) if slack else None

    def to_geodesic(self, *, tol: float = 1e-3) -> Any:
        """The `GeodesicFlow` that the first momenta make, once it is shown to be this flow.

        Args:
            tol: How far an end point may lie from this flow's, as a fraction of the longest way
                that any point goes.

        Raises:
            SolveError: If shooting diverges or misses. Under `jit` the momenta are NaN instead.
        """
        from ._geodesic import GeodesicFlow  # which converts the other way, and so imports this

        if self.momenta is None:
            raise ValueError(
                "Only a minimum has momenta. Use the flow that hf.fit returns, for a nu above zero."
            )
        flow = GeodesicFlow(self.H, self.points, **self._first_momenta(self.momenta))
        missed = miss(self, flow)
        good, known = missed <= _checks.not_negative("tol", tol), _checks.concrete(missed)
        if known is not None and not good:
            how = (
                f"misses its end points by {known:.2g} of the way" if known < np.inf else "diverges"
            )
            raise SolveError(
                f"Shooting from the first momenta {how}, so they do not stand for this flow. Fit "
                "it with a smaller tol, and more layers or a higher degree. At a small nu a "
                "network can lie on another root of the momentum step: then keep its weights."
            )
        return flow._with(flow.momenta * jnp.where(good, 1, jnp.nan).astype(flow.momenta.dtype))

    def _control(self) -> Control:
        return Control(self.alpha, self.coefficients)

    def _parameters(self) -> Array:
        return join(jax.tree.leaves(self._control()))

    def _with(self, parameters: Array) -> Self:
        leaves, structure = jax.tree.flatten(self._control())
        control = jax.tree.unflatten(structure, split(parameters, leaves))
        return self._replace(**control._asdict(), momenta=None)

    def _needs_points(self) -> bool:
        return self.alpha is None

    def _driving(self) -> Array:
        """The points that must move for the field to be known."""
        return self.points if self._needs_points() else self.points[:1]

    def _without_slack(self) -> Control:
        return self._control() if self._needs_points() else Control(self.alpha, None)

    def _metric(self, nu: Array) -> Metric:
        price = jnp.where(nu > 0, nu, 1) * self._share()
        per_momentum = price / self.H._count(self.points) ** 2
        metrics: list[Metric] = []
        if self.alpha is not None:
            metrics.append(_kernel_metric.for_weights(price))
        if self.alpha is not None and self.coefficients is not None:
            metrics.append(_kernel_metric.for_weights(per_momentum * self.H.nugget))
        elif self.coefficients is not None:
            one = _kernel_metric.for_momenta(self.H, self.points, per_momentum)
            metrics.append(jax.tree_util.Partial(_each, one))
        return joined_metric(metrics, jax.tree.leaves(self._control()))

    def _random_change(self, rng: np.random.Generator) -> Array:
        x = self.points
        noise = jax.tree.map(
            lambda w: jnp.asarray(rng.normal(size=w.shape), x.dtype), self._control()
        )
        speed = jnp.max(jnp.abs(jax.tree.map(lambda w: w[0], noise).rates(self.H, x, None).q))
        return join(jax.tree.leaves(noise)) * self._unit() / jnp.where(speed > 0, speed, 1)

    def _settled(self, level: int, loss: Callable[[Array], Array], nu: Array) -> Self:
        if not nu > 0:
            return self
        return self._replace(momenta=_momenta_at_minimum(self, level, loss, nu))


@eqx.filter_jit
def _momenta_at_minimum(flow: Any, level: int, loss: Callable[[Array], Array], nu: Array) -> Array:
    return flow._pulled(level, -jax.grad(loss)(flow._finest(level)._run()[0]) / nu).momenta


@eqx.filter_jit
def miss(flow: AbstractKernelFlow, other: AbstractKernelFlow) -> Array:
    """The largest distance between two flows' end points, over the longest way that any goes."""
    flow, other = jax.tree.map(
        lambda x: jax.lax.stop_gradient(x) if eqx.is_array(x) else x, (flow, other)
    )
    end = flow._run()[0]
    way = jnp.max(jnp.abs(end - flow.points))
    floor = jnp.finfo(end.dtype).eps ** 0.5 * flow._unit()
    share = jnp.max(jnp.abs(other._run()[0] - end)) / jnp.maximum(way, floor)
    return jnp.where(jnp.isnan(share), jnp.inf, share)


def _each(metric: Metric, gradients: Array) -> Array:
    return jnp.moveaxis(metric(jnp.moveaxis(gradients, 0, 1)), 1, 0)


def _or_zeros(name: str, given: Array | None, shape: tuple[Any, ...], x: Array) -> Array:
    if given is not None and given.shape != shape:
        raise ValueError(f"{name} must have the shape {shape} here, not {given.shape}.")
    return jnp.zeros(shape, x.dtype) if given is None else given
