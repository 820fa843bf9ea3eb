"""The data term for several objects in one deformation, each with its own term and weight."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Self, final

import numpy as np
from jaxtyping import Float

from ... import losses
from ..._base import checks
from ..._base.errors import some
from ..._base.spelling import option
from ..._data.grids import Matrix, Points
from ..._data.objects import Objects
from ..._data.specimens import (
    FlowPoints,
    Item,
    objects_of,
    present_points,
    pulled_back,
    with_points,
)
from ..._fitting import Draft
from ..._flows import ImageGrids, align
from ..control_points import ControlPoints
from ..summing import Work
from .base import DataTerm, Score, Seen


@final
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ObjectsTerm(DataTerm):
    """Σ weight·loss over the objects. In a coarse stage, no loss is narrower than the stage.

    One object, the lead, gives the defaults that all must share: the kernel's widths, the control
    points and ν. The others are weighted so that this ν holds each back as its own ν would.

    Attributes:
        parts: The term of each object.
        weights: The factor of each object's loss.
        chosen_weights: The factors that would be used if the user had given none.
    """

    parts: Mapping[str, DataTerm]
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)
    chosen_weights: Mapping[str, float] = dataclasses.field(default_factory=dict)

    name = "objects"

    @functools.cached_property
    def _lead_key(self) -> str:
        """The name of the largest image; or else mesh or cloud; or else set of landmarks."""

        def rank(key: str) -> tuple[bool, bool, int]:
            part = self.parts[key]
            return part.takes_images, part.has_width, len(part.points)

        return max(sorted(self.parts), key=rank)

    @property
    def _lead(self) -> DataTerm:
        return self.parts[self._lead_key]

    def _paired(self, item: Item) -> list[tuple[str, DataTerm, Item]]:
        """Each object's name and term, with the object of that name in `item`."""
        objects = objects_of(item)
        return [(key, part, objects[key]) for key, part in self.parts.items()]

    # What kind of loss it is.

    @property
    def takes_images(self) -> bool:
        return self._lead.takes_images

    @property
    def has_width(self) -> bool:
        return self._lead.has_width

    @property
    def is_matched(self) -> bool:
        return all(part.is_matched for part in self.parts.values())

    @property
    def may_be_mirrored(self) -> bool:
        return self._lead.may_be_mirrored

    @property
    def clear_gain(self) -> float:  # type: ignore[override]
        return self._lead.clear_gain

    @property
    def power(self) -> int:
        return self._lead.power

    def loss(self, target: Item, scale: float | None) -> losses.AbstractLoss:
        terms = []
        for key, part, own_target in self._paired(target):
            own, weight = part.loss_width, self.weights[key]
            if own is not None and scale is not None and scale > own:
                # A wider loss has another ν. Each object keeps its balance with the energy.
                weight *= self._nu_alone(key, own) / self._nu_alone(key, scale)
                own = scale
            loss = losses.of_rows(part.loss(own_target, own), self.flow_points.rows[key])
            terms.append(loss * np.array(weight, self.options.dtype))
        return functools.reduce(operator.add, terms)

    def padded(self, target: Item, targets: Sequence[Item]) -> Objects:
        padded = {
            key: part.padded(own, [objects_of(other)[key] for other in targets])
            for key, part, own in self._paired(target)
        }
        return Objects(padded, target.name)  # type: ignore[arg-type]

    # Changing the term.

    def with_source(self, source: Item) -> Self:
        parts = {key: part.with_source(own) for key, part, own in self._paired(source)}
        return dataclasses.replace(self, source=source, parts=parts)

    def adapted_to(self, targets: Sequence[Item]) -> Self:
        parts = {
            key: part.adapted_to([objects_of(target)[key] for target in targets])
            for key, part in self.parts.items()
        }
        return dataclasses.replace(self, parts=parts)

    def with_widths(self, width: float, targets: Sequence[Item]) -> Self:
        parts = {
            key: part.with_widths(width, [objects_of(target)[key] for target in targets])
            for key, part in self.parts.items()
        }
        return dataclasses.replace(self, width=width, parts=parts)

    def with_tolerance(self, gaussian_tol: float | None) -> Self:
        """The weights are chosen here too, since that evaluates the finished losses."""
        parts = {key: part.with_tolerance(gaussian_tol) for key, part in self.parts.items()}
        term, length = dataclasses.replace(self, parts=parts), self.units.length
        small = term.in_units_of(length)
        chosen = {
            key: small.default_nu(None)
            / small._nu_alone(key, part.loss_width)
            / self._weight_unit(key, length)
            for key, part in small.parts.items()
        }
        weights = chosen | dict(self.options.weights or {})
        if not any(weights.values()):
            raise ValueError(f"All {option('weights')} are 0, so nothing is to match. Raise one.")
        return dataclasses.replace(term, weights=weights, chosen_weights=chosen)

    @functools.cached_property
    def flow_points(self) -> FlowPoints:
        nodes = {key: part.points for key, part in self.parts.items() if part.takes_images}
        return FlowPoints(self.source, nodes)

    @functools.cached_property
    def body(self) -> Points:
        return np.concatenate([part.body for part in self.parts.values()])

    def loss_unit(self, length: float) -> float:
        return self._lead.loss_unit(length)

    def in_units_of(self, length: float) -> Self:
        return dataclasses.replace(
            super().in_units_of(length),
            parts={key: part.in_units_of(length) for key, part in self.parts.items()},
            weights={key: w * self._weight_unit(key, length) for key, w in self.weights.items()},
        )

    def _weight_unit(self, key: str, length: float) -> float:
        """The factor by which an object's weight grows in `in_units_of(length)`."""
        return self.parts[key].loss_unit(length) / self.loss_unit(length)

    # Preparing a target.

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        if lacking := [key for key in self.parts if key not in objects_of(item)]:
            raise ValueError(
                f"{name} lacks the object {some(lacking)}; it has {some(list(objects_of(item)))}. "
                "Objects are matched by their names, so add it, or name it as the others do."
            )
        for key, part, own in self._paired(item):
            part.check(own, f"{name}'s {key}")

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        if spare := [key for key in objects_of(target) if key not in self.parts]:
            checks.warn(f"{name}: {some(spare)} has no match among the objects, and is left out.")
        objects, notes = {}, []
        for key, part, own in self._paired(target):
            objects[key], own_notes = part.reconciled(own, f"{name}'s {key}")
            notes += [f"{key}: {note}" for note in own_notes]
        return Objects(objects, target.name), tuple(notes)  # type: ignore[arg-type]

    def cleaned(self, target: Item) -> Objects:
        objects = {key: part.cleaned(own) for key, part, own in self._paired(target)}
        return Objects(objects, target.name)  # type: ignore[arg-type]

    def moved_to(self, ends: Points) -> Objects:
        rows = self.flow_points.rows
        return Objects({key: part.moved_to(ends[rows[key]]) for key, part in self.parts.items()})  # type: ignore[misc]

    def misfit(self, target: Item) -> float:
        if self.takes_images:
            return self._lead.misfit(objects_of(target)[self._lead_key])
        return super().misfit(target)

    def alignment(self, target: Item, how: str) -> Matrix:
        """An image decides it. Otherwise any landmarks give a first pose to closest points."""
        if self.takes_images:
            return self._lead.alignment(objects_of(target)[self._lead_key], how)
        if self.is_matched:
            return super().alignment(target, how)
        scale, none = how == "similarity", self.points[:0]
        marks = [(part.source, own) for _, part, own in self._paired(target) if part.is_matched]
        x, y = (np.concatenate([none, *(pair[k].points for pair in marks)]) for k in (0, 1))
        is_enough = np.sum(~np.isnan(x + y)[:, 0]) > none.shape[1]
        pose = align(x, y, scale=scale) if is_enough else np.eye(none.shape[1] + 1)
        posed = with_points(target, pulled_back(target.points, pose))
        if self.options.partial:
            return pose @ self._lead.alignment(objects_of(posed)[self._lead_key], how)
        return pose @ align(self.body, present_points(posed), scale=scale, matched=False)

    def obstacle(self, target: Item) -> str | None:
        if self.is_matched:
            return super().obstacle(target)
        return self._lead.obstacle(objects_of(target)[self._lead_key])

    # The defaults.

    def drafts(self, is_coarse: bool) -> Sequence[Draft] | None:
        return self._lead.drafts(is_coarse)

    def kernel_widths(self, points: Points, travel: float) -> tuple[float, float | None]:
        return self._lead.kernel_widths(points, travel)

    def control_points(self, points: Points) -> ControlPoints:
        return self._lead.control_points(points)

    def coarse_scales(self, travel: float) -> list[float]:
        """An image's, or else those of the narrowest loss, which has the most need of them."""
        if self.takes_images:
            return self._lead.coarse_scales(travel)
        if not self.has_width or self.options.loss_width is not None:
            return []
        narrowest = min(sorted(self.parts), key=lambda key: self.parts[key].loss_width or np.inf)
        return self.parts[narrowest].coarse_scales(travel)

    def default_nu(self, scale: float | None) -> float:
        """ν is the same in every stage, since the weights follow the scale."""
        return self._nu_alone(self._lead_key, self._lead.loss_width)

    def _nu_alone(self, key: str, scale: float | None) -> float:
        """The default ν of one object alone. It evaluates a loss, so it is kept."""
        if (key, scale) not in self._known_nus:
            self._known_nus[key, scale] = self.parts[key].default_nu(scale)
        return self._known_nus[key, scale]

    @functools.cached_property
    def _known_nus(self) -> dict[tuple[str, float | None], float]:
        return {}

    @property
    def default_tol(self) -> float:
        return max(part.default_tol for part in self.parts.values())

    @property
    def default_kernel_tol(self) -> float | None:
        return self._lead.default_kernel_tol

    def work(self, targets: Sequence[Item]) -> tuple[Work, float] | None:
        """The lead is the largest object, so its sums decide for all."""
        return self._lead.work([objects_of(target)[self._lead_key] for target in targets])

    def settings(self) -> dict[str, object]:
        by_object: dict[str, dict[str, object]] = {"loss": {}, "loss_width": {}}
        for key, part in self.parts.items():
            for name, value in part.settings().items():
                if value is not None:
                    by_object.setdefault(name, {})[key] = value
        return {name: v or None for name, v in by_object.items()} | {"weights": dict(self.weights)}

    def notes(self) -> list[str]:
        """Weights have units, so a given one that is far from the default may be a mistake."""
        return [
            f"{option('weights')}: {key} has {weight:g}, where {chosen:.3g} would have been chosen."
            for key, weight in (self.options.weights or {}).items()
            if weight and not 0.5 < weight / (chosen := self.chosen_weights[key]) < 2
        ]

    # Distances, and judging a fit.

    def travel(self, target: Item) -> float:
        return max(part.travel(own) for _, part, own in self._paired(target))

    def resolution(self, item: Item) -> float:
        return max(part.resolution(own) for _, part, own in self._paired(item))

    def distances(self, moved: Item, target: Item) -> dict[str, Float[np.ndarray, " n"]]:
        return {
            key: distances
            for key, part, own in self._paired(target)
            for distances in part.distances(objects_of(moved)[key], own).values()
        }

    def residual(self, moved: Item, target: Item) -> float | None:
        return self._over_shapes(lambda part: part.residual, moved, target)

    def shortfall(self, moved: Item, target: Item) -> float:
        return self._over_shapes(lambda part: part.shortfall, moved, target) or 0.0

    def _over_shapes(
        self,
        distance_of: Callable[[DataTerm], Callable[[Item, Item], float | None]],
        moved: Item,
        target: Item,
    ) -> float | None:
        """An RMS distance over the points of all shapes, from each shape's own. None for images."""
        shapes = [
            (key, part, own) for key, part, own in self._paired(target) if not part.takes_images
        ]
        if not shapes:
            return None
        each = [distance_of(part)(objects_of(moved)[key], own) for key, part, own in shapes]
        counts = [len(part.points) for _, part, _ in shapes]
        return float(np.sqrt(np.average(np.array(each, float) ** 2, weights=counts)))

    def penalty(self, target: Item, ends: Points) -> float:
        rows, pairs = self.flow_points.rows, self._paired(target)
        return sum(
            self.weights[key] * part.penalty(own, ends[rows[key]]) for key, part, own in pairs
        )

    def score(self, target: Item, ends: Points) -> Score:
        """That of all the shapes together, or else of the image that matches worst."""
        if not all(part.takes_images for part in self.parts.values()):
            return super().score(target, ends)
        rows = self.flow_points.rows
        return min(part.score(own, ends[rows[key]]) for key, part, own in self._paired(target))

    def sign_of_cut(self, target: Item) -> str | None:
        for key, part, own in self._paired(target):
            if sign := part.sign_of_cut(own):
                return sign.replace("The target", f"The target's {key}", 1)
        return None

    def doubts(self, target: Item) -> list[str]:
        pairs = self._paired(target)
        return [f"{key}: {doubt}" for key, part, own in pairs for doubt in part.doubts(own)]

    def hint(self) -> str:
        hints = (part.hint() for part in self.parts.values())
        return " ".join(dict.fromkeys(hints)).strip()

    def image_grids(self, target: Item) -> ImageGrids | None:
        return self._lead.image_grids(objects_of(target)[self._lead_key])

    # What an atlas needs.

    def matches(self, key: str) -> bool:
        return self.parts[key].is_matched

    def compliance(self) -> Float[np.ndarray, " n"]:
        parts = self.parts.items()
        return np.concatenate([t.compliance() / (self.weights[key] or np.inf) for key, t in parts])

    def seen(self, target: Item, ends: Points) -> dict[str, Seen]:
        return {
            key: seen
            for key, part, own in self._paired(target)
            for seen in part.seen(own, ends[self.flow_points.rows[key]]).values()
        }
