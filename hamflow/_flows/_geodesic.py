"""The diffeomorphism that initial momenta make."""

from typing import Any, Unpack, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from .. import kernels, solvers
from .._base import checks
from .._base.saved import saved_as
from .._base.types import PerPoint, Points, Scalar, Vectors
from .._data.shapes import PointsLike, as_points
from .._data.space import Space, space_of
from .._hamiltonians import KernelHamiltonian, momentum_scale
from .._integration import ParticleSystem, Path, ShotOptions, choose_solver
from .._sums.tiling import matmul
from . import _kernel_metric
from ._base import (
    SEARCH_STEPS,
    AbstractFlow,
    AbstractKernelFlow,
    Level,
    Metric,
    last_carried,
    pointwise,
    require_hamiltonian,
)
from ._controlled import ControlledFlow, checked_degree
from ._image_grids import ImageGrids, Listed
from ._layer import LayerFlow
from ._precision import in_own_precision
from ._shots import AbstractShot, ContinuousShot, LayeredShot
from ._weighted import geodesic_of

# Two or three steps are enough for a mild deformation, so a large fit tries them first. From this
# many pairs of a point and a control point, such drafts save more time than their checks take. An
# optimiser can soon exploit a draft's error, so J must be right to a small share.
_DRAFT_STEPS = (2, 3)
_DRAFT_ERROR = 1e-3
_MANY_PAIRS = 500**2


def _saved_solver(flow: "GeodesicFlow") -> str | diffrax.AbstractSolver | None:
    """The solver's name, if it has one."""
    names = (name for name, make in solvers.NAMES.items() if eqx.tree_equal(make(), flow.solver))
    return next(names, flow.solver)


def _control_points_were_moved(flow: "GeodesicFlow") -> bool:
    """Whether the control points began as the points, until a user changed either array."""
    if flow._carries or flow.control_points is flow.points:
        return False
    return not jnp.array_equal(flow.control_points, flow.points)


def _saved_control_points(flow: "GeodesicFlow") -> Points | None:
    return flow.control_points if flow._carries or _control_points_were_moved(flow) else None


def _saved_grids(flow: "GeodesicFlow") -> Listed | None:
    return None if flow._grids is None else flow._grids.listed()


def _saved_headers(flow: "GeodesicFlow") -> str | None:
    return None if flow._grids is None else flow._grids.headers_as_json()


def _rebuild(
    _carries: bool | None,
    _grids: Listed | None,
    _headers: str | None,
    _space: Space | None,
    **arguments: Any,
) -> "GeodesicFlow":
    if not isinstance(_space, Space | None):
        raise ValueError(f"its space is a {type(_space).__name__}.")
    flow = with_space(GeodesicFlow(**arguments), _space)
    if _grids is not None:
        flow = with_grids(flow, ImageGrids.from_saved(_grids, _headers, flow.points.shape[1]))
    return flow if _carries is None else flow._with_fields(_carries=_carries)


