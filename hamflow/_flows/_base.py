"""The interface of every flow, and what deformations and the flows of a kernel have in common."""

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
from .._integration import Path
from ._precision import in_own_precision

Parameters: TypeAlias = PyTree[Array]

Metric = Callable[[Parameters], Parameters]
"""A preconditioner g ↦ M⁻¹g, which turns a gradient into a change of the parameters."""

SEARCH_STEPS = (5, 10, 20, 40, 80, 160)
"""The numbers of RK4 steps that stand in for a continuous flow in a fit.

Each doubling divides the error by about 16.
"""

Exact = TypeVar("Exact", covariant=True)
Result = TypeVar("Result")
AnyArray = TypeVar("AnyArray", np.ndarray, Array)
Flow = TypeVar("Flow", bound="AbstractFlow")
Method = TypeVar("Method", bound=Callable[..., Array])

_FOLD_PROBES = 1000  # random points at which `has_folds` looks, beside the flow's own points
_STEP_PROBES = 16  # points from which the size of the features is estimated, roughly


class Level(NamedTuple, Generic[Exact]):
    """One of the ever finer discretisations in time with which a fit searches.

    Attributes:
        approximation: The flow or the problem that the search evaluates.
        draft_error: For a draft, the share of J by which it may be off. A draft is a level so
            coarse that it must be checked early and often. The drafts come first.
        reference: For a draft, a finer version that is quicker to check it against than the exact.
    """

    approximation: Exact
    draft_error: float | None = None
    reference: Exact | None = None

    @property
    def is_draft(self) -> bool:
        return self.draft_error is not None

    def mapped(self, change: Callable[[Exact], Result]) -> "Level[Result]":
        """The same level of something that is made from each approximation."""
        reference = None if self.reference is None else change(self.reference)
        return Level(change(self.approximation), self.draft_error, reference)


