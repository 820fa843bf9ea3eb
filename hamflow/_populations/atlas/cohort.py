"""From subjects to a shape to start from, their alignment to it, and one plan for all."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._base.progress import doing
from ..._data.specimens import Item, images_of, present, shapes_of, with_objects, with_points
from ..._flows import radius
from ..._imaging.content import as_clouds
from ..._registration.inputs import Unusable
from ..._registration.options import Options
from ..._registration.plan import Plan, make_plan
from ..._registration.targets import Target, aligned_to
from ..._registration.terms.base import DataTerm
from ..._registration.terms.choice import prepared_for
from .typical import fixed_order, typical

_PROCRUSTES_ROUNDS = 100  # only a bound; the mean usually settles within a few
_SETTLED = 1e-10  # radii by which the mean may still move, which is far below any measurement


class Cohort(NamedTuple):
    """Subjects that are ready to be fitted.

    Attributes:
        plan: The plan for them all, whose source is the template to start from.
        targets: The usable subjects, by their index among all.
        left_out: Why each of the other subjects is not usable, by its index.
        is_mean: Whether the start is the subjects' Procrustes mean.
    """

    plan: Plan
    targets: dict[int, Target]
    left_out: dict[int, ValueError]
    is_mean: bool


@doing("preparing the subjects")
def gather(
    items: Sequence[Item | Unusable],
    options: Options,
    *,
    template: Item | None = None,
    what: str = "An atlas",
    least: int = 2,
    keep: bool = False,
) -> Cohort:
    """Prepare subjects for a fit that starts from the template, or else from a typical subject.

    Landmarks start from their mean, in the frame of the starting shape, unless `keep` says to keep
    that shape as it is.
    Nothing depends on the order of the subjects. Messages call the purpose `what`.

    Raises:
        ValueError: If fewer than `least` subjects, one or two, can be used.
    """
    left_out = {i: item.error for i, item in enumerate(items) if isinstance(item, Unusable)}
    subjects = [item for item in items if not isinstance(item, Unusable)]
    _require(least, subjects, left_out, what)
    start = template
    if start is None:
        are_landmarks = options.loss == "landmarks"
        whole = _most_whole(subjects) if options.partial else subjects
        start = whole[typical(whole, align=options.align, are_landmarks=are_landmarks)]
        if options.align == "similarity" and not images_of(start):
            start = _resized(start, _usual_radius(whole))
    start = dataclasses.replace(start, name="template")
    term, each_item = prepared_for(start, items, options, is_template=True)
    prepared = dict(enumerate(each_item))
    targets = {i: each for i, each in prepared.items() if isinstance(each, Target)}
    left_out = {i: each.error for i, each in prepared.items() if isinstance(each, Unusable)}
    _require(least, [target.given for target in targets.values()], left_out, what)
    is_mean = term.is_matched and not keep
    if is_mean:
        term, targets = _procrustes(term, targets)
    else:
        term = _completed(term, list(targets.values()))
    return Cohort(make_plan(term, list(targets.values())), targets, left_out, is_mean)


def _require(
    least: int, usable: Sequence[Item], left_out: dict[int, ValueError], what: str
) -> None:
    if len(usable) >= least:
        return
    if least == 1:
        raise left_out[min(left_out)]
    message = f"{what} needs at least two subjects"
    if left_out:
        first = left_out[min(left_out)]
        raise ValueError(f"{message}, and {len(left_out)} cannot be used. {first}")
    name = f", {usable[0].name}" if usable and usable[0].name else ""
    raise ValueError(
        f"{message}, but there is only one{name}. Give a folder, a list, or a file that holds "
        "several; `hamflow info` shows how a file is read."
    )


def _radius(item: Item) -> float:
    item = as_clouds(item)
    return radius(item.points[present(item)]) if present(item).any() else 0.0


def _usual_radius(items: Sequence[Item]) -> float:
    return float(np.median([_radius(item) for item in items]))


def _most_whole(items: Sequence[Item]) -> list[Item]:
    """Where subjects may be cut, the largest quarter of them are the likeliest to be whole."""
    least = np.quantile([_radius(item) for item in items], 0.75)
    return [item for item in items if _radius(item) >= least]


def _resized(item: Item, size: float) -> Item:
    centre = np.nanmean(item.points, axis=0)
    return with_points(item, centre + (item.points - centre) * size / (_radius(item) or size or 1))


def mean_points(items: Sequence[Item]) -> Float[np.ndarray, "n d"]:
    """The mean of each landmark over the items that have it, or NaN if no item does."""
    points = np.stack([item.points for item in items])
    counts = np.sum(~np.isnan(points), axis=0)
    return np.nansum(points, axis=0) / np.where(counts > 0, counts, np.nan)


def _procrustes(term: DataTerm, targets: dict[int, Target]) -> tuple[DataTerm, dict[int, Target]]:
    """Generalised Procrustes analysis: the mean, and the targets aligned to it."""
    keys = list(targets)
    order = [keys[i] for i in fixed_order([targets[key].given for key in keys])]
    size = _radius(term.source)
    for _ in range(_PROCRUSTES_ROUNDS):
        before = term.source.points
        mean: Item = with_points(term.source, mean_points([targets[key].aligned for key in order]))
        if term.options.align == "similarity":
            mean = _resized(mean, size)
        term = term.with_source(mean)
        targets = {key: aligned_to(target, term) for key, target in targets.items()}
        if np.allclose(mean.points, before, rtol=0, atol=_SETTLED * size, equal_nan=True):
            break
    return term, targets


def _completed(term: DataTerm, targets: Sequence[Target]) -> DataTerm:
    """The term with the subjects' mean in the place of each landmark that its source lacks."""
    aligned, completed = [target.aligned for target in targets], {}
    for key, shape in shapes_of(term.source).items():
        if term.matches(key) and not present(shape).all():
            mean = mean_points([shapes_of(aligned[i])[key] for i in fixed_order(aligned)])
            points = np.where(np.isnan(shape.points), mean, shape.points)
            completed[key] = dataclasses.replace(shape, points=points)
    return term.with_source(with_objects(term.source, completed))