@final
@saved_as(
    "GeodesicFlow",
    *["H", "points", "momenta", "control_points", "steps", "solver", "alignment", "layers"],
    *["_carries", "_grids", "_headers", "_space"],
    rebuild=_rebuild,
    added={"layers": 2, "_carries": 3, "_grids": 3, "_headers": 4, "_space": 4},
    overrides={
        "control_points": _saved_control_points,
        "solver": _saved_solver,
        "_grids": _saved_grids,
        "_headers": _saved_headers,
    },
)
class GeodesicFlow(AbstractKernelFlow):
    """The deformation φ that is made by shooting momenta p from control points q.

    Space moves with the velocity v(x) = Σ_j Γ(x, q_j) p_j of the kernel Γ, while q and p follow
    Hamilton's equations for `H` from time 0 to time 1.

    Args:
        H: A `KernelHamiltonian`.
        points: The points whose images a loss compares with its target: an (N, d) array or a shape.
        momenta: The initial momentum at each control point. The default is zero, which moves
            nothing.
        control_points: Where the momenta sit. By default they sit on `points`. Otherwise `points`
            are carried along by the field, and do not act on it.
        steps: None for the true geodesic. An integer makes the flow the map of exactly that many
            steps, both in a fit and afterwards.
        solver: The solver, as in `shoot`.
        alignment: A (d + 1, d + 1) affine matrix to apply after φ, such as `align` returns.
        layers: A number L makes the flow the network of L layers that `shoot_layers` gives, in the
            place of the continuous geodesic.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
        >>> flow = hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[1.0, 0.0]])
        >>> moved = flow([[0.0, 0.0], [0.0, 9.0]])  # the far point stays where it is
        >>> print(moved.round(3))
        [[1. 0.]
         [0. 9.]]
        >>> print(flow.inverse(moved).round(3) + 0.0)
        [[0. 0.]
         [0. 9.]]
    """

    H: KernelHamiltonian
    points: Points
    momenta: Vectors
    control_points: Points
    steps: int | None = eqx.field(static=True)
    solver: str | diffrax.AbstractSolver | None
    alignment: Float[Array, "d+1 d+1"] | None
    layers: int | None = eqx.field(static=True)
    # Whether the points differ from the control points, and so are only carried by their field.
    _carries: bool = eqx.field(static=True, repr=False)
    _grids: ImageGrids | None = eqx.field(static=True, repr=False)
    _space: Space | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        H: KernelHamiltonian,
        points: PointsLike,
        *,
        momenta: ArrayLike | None = None,
        control_points: ArrayLike | None = None,
        steps: int | None = None,
        solver: str | diffrax.AbstractSolver | None = None,
        alignment: ArrayLike | None = None,
        layers: int | None = None,
    ) -> None:
        require_hamiltonian("GeodesicFlow", H)
        x, q, p = checks.real_arrays(
            points=as_points(points), control_points=control_points, momenta=momenta
        )
        kernels.require_points_for(H.kernel, "points", x)
        self.H = checks.cast(H, x.dtype)
        self.points = x
        self._carries = q is not None
        self.control_points = x if q is None else q
        kernels.require_points_for(H.kernel, "control_points", self.control_points)
        checks.require_like("control_points", self.control_points, x)
        self.momenta = jnp.zeros_like(self.control_points) if p is None else p
        names = "control_points" if self._carries else "points", "momenta"
        checks.require_momenta(self.control_points, self.momenta, names)
        self.steps = None if steps is None else checks.count("steps", steps)
        self.layers = None if layers is None else checks.count("layers", layers)
        if layers is not None and (steps is not None or solver is not None):
            raise ValueError("Layers take steps of their own. Leave out steps and solver.")
        choose_solver(solver, self.steps, solvers.Setting(), x.dtype)
        self.solver = checks.Name(solver) if isinstance(solver, str) else solver
        self.alignment = None if alignment is None else _affine(alignment, x)
        self._grids = None
        self._space = space_of(points)

    @in_own_precision
    @pointwise
    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Move points of the shape (M, d) or (d,) from time 0 to time t, and then align them."""
        return aligned(self, self._shot().move(self._checked(points), t))

    @in_own_precision
    @pointwise
    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the flow and its alignment take to the given points by time t."""
        z = self._checked(points)
        if self.alignment is not None:
            z = jnp.linalg.solve(self.alignment[:-1, :-1], (z - self.alignment[None, :-1, -1]).T).T
        return self._shot().move_back(z, t)

    @in_own_precision
    def shoot(self, **options: Unpack[ShotOptions]) -> Path:
        """Return the `Path` of the control points and their momenta, before any alignment.

        It takes the options of `hf.shoot`, or those of `hf.shoot_layers` if the flow has `layers`.
        """
        return self._shot().path(**options)

    @property
    @in_own_precision
    def energy(self) -> Scalar:
        """The energy E = ∫‖v‖² dt = 2H(q, p). With `layers` it is the mean of their 2H."""
        return self._shot().energy()

    @in_own_precision
    @pointwise
    def jacobian_determinant(self, points: PointsLike, t: ArrayLike = 1.0) -> PerPoint:
        """det Dφ at each point: the factor by which volume changes there, alignment included."""
        determinants = self._shot().determinants(self._checked(points), t)
        if self.alignment is None:
            return determinants
        return determinants * jnp.linalg.det(self.alignment[:-1, :-1])

    def to_weights(
        self, *, degree: int | None = None, tol: float = 1e-6
    ) -> LayerFlow | ControlledFlow:
        """Convert to a flow that is given by its weights, whose points are the control points.

        A flow with `layers` becomes a `LayerFlow`, exactly. A continuous flow becomes a
        `ControlledFlow`, whose polynomials are checked against this flow's end points.

        Args:
            degree: The degree of the polynomials in time. The default is the first of 7, 15, 31 and
                63 that meets `tol`.
            tol: How far an end point may lie from this flow's, as a fraction of the largest
                displacement of any point. In float32 it is at least 1e-3.

        Raises:
            SolveError: If the polynomials do not meet `tol`. Under `jit` the weights are NaN
                instead.
        """
        if self.alignment is not None:
            raise ValueError("Weights cannot hold an alignment. Make the flow without one.")
        if degree is not None and self.layers is None:
            checked_degree(degree)
        return self._shot().to_weights(degree, tol)

    @in_own_precision
    def sparse(self, *, tol: float = 0.0) -> "GeodesicFlow":
        """Keep only the control points whose momentum exceeds `tol` times the largest momentum.

        After a fit with the hinge loss, these are the support vectors. The result's shape depends
        on the momenta, so this method cannot be traced.
        """
        sizes = np.abs(np.asarray(self.momenta)).reshape(len(self.momenta), -1).max(axis=1)
        kept = sizes > checks.not_negative("tol", tol) * sizes.max()
        kept[np.argmax(sizes)] = True
        q = self.control_points[kept]
        p = self.momenta[kept] * (
            momentum_scale(self.H, q) / momentum_scale(self.H, self.control_points)
        )
        return self._with_fields(control_points=q, momenta=p, _carries=True)

    def _known_space(self) -> Space | None:
        return self._space

    def _shot(self) -> AbstractShot:
        start = self.H, self.control_points, self.momenta
        if isinstance(self.momenta, np.ndarray):  # as `with_all_digits` leaves them
            start = checks.cast(start, jax.dtypes.canonicalize_dtype(self.momenta.dtype))
        if self.layers is None:
            return ContinuousShot(*start, self.steps, self.solver)
        return LayeredShot(*start, self.layers)

    def _least_determinants(self, z: Points) -> PerPoint:
        return self._shot().least_determinants(z)

    def _moves_all_space(self) -> bool:
        return self._shot().moves_all_space()

    def _unit(self) -> Scalar:
        return kernels.length_of(self.H.kernel, self.control_points)

    def parameters(self) -> Vectors:
        return self.momenta

    def with_parameters(self, parameters: Vectors) -> "GeodesicFlow":
        return self._with_fields(momenta=parameters)

    def run(self) -> tuple[Points, Scalar]:
        path, energy = self._shot().run(self.points if self._carries else None)
        end = last_carried(path) if self._carries else path.q[-1]
        # The last step can end outside a box, where no field is evaluated. Only H shows that, and
        # it costs a sum which no other kernel needs.
        if kernels.domains(self.H):
            end = checks.nan_unless(path.ok, end)
        return aligned(self, end), energy

    def starting_from(self, points: Points) -> "GeodesicFlow":
        q = self.control_points if self._carries else points
        return self._with_fields(points=points, control_points=q)

    def _depends_on_points(self) -> bool:
        return not self._carries

    def metric(self, nu: Array) -> Metric:
        return _kernel_metric.for_geodesic(self.H, self.control_points, nu)

    def random_change(self, rng: np.random.Generator) -> Vectors:
        q = self.control_points
        noise = jnp.asarray(rng.normal(size=q.shape), q.dtype)
        velocity, _, _ = ParticleSystem(self.H).field(jnp.zeros((), q.dtype), (q, noise, None))
        speed = jnp.max(jnp.abs(velocity))
        return noise * self._unit() / jnp.where(speed > 0, speed, 1)

    def levels(self) -> list[Level["GeodesicFlow"]]:
        if self.steps is not None or self.layers is not None:
            return [Level(self)]
        levels = [Level(with_steps(self, steps)) for steps in SEARCH_STEPS]
        if len(self.control_points) * len(self.points) < _MANY_PAIRS:
            return levels
        finer = levels[0].approximation
        return [*(Level(with_steps(self, n), _DRAFT_ERROR, finer) for n in _DRAFT_STEPS), *levels]

    def exact(self) -> "GeodesicFlow":
        return self if self.steps is None else self._with_fields(steps=None, solver=None)

    def check_before_fitting(self) -> None:
        if _control_points_were_moved(self):
            checks.warn(
                "The flow's control points were moved off its points, but a fit takes the two to "
                "be the same. Make the flow again, with control_points=flow.control_points."
            )
        ParticleSystem(self.H).warn_before_run()

    def warn_after_fitting(self) -> None:
        self._shot().warn_of_folds()


