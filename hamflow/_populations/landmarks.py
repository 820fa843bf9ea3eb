"""Carry landmarks from the specimens that have them to the others, through their common source."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from .. import io
from .._base import checks
from .._base.errors import some
from .._base.progress import counted, doing
from .._data.grids import Points
from .._data.reconcile import reconcile
from .._data.shapes import Origin, Shape, origin_of
from .._data.specimens import Item, require_dimension, shapes_of
from .._flows import AbstractFlow
from .._registration.applying import apply, in_model_unit
from .._registration.inputs import Input, Reader, all_usable, read_each
from .statistics.rows import name_matches

Flows = Mapping[str, AbstractFlow | None]
"""By each specimen's name, the flow from the common source to it, or None for the source itself."""

_MEDIAN_ROUNDS = 200  # of Weiszfeld's iteration, which then has more digits than a landmark


@dataclasses.dataclass(frozen=True, eq=False)
class CarriedLandmarks:
    """Landmarks for every specimen. `Atlas.landmarks` and `carry_landmarks` return it.

    Attributes:
        shapes: Each specimen's landmarks, in its own frame and under its name, as `hf.io.write`
            takes them. Those that were given are kept, and only their missing points are filled in.
        given: The names of the specimens that came with landmarks.
        errors: For each of those, if there are two or more: the mean distance from its landmarks to
            the median of the others'. That is given "unaligned", "aligned", and "deformed" by the
            flows too. "radius" is the RMS distance of its landmarks from their centre.

    Examples:
        >>> angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        >>> rings = [hf.io.Shape(np.c_[w * np.cos(angles), np.sin(angles)], name=name)
        ...          for name, w in zip("abc", (1.2, 1.3, 1.5))]
        >>> found = hf.atlas(rings).landmarks({"a": [[1.2, 0]], "b": [[1.3, 0]]})
        >>> print(found.shapes[2].points[0, 0].round(1), round(found.errors["a"]["deformed"], 1))
        1.5 0.0
    """

    shapes: list[Shape] = dataclasses.field(repr=False)
    given: tuple[str, ...]
    errors: dict[str, dict[str, float]]


def read_landmarks(
    known: Input | Sequence[Input], names: Sequence[str], dim: int, read: Reader = io.read
) -> dict[str, Shape]:
    """Each set of landmarks by the name of its specimen, all in the first's order of labels."""
    if isinstance(known, Mapping):
        shapes = [
            dataclasses.replace(shape, name=name)
            for name, one in known.items()
            for shape in all_usable(read_each(one, read, "points", "landmarks", objects=False))
        ]
    else:
        shapes = all_usable(read_each(known, read, "points", "landmarks", objects=False))
    found: dict[str, Shape] = {}
    matches = name_matches(names, [shape.name for shape in shapes])
    for shape, rows in zip(shapes, matches, strict=True):
        if not isinstance(shape, Shape):
            raise ValueError(f"{shape.name} is an image. Keep only landmarks among the landmarks.")
        if len(rows) > 1:
            raise ValueError(
                f"The landmarks {shape.name!r} may be those of {some([names[k] for k in rows])}. "
                "Give them the whole name of their specimen."
            )
        if rows and found.setdefault(name := names[rows[0]], shape) is not shape:
            raise ValueError(
                f"Both {found[name].name!r} and {shape.name!r} are landmarks of {name}. Keep one."
            )
    spare = some([repr(s.name) for s, rows in zip(shapes, matches, strict=True) if not rows])
    if not found:
        raise ValueError(
            f"The landmarks {spare} are named after no specimen. Those are {some(names)}. "
            "Give each set of landmarks its specimen's name."
        )
    if spare:
        checks.warn(f"The landmarks {spare} are of none of the specimens, and are not used.")
    first = next(iter(found.values()))
    for name, shape in found.items():
        what = f"The landmarks of {name}"
        require_dimension(shape, dim, f"The set of landmarks of {name}", "its specimen")
        if len(shape.points) != len(first.points):
            raise ValueError(
                f"{what} number {len(shape.points)}, but those of {first.name} number "
                f"{len(first.points)}. Give all the same landmarks, with NA for a missing one."
            )
        found[name] = reconcile(shape, first, what, first.name, matched=True).shape
    return found


