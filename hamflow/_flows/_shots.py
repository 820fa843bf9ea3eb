"""The two maps that initial momenta can make: a continuous geodesic, and a network of layers.

`GeodesicFlow` delegates to either, after it has checked the input, and adds the alignment.
"""

import abc
from typing import Unpack, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from .. import kernels
from .._base import checks
from .._base.errors import SolveError
from .._base.types import Jacobians, PerPoint, Points, Scalar, Vectors
from .._hamiltonians import KernelHamiltonian, value_of
from .._integration import ParticleSystem, Path, ShotOptions, folds, integrate, shoot_layers
from . import _legendre, _newton, _tangents
from ._base import last_carried
from ._controlled import ControlledFlow
from ._layer import LayerFlow
from ._weighted import Weights, relative_miss

_DEGREES = (7, 15, 31, 63)  # that `to_weights` tries, each with twice the nodes of the last


class AbstractShot(eqx.Module):
    """The deformation φ of the momenta p at the control points q."""

    H: KernelHamiltonian
    q: Points
    p: Vectors

    @abc.abstractmethod
    def path(self, **options: Unpack[ShotOptions]) -> Path:
        """The control points' path."""

    @abc.abstractmethod
    def run(self, carry: Points | None) -> tuple[Path, Scalar]:
        """A path that holds at least the end, and E. A failure gives NaN, and raises nothing."""

    @abc.abstractmethod
    def energy(self) -> Scalar:
        """E = ∫‖v‖² dt."""

    @abc.abstractmethod
    def move(self, z: Points, t: ArrayLike) -> Points:
        """φ at time t."""

    @abc.abstractmethod
    def move_back(self, z: Points, t: ArrayLike) -> Points:
        """φ⁻¹ at time t."""

    @abc.abstractmethod
    def determinants(self, z: Points, t: ArrayLike) -> PerPoint:
        """det Dφ at time t."""

    @abc.abstractmethod
    def least_determinants(self, z: Points) -> PerPoint:
        """At each point, the least determinant of any piece that φ is composed of."""

    @abc.abstractmethod
    def to_weights(self, degree: int | None, tol: float) -> LayerFlow | ControlledFlow:
        """The same map as a flow of weights. `GeodesicFlow.to_weights` explains the arguments."""

    @abc.abstractmethod
    def moves_all_space(self) -> bool:
        """Whether φ is defined everywhere, and not only in a kernel's box."""

    def warn_of_folds(self) -> None:
        """Warn if a piece of φ folds space at the control points."""


@final
class LayeredShot(AbstractShot):
    """The network that `shoot_layers` gives."""

    layers: int = eqx.field(static=True)

    def path(self, **options: Unpack[ShotOptions]) -> Path:
        return shoot_layers(self.H, self.q, self.p, **{"layers": self.layers, **options})  # type: ignore[arg-type]

    def run(self, carry: Points | None) -> tuple[Path, Scalar]:
        path = self.path(carry=carry, throw=False)
        return path, 2 * jnp.mean(path.hamiltonian)

    def energy(self) -> Scalar:
        return self._network().energy

    def move(self, z: Points, t: ArrayLike) -> Points:
        return self._network()(z, t)

    def move_back(self, z: Points, t: ArrayLike) -> Points:
        return self._network().inverse(z, t)

    def determinants(self, z: Points, t: ArrayLike) -> PerPoint:
        return self._network().jacobian_determinant(z, t)

    def least_determinants(self, z: Points) -> PerPoint:
        return self._network()._least_determinants(z)

    def to_weights(self, degree: int | None, tol: float) -> LayerFlow:
        return self._network()

    def moves_all_space(self) -> bool:
        return not kernels.domains(self.H)

    def warn_of_folds(self) -> None:
        self._network().warn_after_fitting()

    def _network(self) -> LayerFlow:
        path = self.path(throw=False)  # which gives no warning of folds
        if checks.concrete(path.ok) is not None and not path.ok:
            self.path()  # which raises, with the cause
        weights = Weights.along(path, self.H)._asdict()
        return LayerFlow(self.H, self.q, layers=self.layers, momenta=path.p, **weights)