def has_control_points(flow: GeodesicFlow) -> bool:
    """Whether the momenta sit apart from the flow's points, which are then only carried."""
    return flow._carries


def end_state(flow: GeodesicFlow) -> tuple[Points, Vectors, Scalar]:
    """q(1) before any alignment, p(1) without the mean field's factor, and E. NaN on a failure."""
    path, energy = flow._shot().run(None)
    return path.q[-1], path.p[-1] / momentum_scale(flow.H, flow.control_points), energy


def aligned(flow: GeodesicFlow, z: Array) -> Array:
    """Apply the flow's alignment alone to points, which may have any leading axes."""
    return z if flow.alignment is None else _transformed(flow.alignment, z)


def with_steps(flow: GeodesicFlow, steps: int, solver: str | None = None) -> GeodesicFlow:
    """The map of so many equal steps along the same geodesic, by default of RK4."""
    return flow._with_fields(steps=steps, solver=solver and checks.Name(solver))


def with_alignment(flow: GeodesicFlow, alignment: ArrayLike) -> GeodesicFlow:
    """The same deformation, followed by this affine matrix."""
    return flow._with_fields(alignment=_affine(alignment, flow.points))


def with_space(flow: GeodesicFlow, space: Space | None) -> GeodesicFlow:
    """The same map, which remembers the unit and the axes of the coordinates that it moves."""
    return flow._with_fields(_space=space)