@doing("carrying the landmarks")
def carry_landmarks(flows: Flows, known: Input | Sequence[Input]) -> CarriedLandmarks:
    """Give the landmarks of some specimens to all the others, as the flag `--landmarks` does.

    Each given set is taken back to the common source. There each landmark is put at the geometric
    median of its places, which one bad fit cannot move far, and is then taken to every specimen.

    Args:
        flows: By each specimen's name, the flow of its registration from a common source. The
            source itself may be among them, with None.
        known: The landmarks that there are, each set in its own specimen's frame: a folder, a file
            or a list of shapes with the specimens' names, or a dictionary by those names.

    Raises:
        ValueError: If the sets differ in their numbers of landmarks, or none has a specimen's name.

    Examples:
        >>> square = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
        >>> flows = {"square": None, "wide": hf.register(square, square * [1.2, 1]).flow}
        >>> hf.carry_landmarks(flows, {"square": [[1, 1]]}).shapes[1].points.round(1)
        array([[1.2, 1. ]])
    """
    if (example := next((flow for flow in flows.values() if flow is not None), None)) is None:
        raise ValueError("There is no flow to carry landmarks by. Give that of a registration.")
    given = read_landmarks(known, list(flows), example.points.shape[1])
    given = {name: in_model_unit(example, shape) for name, shape in given.items()}
    shape_of = _maker_like(next(iter(given.values())))

    def moved(name: str, points: Points, t: float | None, *, inverse: bool = False) -> Points:
        """At the time 0 a flow is its alignment alone, and with None it is not applied at all."""
        if (flow := flows[name]) is None or t is None or np.isnan(points).all():
            return points
        return apply(flow, shape_of(points, name), t=t, inverse=inverse).points

    errors: dict[str, dict[str, float]] = {name: {} for name in given if len(given) > 1}
    for stage, t in {"unaligned": None, "aligned": 0.0, "deformed": 1.0}.items():
        back = np.stack([moved(name, s.points, t, inverse=True) for name, s in given.items()])
        for k, name in enumerate(errors):
            predicted = moved(name, _median(np.delete(back, k, axis=0)), t)
            errors[name][stage] = _mean(np.linalg.norm(predicted - given[name].points, axis=1))
    for name, own in errors.items():
        centred = given[name].points - _mean_places(given[name].points[:, None])
        own["radius"] = _mean(np.sum(centred**2, axis=1)) ** 0.5
    shapes, median = [], _median(back)
    for name in counted(list(flows)):
        points = moved(name, median, 1.0)
        if name in given:
            points = np.where(np.isnan(given[name].points), points, given[name].points)
        shapes.append(shape_of(points, name))
    return CarriedLandmarks(shapes, tuple(given), errors)


@doing("finding the correspondences")
def correspondences(source: Item, flows: Flows) -> list[Shape]:
    """The points of the source's shapes as they lie on each specimen, under its name."""
    if not (parts := list(shapes_of(source).values())):
        raise ValueError("An image has no points to correspond. Carry landmarks instead.")
    shape_of, points = _maker_like(parts[0]), np.concatenate([part.points for part in parts])
    shapes = ((flow, shape_of(points, name)) for name, flow in flows.items())
    return [shape if flow is None else apply(flow, shape) for flow, shape in shapes]


def _maker_like(shape: Shape) -> Callable[[Points, str], Shape]:
    """What makes named points with this shape's labels and space, but not the rest of its file."""
    if (origin := origin_of(shape)) is None:
        return lambda points, name: Shape(points, name=name)
    kept = "has_space", "ras", "unit", "point_names", "axes"
    plain = Origin(suffix="", **{key: vars(origin)[key] for key in kept})
    return lambda points, name: plain.shape(points, name=name)


def _mean(values: Float[np.ndarray, " n"]) -> float:
    """The mean of the values that are not NaN, or NaN if there are none."""
    return float(_mean_places(values[:, None, None]).item())


def _mean_places(
    sets: Float[np.ndarray, "sets n d"], weights: Float[np.ndarray, "sets n 1"] | float = 1.0
) -> Points:
    weights = np.where(np.isnan(sets), 0, weights)
    with np.errstate(invalid="ignore"):
        return np.nansum(weights * sets, axis=0) / weights.sum(axis=0)


def _median(sets: Float[np.ndarray, "sets n d"]) -> Points:
    """For each landmark, the point with the least sum of distances to its places in the sets.

    Unlike the median of each coordinate, it does not depend on how the source is turned.
    """
    median = _mean_places(sets)
    least = 1e-9 * np.nanmax(np.abs(sets - median), initial=0) or 1.0
    for _ in range(_MEDIAN_ROUNDS):
        distances = np.linalg.norm(sets - median, axis=2, keepdims=True)
        median = _mean_places(sets, least / np.maximum(distances, least))
    return median