class AbstractFlow(eqx.Module):
    """A map φ whose parameters θ a fit chooses, to minimise J = ν E(θ)/2 + penalty(θ) + loss.

    Users call a flow, and may give it other points by `with_points`. The methods from `parameters`
    on are the interface between a flow and hamflow's optimisers. They are no part of the public
    API, and do not check their arguments.

    A new flow writes the abstract methods. The defaults of the rest suit a map that has no
    discretisation error. `with_parameters`, `starting_from`, `run` and `penalty` must be traceable.
    """

    if TYPE_CHECKING:  # each flow has it as a field, and a chain as a property

        @property
        def points(self) -> Points: ...

    @abc.abstractmethod
    def __call__(self, points: PointsLike, *, key: PRNGKeyArray | None = None) -> Points:
        """Apply the map to an array of points, or to a single point.

        `key` is ignored. It is there so that a flow can be a layer of `eqx.nn.Sequential`.
        """

    def with_points(self, points: PointsLike) -> Self:
        """Return the same map with new points, whose images a loss then sees.

        The map must be given by its weights alone, so its kernel must have features and no nugget.
        The result has no momenta until it is fitted.
        """
        self.require_weights_alone("Giving a flow other points")
        z = self._checked(points)
        checks.require_points("points", z, images=True)
        return checks.cast(self.without_points(), z.dtype).starting_from(z)

    # The interface for optimisers.

    @abc.abstractmethod
    def parameters(self) -> Parameters:
        """For optimisers: θ, the pytree of momenta or weights that a fit chooses."""

    @abc.abstractmethod
    def with_parameters(self, parameters: Parameters) -> Self:
        """For optimisers: a copy with a new θ, which has the structure of `self.parameters()`."""

    @abc.abstractmethod
    def run(self) -> tuple[Points, Array]:
        """For optimisers: φ(self.points) and the energy E = ∫‖v‖² dt.

        A chain gives one energy for each of its flows. A failure gives NaN, and raises nothing.
        """

    @abc.abstractmethod
    def metric(self, nu: Array) -> Metric:
        """For optimisers: the preconditioner g ↦ M⁻¹g, where M ≈ ∂²(ν E/2 + penalty)/∂θ².

        For momenta M = ν (K + εI), with the kernel's matrix K. For the weights of features, M is a
        multiple of the identity.
        """

    @abc.abstractmethod
    def random_change(self, rng: np.random.Generator) -> Parameters:
        """For optimisers: a random step in θ that is large enough to reach another minimum."""

    def penalty(self) -> Scalar | float:
        """For optimisers: any cost of θ beside the energy, such as a `FeatureMap`'s λ‖α‖²."""
        return 0.0

    def at_rest(self) -> Parameters:
        """For optimisers: the θ₀ against which convergence is judged, as ‖∇J(θ)‖ / ‖∇J(θ₀)‖."""
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.parameters())

    def levels(self) -> list[Level[Self]]:
        """For optimisers: cheap discretisations of this flow in time, from coarse to fine."""
        return [Level(self)]

    def exact(self) -> Self:
        """For optimisers: the continuous flow that fixed steps approximate, or else `self`."""
        return self

    def at_minimum(self, searched: Self, loss: Callable[[Points], Scalar], nu: Array) -> Self:
        """For optimisers: a copy with the momenta that the weights have at a minimum of J.

        The last momenta are p(1) = −(1/ν) ∂loss/∂q(1). The earlier momenta come from the adjoint of
        `searched`, which is the level at which the search ended.
        """
        return self

    def starting_from(self, points: Points) -> Self:
        """For optimisers: a copy with the same θ and new points, such as a mini-batch.

        Unlike `with_points`, this changes the map if its field is a sum over its points.
        """
        return self._with_fields(points=points)

    def without_points(self) -> Self:
        """For optimisers: a copy with no points, of a flow that its weights alone give."""
        return self.starting_from(self.points[:0])

    def step_sizes(self) -> Parameters:
        """For optimisers: the unit of Adam's steps in each array of weights.

        It is the change of all the array's entries that moves a point by the kernel's length.
        """
        raise NotImplementedError

    def check_before_fitting(self) -> None:
        """For optimisers: refuse a fit that memory cannot hold, and warn of inexact gradients."""

    def warn_after_fitting(self) -> None:
        """For optimisers: warn if a layer of the fitted flow folds space."""

    def is_one_point(self, z: Array) -> bool:
        """For models: whether the array is a single point, and not an array of points."""
        return z.shape == self.points.shape[1:]

    def require_points(self, action: str) -> None:
        """For optimisers: refuse `action` on a flow made with `dim` or fitted by mini-batches."""
        if not len(self.points):
            raise ValueError(
                f"{action} needs the flow's points, and this flow has only its weights. Give it "
                "some with flow.with_points(x)."
            )

    def require_weights_alone(self, action: str) -> None:
        """For optimisers: refuse `action` on a flow whose map depends on its points."""
        if (need := self._reason_for_points()) is not None:
            raise ValueError(f"{action} needs a map that its weights alone give, but {need}.")

    # For use within this package.

    def _reason_for_points(self) -> str | None:
        """A clause on why the map depends on its points, or None if its weights alone give it."""
        return (
            f"a {type(self).__name__} has a momentum on each of its points. Use a LayerFlow or a "
            "ControlledFlow"
        )

    def _with_end_momenta(self, searched: Self, momenta: Vectors) -> Self:
        """A copy with the momenta that the adjoint of `searched` carries back from its end."""
        return self

    def _depends_on_points(self) -> bool:
        """Whether the field is a sum over the flow's own points, and so changes if they do."""
        return False

    def _known_space(self) -> Space | None:
        """The unit and the axes of the file that the flow's points came from, if it has any."""
        return None

    def _as_array(self, points: PointsLike) -> Array:
        """The points as an array. A shape in another unit or order of axes is refused."""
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


class AbstractDeformation(AbstractFlow):
    """A map that moves a space within itself as time goes from 0 to 1, and so has an inverse."""

    @abc.abstractmethod
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Move an array of points, or a single point, along the flow from time 0 to time t."""

    @abc.abstractmethod
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the flow takes to the given points by time t."""

    @abc.abstractmethod
    def _least_determinants(self, z: Points) -> PerPoint:
        """At each point, det Dφ; or for layers, the least determinant of any."""

    @abc.abstractmethod
    def _unit(self) -> Scalar:
        """About the distance over which the velocities change."""

    @property
    def energy(self) -> Scalar:
        """The energy E = ∫‖v‖² dt, in the kernel's norm. It includes the nugget's share."""
        return call_within_boxes(compiled_run, self)[1]

    @property
    @in_own_precision
    def length(self) -> Scalar:
        """The path's length √E, which is the distance that it spans if no other path is shorter."""
        energy = self.energy
        return jnp.where(energy <= 0, 0, jnp.sqrt(jnp.where(energy <= 0, 1, energy)))

    @in_own_precision
    def has_folds(self, points: PointsLike | None = None) -> Bool[Array, ""]:
        """Whether the flow folds space: whether det Dφ ≤ 0 at any point, for φ or for any layer.

        A continuous flow has no folds, unless it crushes volume below the solver's accuracy. A map
        of too few steps or layers can have them.

        Args:
            points: Where to look. The default is the flow's own points. The flow of a kernel adds
                about a thousand more, which are spread over their bounding box.
        """
        if points is None:
            self.require_points("has_folds()")
        z = self._probes() if points is None else self._checked(points)
        return ~jnp.all(self._least_determinants(z) > 0)

    def _probes(self) -> Points:
        """The points at which `has_folds` looks by default."""
        return self.points


