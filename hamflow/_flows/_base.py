"""What every flow is, and what the flows of a kernel have in common."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Generic,
    NamedTuple,
    Self,
    TypeAlias,
    TypeVar,
    cast,
)

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, PRNGKeyArray, PyTree

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.types import PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike, as_points
from .._data.space import Space, space_of, unit_in_words
from .._hamiltonians import KernelHamiltonian
from ._precision import in_own_precision

Parameters: TypeAlias = PyTree[Array]

Metric = Callable[[Parameters], Parameters]
"""Turns a gradient into a change of the parameters: the inverse of a metric on them."""

SEARCH_STEPS = (5, 10, 20, 40, 80, 160)
"""The numbers of RK4 steps with which a fit stands in for a continuous flow."""

Exact = TypeVar("Exact", covariant=True)
Result = TypeVar("Result")
Flow = TypeVar("Flow", bound="AbstractFlow")
Method = TypeVar("Method", bound=Callable[..., Array])

_FOLD_PROBES = 1000
_STEP_PROBES = 16


class Level(NamedTuple, Generic[Exact]):
    """One of the ever finer discretisations with which a fit searches.

    Attributes:
        approximation: What the search evaluates.
        is_draft: Whether it is so coarse that it must be checked early and strictly.
        reference: What may check it, and is quicker to compile than the exact thing.
        gap: The reference is as good as exact if its end points lie this near the approximation's.
    """

    approximation: Exact
    is_draft: bool = False
    reference: Exact | None = None
    gap: float = 0.0


class AbstractFlow(eqx.Module):
    """A map whose parameters `fit` can choose.

    Each private method that has no docstring here is explained at its twin in `Fittable`, through
    which the other parts reach it.
    """

    if TYPE_CHECKING:  # each flow has it as a field, and a chain as a property

        @property
        def points(self) -> Points: ...

    @abc.abstractmethod
    def __call__(self, points: PointsLike, *, key: PRNGKeyArray | None = None) -> Points:
        """Where it takes any points, or one. `key` is ignored, as by most of Equinox's layers."""

    def with_points(self, points: PointsLike) -> Self:
        """The same map on other points, whose images a loss then sees. It has no momenta yet.

        Only a map that its weights give can change its points: one with features and no nugget.
        """
        require_weights_alone(self, "Giving a flow other points")
        z = self._checked(points)
        checks.require_points("points", z, images=True)
        return checks.cast(self._without_points(), z.dtype)._with_points(z)

    @abc.abstractmethod
    def _parameters(self) -> Parameters: ...

    @abc.abstractmethod
    def _with_parameters(self, parameters: Parameters) -> Self: ...

    @abc.abstractmethod
    def _run(self) -> tuple[Points, Array]: ...

    @abc.abstractmethod
    def _metric(self, nu: Array) -> Metric: ...

    @abc.abstractmethod
    def _random_change(self, rng: np.random.Generator) -> Parameters: ...

    def _penalty(self) -> Scalar | float:
        return 0.0

    def _at_rest(self) -> Parameters:
        return jax.tree.map(jnp.zeros_like, self._parameters())

    def _levels(self) -> list[Level[Self]]:
        return [Level(self)]

    def _exact(self) -> Self:
        return self

    def _at_minimum(self, searched: Self, loss: Callable[[Points], Scalar], nu: Array) -> Self:
        return self

    def _with_points(self, points: Points) -> Self:
        return self._with_fields(points=points)

    def _without_points(self) -> Self:
        return self._with_points(self.points[:0])

    def _need_for_points(self) -> str | None:
        """Why the flow cannot do without its own points; or None if its weights are all of it."""
        return (
            f"a {type(self).__name__} has a momentum on each of its points. Use a LayerFlow or a "
            "ControlledFlow"
        )

    def _step_sizes(self) -> Parameters:
        raise NotImplementedError

    def _warn_before_fitting(self) -> None:
        return None

    def _warn_after_fitting(self) -> None:
        return None

    def _with_end_momenta(self, searched: Self, momenta: Vectors) -> Self:
        """The flow with the momenta that the adjoint of `searched` finds from those at its end."""
        return self

    def _depends_on_points(self) -> bool:
        """Whether the field is a sum over the flow's own points, and so changes if they do."""
        return False

    def _known_space(self) -> Space | None:
        """What the flow remembers of the file that its points came from."""
        return None

    def _as_array(self, points: PointsLike) -> Array:
        """The points as an array, unless their file says that they are in other terms."""
        given, own = space_of(points), self._known_space()
        if given is not None and own is not None:
            _require_same_terms(given, own)
        (z,) = checks.real_arrays(points=as_points(points))
        return z

    def _checked(self, points: PointsLike) -> Points:
        z = self._as_array(points)
        checks.require_like("points", z, self.points)
        return z

    def _with_fields(self, **changes: object) -> Self:
        """A copy with other values in some fields, which are not checked."""
        changed = object.__new__(type(self))
        for field in dataclasses.fields(self):
            value = changes.get(field.name, getattr(self, field.name))
            object.__setattr__(changed, field.name, value)
        return changed


