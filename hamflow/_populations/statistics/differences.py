"""Where and how groups differ: their mean shapes, a map on the template, and tests of pairs."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base import checks
from ..._data.shapes import Shape
from ..._data.specimens import FlowPoints, Item, objects_of, with_objects
from ..._flows import GeodesicFlow
from .components import Stack, shot_template, velocities_at
from .model import LinearModel, residuals
from .permutations import Gram, PermutationTest, permutation_test, permute
from .values import are_groups, as_column


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Differences:
    """Where and how shape depends on a group or a covariate. `Atlas.differences` returns it.

    Attributes:
        test: The test of the whole shape, as `Atlas.test` gives it.
        means: Each group's mean shape, which is the template shot by the group's mean momenta, once
            any other columns are adjusted for. For a covariate, the shapes at its least and its
            greatest value.
        places: The template, on whose points the map lies. An image is stood for by the nodes of
            its flow.
        f: At each of `places.points`, the pseudo-F of the velocities with which the subjects' flows
            start there.
        p: At each point, how often the greatest F over all the points was as large in a
            permutation. So with no effect, the chance that any p is under 0.05 is at most 5%.
        pairs: For three groups or more, the test of each pair, with its p corrected for the number
            of pairs by Holm's method.

    Examples:
        >>> rng, square = np.random.default_rng(0), np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
        >>> shapes = square + rng.normal(0, 0.01, (16, 4, 2))
        >>> shapes[8:, 2] += 0.1
        >>> found = hf.atlas(shapes, align="none").differences(8 * ["a"] + 8 * ["b"])
        >>> print(found.p < 0.01, found.means["b"].points[2].round(1))
        [False False  True False] [1.1 1.1]
    """

    test: PermutationTest
    means: dict[str, Item]
    places: Item
    f: Float[np.ndarray, " n"]
    p: Float[np.ndarray, " n"]
    pairs: dict[tuple[str, str], PermutationTest]

    def __repr__(self) -> str:
        return f"Differences(p={self.test.p:.2g}, {np.sum(self.p < 0.05)} points with p < 0.05)"


def differences_of(
    flow: GeodesicFlow,
    template: FlowPoints,
    momenta: Stack,
    gram: Gram,
    values: ArrayLike,
    *,
    adjust: Mapping[str, ArrayLike],
    subject: ArrayLike | None,
    permutations: int,
    seed: int,
    names: Sequence[str],
) -> Differences:
    """The differences among the momenta, which sit on the control points of the template's flow."""
    column = as_column(values, names, "values")
    others = {key: as_column(other, names, key) for key, other in adjust.items()}
    owners = None if subject is None else as_column(subject, names, "subject")

    def test_among(rows: np.ndarray) -> PermutationTest:
        return permutation_test(
            gram[np.ix_(rows, rows)],
            column[rows],
            adjust={key: other[rows] for key, other in others.items()},
            subject=None if owners is None else owners[rows],
            permutations=permutations,
            seed=seed,
            names=[names[row] for row in rows],
        )

    test, pairs = test_among(np.arange(len(names))), {}
    for a, b in itertools.combinations(test.groups if len(test.groups) > 2 else [], 2):
        try:
            pairs[a, b] = test_among(np.flatnonzero(np.isin(column, [a, b])))
        except ValueError as error:
            checks.warn(f"The groups {a!r} and {b!r} cannot be tested alone: {error}")
    model = LinearModel.of(column, others, names, "values", owners)
    velocities = residuals(model.rows(velocities_at(flow, momenta)), model.nuisance)
    found = permute(model, velocities, np.ones(velocities.shape[2]), permutations, seed)
    nodes = {key: Shape(points) for key, points in template.nodes.items()}
    places = FlowPoints(with_objects(template.specimen, nodes))
    by_object = places.of_shapes(np.c_[found.f, found.p])
    f, p = np.concatenate([by_object[key] for key in objects_of(places.specimen)]).T
    means = {
        name: dataclasses.replace(shot_template(template, flow, mean), name=name)
        for name, mean in _mean_momenta(model, momenta).items()
    }
    return Differences(test, means, places.specimen, f, p, _by_holm(pairs))


def _mean_momenta(model: LinearModel, momenta: Stack) -> dict[str, Float[np.ndarray, "m d"]]:
    """The momenta of each group, or of each end of a covariate, with all else at its mean."""
    rows, design = model.rows(momenta), model.design
    # In the basis `tested`, the design has full rank.
    effects = np.linalg.pinv(model.tested.T @ design) @ model.tested.T
    levels, firsts = np.unique(model.column, return_index=True)
    shown = range(len(levels)) if are_groups(model.column) else [0, -1]
    return {
        f"{levels[k]}" if are_groups(model.column) else f"{levels[k]:.12g}": rows.mean(axis=0)
        + np.tensordot(design[firsts[k]] @ effects, rows, 1)
        for k in shown
    }


def _by_holm(
    pairs: Mapping[tuple[str, str], PermutationTest],
) -> dict[tuple[str, str], PermutationTest]:
    """The tests with p-values under which the chance of any false positive is bounded."""
    corrected, largest = {}, 0.0
    for rank, pair in enumerate(sorted(pairs, key=lambda pair: pairs[pair].p)):
        largest = min(1.0, max(largest, (len(pairs) - rank) * pairs[pair].p))
        corrected[pair] = dataclasses.replace(pairs[pair], p=largest)
    return {pair: corrected[pair] for pair in pairs}
