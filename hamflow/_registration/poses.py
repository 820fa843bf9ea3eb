"""Align two images by a rigid motion, a similarity or an affine map, from coarse to fine."""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
import scipy  # which loads its parts when they are first used
from jax import Array
from jaxtyping import Float

from .. import losses
from .._data.grids import Grid, Matrix, transformed
from .._data.shapes import Image, grid_of
from .._imaging import pyramid
from .._imaging.sampling import are_inside
from .nodes import extent_of

LossAt = Callable[[Grid, Image, float, str], losses.AbstractLoss]
"""The loss of where some nodes go, against a target at a scale, in a floating type."""

_COARSEST = 0.5  # of the anatomy's radius
_EARNED = 0.9  # of the loss without a turn, below which a turn is taken
_KEPT = 3  # of the turned starts, which go on to the second scale
_ROUGH_ITERATIONS, _FEW_ITERATIONS, _ITERATIONS = 8, 20, 100


class Found(NamedTuple):
    loss: float
    matrix: Matrix


_loss = operator.attrgetter("loss")


def best_pose(source: Image, target: Image, how: str, finest: float, loss_at: LossAt) -> Matrix:
    """The matrix from the source's space to the target's, which never reflects.

    At the coarsest scale it starts from the images as they lie, and with their centres matched in
    each of several orientations. An outline says too little, so the next scale chooses among those.
    """
    grid = grid_of(source)
    (centre, size), (other_centre, other_size) = extent_of(source), extent_of(target)
    corners, frame = pyramid.corners_of(grid), _about(centre, size * np.eye(len(centre)))
    levels = max(round(np.log(_COARSEST * size / finest) / np.log(2.5)), 1)
    scales = np.geomspace(finest, max(_COARSEST * size, finest), levels + 1)[::-1].tolist()

    def search(kind: str, pose: Matrix, scale: float) -> _Search:
        generators = frame @ _generators(len(centre), kind) @ np.linalg.inv(frame)
        loss = loss_at(corners, pyramid.moved_back(target, pose), scale, _dtype())
        return _Search(loss, corners.points(), generators)

    growth = np.eye(len(centre)) * (1.0 if how == "rigid" else other_size / size)
    pose = _about(other_centre, growth) @ np.linalg.inv(_about(centre, np.eye(len(centre))))
    upright = [np.eye(len(pose))]
    if are_inside(grid_of(target).indices_of(centre[None]), target.values.shape).all():
        upright.append(np.linalg.inv(pose))
    turned = [frame @ _about(0, turn) @ np.linalg.inv(frame) for turn in _turns(len(centre))]
    rough, finer = search("rigid", pose, scales[0]), search(how, pose, scales[1])

    def best(starts: list[Matrix]) -> Found:
        found = sorted((rough.run(start, _ROUGH_ITERATIONS) for start in starts), key=_loss)
        return min((finer.run(each.matrix, _FEW_ITERATIONS) for each in found[:_KEPT]), key=_loss)

    # A nearly symmetric object fits about as well upside down, so a turn must earn its place.
    plain, turn = best(upright), best(turned)
    pose = pose @ (turn if turn.loss < _EARNED * plain.loss else plain).matrix
    for scale in scales[1:]:
        pose = pose @ search(how, pose, scale).run(np.eye(len(pose)), _ITERATIONS).matrix
    pose[-1] = np.eye(len(pose))[-1]
    return pose


class _Search:
    """Minimises a loss of the corners over the matrices start·exp(Σ θ_k generator_k)."""

    def __init__(
        self,
        loss: losses.AbstractLoss,
        corners: Float[np.ndarray, "n d"],
        generators: Float[np.ndarray, "k d+1 d+1"],
    ) -> None:
        self._loss, self._corners, self._generators = loss, corners, generators

    def run(self, start: Matrix, iterations: int) -> Found:
        unit = abs(self._at(np.zeros(len(self._generators)), start)[0]) or 1.0

        def scaled(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self._at(theta / 20, start)  # so that the first step is small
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
        return Found(found.fun * unit, start @ scipy.linalg.expm(exponent))

    def _at(self, theta: np.ndarray, start: Matrix) -> tuple[float, np.ndarray]:
        exponent = np.tensordot(theta, self._generators, 1)
        moved = transformed(self._corners, start @ scipy.linalg.expm(exponent))
        value, pull = _with_gradient(moved.astype(_dtype()), self._loss)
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
    """Sixteenths of a turn in the plane, and in space the rotations of a cube."""
    if dim == 3:
        return list(scipy.spatial.transform.Rotation.create_group("O").as_matrix())
    angles = np.arange(1, 16) * np.pi / 8
    return [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in angles]
