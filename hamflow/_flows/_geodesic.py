"""The diffeomorphism that initial momenta make."""

import dataclasses
from typing import Any, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import AbstractHamiltonian, KernelHamiltonian
from .._integration import Path, shoot
from .._integration._options import choose_solver
from ..kernels._tiles import matmul
from . import _kernel_metric, _tangents
from ._base import AbstractFlow, Metric

_SEARCH_STEPS = (5, 10, 20, 40, 80, 160)  # of RK4
_NEWTON_STEPS = 30
_FOLD_PROBES = 1000


@final
class GeodesicFlow(AbstractFlow):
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
    """

    H: KernelHamiltonian
    points: Array
    momenta: Array
    control_points: Array
    steps: int | None = eqx.field(static=True)
    solver: str | diffrax.AbstractSolver | None
    alignment: Array | None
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
    ) -> None:
        if not isinstance(H, KernelHamiltonian):
            raise ValueError(
                f"GeodesicFlow needs a KernelHamiltonian, not a {type(H).__name__}: "
                "only a kernel moves the whole space."
            )
        x, q, p = _checks.real_arrays(
            points=getattr(points, "points", points), control_points=control_points, momenta=momenta
        )
        _checks.require_points("points", x)
        self.H = _checks.cast(H, x.dtype)
        self.points = x
        self._carries = q is not None
        self.control_points = x if q is None else q
        _checks.require_points("control_points", self.control_points, dim=x.shape[1])
        self.momenta = jnp.zeros_like(self.control_points) if p is None else p
        names = "control_points" if self._carries else "points", "momenta"
        _checks.require_momenta(self.control_points, self.momenta, names)
        self.steps = None if steps is None else _checks.count("steps", steps)
        choose_solver(solver, self.steps, False, x.dtype)
        self.solver = _checks.Name(solver) if isinstance(solver, str) else solver
        self.alignment = None if alignment is None else _affine(alignment, x)

    def __call__(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """Where the flow has taken any points, of shape (M, d), at time t."""
        path = self.shoot(t1=t, save="end", carry=self._checked(points))
        return self._aligned(_carried(path))

    def inverse(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """The points that the flow takes to these at time t."""
        z = self._checked(points)
        if self.alignment is not None:
            z = jnp.linalg.solve(self.alignment[:-1, :-1], (z - self.alignment[None, :-1, -1]).T).T
        there = self.shoot(t1=t, save="end")
        options: dict[str, Any] = {"steps": self.steps, "solver": self.solver, "save": "end"}
        back = shoot(self.H, there.q[-1], there.p[-1], t1=-jnp.asarray(t), carry=z, **options)
        if self.steps is None:
            return _carried(back)
        x = _invert_steps(self, z, _carried(back), jnp.asarray(t))
        known = _checks.concrete(x)
        if known is not None and np.isnan(known).any():
            raise SolveError(
                f"The map of {self.steps} steps could not be inverted at "
                f"{np.isnan(known).any(axis=1).sum()} of the points: it folds. Take more steps."
            )
        return x

    def shoot(self, **options: Any) -> Path:
        """The path of the control points, before any alignment. Options are those of `shoot`."""
        return self._shoot(self.H, **options)

    @property
    def energy(self) -> Array:
        """E = 2H."""
        return 2 * self.H(self.control_points, self.momenta)

    @property
    def length(self) -> Array:
        """√E: the distance from the source to its image, if no other path is shorter."""
        energy = self.energy
        return jnp.where(energy <= 0, 0, jnp.sqrt(jnp.where(energy <= 0, 1, energy)))

    def jacobian_determinant(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """det Dφ at each point: the factor by which volume changes there, alignment included."""
        determinants = jnp.linalg.det(self._linearised(self._checked(points), t)[1])
        if self.alignment is None:
            return determinants
        return determinants * jnp.linalg.det(self.alignment[:-1, :-1])

    def has_folds(self, points: Any = None) -> Array:
        """Whether det Dφ ≤ 0 at any of the points.

        By default these are the flow's own, and about a thousand spread over their bounding box.
        A true geodesic has no folds unless it crushes volume below the solver's accuracy; a map of
        too few steps can have them.
        """
        z = self._probes() if points is None else self._checked(points)
        return ~jnp.all(jnp.linalg.det(self._linearised(z, 1.0)[1]) > 0)

    def _probes(self) -> Array:
        d = self.points.shape[1]
        spread = np.random.default_rng(0).random((_FOLD_PROBES, d)).astype(self.points.dtype)
        margin = self.H._frame(self.control_points, self.momenta).length
        low = self.points.min(axis=0, keepdims=True) - margin
        high = self.points.max(axis=0, keepdims=True) + margin
        return jnp.concatenate([self.points, low + spread * (high - low)])

    def _checked(self, points: Any) -> Array:
        (z,) = _checks.real_arrays(points=getattr(points, "points", points))
        _checks.require_points("points", z, dim=self.points.shape[1], empty=True)
        return z

    def _shoot(self, H: AbstractHamiltonian, **options: Any) -> Path:
        options = {"steps": self.steps, "solver": self.solver, **options}
        return shoot(H, self.control_points, self.momenta, **options)

    def _linearised(self, z: Array, t: ArrayLike) -> tuple[Array, Array]:
        """φ and Dφ at z, before any alignment."""
        start = _tangents.with_frames(z, self.H._frame(self.control_points, self.momenta).length)
        path = self._shoot(_tangents.WithTangents(self.H), t1=t, save="end", carry=start)
        return _tangents.points_and_jacobians(start, _carried(path))

    def _aligned(self, z: Array) -> Array:
        if self.alignment is None:
            return z
        turned = matmul(z, self.alignment[:-1, :-1].T)
        return turned + jnp.broadcast_to(self.alignment[:-1, -1], turned.shape)

    def _replace(self, **changes: Any) -> "GeodesicFlow":
        changed = object.__new__(GeodesicFlow)
        for field in dataclasses.fields(self):
            object.__setattr__(
                changed, field.name, changes.get(field.name, getattr(self, field.name))
            )
        return changed

    def _parameters(self) -> Array:
        return self.momenta

    def _with(self, parameters: Array) -> "GeodesicFlow":
        return self._replace(momenta=parameters)

    def _end(self) -> Array:
        path = self.shoot(save="end", carry=self.points if self._carries else None, throw=False)
        return self._aligned(_carried(path) if self._carries else path.q[-1])

    def _energy(self) -> Array:
        return 2 * self.H._value(self.control_points, self.momenta)

    def _metric(self) -> Metric:
        return _kernel_metric.inverse_metric(self.H.kernel, self.H.nugget, self.control_points)

    def _random_change(self, rng: np.random.Generator) -> Array:
        q = self.control_points
        noise = jnp.asarray(rng.normal(size=q.shape), q.dtype)
        speed = jnp.max(jnp.abs(self.H._field((q, noise, None))[0]))
        return noise * self.H._frame(q, noise).length / jnp.where(speed > 0, speed, 1)

    def _approximation(self, level: int) -> "GeodesicFlow | None":
        if self.steps is not None:
            return self if level == 0 else None
        return (
            self._replace(steps=_SEARCH_STEPS[level], solver=None)
            if level < len(_SEARCH_STEPS)
            else None
        )

    def _exact(self) -> "GeodesicFlow":
        return self if self.steps is None else self._replace(steps=None, solver=None)


def _carried(path: Path) -> Array:
    assert path.carried is not None
    return path.carried[-1]


def _affine(alignment: ArrayLike, x: Array) -> Array:
    (matrix,) = _checks.real_arrays(
        alignment=np.asarray(alignment, x.dtype) if isinstance(alignment, np.ndarray) else alignment
    )
    d = x.shape[1]
    known = _checks.concrete(matrix)
    valid = matrix.shape == (d + 1, d + 1) and (
        known is None
        or (np.array_equal(known[-1], np.eye(d + 1)[-1]) and np.linalg.det(known[:-1, :-1]) > 0)
    )
    if not valid:
        raise ValueError(
            f"alignment must be a ({d + 1}, {d + 1}) matrix with the last row (0, …, 0, 1) and a "
            "positive determinant, such as hf.align returns."
        )
    return matrix.astype(x.dtype)


@eqx.filter_jit
def _invert_steps(flow: GeodesicFlow, z: Array, guess: Array, t: Array) -> Array:
    """Solve φ(x) = z by Newton's method, since steps backward only nearly undo those forward."""

    def correction(flow: GeodesicFlow, x: Array, z: Array, t: Array) -> Array:
        image, jacobians = flow._linearised(x, t)
        step = jnp.linalg.solve(jacobians, (z - image)[..., None])[..., 0]
        return step * jnp.where(jnp.linalg.det(jacobians) > 0, 1, jnp.nan)[:, None].astype(z.dtype)

    frozen, *rest = jax.tree.map(
        lambda x: lax.stop_gradient(x) if eqx.is_array(x) else x, (flow, z, t)
    )
    eps = float(jnp.finfo(z.dtype).eps)
    length = flow.H._frame(flow.control_points, flow.momenta).length
    small = eps**0.5 * length + 16 * eps * jnp.max(jnp.abs(rest[0]), initial=0)

    def improve(state: Any) -> Any:
        x, _, count = state
        step = correction(frozen, x, *rest)
        return x + step, jnp.abs(step).max(axis=1), count + 1

    x, sizes, _ = lax.while_loop(
        lambda state: jnp.any(state[1] > small) & (state[2] < _NEWTON_STEPS),
        improve,
        (lax.stop_gradient(guess), jnp.full(len(z), jnp.inf, z.dtype), 0),
    )
    # One more step from the solution has the derivative of the inverse.
    x = x + correction(flow, x, z, t)
    return x * jnp.where(sizes <= small, 1, jnp.nan)[:, None].astype(z.dtype)
