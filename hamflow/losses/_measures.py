"""Losses for shapes without correspondence: kernel distances between measures.

Each shape is a set of centres c_a with features f_a, and

    loss = ⟨S,S⟩ − 2⟨S,T⟩ + ⟨T,T⟩,    ⟨S,T⟩ = Σ_ab exp(−|c_a − c_b|²/2σ²) f_a·f_b.
"""

import abc
import itertools
from typing import Protocol, final, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from .. import kernels
from .._base import checks
from .._base.types import Alpha, Points, Scalar
from .._data.shapes import HasPoints, PointsLike, as_points
from ..kernels import AbstractKernel, Gaussian
from ._base import AbstractLoss, require_shape

Measure = tuple[Points, Float[Array, "points features"]]
"""Centres, and their features."""


@runtime_checkable
class HasCells(HasPoints, Protocol):
    """A `Shape`, or another library's mesh."""

    @property
    def cells(self) -> ArrayLike | None: ...


Mesh = HasCells | tuple[ArrayLike, ArrayLike]


class _AbstractMeasure(AbstractLoss):
    _kernel: AbstractKernel
    _target: Measure | Alpha  # its weights α if the kernel has features
    _target_energy: Scalar  # ⟨T,T⟩
    _dim: int = eqx.field(static=True)

    @abc.abstractmethod
    def _measure(self, q: Points) -> Measure:
        """The moving shape, with its points at q."""

    def _set_target(
        self, width: ArrayLike | None, kernel: AbstractKernel | None, target: Measure
    ) -> None:
        name, centres = type(self).__name__, target[0]
        if kernel is None and width is not None:
            kernel = Gaussian(width)
        elif kernel is None or width is not None:
            raise ValueError(f"{name} needs a width, or else a kernel. Give one.")
        kernels.require_kernel(name, kernel)
        kernels.require_points_for(kernel, "target", centres)
        if not kernels.is_scalar(kernel, centres):
            raise ValueError(f"{name} needs a scalar kernel.")
        self._kernel, self._dim = checks.cast(kernel, centres.dtype), centres.shape[1]
        self._target, self._target_energy = kernels.within_domains(
            "The target is outside", _prepared, self._kernel, target
        )

    def _value(self, q: Points) -> Scalar:
        return self._distance(*self._measure(q))

    def _distance(self, c: Points, f: Float[Array, "points features"]) -> Scalar:
        """The squared distance of any measure from the target."""
        sums, space = kernels.sums_of(self._kernel), kernels.feature_space(self._kernel)
        if space is not None:
            assert not isinstance(self._target, tuple)
            return jnp.sum((space.project(c, f) - self._target) ** 2)
        centres, features = self._target
        if kernels.has_tolerance(self._kernel):
            # As one sum, its error is a share of the shapes' difference, and not of their size.
            return sums.energy(jnp.vstack([c, centres]), jnp.vstack([f, -features]))
        return sums.energy(c, f) - 2 * sums.pairing(c, f, centres, features) + self._target_energy

    def _cancellation(self, q: Points) -> Scalar:
        return 4 * self._target_energy


@eqx.filter_jit
def _prepared(kernel: AbstractKernel, target: Measure) -> tuple[Measure | Alpha, Scalar]:
    space = kernels.feature_space(kernel)
    if space is None:
        return target, kernels.sums_of(kernel).energy(*target)
    alpha = space.project(*target)
    return alpha, jnp.sum(alpha**2)


