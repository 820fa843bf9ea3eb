"""What `register` returns."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, final

import numpy as np
from jaxtyping import Float

from .. import io
from .._data.grids import Grid, transformed
from .._data.shapes import Image, Shape, grid_of, header_of
from .._data.specimens import Item, images_of, objects_of, shapes_of, with_objects
from .._fitting import FitResult
from .._flows import GeodesicFlow
from .._imaging.fields import field_on, jacobians_on
from .._imaging.moving import alignment_of, determinants
from .._imaging.resampling import pulled, resample
from .directions import carried
from .pose import Pose
from .terms.base import DataTerm


@final
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Registration(FitResult[GeodesicFlow]):
    """What `register` found for one target.

    It is a `FitResult`, so it also has `flow`, `objective`, `energy`, `loss`, `converged`, `status`
    and the rest. The flow includes any alignment, so it maps the source to the target as given.
    The history runs through all stages.

    Attributes:
        source: The source: a shape, an image, or a mapping of names to several.
        target: The target, in the source's unit and in the source's order of axes and of labels.
        penalty: The part of `loss` that is the penalty on crushing an image, which the option
            `crushing` prices. It is 0 for shapes.
        residual: The root mean square of `residuals`, which is the distance that is left to the
            target's landmarks, or else to its surface, curve or cloud. It is taken in the source's
            frame, so it leaves out any scaling by the alignment. For a partial target it is taken
            from the target to the source. It is None for images.
        score: How well the two match, from 0 to 1, by a measure that is free of units and of the
            options. It compares between pairs of shapes, and between pairs of images.
        doubts: Sentences that say why the fit may be wrong, and what to do. Each is a warning too.
        min_jacobian: The least det Dφ, before any alignment, at the source's points and about a
            thousand around them.
        initial_objective: The objective of a flow that moves nothing.
        stage_ends: The number of evaluations in `history` at the end of each coarse stage.
        notes: What was converted or assumed, from what the files say of themselves.
        settings: What was used, as in the command's report.
        options: The arguments that repeat this registration with nothing left to choose:
            `hf.register(source, target, **result.options)`. Give them with other targets for
            distances that compare.
    """

    source: Item = dataclasses.field(repr=False)
    target: Item = dataclasses.field(repr=False)
    penalty: float = 0.0
    residual: float | None
    score: float = math.nan
    doubts: list[str] = dataclasses.field(default_factory=list)
    min_jacobian: float
    initial_objective: float
    stage_ends: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    _jacobians: Float[np.ndarray, " n"] | None = dataclasses.field(default=None, repr=False)
    _term: DataTerm = dataclasses.field(repr=False)
    notes: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    settings: dict[str, Any] = dataclasses.field(repr=False)
    options: dict[str, Any] = dataclasses.field(repr=False)

    @property
    def distance(self) -> float:
        """√E: the length of the geodesic."""
        return self.energy**0.5 if self.energy > 0 else 0.0

    @property
    def folds(self) -> bool:
        """Whether the map fails to be one to one: `min_jacobian` is not positive."""
        return not self.min_jacobian > 0

    @property
    def mirrored(self) -> bool:
        """Whether the alignment takes the source's mirror image."""
        return self.determinant < 0

    @property
    def angle(self) -> float:
        """By how many degrees the alignment turns the source, or at least its mirror image."""
        return Pose.of(alignment_of(self.flow)).angle

    @property
    def scale(self) -> float:
        """By what factor the alignment enlarges lengths, on the mean over all directions."""
        return Pose.of(alignment_of(self.flow)).scale

    @property
    def determinant(self) -> float:
        """By what factor the alignment enlarges volumes. It is negative for a mirror image."""
        return Pose.of(alignment_of(self.flow)).determinant

    @functools.cached_property
    def warped(self) -> Item:
        """The source where the flow takes it.

        A shape keeps its cells, its labels and its missing points, and `hf.io.write` puts the three
        arrays below in its VTK or PLY file, and turns the file's vectors, normals and tensors.
        Several objects are shapes by name. An image is resampled on the target's grid.
        """
        targets = images_of(self.target)
        warped: dict[str, Shape | Image] = {}
        for key, shape in shapes_of(self.source).items():
            measures = self._displacements[key], self._residuals[key], self._log_jacobians[key]
            moved = carried(shape, self._ends[key], self.flow)
            warped[key] = io.with_measures(moved, io.Measures(*measures))
        for key, image in images_of(self.source).items():
            warped[key] = resample(self.flow, image, like=targets[key])
        return with_objects(self.source, warped)

    @functools.cached_property
    def displacements(self) -> Float[np.ndarray, "n d"]:
        """How the deformation moves each of `source.points`, apart from any alignment.

        They are in the target's frame, so `warped.points` less the displacements is the aligned
        source. An
        image has a row for each voxel.
        """
        return self._for_all_points(self._displacements, self._voxel_displacements)

    @functools.cached_property
    def residuals(self) -> Float[np.ndarray, " n"] | None:
        """How far each warped point is from the target, in the target's frame. None for images.

        The distance is to the point's own landmark, or else to the nearest place on the target's
        segments, triangles or cloud. A landmark that either shape lacks has NaN.
        """
        if isinstance(self.source, Image):
            return None
        return self._for_all_points(
            self._residuals, lambda grid: np.full(grid.shape, np.nan).ravel()
        )

    @functools.cached_property
    def log_jacobians(self) -> Float[np.ndarray, " n"]:
        """log det Dφ at each of `source.points`, apart from any alignment.

        It is positive where space expands, and NaN where the map folds or the point is missing.
        """
        return self._for_all_points(
            self._log_jacobians, lambda grid: self._log_of(jacobians_on(self.flow, grid).ravel())
        )

    # The next four give an array for each of the source's shapes. An image has too many voxels for
    # that, so its arrays are found only when they are asked for.

    @functools.cached_property
    def _ends(self) -> dict[str, np.ndarray]:
        return self._term.flow_points.of_shapes(self.points)

    @functools.cached_property
    def _displacements(self) -> dict[str, np.ndarray]:
        alignment, shapes = alignment_of(self.flow), shapes_of(self.source).items()
        return {key: self._ends[key] - transformed(s.points, alignment) for key, s in shapes}

    @functools.cached_property
    def _residuals(self) -> dict[str, np.ndarray]:
        return self._term.distances(self._term.flow_points.moved_to(self.points), self.target)

    @functools.cached_property
    def _log_jacobians(self) -> dict[str, np.ndarray]:
        if not shapes_of(self.source):
            return {}
        if self._jacobians is None:  # the check for folds probed only some of the points
            logs = self._log_of(determinants(self.flow)(np.asarray(self.flow.points)))
        else:
            logs = _log(self._jacobians)
        return {k: v[:, 0] for k, v in self._term.flow_points.of_shapes(logs[:, None]).items()}

    def _log_of(self, factors: np.ndarray) -> np.ndarray:
        """log det Dφ apart from the alignment, from det Dφ with it."""
        return _log(factors / np.linalg.det(alignment_of(self.flow)))

    def _voxel_displacements(self, grid: Grid) -> np.ndarray:
        points = grid.points()
        ends = points + field_on(self.flow, grid).reshape(points.shape)
        return ends - transformed(points, alignment_of(self.flow))

    def _for_all_points(
        self, of_shapes: Mapping[str, np.ndarray], of_voxels: Callable[[Grid], np.ndarray]
    ) -> np.ndarray:
        """One array with a row for each of `source.points`: each shape's points, or voxels."""
        return np.concatenate(
            [
                of_voxels(grid_of(one)) if isinstance(one, Image) else of_shapes[key]
                for key, one in objects_of(self.source).items()
            ]
        )


def _log(factors: np.ndarray) -> np.ndarray:
    """The logarithm, or NaN where the map folds."""
    return np.log(np.where(factors > 0, factors, np.nan))


def field_onto(result: Registration, target: Image) -> Float[np.ndarray, "*grid d"]:
    """φ⁻¹(y) − y on the grid of a target's image: the field that resamples the source onto it."""
    grid = grid_of(target)
    field = field_on(result.flow, grid, inverse=True)
    source, known = result.source, vars(result)
    # `warped` needs the same field, which is slow to find again and too large to keep.
    if isinstance(source, Image) and target is result.target and "warped" not in known:
        is_placed = target.affine is not None
        known["warped"] = pulled(source, field, grid, header_of(target), is_placed=is_placed)
    return field