@final
class ContinuousShot(AbstractShot):
    """The geodesic that `shoot` gives, or with `steps` the map of exactly so many steps."""

    steps: int | None = eqx.field(static=True)
    solver: str | diffrax.AbstractSolver | None

    def path(self, **options: Unpack[ShotOptions]) -> Path:
        # Unlike `shoot`, this gives no warning if H drifts: fixed steps define the flow exactly.
        return integrate(ParticleSystem(self.H), self.q, self.p, **self._with_defaults(options))

    def path_with_tangents(self, *, plain: int = 0, **options: Unpack[ShotOptions]) -> Path:
        """The path, where `carry` holds `plain` points and then an array of `_tangents`."""
        system = _tangents.WithTangents(ParticleSystem(self.H), plain)
        return integrate(system, self.q, self.p, **self._with_defaults(options))

    def run(self, carry: Points | None) -> tuple[Path, Scalar]:
        return self.path(save="end", carry=carry, throw=False), 2 * value_of(self.H, self.q, self.p)

    def energy(self) -> Scalar:
        return 2 * self.H(self.q, self.p)

    def move(self, z: Points, t: ArrayLike) -> Points:
        return last_carried(self.path(t1=t, save="end", carry=z))

    def move_back(self, z: Points, t: ArrayLike) -> Points:
        there = self.path(t1=t, save="end")
        back = ContinuousShot(self.H, there.q[-1], there.p[-1], self.steps, self.solver)
        x = back.move(z, -jnp.asarray(t))
        if self.steps is None:
            return x
        x = _invert_steps(self, z, x, jnp.asarray(t))
        return _newton.require_inverted(x, f"{self.steps} steps", "Take more steps.")

    def determinants(self, z: Points, t: ArrayLike) -> PerPoint:
        return folds.volume_factors(self.linearised(z, t)[1])

    def least_determinants(self, z: Points) -> PerPoint:
        return self.determinants(z, 1.0)

    def moves_all_space(self) -> bool:
        return True

    def linearised(self, z: Points, t: ArrayLike) -> tuple[Points, Jacobians]:
        """φ and Dφ at z."""
        start = _tangents.with_frames(z, kernels.length_of(self.H.kernel, self.q))
        path = self.path_with_tangents(t1=t, save="end", carry=start)
        return _tangents.points_and_jacobians(start, last_carried(path))

    def to_weights(self, degree: int | None, tol: float) -> ControlledFlow:
        tol = max(checks.not_negative("tol", tol), 1e-3 if self.q.dtype == "float32" else 0)
        end = checks.without_gradient(self).path(save="end", throw=False).q[-1]
        for tried in _DEGREES if degree is None else [checks.count("degree", degree, least=0)]:
            flow = self._polynomials(tried)
            missed = relative_miss(flow, self.q, end)
            if (known := checks.concrete(missed)) is None:
                weights = [checks.nan_unless(missed <= tol, w) for w in flow.parameters()]
                return flow.with_parameters(weights)._with_fields(momenta=self.p)
            if known <= tol:
                return flow
        raise SolveError(
            f"Polynomials of degree {tried} miss the end points by {known:.2g} of the way. "
            "Raise the degree or tol; a flow of few fixed steps is not a continuous one."
        )

    def _polynomials(self, degree: int) -> ControlledFlow:
        """The flow whose weights are those of the shot at Gauss's nodes."""
        times, matrix = _legendre.projection(degree)
        values = Weights.along(self.path(save=times), self.H)
        weights = jax.tree.map(lambda x: _legendre.combine(matrix, x[1:-1]), values)
        return ControlledFlow(self.H, self.q, degree=degree, momenta=self.p, **weights._asdict())

    def _with_defaults(self, options: ShotOptions) -> ShotOptions:
        return {"steps": self.steps, "solver": self.solver, **options}


@eqx.filter_jit
def _invert_steps(shot: ContinuousShot, z: Points, guess: Points, t: Scalar) -> Points:
    unit = kernels.length_of(shot.H.kernel, shot.q)
    return _newton.invert(lambda x: shot.linearised(x, t), z, guess, unit)
