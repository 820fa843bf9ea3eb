"""The diffeomorphism that initial momenta make."""

from typing import Any, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import AbstractHamiltonian, KernelHamiltonian
from .._integration import Path, shoot, shoot_layers
from .._integration._options import choose_solver
from .._sums.tiling import matmul
from ..kernels import Gaussian
from . import _kernel_metric, _legendre, _newton, _tangents
from ._base import SEARCH_STEPS, AbstractKernelFlow, Metric, Reference, require_hamiltonian
from ._controlled import ControlledFlow
from ._layer import LayerFlow
from ._weighted import Control, miss

_DEGREES = (7, 15, 31, 63)
_MANY_PAIRS = 500_000  # from which a draft saves more time than it takes to compile


@final
class GeodesicFlow(AbstractKernelFlow):
    """The deformation φ made by shooting momenta from control points.

    Args:
        H: A `KernelHamiltonian`.
        points: The points whose images a loss compares with its target: (N, d), or a shape.
        momenta: One for each control point. The default is zero, which moves nothing.
        control_points: Where the momenta sit, if not on `points`, which are then carried.
        steps: None for the true geodesic. An integer makes the flow the map of exactly that many
            steps, in fitting and afterwards.
        solver: As in `shoot`.
        alignment: A (d + 1, d + 1) affine matrix, such as `align` returns, to apply after φ.
        layers: L, to make the flow the network that `shoot_layers` gives, and not a continuous one.
    """

    H: KernelHamiltonian
    points: Array
    momenta: Array
    control_points: Array
    steps: int | None = eqx.field(static=True)
    solver: str | diffrax.AbstractSolver | None
    alignment: Array | None
    layers: int | None = eqx.field(static=True)
    _carries: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        H: KernelHamiltonian,
        points: Any,
        *,
        momenta: ArrayLike | None = None,
        control_points: ArrayLike | None = None,
        steps: int | None = None,
        solver: str | diffrax.AbstractSolver | None = None,
        alignment: ArrayLike | None = None,
        layers: int | None = None,
    ) -> None:
        require_hamiltonian("GeodesicFlow", H)
        x, q, p = _checks.real_arrays(
            points=getattr(points, "points", points), control_points=control_points, momenta=momenta
        )
        H.kernel._require_points("points", x)
        self.H = _checks.cast(H, x.dtype)
        self.points = x
        self._carries = q is not None
        self.control_points = x if q is None else q
        H.kernel._require_points("control_points", self.control_points)
        _checks.require_like("control_points", self.control_points, x)
        self.momenta = jnp.zeros_like(self.control_points) if p is None else p
        names = "control_points" if self._carries else "points", "momenta"
        _checks.require_momenta(self.control_points, self.momenta, names)
        self.steps = None if steps is None else _checks.count("steps", steps)
        self.layers = None if layers is None else _checks.count("layers", layers)
        if layers is not None and (steps is not None or solver is not None):
            raise ValueError("Layers take steps of their own. Leave out steps and solver.")
        choose_solver(solver, self.steps, False, x.dtype)
        self.solver = _checks.Name(solver) if isinstance(solver, str) else solver
        self.alignment = None if alignment is None else _affine(alignment, x)

    def __call__(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """Where the flow has taken any points, of shape (M, d), at time t."""
        if self.layers is not None:
            return self._aligned(self._network()(points, t))
        path = self.shoot(t1=t, save="end", carry=self._checked(points))
        return self._aligned(_carried(path))

    def inverse(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """The points that the flow takes to these at time t."""
        z = self._checked(points)
        if self.alignment is not None:
            z = jnp.linalg.solve(self.alignment[:-1, :-1], (z - self.alignment[None, :-1, -1]).T).T
        if self.layers is not None:
            return self._network().inverse(z, t)
        there = self.shoot(t1=t, save="end")
        options: dict[str, Any] = {"steps": self.steps, "solver": self.solver, "save": "end"}
        back = shoot(self.H, there.q[-1], there.p[-1], t1=-jnp.asarray(t), carry=z, **options)
        if self.steps is None:
            return _carried(back)
        x = _invert_steps(self, z, _carried(back), jnp.asarray(t))
        return _newton.require_inverted(x, f"{self.steps} steps", "Take more steps.")

    def shoot(self, **options: Any) -> Path:
        """The control points' path, before any alignment.

        Options are those of `shoot`, or with `layers` those of `shoot_layers`.
        """
        if self.layers is None:
            return self._shoot(self.H, **options)
        options = {"layers": self.layers, **options}
        return shoot_layers(self.H, self.control_points, self.momenta, **options)

    @property
    def energy(self) -> Array:
        """E = 2H, or with `layers` its mean over them."""
        if self.layers is not None:
            return self._network().energy
        return 2 * self.H(self.control_points, self.momenta)

    def jacobian_determinant(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """det Dφ at each point: the factor by which volume changes there, alignment included."""
        if self.layers is not None:
            determinants = self._network().jacobian_determinant(points, t)
        else:
            determinants = jnp.linalg.det(self._linearised(self._checked(points), t)[1])
        if self.alignment is None:
            return determinants
        return determinants * jnp.linalg.det(self.alignment[:-1, :-1])

    def to_weights(self, *, degree: int | None = None, tol: float = 1e-6) -> Any:
        """The same deformation by its weights, with the control points as its points.

        With `layers` that is a `LayerFlow`, exactly. Otherwise it is a `ControlledFlow`, whose end
        points are checked.

        Args:
            degree: That of the polynomials. By default it is the first of 7, 15, 31 and 63 that
                is accurate.
            tol: How far an end point may lie from this flow's, as a fraction of the longest way
                that any point goes. In float32 it is at least 1e-3.

        Raises:
            SolveError: If the polynomials miss. Under `jit` the weights are NaN instead.
        """
        if self.alignment is not None:
            raise ValueError("Weights cannot hold an alignment. Make the flow without one.")
        if self.layers is not None:
            return self._network()
        own = self._replace(points=self.control_points, _carries=False)
        tol = max(_checks.not_negative("tol", tol), 1e-3 if own.points.dtype == "float32" else 0)
        for tried in _DEGREES if degree is None else [_checks.count("degree", degree, least=0)]:
            times, matrix = _legendre.projection(tried)
            path = own.shoot(save=times)
            values = jax.tree.map(lambda x: x[1:-1], own._control(path))
            weights = jax.tree.map(lambda x: _legendre.combine(matrix, x), values)  # noqa: B023
            flow = ControlledFlow(
                self.H, own.points, degree=tried, momenta=self.momenta, **weights._asdict()
            )
            missed = miss(own, flow)
            if (known := _checks.concrete(missed)) is None:
                factor = jnp.where(missed <= tol, 1, jnp.nan).astype(own.points.dtype)
                return flow._replace(**jax.tree.map(lambda x: x * factor, weights)._asdict())  # noqa: B023
            if known <= tol:
                return flow
        raise SolveError(
            f"Polynomials of degree {tried} miss the end points by {known:.2g} of the way. "
            "Raise the degree or tol; a flow of few fixed steps is not a continuous one."
        )

    def sparse(self, *, tol: float = 0.0) -> "GeodesicFlow":
        """The flow of only those control points whose momentum is over `tol` of the largest.

        After a hinge loss these are the support vectors. It cannot be traced.
        """
        sizes = np.abs(np.asarray(self.momenta)).reshape(len(self.momenta), -1).max(axis=1)
        kept = sizes > _checks.not_negative("tol", tol) * sizes.max()
        kept[np.argmax(sizes)] = True
        q = self.control_points[kept]
        p = self.momenta[kept] * (self.H._count(q) / self.H._count(self.control_points))
        return self._replace(control_points=q, momenta=p, _carries=True)

    def _control(self, path: Path) -> Control:
        """The weights at each of a path's times."""
        nugget = _checks.concrete(self.H.nugget)
        return Control(path.alpha, None if path.alpha is not None and nugget == 0 else path.p)

    def _network(self) -> LayerFlow:
        path = self.shoot(throw=False)
        if _checks.concrete(path.ok) is not None and not path.ok:
            self.shoot()
        weights = self._control(path)._asdict()
        return LayerFlow(self.H, self.control_points, layers=len(path.p), momenta=path.p, **weights)

    def _least_determinants(self, z: Array) -> Array:
        if self.layers is not None:
            return self._network()._least_determinants(z)
        return jnp.linalg.det(self._linearised(z, 1.0)[1])

    def _track(self) -> Array:
        return self.shoot(throw=False).q

    def _moves_all_space(self) -> bool:
        return self.layers is None or super()._moves_all_space()

    def _unit(self) -> Array:
        return self.H._frame(self.control_points, self.momenta).length

    def _shoot(self, H: AbstractHamiltonian, **options: Any) -> Path:
        options = {"steps": self.steps, "solver": self.solver, **options}
        return shoot(H, self.control_points, self.momenta, **options)

    def _linearised(self, z: Array, t: ArrayLike) -> tuple[Array, Array]:
        """φ and Dφ at z, before any alignment."""
        start = _tangents.with_frames(z, self._unit())
        path = self._shoot(_tangents.WithTangents(self.H), t1=t, save="end", carry=start)
        return _tangents.points_and_jacobians(start, _carried(path))

    def _aligned(self, z: Array) -> Array:
        return z if self.alignment is None else _transformed(self.alignment, z)

    def _parameters(self) -> Array:
        return self.momenta

    def _with(self, parameters: Array) -> "GeodesicFlow":
        return self._replace(momenta=parameters)

    def _run(self) -> tuple[Array, Array]:
        options = {"carry": self.points if self._carries else None, "throw": False}
        if self.layers is None:
            path = self.shoot(save="end", **options)
            energy = 2 * self.H._value(self.control_points, self.momenta)
        else:
            path = self.shoot(**options)
            energy = 2 * jnp.mean(path.hamiltonian)
        end = _carried(path) if self._carries else path.q[-1]
        if self.H.kernel._boxes():  # the last step can end outside, where no field is evaluated
            end = end * jnp.where(path.ok, 1, jnp.nan).astype(end.dtype)
        return self._aligned(end), energy

    def _on(self, points: Array) -> "GeodesicFlow":
        q = self.control_points if self._carries else points
        return self._replace(points=points, control_points=q)

    def _needs_points(self) -> bool:
        return not self._carries

    def _metric(self, nu: Array) -> Metric:
        return _kernel_metric.for_geodesic(self.H, self.control_points, nu)

    def _random_change(self, rng: np.random.Generator) -> Array:
        q = self.control_points
        noise = jnp.asarray(rng.normal(size=q.shape), q.dtype)
        speed = jnp.max(jnp.abs(self.H._field((q, noise, None))[0]))
        return noise * self._unit() / jnp.where(speed > 0, speed, 1)

    def _approximation(self, level: int) -> "GeodesicFlow | None":
        if self.steps is not None or self.layers is not None:
            return self if level == 0 else None
        if level >= len(SEARCH_STEPS):
            return None
        return self._replace(steps=SEARCH_STEPS[level], solver=None)

    def _draft(self) -> "GeodesicFlow | None":
        pairs = len(self.control_points) * len(self.points)
        if self.steps is not None or self.layers is not None or pairs < _MANY_PAIRS:
            return None
        return self._replace(steps=2, solver=None)

    def _reference(self, approximation: "GeodesicFlow") -> Reference | None:
        parts, steps = self.H.kernel._parts(), approximation.steps
        widths = [float(part.width) for part in parts if isinstance(part, Gaussian)]
        is_plain = self.steps is None and self.alignment is None and len(widths) == len(parts)
        if not is_plain or steps is None or steps > SEARCH_STEPS[0]:
            return None
        # Where RK4 misses by a hundredth of a width, twice as many steps of eighth order are about
        # as accurate as adaptive ones. That needs a kernel as smooth as the Gaussian.
        return Reference(self._replace(steps=2 * steps, solver="dopri8"), min(widths) / 100)

    def _exact(self) -> "GeodesicFlow":
        return self if self.steps is None else self._replace(steps=None, solver=None)

    def _warn_before_fitting(self) -> None:
        self.H._warn_before_shooting()

    def _warn_after_fitting(self) -> None:
        if self.layers is not None:
            self._network()._warn_after_fitting()


def _carried(path: Path) -> Array:
    assert path.carried is not None
    return path.carried[-1]


def _affine(alignment: ArrayLike, x: Array) -> Array:
    (matrix,) = _checks.real_arrays(
        alignment=np.asarray(alignment, x.dtype) if isinstance(alignment, np.ndarray) else alignment
    )
    d = x.shape[1]
    known = _checks.concrete(matrix)
    valid = (x.ndim, *matrix.shape) == (2, d + 1, d + 1) and (
        known is None
        or (np.array_equal(known[-1], np.eye(d + 1)[-1]) and np.linalg.det(known[:-1, :-1]) > 0)
    )
    if not valid:
        raise ValueError(
            f"alignment must be a ({d + 1}, {d + 1}) matrix with the last row (0, …, 0, 1) and a "
            "positive determinant, such as hf.align returns."
        )
    return matrix.astype(x.dtype)


@jax.jit
def _transformed(matrix: Array, z: Array) -> Array:
    turned = matmul(z, matrix[:-1, :-1].T)
    return turned + jnp.broadcast_to(matrix[:-1, -1], turned.shape)


@eqx.filter_jit
def _invert_steps(flow: GeodesicFlow, z: Array, guess: Array, t: Array) -> Array:
    return _newton.invert(lambda x: flow._linearised(x, t), z, guess, flow._unit())
