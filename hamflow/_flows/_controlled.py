"""A continuous flow whose weights are polynomials in time."""

import dataclasses
import functools
from typing import Literal, Unpack, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from .._base import checks
from .._base.memory import require_memory
from .._base.saved import saved_as
from .._base.types import Jacobians, PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import (
    Frame,
    Observation,
    Path,
    ShotOptions,
    Sites,
    State,
    System,
    choose_adjoint,
    folds,
    integrate,
    sites_for,
)
from . import _legendre, _newton, _tangents
from ._base import SEARCH_STEPS, Level, last_carried, pointwise, rebuilt
from ._layer import LayerFlow, saved_coefficients
from ._weighted import AbstractWeightedFlow, Dim, Weights, weights_of

Carried = Literal["points", "tangents", "shadows"]


def checked_degree(degree: int) -> int:
    """Check a degree. The basis is held as a table of its roots, which must fit in memory."""
    degree = checks.count("degree", degree, least=0)
    require_memory(16 * degree**2, f"A basis of degree {degree:,}", "Lower the degree.")
    return degree


@final
@saved_as(
    "ControlledFlow",
    "H",
    "points",
    "degree",
    "alpha",
    "coefficients",
    "momenta",
    "steps",
    "adjoint",
    rebuild=lambda **fields: rebuilt(ControlledFlow, **fields),
    overrides={"coefficients": saved_coefficients},
)
class ControlledFlow(AbstractWeightedFlow):
    """The continuous flow q̇ = α(t) φ(q), which is fitted by its weights α: idea registration.

    φ is the kernel's feature map. The weights are polynomials, α(t) = Σ_k alpha[k] P_k(t), where
    the P_k are Legendre's polynomials made orthonormal on [0, 1]. So E = Σ_k ‖alpha[k]‖². A kernel
    without features, or a nugget, has coefficients as in `LayerFlow`, which are polynomials too.

    Args:
        H: A `KernelHamiltonian`.
        points: The points whose images a loss sees.
        dim: The dimension of the points, to give in their place, as for `LayerFlow`.
        degree: The degree of the polynomials in time.
        alpha: The weights, of the shape (degree + 1, d, features). The default is zero.
        coefficients: The coefficients, of the shape (degree + 1, N, d). The default is zero.
        momenta: The momenta p at t = 0, which `fit` fills in from the adjoint.
        steps: None for the true flow, or a number of RK4 steps, which then integrate E too.
        adjoint: How to differentiate the solve, as in `shoot`. If it is given, a fit differentiates
            the adaptive solve. By default a fit searches with fixed steps, and checks them.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Linear())
        >>> flow = hf.ControlledFlow(H, [[1.0]], degree=0, alpha=[[[1.0]]])  # q̇ = q
        >>> print(flow([[1.0]]).round(4), flow.energy)
        [[2.7183]] 1.0
    """

    degree: int = eqx.field(static=True)
    steps: int | None = eqx.field(static=True)
    adjoint: str | diffrax.AbstractAdjoint | None

    def __init__(
        self,
        H: KernelHamiltonian,
        points: PointsLike | None = None,
        *,
        dim: Dim | None = None,
        degree: int = 7,
        alpha: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        momenta: ArrayLike | None = None,
        steps: int | None = None,
        adjoint: str | diffrax.AbstractAdjoint | None = None,
    ) -> None:
        self.degree = checked_degree(degree)
        self._set_fields(H, points, dim, self.degree + 1, alpha, coefficients, momenta)
        if self.momenta is not None:
            checks.require_momenta(self.points, self.momenta, ("points", "momenta"))
        self.steps = None if steps is None else checks.count("steps", steps)
        if self.steps is not None and self.steps <= self.degree // 2:
            raise ValueError(
                f"{steps} steps cannot follow a polynomial of degree {degree}. "
                f"Take at least {self.degree // 2 + 1}, or lower the degree."
            )
        choose_adjoint(adjoint, diffrax.Tsit5())
        self.adjoint = checks.Name(adjoint) if isinstance(adjoint, str) else adjoint

    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Move an array of points, or a single point, from time 0 to a time t of at most 1."""
        return self._carry(self._checked(points), self._time(t))

    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the flow takes to the given points by time t."""
        z, end = self._checked(points), self._time(t)
        there = self._integrate(own=False, t1=end, save="end").q[-1]
        back = self._integrate(own=False, start=(end, there), t1=-end, save="end", carry=z)
        if self.steps is None:
            return last_carried(back)
        x = _invert_steps(self, z, last_carried(back), end)
        return _newton.require_inverted(x, f"{self.steps} steps", "Take more steps.")

    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each point: the factor by which volume changes there."""
        end = self._time(t)
        return folds.in_pieces(
            lambda z: folds.volume_factors(self._linearised(z, end)[1]), self._checked(points)
        )

    def shoot(self, **options: Unpack[ShotOptions]) -> Path:
        """Return the `Path` of the flow's points. It takes the options of `hf.shoot`.

        The path's `p` is None, and its `hamiltonian` is ‖v‖²/2.
        """
        self.require_points("shoot()")
        if (carry := options.get("carry")) is not None:
            options["carry"] = self._checked(carry)
        self._time(options.get("t1", 1.0))
        return dataclasses.replace(self._integrate(**options), p=None)  # type: ignore[arg-type]

    def alpha_at(self, t: ArrayLike) -> Array:
        """The weights α(t), of the shape (d, features), at one or several times in [0, 1]."""
        if self.alpha is None:
            raise ValueError("This kernel has no features, and so no α(t).")
        times = jnp.asarray(t, self.alpha.dtype)
        round_off = 64 * jnp.finfo(times.dtype).eps  # of a solver's times
        inside = jnp.abs(times - 0.5) <= 0.5 + round_off
        if (known := checks.concrete(inside)) is not None and not known.all():
            raise ValueError(f"t must be from 0 to 1, where the weights are defined, not {t}.")
        at = jnp.vectorize(functools.partial(_legendre.at, self.alpha), signature="()->(a,b)")
        return at(checks.nan_unless(inside, times))

    def to_layers(self, layers: int) -> LayerFlow:
        """Return the `LayerFlow` whose layer s has the field at t = (s − ½)/layers."""
        count = checks.count("layers", layers)
        each = 8 * (self.degree + 1) + sum(w[0].nbytes for w in self.parameters())
        require_memory(count * each, f"Making {count:,} layers", "Take fewer.")
        basis = _legendre.basis((np.arange(count) + 0.5) / count, self.degree)
        weights = jax.tree.map(lambda w: _legendre.combine(basis, w), weights_of(self))
        own = {"points": self.points} if len(self.points) else {"dim": self.points.shape[1:]}
        return LayerFlow(self.H, **own, layers=count, **weights._asdict())

    def _integrate(
        self,
        *,
        own: bool = True,
        start: tuple[Scalar, Points] | None = None,
        carried: Carried = "points",
        **options: Unpack[ShotOptions],
    ) -> Path:
        """Integrate the flow. The path's `p` holds the energy spent so far, and no momenta.

        Args:
            own: Whether the flow's own points move even if the field does not depend on them.
            start: The time to start at, and the positions of the flow's own points at that time.
            carried: What kind of array `carry` is, as `_ControlledSystem` explains.
            **options: The options of `shoot`.
        """
        weights, q0 = (weights_of(self), self.points) if own else self._field_alone()
        zero = jnp.zeros((), self.points.dtype)
        t0, q0 = start or (zero, q0)
        moves_own = own or self._depends_on_points()
        system = _ControlledSystem(self.H, weights, t0, self._unit(), moves_own, carried)
        options = {"steps": self.steps, "adjoint": self.adjoint, **options}
        return integrate(system, q0, zero, **options)

    def _carry(self, z: Points, t: Scalar, carried: Carried = "points") -> Points:
        return last_carried(self._integrate(own=False, carried=carried, t1=t, save="end", carry=z))

    def _linearised(self, z: Points, t: Scalar) -> tuple[Points, Jacobians]:
        start = _tangents.with_frames(z, self._unit())
        return _tangents.points_and_jacobians(start, self._carry(start, t, "tangents"))

    def run(self) -> tuple[Points, Scalar]:
        if not len(self.points):
            return self.points, self.energy
        path = self._integrate(save="end", throw=False)
        # The basis gives E exactly. Fixed steps must count the weights as they sample them, though,
        # or a fit would learn to hide speed at the times between.
        if self.alpha is None or self.steps is not None:
            return path.q[-1], path.p[-1]
        powers = jax.vmap(lambda weights: weights.motion(self.H, self.points)[1])(weights_of(self))
        return path.q[-1], jnp.sum(powers)

    def _least_determinants(self, z: Points) -> PerPoint:
        return self.jacobian_determinant(z)

    def _quadrature_weight(self) -> float:
        return 1.0

    def levels(self) -> list[Level["ControlledFlow"]]:
        if self.steps is not None or self.adjoint is not None:
            return [Level(self)]
        # Near the ends of the interval, polynomials of degree k oscillate on a scale of 1/k².
        least = max(self.degree + 1, self.degree**2 // 7)
        counts = [n for n in SEARCH_STEPS if n >= least] or [least, 2 * least]
        return [Level(self._with_fields(steps=count)) for count in counts]

    def exact(self) -> "ControlledFlow":
        return self if self.steps is None else self._with_fields(steps=None)

    def _with_end_momenta(self, searched: "ControlledFlow", momenta: Vectors) -> "ControlledFlow":
        def end_of_shadows(z: Points) -> Points:
            path = searched._integrate(carried="shadows", save="end", carry=z, throw=False)
            return last_carried(path)

        (first,) = jax.vjp(end_of_shadows, self.points)[1](momenta)
        return self._with_fields(momenta=momentum_scale(self.H, self.points) * first)


@eqx.filter_jit
def _invert_steps(flow: ControlledFlow, z: Points, guess: Points, t: Scalar) -> Points:
    return _newton.invert(lambda x: flow._linearised(x, t), z, guess, flow._unit())


@final
class _ControlledSystem(System):
    """A `ControlledFlow`'s equation. The state is its points, the energy spent and what is carried.

    Attributes:
        H: The kernel and the nugget.
        weights: The coefficients of the polynomials.
        t0: The flow's time when the run starts.
        unit: The kernel's length.
        moves_own: Whether the flow's own points move. A field α φ(x) does not need them to.
        carried: "points" for passive points, "tangents" for the array of `_tangents`, or "shadows".
            Shadows are copies of the flow's own points, which get the same slack but do not act on
            the field. Their adjoint is the momentum.
    """

    H: KernelHamiltonian
    weights: Weights
    t0: Scalar
    unit: Scalar
    moves_own: bool = eqx.field(static=True)
    carried: Carried = eqx.field(static=True)

    def field(self, t: Scalar, y: State) -> State:
        q, _, z = y
        weights = self._at(t)
        dq, power = weights.motion(self.H, q)
        dz = None if z is None else self._carried_rates(weights, q, z)
        return dq if self.moves_own else jnp.zeros_like(q), power, dz

    def observe(self, t: Scalar, q: Array, p: Array) -> Observation:
        weights = self._at(t)
        return Observation(weights.motion(self.H, q)[1] / 2, weights.alpha)

    def frame(self, q: Array, p: Array) -> Frame:
        return Frame(length=self.unit)

    def sites(self, y: State) -> list[Sites]:
        q, _, z = y
        if self.weights.alpha is not None:  # the field does not go along with the points
            return []
        if z is not None and self.carried == "tangents":
            z = _tangents.points_of(z)
        return sites_for(self.H.kernel, q, z)

    def _at(self, t: Scalar) -> Weights:
        return jax.tree.map(lambda w: _legendre.at(w, self.t0 + t), self.weights)

    def _carried_rates(self, weights: Weights, q: Points, z: Points) -> Vectors:
        def velocity(z: Points) -> Vectors:
            return weights.velocity(self.H, q, z)

        if self.carried == "tangents":
            return _tangents.rates(velocity, z)
        return velocity(z) + weights.slack(self.H) if self.carried == "shadows" else velocity(z)