@final
class PointCloud(_AbstractMeasure):
    """The squared kernel distance between two sets of points that do not correspond.

    Each set has a total mass of 1. For N end points q and M target points y, the loss is Σ k(q_a,
    q_b)/N² − 2 Σ k(q_a, y_b)/NM + Σ k(y_a, y_b)/M², where k(x, y) = exp(−|x − y|²/2σ²).

    Args:
        target: The points y, as an (M, d) array or a shape. Rows of NaN are left out.
        width: σ, the scale below which differences are hardly seen.
        kernel: A scalar kernel in the place of the Gaussian of that width. With `Gaussian(width,
            tol=1e-4)` the loss costs O(N).

    Examples:
        >>> loss = hf.losses.PointCloud([[0.0], [9.0]], width=1.0)
        >>> print(loss([[9.0], [0.0]]).round(6) + 0.0)  # the order of the points does not matter
        0.0
    """

    _masses: Float[Array, "points 1"] | None  # of the moving points, if they are not all equal

    def __init__(
        self,
        target: PointsLike,
        *,
        width: ArrayLike | None = None,
        kernel: AbstractKernel | None = None,
    ) -> None:
        (y,) = checks.real_arrays(target=as_points(target), missing_rows=True)
        checks.require_points("target", y)
        known = checks.concrete(y)
        if known is not None and np.isnan(known).all():
            raise ValueError("Every point of the target is missing, so nothing is to match.")
        self._set_target(width, kernel, _of_present_points(y))
        self._masses = None

    def _measure(self, q: Points) -> Measure:
        checks.require_points("The source", q, dim=self._dim)
        return q, jnp.full(
            (len(q), 1), 1 / len(q), q.dtype
        ) if self._masses is None else self._masses


@eqx.filter_jit  # as one program, since each of its operations would be compiled for every size
def _of_present_points(y: Points) -> Measure:
    present = ~jnp.isnan(y).all(axis=1, keepdims=True)
    masses = present.astype(y.dtype) / present.sum().astype(y.dtype)
    return jnp.where(present, y, y[jnp.argmax(present)][None]), masses


def of_first_points(cloud: PointCloud, count: int, rows: int) -> PointCloud:
    """The loss for so many rows, of which only the first `count` are points of the moving cloud."""
    masses = ((np.arange(rows)[:, None] < count) / count).astype(cloud._target_energy.dtype)
    return eqx.tree_at(lambda loss: loss._masses, cloud, masses, is_leaf=lambda x: x is None)


class _AbstractMeshMeasure(_AbstractMeasure):
    _cells: Int[Array, "cells corners"]
    _shape: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        source: Mesh,
        target: Mesh,
        *,
        width: ArrayLike | None = None,
        kernel: AbstractKernel | None = None,
    ) -> None:
        x, cells = _mesh("source", source)
        y, target_cells = _mesh("target", target)
        checks.require_points("target", y, dim=x.shape[1])
        if cells.shape[1] != target_cells.shape[1]:
            raise ValueError("One shape is a curve and the other a surface. Give two of a kind.")
        self._cells, self._shape = cells, x.shape
        self._set_target(width, kernel, _compiled_measure(type(self), y, target_cells))

    @staticmethod
    @abc.abstractmethod
    def _cell_features(n: Array) -> Array:
        """The features f of cells, from their tangent vectors or their normals n."""

    def _measure(self, q: Points) -> Measure:
        require_shape(self, q, self._shape, "The flow must move the source's points.")
        return _compiled_measure(type(self), q, self._cells)


@eqx.filter_jit
def _compiled_measure(
    kind: type[_AbstractMeshMeasure], q: Array, cells: Array
) -> tuple[Array, Array]:
    # The gradient of `unstack` is one array, where slices make one each, and compile slowly.
    corners = jnp.unstack(q[cells], axis=1)
    n = corners[1] - corners[0]
    if len(corners) == 3:
        u, v = jnp.unstack(n, axis=1), jnp.unstack(corners[2] - corners[0], axis=1)
        planes = itertools.combinations(range(q.shape[1]), 2)  # in 3-D, the cross product
        n = jnp.stack([u[i] * v[j] - u[j] * v[i] for i, j in planes], axis=1) / 2
    # JAX would clip an index that is out of range, and traced cells have not been checked.
    are_valid = jnp.all((cells >= 0) & (cells < len(q)))
    centres = sum(corners[1:], corners[0]) / len(corners)
    return centres, checks.nan_unless(are_valid, kind._cell_features(n))


