"""Several objects in one deformation, each with its own loss, width and weight."""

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
from ..._data.objects import Objects
from ..._data.shapes import Image, Shape
from ..._data.specimens import (
    Item,
    consecutive,
    parts_of,
    present,
    pulled_back,
    rows_of,
    with_points,
)
from ..._flows import align
from ..nodes import leaves_of
from .base import DataTerm
from .images import ScanTerm


@final
@dataclasses.dataclass(frozen=True)
class ObjectsTerm(DataTerm):
    """Σ weight·loss over the objects. In a coarse stage, no loss is narrower than its scale.

    Attributes:
        kinds: The term of each object. Their sources are replaced by those in `source`.
        is_partial: Whether targets may be cut.
        kernel_width: The flow's. It and what follows are filled in by the plan.
        loss_widths: Of the objects whose losses have one.
        weights: Of each object's loss.
    """

    kinds: Mapping[str, DataTerm]
    is_partial: bool = False
    kernel_width: float = 1.0
    loss_widths: Mapping[str, float] = dataclasses.field(default_factory=dict)
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)

    name = "objects"

    @functools.cached_property
    def parts(self) -> dict[str, DataTerm]:
        """The term of each object."""
        shapes = parts_of(self.source)
        return {k: dataclasses.replace(term, source=shapes[k]) for k, term in self.kinds.items()}

    @functools.cached_property
    def lead(self) -> str:
        """The largest image; or else mesh or cloud; or else set of landmarks. It sets ν."""

        def rank(key: str) -> tuple[bool, bool, int]:
            part = self.parts[key]
            return part.takes_images, part.has_width, len(part.points)

        return max(sorted(self.parts), key=rank)

    @functools.cached_property
    def has_stages(self) -> bool:  # type: ignore[override]
        return any(part.has_stages for part in self.parts.values())

    @functools.cached_property
    def is_matched(self) -> bool:  # type: ignore[override]
        return all(part.is_matched for part in self.parts.values())

    @property
    def power(self) -> int:
        return self.parts[self.lead].power

    def loss(
        self, target: Item, scale: float | None, tol: float | None, dtype: str
    ) -> losses.AbstractLoss:
        rows = consecutive({key: len(part.points) for key, part in self.parts.items()})
        terms = []
        for key, (part, shape) in self._paired(target).items():
            own, weight = self.loss_widths.get(key), self.weights[key]
            if own is not None and scale is not None and scale > own:
                # A wider loss has another ν. Each object keeps its balance with the energy.
                weight *= self._nu(key, own, tol, dtype) / self._nu(key, scale, tol, dtype)
                own = scale
            loss = losses.of_rows(part.loss(shape, own, tol, dtype), rows[key])
            terms.append(loss * np.array(weight, dtype))
        return functools.reduce(operator.add, terms)

    def default_nu(self, width: float, scale: float | None, tol: float | None, dtype: str) -> float:
        return self._nu(self.lead, self.loss_widths.get(self.lead), tol, dtype)

    def balancing_weight(self, key: str, tol: float | None, dtype: str) -> float:
        """The weight with which the default ν holds this object back as it would hold it alone."""
        own = self._nu(key, self.loss_widths.get(key), tol, dtype)
        return self.default_nu(self.kernel_width, None, tol, dtype) / own

    def gap(self, moved: Item, target: Item) -> float | None:
        return self._over_shapes(lambda part: part.gap, moved, target)

    def shortfall(self, moved: Item, target: Item) -> float:
        return self._over_shapes(lambda part: part.shortfall, moved, target) or 0.0

    def _over_shapes(
        self,
        distance_of: Callable[[DataTerm], Callable[[Item, Item], float | None]],
        moved: Item,
        target: Item,
    ) -> float | None:
        """An RMS distance over the points of all shapes, from each shape's own. None for images."""
        pairs = {
            key: pair for key, pair in self._paired(target).items() if not pair[0].takes_images
        }
        if not pairs:
            return None
        shapes = parts_of(moved)
        each = [distance_of(part)(shapes[key], own) for key, (part, own) in pairs.items()]
        counts = [len(part.points) for part, _ in pairs.values()]
        return float(np.sqrt(np.average(np.array(each, float) ** 2, weights=counts)))

    def travel(self, target: Item) -> float:
        return max(part.travel(shape) for part, shape in self._paired(target).values())

    def check(self, item: Item, name: str) -> None:
        super().check(item, name)
        if lacking := [key for key in self.parts if key not in leaves_of(item)]:
            raise ValueError(
                f"{name} lacks the object {some(lacking)}; it has {some(list(leaves_of(item)))}. "
                "Objects are matched by their names, so add it, or name it as the others do."
            )
        for key, (part, shape) in self._paired(item).items():
            part.check(shape, f"{name}'s {key}")

    def matches(self, key: str) -> bool:
        return self.parts[key].is_matched

    def compliance(self) -> Float[np.ndarray, " n"]:
        parts = self.parts.items()
        return np.concatenate([t.compliance() / (self.weights[key] or np.inf) for key, t in parts])

    def reconciled(self, target: Item, name: str) -> tuple[Item, tuple[str, ...]]:
        if spare := [key for key in leaves_of(target) if key not in self.parts]:
            checks.warn(f"{name}: {some(spare)} has no match among the objects, and is left out.")
        shapes, notes = {}, []
        for key, (part, shape) in self._paired(target).items():
            found, own_notes = part.reconciled(shape, f"{name}'s {key}")
            assert not isinstance(found, Objects)
            shapes[key] = found
            notes += [f"{key}: {note}" for note in own_notes]
        return Objects(shapes, target.name), tuple(notes)

    def alignment(self, target: Item, how: str) -> Float[np.ndarray, "d+1 d+1"]:
        """An image decides it. Otherwise any landmarks give closest points their first pose."""
        if (scan := lead_scan(self)) is not None:
            return scan.alignment(leaves_of(target)[self.lead], how)
        if self.is_matched:
            return super().alignment(target, how)
        scale = how == "similarity"
        dim, is_landmark = self.points.shape[1], np.zeros(len(self.source.points), bool)
        for key, rows in rows_of(self.source).items():
            is_landmark[rows] = self.matches(key)
        marks = [shape.points for part, shape in self._paired(target).values() if part.is_matched]
        x, y = self.source.points[is_landmark], np.concatenate([self.points[:0], *marks])
        is_enough = np.sum(~np.isnan(x + y)[:, 0]) > dim
        pose = align(x, y, scale=scale) if is_enough else np.eye(dim + 1)
        posed = with_points(target, pulled_back(target.points, pose))
        if self.is_partial:
            return pose @ self.parts[self.lead].alignment(parts_of(posed)[self.lead], how)
        return pose @ align(self.points, posed.points[present(posed)], scale=scale, matched=False)

    def settings(self, loss_width: float | None) -> dict[str, object]:
        return {
            "loss": {key: part.name for key, part in self.parts.items()},
            "loss_width": dict(self.loss_widths) or None,
            "weights": dict(self.weights),
        }

    def in_unit(self, source: Item, length: float) -> Self:
        return dataclasses.replace(
            self,
            source=source,
            kinds={k: term.in_unit(parts_of(source)[k], length) for k, term in self.kinds.items()},
            kernel_width=self.kernel_width / length,
            loss_widths={key: width / length for key, width in self.loss_widths.items()},
            weights={key: w * self.unit_of(key, length) for key, w in self.weights.items()},
        )

    def unit_of(self, key: str, length: float) -> float:
        """The unit of an object's loss over that of the whole, where lengths have this unit."""
        return length ** (self.parts[key].power - self.power)

    def obstacle(self, target: Item) -> str | None:
        if self.is_matched:
            return super().obstacle(target)
        return self.parts[self.lead].obstacle(leaves_of(target)[self.lead])

    def is_poor(self, loss: float, at_rest: float) -> bool:
        return False  # each image's share of the loss is not known

    def hint(self) -> str:
        return " ".join(dict.fromkeys(part.hint() for part in self.parts.values())).strip()

    def resolution(self, item: Item) -> float:
        return max(part.resolution(shape) for part, shape in self._paired(item).values())

    def default_stages(self, width: float, loss_width: float | None, travel: float) -> list[float]:
        if not self.loss_widths:
            return []
        if (scan := lead_scan(self)) is not None:
            return scan.default_stages(width, None, travel)
        finest = min(sorted(self.loss_widths), key=self.loss_widths.__getitem__)
        return self.parts[finest].default_stages(width, self.loss_widths[finest], travel)

    def padded(self, target: Item, targets: Sequence[Item]) -> Objects:
        shapes = {}
        for key, (part, shape) in self._paired(target).items():
            padded = part.padded(shape, [leaves_of(other)[key] for other in targets])
            assert not isinstance(padded, Objects)
            shapes[key] = padded
        return Objects(shapes, target.name)

    def _paired(self, item: Item) -> dict[str, tuple[DataTerm, Shape | Image]]:
        shapes = leaves_of(item)
        return {key: (part, shapes[key]) for key, part in self.parts.items()}

    def _nu(self, key: str, scale: float | None, tol: float | None, dtype: str) -> float:
        """The default ν of one object alone."""
        if (known := self._known_nus.get((key, scale))) is None:
            known = self.parts[key].default_nu(self.kernel_width, scale, tol, dtype)
            self._known_nus[key, scale] = known
        return known

    @functools.cached_property
    def _known_nus(self) -> dict[tuple[str, float | None], float]:
        return {}


def lead_scan(term: DataTerm) -> ScanTerm | None:
    """The term of the source's largest image on nodes, which sets the flow's widths, if any."""
    lead = term.parts[term.lead] if isinstance(term, ObjectsTerm) else term
    return lead if isinstance(lead, ScanTerm) else None


def scans_of(term: DataTerm) -> dict[str, ScanTerm]:
    """The terms of all its images on nodes, by their objects' names. A lone one has the name ""."""
    parts = term.parts if isinstance(term, ObjectsTerm) else {"": term}
    return {key: part for key, part in parts.items() if isinstance(part, ScanTerm)}