def known_space(flow: AbstractFlow) -> Space | None:
    """The unit and the axes of a flow's coordinates, if it was made from a file that has them."""
    return flow._known_space()


def with_grids(flow: GeodesicFlow, grids: ImageGrids) -> GeodesicFlow:
    """The same map, which remembers the grids of the two images that it was fitted to."""
    return flow._with_fields(_grids=grids)


def grids_of(flow: AbstractFlow) -> ImageGrids | None:
    """The grids of the images that a flow was fitted to, if it was fitted to images."""
    return flow._grids if isinstance(flow, GeodesicFlow) else None


@geodesic_of.register
def _of_layers(flow: LayerFlow, momenta: Array) -> GeodesicFlow:
    return GeodesicFlow(flow.H, flow.points, momenta=momenta[0], layers=flow.layers)


@geodesic_of.register
def _of_polynomials(flow: ControlledFlow, momenta: Array) -> GeodesicFlow:
    return GeodesicFlow(flow.H, flow.points, momenta=momenta)


def _affine(alignment: ArrayLike, x: Array) -> Array:
    (matrix,) = checks.real_arrays(
        alignment=np.asarray(alignment, x.dtype) if isinstance(alignment, np.ndarray) else alignment
    )
    d = x.shape[1]
    known = checks.concrete(matrix)
    valid = (x.ndim, *matrix.shape) == (2, d + 1, d + 1) and (
        known is None
        or (
            np.array_equal(known[-1], np.eye(d + 1)[-1]) and abs(np.linalg.det(known[:-1, :-1])) > 0
        )
    )
    if not valid:
        raise ValueError(
            f"alignment must be a ({d + 1}, {d + 1}) matrix with the last row (0, …, 0, 1) and a "
            "determinant that is not 0, such as hf.align returns."
        )
    return matrix.astype(x.dtype)


@jax.jit
def _transformed(matrix: Array, z: Array) -> Array:
    turned = matmul(z, matrix[:-1, :-1].T)
    return turned + jnp.broadcast_to(matrix[:-1, -1], turned.shape)