def _mesh(name: str, shape: Mesh) -> tuple[Array, Array]:
    points: ArrayLike | None = None
    cells: ArrayLike | None = None
    if isinstance(shape, HasCells):
        points, cells = shape.points, shape.cells
    elif isinstance(shape, tuple) and len(shape) == 2:
        points, cells = shape
    if cells is None:
        raise ValueError(
            f"The {name} has no segments or triangles. Give a shape with cells or a pair "
            "(points, cells), or use PointCloud or Landmarks."
        )
    (x,) = checks.real_arrays(missing_rows=False, **{name: points})
    checks.require_points(name, x)
    cells = (
        jax.device_put(np.asarray(cells)) if isinstance(cells, np.ndarray) else jnp.asarray(cells)
    )
    well_formed = cells.ndim == 2 and len(cells) and 2 <= cells.shape[1] <= min(x.shape[1] + 1, 3)
    if not (well_formed and jnp.issubdtype(cells.dtype, jnp.integer)):
        raise ValueError(
            f"The {name}'s cells must be integers of shape (M, 2) for segments or (M, 3) for "
            f"triangles, not {cells.dtype} of shape {cells.shape}."
        )
    known = checks.concrete(cells)
    if known is not None and not (known.min() >= 0 and known.max() < len(x)):
        raise ValueError(f"The {name}'s cells must hold indices from 0 to {len(x) - 1}.")
    return x, cells


@final
class Current(_AbstractMeshMeasure):
    """The squared distance between two curves or two surfaces, taken as currents.

    The loss is ⟨S,S⟩ − 2⟨S,T⟩ + ⟨T,T⟩, with ⟨S,T⟩ = Σ_ab exp(−|c_a − c_b|²/2σ²) n_a·n_b. Here c is
    a cell's centre, and n is a segment's vector or a triangle's normal scaled by its area. The two
    shapes must be oriented alike; `Varifold` needs no orientation.

    Args:
        source: The shape whose points the flow moves: a shape from `hf.io`, or `(points, cells)`.
        target: The shape to reach, in either form.
        width: σ, the scale below which differences are hardly seen.
        kernel: A scalar kernel in the place of the Gaussian of that width. With `Gaussian(width,
            tol=1e-4)` the loss costs O(N).

    Examples:
        >>> ends = [[0.0, 0.0], [1.0, 0.0]]
        >>> print(hf.losses.Current((ends, [[0, 1]]), (ends, [[1, 0]]), width=1.0)(ends))
        4.0
    """

    __init__ = _AbstractMeshMeasure.__init__  # or a type checker makes one from the fields

    @staticmethod
    def _cell_features(n: Array) -> Array:
        return n


@final
class Varifold(_AbstractMeshMeasure):
    """The squared distance between two curves or two surfaces, taken as varifolds.

    The loss is ⟨S,S⟩ − 2⟨S,T⟩ + ⟨T,T⟩, with ⟨S,T⟩ = Σ_ab exp(−|c_a − c_b|²/2σ²)
    (n_a·n_b)²/(|n_a||n_b|). Here c is a cell's centre, and n is a segment's vector or a triangle's
    normal scaled by its area. The orientation of the cells does not matter, and cells of no size
    count for nothing.

    Args:
        source: The shape whose points the flow moves: a shape from `hf.io`, or `(points, cells)`.
        target: The shape to reach, in either form.
        width: σ, the scale below which differences are hardly seen.
        kernel: A scalar kernel in the place of the Gaussian of that width. With `Gaussian(width,
            tol=1e-4)` the loss costs O(N).

    Examples:
        >>> ends = [[0.0, 0.0], [1.0, 0.0]]
        >>> print(hf.losses.Varifold((ends, [[0, 1]]), (ends, [[1, 0]]), width=1.0)(ends))
        0.0
    """

    __init__ = _AbstractMeshMeasure.__init__  # or a type checker makes one from the fields

    @staticmethod
    def _cell_features(n: Array) -> Array:
        squared = jnp.sum(n * n, axis=1)
        length = jnp.sqrt(jnp.where(squared > 0, squared, 1))
        pairs = itertools.combinations_with_replacement(range(n.shape[1]), 2)
        columns = jnp.unstack(n, axis=1)
        upper = [columns[i] * columns[j] * (1.0 if i == j else 2**0.5) for i, j in pairs]
        return jnp.stack(upper, axis=1) / length[:, None]
