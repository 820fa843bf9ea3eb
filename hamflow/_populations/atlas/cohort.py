"""From subjects to a shape to start from, their alignment to it, and one plan for all."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..._data.specimens import Item, parts_of, present, rows_of, with_points
from ..._flows import radius
from ..._registration.inputs import Unreadable
from ..._registration.nodes import images_of, sketched
from ..._registration.options import Options
from ..._registration.plan import Plan, make_plan
from ..._registration.targets import Target, aligned_to, prepare_target
from ..._registration.terms import DataTerm, choose_term
from .typical import fixed_order, typical

_PROCRUSTES_ROUNDS = 100
_SETTLED = 1e-10  # radii


class Cohort(NamedTuple):
    """Subjects that are ready to be fitted.

    Attributes:
        plan: Its source is the shape to start from.
        targets: The usable subjects, by their index among all.
        left_out: Why each of the others is not, likewise.
        is_mean: Whether the start is the subjects' Procrustes mean.
    """

    plan: Plan
    targets: dict[int, Target]
    left_out: dict[int, ValueError]
    is_mean: bool


def gather(
    items: Sequence[Item | Unreadable],
    options: Options,
    *,
    template: Item | None = None,
    what: str = "An atlas",
    least: int = 2,
    keep: bool = False,
) -> Cohort:
    """Start from the template, or else from a typical subject.

    Landmarks start from their mean, in the frame of that shape, unless told to `keep` it.
    Nothing depends on the order of the subjects. Messages call the purpose `what`.

    Raises:
        ValueError: If fewer than `least` subjects, one or two, can be used.
    """
    left_out = {i: item.error for i, item in enumerate(items) if isinstance(item, Unreadable)}
    read = {i: item for i, item in enumerate(items) if not isinstance(item, Unreadable)}
    subjects = list(read.values())
    _require(least, subjects, left_out, what)
    start = template
    if start is None:
        are_landmarks = options.loss == "landmarks"
        whole = _most_whole(subjects) if options.partial else subjects
        start = whole[typical(whole, align=options.align, are_landmarks=are_landmarks)]
        if options.align == "similarity" and not images_of(start):
            start = _resized(start, _usual_radius(whole))
    term = choose_term(
        dataclasses.replace(start, name="template"), subjects, options, is_template=True
    )
    targets = {}
    for i, item in read.items():
        try:
            targets[i] = prepare_target(item, term, options.align, role="subject")
        except ValueError as error:
            left_out[i] = error
    _require(least, [target.given for target in targets.values()], left_out, what)
    is_mean = term.is_matched and not keep
    if is_mean:
        term, targets = _procrustes(term, targets, options.align)
    else:
        term = _completed(term, list(targets.values()))
    plan = make_plan(term, list(targets.values()), options)
    return Cohort(plan, targets, dict(sorted(left_out.items())), is_mean)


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
    item = sketched(item)
    return radius(item.points[present(item)]) if present(item).any() else 0.0


def _usual_radius(items: Sequence[Item]) -> float:
    return float(np.median([_radius(item) for item in items]))


def _most_whole(items: Sequence[Item]) -> list[Item]:
    """Where subjects may be cut, those of the largest quarter are the likeliest to be whole."""
    least = np.quantile([_radius(item) for item in items], 0.75)
    return [item for item in items if _radius(item) >= least]


def _resized(item: Item, size: float) -> Item:
    centre = np.nanmean(item.points, axis=0)
    return with_points(item, centre + (item.points - centre) * size / (_radius(item) or size or 1))


def mean_points(items: Sequence[Item]) -> Float[np.ndarray, "n d"]:
    """Of each landmark, over the items that have it. It is NaN if none does."""
    points = np.stack([item.points for item in items])
    counts = np.sum(~np.isnan(points), axis=0)
    return np.nansum(points, axis=0) / np.where(counts > 0, counts, np.nan)


def _procrustes(
    term: DataTerm, targets: dict[int, Target], align: str
) -> tuple[DataTerm, dict[int, Target]]:
    """Generalised Procrustes analysis: the mean, and the targets aligned to it."""
    keys = list(targets)
    order = [keys[i] for i in fixed_order([targets[key].given for key in keys])]
    size = _radius(term.source)
    for _ in range(_PROCRUSTES_ROUNDS):
        before = term.source.points
        mean: Item = with_points(term.source, mean_points([targets[key].aligned for key in order]))
        if align == "similarity":
            mean = _resized(mean, size)
        term = dataclasses.replace(term, source=mean)
        targets = {key: aligned_to(target, term, align) for key, target in targets.items()}
        if np.allclose(mean.points, before, rtol=0, atol=_SETTLED * size, equal_nan=True):
            break
    return term, targets


def _completed(term: DataTerm, targets: Sequence[Target]) -> DataTerm:
    """The term with the subjects' mean in the place of each landmark that its source lacks."""
    points, aligned = term.source.points.copy(), [target.aligned for target in targets]
    for key, rows in rows_of(term.source).items():
        if term.matches(key) and np.isnan(points[rows]).any():
            mean = mean_points([parts_of(aligned[i])[key] for i in fixed_order(aligned)])
            points[rows] = np.where(np.isnan(points[rows]), mean, points[rows])
    return dataclasses.replace(term, source=with_points(term.source, points))
