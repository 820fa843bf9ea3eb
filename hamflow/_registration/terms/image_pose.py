"""Align two images by a rigid motion, a similarity or an affine map, from coarse to fine."""

import itertools
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import scipy  # which loads its parts when they are first used
from jaxtyping import Float

from ... import losses
from ..._data.grids import Matrix, transformed
from ..._data.shapes import Image, grid_of
from ..._imaging import content, pyramid
from ..._imaging.nodes import Nodes

LossAt = Callable[[Nodes, Image, float], losses.AbstractLoss]
"""The loss of where some nodes go, against a target at a scale."""

_COARSEST = 0.5  # of the anatomy's radius: the first scale, at which only its outline shows
_SCALE_STEP = 2.5  # about the factor from one scale to the next
_FINALISTS_STEP = 1.6  # the most by which the scale that chooses among the starts is finer
_STEP_SCALE = 20  # L-BFGS-B's first step has the length 1, which this makes a twentieth of a radian
_TURN_MUST_GAIN = 0.9  # a turned pose is taken only below this share of the upright one's loss
_FINALISTS = 3  # of the turned starts, which go on to the second scale
_ROUGH_ITERATIONS, _FEW_ITERATIONS, _ITERATIONS = 8, 20, 100


class _Pose(NamedTuple):
    """An affine matrix that a search has found, and the loss there."""

    loss: float
    matrix: Matrix


_loss = operator.attrgetter("loss")


def best_pose(
    source: Image, target: Image, how: str, finest: float, loss_at: LossAt, *, grows: bool
) -> Matrix:
    """The matrix from the source's space to the target's, which never reflects.

    At the coarsest scale it starts from the images as they lie, and with their centres matched in
    each of several orientations. An outline says too little, so the next scale chooses among the
    best of those starts. Only the one that is chosen may then be sheared, since a wrong start could
    gain more from that freedom than the right one. `grows` says that the loss is an integral over
    the target, which would fall if the source shrank.
    """
    grid = grid_of(source)
    (centre, size), (other_centre, other_size) = (
        content.extent_of(source),
        content.extent_of(target),
    )
    # Two nodes along each axis are enough for the splines to hold an affine map exactly.
    corners = grid.regridded(np.full(len(centre), 2), grid.shape)
    frame = _affine(centre, size * np.eye(len(centre)))
    levels = max(round(np.log(_COARSEST * size / finest) / np.log(_SCALE_STEP)), 1)
    scales = np.geomspace(finest, max(_COARSEST * size, finest), levels + 1)[::-1].tolist()

    def search(kind: str, pose: Matrix, scale: float) -> _PoseSearch:
        generators = frame @ _generators(len(centre), kind) @ np.linalg.inv(frame)
        loss = loss_at(Nodes.of(corners), pyramid.moved_back(target, pose), scale)
        return _PoseSearch(loss, corners.points(), generators, grows)

    growth = np.eye(len(centre)) * (1.0 if how == "rigid" else other_size / size)
    pose = _affine(other_centre, growth) @ np.linalg.inv(_affine(centre, np.eye(len(centre))))
    upright = [np.eye(len(pose))]
    if grid_of(target).holds(grid_of(target).indices_of(centre[None])).all():
        upright.append(np.linalg.inv(pose))
    turned = [frame @ _affine(0, turn) @ np.linalg.inv(frame) for turn in _turns(len(centre))]
    rough = search("rigid", pose, scales[0])
    finer = search(
        "rigid" if how == "rigid" else "similarity",
        pose,
        max(scales[1], scales[0] / _FINALISTS_STEP),
    )

    def best(starts: list[Matrix]) -> _Pose:
        found = sorted((rough.run(start, _ROUGH_ITERATIONS) for start in starts), key=_loss)
        return min(
            (finer.run(each.matrix, _FEW_ITERATIONS) for each in found[:_FINALISTS]), key=_loss
        )

    # A nearly symmetric object fits about as well upside down, so a turn must be clearly better.
    plain, turn = best(upright), best(turned)
    pose = pose @ (turn if turn.loss < _TURN_MUST_GAIN * plain.loss else plain).matrix
    for scale in scales[1:]:
        pose = pose @ search(how, pose, scale).run(np.eye(len(pose)), _ITERATIONS).matrix
    pose[-1] = np.eye(len(pose))[-1]
    return pose


class _PoseSearch:
    """Minimises a loss of the corners over the matrices start·exp(Σ θ_k generator_k)."""

    def __init__(
        self,
        loss: losses.AbstractLoss,
        corners: Float[np.ndarray, "n d"],
        generators: Float[np.ndarray, "k d+1 d+1"],
        grows: bool,
    ) -> None:
        self._grows = grows
        self._loss, self._corners, self._generators = (
            losses.evaluator_of(loss, may_round=True),
            corners,
            generators,
        )

    def run(self, start: Matrix, iterations: int) -> _Pose:
        unit = abs(self._at(np.zeros(len(self._generators)), start)[0]) or 1.0

        def scaled(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = self._at(theta / _STEP_SCALE, start)
            return value / unit, slope / unit / _STEP_SCALE

        found = scipy.optimize.minimize(
            scaled,
            np.zeros(len(self._generators)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-_STEP_SCALE, _STEP_SCALE)] * len(self._generators),
            options={"maxiter": iterations, "ftol": 1e-7},
        )
        exponent = np.tensordot(found.x / _STEP_SCALE, self._generators, 1)
        return _Pose(found.fun * unit, start @ scipy.linalg.expm(exponent))

    def _at(self, theta: np.ndarray, start: Matrix) -> tuple[float, np.ndarray]:
        """The loss and its gradient in θ, from its gradient in the corners' places."""
        exponent = np.tensordot(theta, self._generators, 1)
        moved = transformed(self._corners, start @ scipy.linalg.expm(exponent))
        value, _, pull = self._loss(moved.astype(jax.dtypes.canonicalize_dtype(float)))
        in_matrix = start[:-1].T @ np.asarray(pull).T @ np.c_[self._corners, np.ones(len(moved))]
        in_exponent = scipy.linalg.expm_frechet(exponent.T, in_matrix, compute_expm=False)
        slope = np.tensordot(self._generators, in_exponent, 2)
        if not self._grows:
            return float(value), slope
        growth = np.linalg.det(start) * np.exp(np.trace(exponent))
        return value / growth, (slope - value * np.einsum("kii->k", self._generators)) / growth


def _affine(shift: np.ndarray | float, linear: np.ndarray) -> Matrix:
    """The affine matrix of x ↦ linear @ x + shift."""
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
    """Sixteenths of a turn in the plane, and in space the rotations of a cube. None is upright."""
    if dim == 3:
        group = scipy.spatial.transform.Rotation.create_group("O")
        return list(group.as_matrix()[group.magnitude() > 1])
    angles = np.arange(1, 16) * np.pi / 8
    return [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in angles]
