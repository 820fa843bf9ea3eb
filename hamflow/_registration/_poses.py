"""Align two images by a rigid motion, a similarity or an affine map, from coarse to fine."""

import itertools
from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
import scipy  # which loads its parts when they are first used
from jax import Array
from jaxtyping import Float

from .. import losses
from .._grids import Grid, Matrix, transformed
from .._shapes import Image, grid_of
from . import _pyramid
from ._nodes import extent_of
from ._sampling import are_inside

LossAt = Callable[[Grid, Image, float, str], losses.AbstractLoss]
"""The loss of where some nodes go, against a target at a scale, in a floating type."""

_COARSEST = 0.5  # of the anatomy's radius
_EARNED = 0.9  # of the loss without a turn, below which a turn is taken
_ROUGH_ITERATIONS, _ITERATIONS = 10, 100


def best_pose(source: Image, target: Image, how: str, finest: float, loss_at: LossAt) -> Matrix:
    """The matrix from the source's space to the target's, which never reflects.

    At the coarsest scale it starts from the images as they lie, and with their centres matched in
    each of several orientations.
    """
    grid = grid_of(source)
    (centre, size), (other_centre, other_size) = extent_of(source), extent_of(target)
    corners, frame = _pyramid.corners_of(grid), _about(centre, size * np.eye(len(centre)))
    search = _Search(corners.points(), frame @ _generators(len(centre), how) @ np.linalg.inv(frame))
    levels = max(round(np.log(_COARSEST * size / finest) / np.log(2.5)), 0)
    scales = np.geomspace(finest, max(_COARSEST * size, finest), levels + 1)[::-1].tolist()

    growth = np.eye(len(centre)) * (1.0 if how == "rigid" else other_size / size)
    pose = _about(other_centre, growth) @ np.linalg.inv(_about(centre, np.eye(len(centre))))
    loss = loss_at(corners, _pyramid.moved_back(target, pose), scales[0], _dtype())
    upright = [np.eye(len(pose))]
    if are_inside(grid_of(target).indices_of(centre[None]), target.values.shape).all():
        upright.append(np.linalg.inv(pose))
    turned = [frame @ _about(0, turn) @ np.linalg.inv(frame) for turn in _turns(len(centre))]
    (least, change), (other, turn) = (
        min((search.run(loss, start, _ROUGH_ITERATIONS) for start in starts), key=lambda r: r[0])
        for starts in (upright, turned)
    )
    # A nearly symmetric object fits about as well upside down, so a turn must earn its place.
    pose = pose @ (turn if other < _EARNED * least else change)
    for scale in scales:
        loss = loss_at(corners, _pyramid.moved_back(target, pose), scale, _dtype())
        pose = pose @ search.run(loss, np.eye(len(pose)), _ITERATIONS)[1]
    pose[-1] = np.eye(len(pose))[-1]
    return pose


class _Search:
    """Minimises a loss of the corners over the matrices start·exp(Σ θ_k generator_k)."""

    def __init__(
        self, corners: Float[np.ndarray, "n d"], generators: Float[np.ndarray, "k d+1 d+1"]
    ) -> None:
        self._corners, self._generators = corners, generators

    def run(
        self, loss: losses.AbstractLoss, start: Matrix, iterations: int
    ) -> tuple[float, Matrix]:
        """The least loss, and its matrix."""
        unit = abs(self._at(np.zeros(len(self._generators)), loss, start)[0]) or 1.0

        def scaled(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self._at(theta / 20, loss, start)  # so that the first step is small
            return value / unit, slope / unit / 20

        found = scipy.optimize.minimize(
            scaled,
            np.zeros(len(self._generators)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-20, 20)] * len(self._generators),
            options={"maxiter": iterations, "ftol": 1e-7},
        )
        exponent = np.tensordot(found.x / 20, self._generators, 1)
        return found.fun * unit, start @ scipy.linalg.expm(exponent)

    def _at(
        self, theta: np.ndarray, loss: losses.AbstractLoss, start: Matrix
    ) -> tuple[float, np.ndarray]:
        exponent = np.tensordot(theta, self._generators, 1)
        moved = transformed(self._corners, start @ scipy.linalg.expm(exponent))
        value, pull = _with_gradient(moved.astype(_dtype()), loss)
        in_matrix = start[:-1].T @ np.asarray(pull).T @ np.c_[self._corners, np.ones(len(moved))]
        in_exponent = scipy.linalg.expm_frechet(exponent.T, in_matrix, compute_expm=False)
        return float(value), np.tensordot(self._generators, in_exponent, 2)


@eqx.filter_jit
def _with_gradient(corners: np.ndarray, loss: losses.AbstractLoss) -> tuple[Array, Array]:
    return jax.value_and_grad(losses.value_of, 1)(loss, corners)


def _dtype() -> str:
    return jax.dtypes.canonicalize_dtype(float).name


def _about(shift: np.ndarray | float, linear: np.ndarray) -> Matrix:
    matrix = np.eye(len(linear) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, shift
    return matrix


def _generators(dim: int, how: str) -> Float[np.ndarray, "k d+1 d+1"]:
    """A basis of the small changes that are allowed."""
    entry = np.eye((dim + 1) ** 2).reshape((dim + 1,) * 4)
    if how == "affine":
        return entry[:dim].reshape(-1, dim + 1, dim + 1)
    turns = [entry[i, j] - entry[j, i] for i, j in itertools.combinations(range(dim), 2)]
    growth = [np.diag([*[1.0] * dim, 0.0])] if how == "similarity" else []
    return np.array([*entry[:dim, dim], *turns, *growth])


def _turns(dim: int) -> list[Float[np.ndarray, "d d"]]:
    """Eighths of a turn in the plane, and in space the rotations of a cube."""
    if dim == 3:
        return list(scipy.spatial.transform.Rotation.create_group("O").as_matrix())
    angles = np.arange(1, 8) * np.pi / 4
    return [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in angles]