class AbstractKernelFlow(AbstractFlow):
    """A deformation whose velocities lie in a kernel's space."""

    H: eqx.AbstractVar[KernelHamiltonian]

    @abc.abstractmethod
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Where the flow has taken any points, or one, at time t."""

    @abc.abstractmethod
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """The points that the flow takes to these at time t."""

    @abc.abstractmethod
    def _least_determinants(self, z: Points) -> PerPoint:
        """At each point, det Dφ; or for layers, the least determinant of any."""

    @property
    def energy(self) -> Scalar:
        """E = ∫‖v‖² dt, with the nugget's share."""
        return explained(compiled_run, self)[1]

    @property
    @in_own_precision
    def length(self) -> Scalar:
        """√E: the distance from the source to its image, if no other path is shorter."""
        energy = self.energy
        return jnp.where(energy <= 0, 0, jnp.sqrt(jnp.where(energy <= 0, 1, energy)))

    @in_own_precision
    def has_folds(self, points: PointsLike | None = None) -> Bool[Array, ""]:
        """Whether det Dφ ≤ 0 at any of the points, or that of any one layer is.

        By default these are the flow's own, and about a thousand spread over their bounding box.
        A continuous flow has no folds unless it crushes volume below the solver's accuracy; a map
        of too few steps or layers can have them.
        """
        if points is None:
            require_own_points(self, "has_folds()")
        z = self._probes() if points is None else self._checked(points)
        return ~jnp.all(self._least_determinants(z) > 0)

    def _unit(self) -> Scalar:
        """The distance over which the kernel changes."""
        return kernels.length_of(self.H.kernel, self.points)

    def _moves_all_space(self) -> bool:
        return not kernels.domains(self.H)

    def _probes(self) -> Points:
        """The points at which `has_folds` looks by default."""
        shape = self.points.shape[1:]
        # In many dimensions a box is far from the data.
        count = _FOLD_PROBES if math.prod(shape) <= 32 and self._moves_all_space() else 0
        spread = np.random.default_rng(0).random((count, *shape)).astype(self.points.dtype)
        low = self.points.min(axis=0, keepdims=True) - self._unit()
        high = self.points.max(axis=0, keepdims=True) + self._unit()
        return jnp.concatenate([self.points, low + spread * (high - low)])


def _require_same_terms(given: Space, own: Space) -> None:
    """A flow returns a bare array, which could not tell that it had been converted."""
    if given.unit and own.unit and given.factor_to(own) != 1:
        theirs, ours = f"is in {unit_in_words(given.unit)}", unit_in_words(own.unit)
    elif given.columns_for(own):
        theirs, ours = f"has the axes {', '.join(given.axes)}", ", ".join(own.axes)
    else:
        return
    raise ValueError(
        f"The shape's file {theirs}, but the flow was fitted in {ours}. Call "
        "hf.apply(flow, shape), which converts it; or give shape.points to have the numbers taken "
        "as they are."
    )


def pointwise(method: Method) -> Method:
    """Let a flow's method of (N, …) points take one point too, and a flow without points use it."""

    @functools.wraps(method)
    def either(self: AbstractFlow, points: PointsLike, *rest: object, **options: object) -> Array:
        z = self._as_array(points)
        is_one = z.shape == self.points.shape[1:]
        z = self._checked(z[None] if is_one else z)
        if not len(self.points):  # its solver and its unit of length need some
            self = self._with_points(z if len(z) else jnp.ones((1, *z.shape[1:]), z.dtype))
        result = method(self, z, *rest, **options)
        return result[0] if is_one else result

    return cast(Method, either)


def rebuilt(kind: Callable[..., Flow], points: np.ndarray, **fields: object) -> Flow:
    """A saved flow, which may have no points."""
    if len(points):
        return kind(points=points, **fields)
    flow = kind(points=np.zeros((1, *points.shape[1:]), points.dtype), **fields)
    require_weights_alone(flow, "Having no points")
    return flow._without_points()


def require_weights_alone(flow: AbstractFlow, what: str) -> None:
    """Refuse a flow that is more than its weights."""
    if (need := flow._need_for_points()) is not None:
        raise ValueError(f"{what} needs a map that its weights alone give, but {need}.")


def require_own_points(flow: AbstractFlow, what: str) -> None:
    """Refuse a flow that was made with `dim`, or fitted by mini-batches."""
    if not len(flow.points):
        raise ValueError(
            f"{what} needs the flow's points, and this flow has only its weights. Give it some "
            "with flow.with_points(x)."
        )


def step_size(kernel: kernels.AbstractKernel, x: Points) -> Scalar:
    """The change of every entry of α that can move a typical one of these points' images by 1."""
    space, sample = kernels.feature_space(kernel), kernels.shaped_for(kernel, x[:_STEP_PROBES])
    assert space is not None
    features = jax.vmap(lambda x: space.project(x[None], jnp.ones_like(x[None]))[0])(sample)
    size = jnp.sum(jnp.abs(features)) / len(sample)
    return 1 / jnp.where(size > 0, size, 1)


@eqx.filter_jit
def compiled_run(flow: AbstractFlow) -> tuple[Points, Array]:
    return flow._run()


def explained(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """Call compiled code of any flow. If the result is NaN for a known cause, raise that."""
    what = "A flow that is given by weights has points outside"
    return kernels.within_domains(what, function, *arguments, margin=2)


def finite(function: Callable[..., Result], *arguments: PyTree, otherwise: str) -> Result:
    """As `explained`, with this message for any other cause."""
    result = explained(function, *arguments)
    if checks.has_failed(result):
        raise SolveError(otherwise)
    return result


def require_hamiltonian(owner: str, H: object) -> None:
    if not isinstance(H, KernelHamiltonian):
        raise ValueError(
            f"{owner} needs a KernelHamiltonian, not a {type(H).__name__}: "
            "only a kernel moves the whole space."
        )


def blockwise(metrics: list[Metric]) -> Metric:
    """The metric of a list of parameters, from that of each."""
    return jax.tree_util.Partial(_apply_each, metrics)


def _apply_each(metrics: list[Metric], gradients: list[Parameters]) -> list[Parameters]:
    return [metric(gradient) for metric, gradient in zip(metrics, gradients, strict=True)]