class AbstractKernelFlow(AbstractDeformation):
    """A deformation whose velocities lie in a kernel's space."""

    H: eqx.AbstractVar[KernelHamiltonian]

    def _unit(self) -> Scalar:
        return kernels.length_of(self.H.kernel, self.points)

    def _moves_all_space(self) -> bool:
        return not kernels.domains(self.H)

    def _probes(self) -> Points:
        return jnp.concatenate([self.points, self._around(self.points)])

    def _around(self, points: AnyArray) -> AnyArray:
        """Random points within a width of the bounding box of these. NumPy's compile nothing."""
        shape: tuple[int, ...] = points.shape[1:]
        # In many dimensions, random points in the bounding box are far from all the data.
        count = _FOLD_PROBES if math.prod(shape) <= 32 and self._moves_all_space() else 0
        spread = np.random.default_rng(0).random((count, *shape)).astype(points.dtype)
        is_known = isinstance(points, np.ndarray)
        unit = kernels.known_length(self.H.kernel, points) if is_known else self._unit()  # type: ignore[arg-type]
        low = points.min(axis=0, keepdims=True) - unit
        high = points.max(axis=0, keepdims=True) + unit
        return low + spread * (high - low)


def _require_same_terms(given: Space, own: Space) -> None:
    """Refuse to convert a shape, since the bare array that a flow returns could not show it."""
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
    """Let a method for an array of points also take a single point, and a flow with no points."""

    @functools.wraps(method)
    def either(self: AbstractFlow, points: PointsLike, *rest: object, **options: object) -> Array:
        z = self._as_array(points)
        is_one = self.is_one_point(z)
        z = self._checked(z[None] if is_one else z)
        if not len(self.points):  # the solver and the unit of length need some points
            self = self.starting_from(z if len(z) else jnp.ones((1, *z.shape[1:]), z.dtype))
        result = method(self, z, *rest, **options)
        return result[0] if is_one else result

    return cast(Method, either)


def rebuilt(kind: Callable[..., Flow], points: np.ndarray, **fields: object) -> Flow:
    """Rebuild a saved flow. The constructors need points, so one stands in if the file has none."""
    if len(points):
        return kind(points=points, **fields)
    flow = kind(points=np.zeros((1, *points.shape[1:]), points.dtype), **fields)
    flow.require_weights_alone("Having no points")
    return flow.without_points()


def step_size(kernel: kernels.AbstractKernel, x: Points) -> Scalar:
    """The change of every entry of α that can change α φ(x) by 1, for a typical point of x."""
    space, sample = kernels.feature_space(kernel), kernels.shaped_for(kernel, x[:_STEP_PROBES])
    assert space is not None
    features = jax.vmap(lambda x: space.project(x[None], jnp.ones_like(x[None]))[0])(sample)
    size = jnp.sum(jnp.abs(features)) / len(sample)
    return 1 / jnp.where(size > 0, size, 1)


@eqx.filter_jit
def compiled_run(flow: AbstractFlow) -> tuple[Points, Array]:
    return flow.run()


@eqx.filter_jit
def momenta_at_minimum(flow: AbstractFlow, loss: Callable[[Points], Scalar], nu: Array) -> Array:
    """The momenta of a flow of weights, from p(1) = −(1/ν) ∂loss/∂q(1)."""
    return flow._with_end_momenta(flow, -jax.grad(loss)(flow.run()[0]) / nu).momenta  # type: ignore[attr-defined]


def call_within_boxes(function: Callable[..., Result], *arguments: PyTree) -> Result:
    """Call compiled code of any flow, and raise if it gives NaN as a point left a kernel's box."""
    what = "A flow that is given by weights has points outside"
    return kernels.within_domains(what, function, *arguments, margin=2)


def call_or_raise(function: Callable[..., Result], *arguments: PyTree, otherwise: str) -> Result:
    """As `call_within_boxes`, but raise the message `otherwise` for a NaN of any other cause."""
    result = call_within_boxes(function, *arguments)
    if checks.has_failed(result):
        raise SolveError(otherwise)
    return result


def last_carried(path: Path) -> Points:
    assert path.carried is not None
    return path.carried[-1]


def require_hamiltonian(owner: str, H: object) -> None:
    if not isinstance(H, KernelHamiltonian):
        raise ValueError(
            f"{owner} needs a KernelHamiltonian, not a {type(H).__name__}: "
            "only a kernel moves the whole space."
        )


def block_diagonal(metrics: list[Metric]) -> Metric:
    """The preconditioner of a list of parameters, from the preconditioner of each."""
    return jax.tree_util.Partial(_apply_each, metrics)


def _apply_each(metrics: list[Metric], gradients: list[Parameters]) -> list[Parameters]:
    return [metric(gradient) for metric, gradient in zip(metrics, gradients, strict=True)]
