"""What `register` returns."""

import dataclasses
import functools
from typing import Any, final

import numpy as np
from jaxtyping import Float

from .._fitting import FitResult
from .._flows import GeodesicFlow
from .._shapes import Image
from ._resample import resample
from ._specimens import Item, present, refill, with_points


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
        residual: The RMS distance that is left between landmarks, or else to the other shape's
            nearest point, in the source's units. None for images.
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

        A shape keeps its cells, its labels and its missing points. An image is resampled on the
        target's pixels.
        """
        if isinstance(self.source, Image):
            assert isinstance(self.target, Image)
            return resample(self.flow, self.source, like=self.target)
        return with_points(self.source, refill(self.points, present(self.source)))
