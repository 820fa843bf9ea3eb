"""What `register` returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, final

import numpy as np
from jaxtyping import Float

from .._data.shapes import Image, Shape, grid_of, header_of
from .._data.specimens import Item, parts_of, present, refill, rows_of
from .._fitting import FitResult
from .._flows import GeodesicFlow
from .._imaging.fields import field_on
from .._imaging.resampling import pulled, resample
from ..io import Measures
from .directions import carried
from .nodes import Nodes, images_of, leaves_of, with_leaves
from .vertices import (
    displacements_of,
    log_jacobians_of,
    measured,
    residuals_of,
    voxel_displacements,
    voxel_log_jacobians,
)


@final
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Registration(FitResult[GeodesicFlow]):
    """What `register` found for one target.

    It is a `FitResult`, so it also has `flow`, `objective`, `energy`, `loss`, `converged`, `status`
    and the rest. The flow includes any alignment, so it maps the source to the target as given.
    The history runs through all stages.

    Attributes:
        source: The source, as a shape or an image.
        target: The target, likewise, in the source's unit and in its order of axes and of labels.
        residual: The root mean square of `residuals`, in the source's units: the distance that is
            left to the target's landmarks, or else to its surface, curve or cloud. For a partial
            target it is taken from the target to the source. None for images.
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
    residual: float | None
    min_jacobian: float
    initial_objective: float
    stage_ends: tuple[int, ...] = dataclasses.field(default=(), repr=False)
    _jacobians: Float[np.ndarray, " n"] | None = dataclasses.field(default=None, repr=False)
    _moved: Item | None = dataclasses.field(default=None, repr=False)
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

    @functools.cached_property
    def warped(self) -> Item:
        """The source where the flow takes it.

        A shape keeps its cells, its labels and its missing points, and `hf.io.write` puts the three
        arrays below in its VTK or PLY file, and turns the file's vectors, normals and tensors.
        Several objects are shapes by name. An image is resampled on the target's grid.
        """
        warped, targets = dict(self._shapes), images_of(self.target)
        for key, image in images_of(self.source).items():
            warped[key] = resample(self.flow, image, like=targets[key])
        return with_leaves(self.source, warped)

    @functools.cached_property
    def displacements(self) -> Float[np.ndarray, "n d"]:
        """How the deformation moves each of `source.points`, apart from any alignment.

        They are in the target's frame, so `warped.points` less these is the aligned source. An
        image has a row for each voxel.
        """
        return self._at_source(self._displacements, voxel_displacements)

    @functools.cached_property
    def residuals(self) -> Float[np.ndarray, " n"] | None:
        """How far each warped point is from the target, in the target's frame. None for images.

        That is to its own landmark, or else to the nearest point on the target's segments or
        triangles, or of its cloud. A landmark that either shape lacks has NaN.
        """
        if isinstance(self.source, Image):
            return None
        return self._at_source(self._residuals, lambda _, image: np.full(image.values.size, np.nan))

    @functools.cached_property
    def log_jacobians(self) -> Float[np.ndarray, " n"]:
        """log det Dφ at each of `source.points`, apart from any alignment.

        It is positive where space expands, and NaN where the map folds or the point is missing.
        """
        return self._at_source(self._log_jacobians, voxel_log_jacobians)

    # What follows is at the flow's own points, which for an image may be only its nodes.

    @property
    def _own(self) -> Item:
        return self.source if self._moved is None else self._moved

    @property
    def _end(self) -> Float[np.ndarray, "n d"]:
        return refill(self.points, present(self._own))

    @property
    def _displacements(self) -> Float[np.ndarray, "n d"]:
        return displacements_of(self.flow, self._own, self._end)

    @functools.cached_property
    def _residuals(self) -> Float[np.ndarray, " n"]:
        return residuals_of(self._own, self._end, self.target, self.settings["loss"])

    @functools.cached_property
    def _log_jacobians(self) -> Float[np.ndarray, " n"]:
        return log_jacobians_of(self.flow, self._own, self._jacobians)

    @property
    def _shapes(self) -> dict[str, Shape | Image]:
        if isinstance(self.source, Image):
            return {}
        measures = Measures(self._displacements, self._residuals, self._log_jacobians)
        end, rows = self._end, rows_of(self._own)
        moved = {
            k: carried(part, end[rows[k]], self.flow) for k, part in parts_of(self._own).items()
        }
        return leaves_of(measured(with_leaves(self._own, {**moved}), measures))

    def _at_source(
        self, own: np.ndarray, at_voxels: Callable[[GeodesicFlow, Image], np.ndarray]
    ) -> np.ndarray:
        """A row for each of `source.points`, from rows for the flow's own."""
        leaves, rows = leaves_of(self._own), rows_of(self._own)
        if not rows:
            return own
        return np.concatenate(
            [
                at_voxels(self.flow, leaf.image) if isinstance(leaf, Nodes) else own[rows[key]]
                for key, leaf in leaves.items()
            ]
        )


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
