"""What `atlas` returns: a template, each subject's momenta, and the statistics of those."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, cast, final

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base import checks
from ..._base.errors import SolveError, some
from ..._base.spelling import option
from ..._data.objects import Objects
from ..._data.shapes import Image, Shape
from ..._data.specimens import Item
from ..._fitting import Status
from ..._flows import GeodesicFlow, with_alignment, with_all_digits, with_space
from ..._imaging.placement import shared_space
from ..._registration.inputs import Input, Unusable, all_usable, read_each, split_keywords
from ..._registration.named_kernels import named_hamiltonian
from ..._registration.options import Options, default_of
from ..._registration.result import Registration
from ..._registration.run import for_caller
from ..landmarks import CarriedLandmarks, carry_landmarks, correspondences
from ..regression.times import Times, checked_times, read_times
from ..regression.trend import Trend
from ..regression.within import checked_visits, refuse_images, trend_within
from ..statistics.components import Components, components_of, gram_of
from ..statistics.covariates import SubjectColumn, read_covariates, read_subjects
from ..statistics.differences import Differences, differences_of
from ..statistics.permutations import PermutationTest, permutation_test
from ..statistics.values import by_name
from ..statistics.visits import Visits
from .cohort import gather
from .estimation import Estimation
from .file import Contents, read, write

Values = ArrayLike | Mapping[str, float | str] | str
"""What is known of each subject: in their order, by their names, or as a column's name."""

_OF_THE_SEARCH = "partial", "optimizer", "max_evaluations", "tol", "restarts", "seed"


@final
class Atlas:
    """A population as one template, and the initial momenta that carry it to each subject.

    `atlas` makes one, and `Atlas.load` opens one. Everything that is given for each subject is in
    the order of `names`, which lacks the subjects that were `left_out`.

    Attributes:
        template: The mean shape or image; for several objects, a mapping from names to means.
        names: The subjects' names.
        momenta: Each subject's initial momenta in the template's frame, as `(subjects, m, d)`.
        control_points: Where the momenta sit, as `(m, d)`.
        objective: Σ (ν E/2 + loss) over the subjects.
        status: "converged"; "max_rounds" if the template was still moving; "unconverged_fits" if
            the template has settled but some subjects' fits have not; or "interrupted".
        history: The objective after each round. The first rounds may have coarser losses.
        results: Each subject's `Registration` from the template. A loaded atlas has none.
        left_out: The reason for each subject that could not be used, by the subject's name.
        settings: What was used, as in the command's report.
    """

    def __init__(self, _contents: Contents, _results: Sequence[Registration] = ()) -> None:
        self._contents = _contents
        self.template = _contents.template.specimen
        self.names = _contents.names
        self.momenta = _contents.momenta
        self.control_points = _contents.control_points
        self.objective = _contents.objective
        self.status = _contents.status
        self.history = _contents.history
        self.results = tuple(_results)
        self.left_out = dict(_contents.left_out)
        self.settings: dict[str, Any] = dict(_contents.settings)

    def __repr__(self) -> str:
        return f"Atlas({len(self.names)} subjects, objective={self.objective:.6g}, {self.status})"

    @property
    def converged(self) -> bool:
        """Whether the template has settled, and every subject's fit from it has converged."""
        return self.status == "converged"

    @property
    def options(self) -> dict[str, Any]:
        """The arguments with which `hf.register(atlas.template, shape, ...)` fits as it did."""
        is_apart = self.settings["has_control_points"]
        apart = {"control_points": self.control_points} if is_apart else {}
        return dict(self._contents.options) | apart

    @functools.cached_property
    def flows(self) -> list[GeodesicFlow]:
        """For each subject, the flow from the template to that subject, with its alignment."""
        with jax.enable_x64(True):
            rest, flows = self._flow(), []
            for momenta, alignment in zip(self.momenta, self._contents.alignments, strict=True):
                flow = rest.with_parameters(_like(momenta, rest))
                flows.append(
                    flow if self.settings["align"] == "none" else with_alignment(flow, alignment)
                )
        return with_all_digits(flows)

    def pca(self) -> Components:
        """The principal components of the momenta, in the kernel's metric."""
        with jax.enable_x64(True):  # momenta can cancel by more digits than float32 has
            moved = self._contents.template
            found = components_of(self._flow("float64"), self.momenta, moved, self.names)
            flow = self._flow()
        return dataclasses.replace(found, _flow=with_all_digits(flow))

    def test(
        self,
        values: Values,
        *,
        adjust: Mapping[str, Values] | Sequence[str] | str = (),
        subject: SubjectColumn = None,
        table: str | os.PathLike[str] | None = None,
        permutations: int = 9999,
        seed: int = 0,
    ) -> PermutationTest:
        """Test whether shape depends on a group or a covariate, by permuting the subjects.

        Args:
            values: Strings or truth values for groups, or numbers for a covariate: one for each of
                `names`, or a dictionary by name. Or a column's name: "size", one of `table`, or one
                of the table that the shapes were read from.
            adjust: The effects to take out first: the names of columns, or a dictionary from names
                to values of the same kinds as `values`.
            subject: Whose each shape is, given as `values` are, if subjects have several visits.
                What varies within subjects is then tested within them, and anything else between
                their means. By default a column of subjects is looked for in the tables. False
                takes the shapes for unrelated.
            table: A file with a header, and a row that names each subject.
            permutations: How many permutations to draw.
            seed: The seed for drawing the permutations.
        """
        return permutation_test(
            self._gram,
            self._column(values, table, "values"),
            adjust=self._columns(adjust, table),
            subject=self._subjects(subject, table),
            permutations=permutations,
            seed=seed,
            names=self.names,
        )

    def differences(
        self,
        values: Values,
        *,
        adjust: Mapping[str, Values] | Sequence[str] | str = (),
        subject: SubjectColumn = None,
        table: str | os.PathLike[str] | None = None,
        permutations: int = 9999,
        seed: int = 0,
    ) -> Differences:
        """Find where groups differ: their mean shapes, a map of p-values, and tests of each pair.

        The arguments are those of `test`. `hf.plot.differences` draws the result.
        """
        with jax.enable_x64(True):
            return differences_of(
                self._flow("float64"),
                self._contents.template,
                self.momenta,
                self._gram,
                self._column(values, table, "values"),
                adjust=self._columns(adjust, table),
                subject=self._subjects(subject, table),
                permutations=permutations,
                seed=seed,
                names=self.names,
            )

    def trend(
        self,
        times: Values,
        *,
        subject: SubjectColumn = None,
        table: str | os.PathLike[str] | None = None,
    ) -> Trend:
        """Fit the change over time within subjects, each of which has an intercept of its own.

        The result is called with a time, for the mean subject's shape then. It also has each
        subject's own slope. The atlas must be of shapes, and not of images.

        Args:
            times: A number for each shape, given as the `values` of `test` are.
            subject: Whose each shape is, as in `test`. Without subjects, the trend is one line
                through all the shapes' momenta.
            table: As in `test`.

        Examples:
            Two boxes each widen by 0.1 in a year, although the older one is the narrower.

            >>> boxes = [np.array([[0, 0], [w, 0], [w, 1], [0, 1]]) for w in (1.2, 1.3, 0.9, 1.0)]
            >>> trend = hf.atlas(boxes).trend([1, 2, 5, 6], subject=["a", "a", "b", "b"])
            >>> print(round(np.ptp(trend(4).points[:, 0]) - np.ptp(trend(3).points[:, 0]), 2))
            0.1
        """
        refuse_images([self.template])
        if isinstance(times, str) and self.results:
            times = read_times(times, self._shapes, None if table is None else Path(table), "times")
        given = by_name(self._column(times, table, "times"), self.names, "times")
        checked, owners = checked_times(given, self.names), self._subjects(subject, table)
        owners = ["all"] * len(self.names) if owners is None else owners
        return trend_of(self, checked, checked_visits(owners, checked, self.names))

    def landmarks(self, known: Input | Sequence[Input]) -> CarriedLandmarks:
        """Give the landmarks of some subjects to all the others, and score how well that works.

        Args:
            known: The landmarks that there are, each set in its own subject's frame: a folder, a
                file or a list of shapes with the subjects' names, or a dictionary by those names.
        """
        return carry_landmarks(dict(zip(self.names, self.flows, strict=True)), known)

    def correspondences(self) -> list[Shape]:
        """For each subject, the template's points as they lie on it: dense landmarks."""
        return correspondences(self.template, dict(zip(self.names, self.flows, strict=True)))

    def project(self, shapes: Input | Sequence[Input], **options: Any) -> "Atlas":
        """Fit new subjects from this template, with this atlas's settings.

        The result is an atlas of the new subjects with the same template, so the momenta compare:
        `atlas.pca().scores_of(atlas.project(shapes).momenta)` places them among the old subjects.

        Args:
            shapes: One subject or several, as for `atlas`.
            **options: The options for reading files, `partial`, and the options that only steer the
                search, such as `tol`.
        """
        kind = "image" if isinstance(self.template, Image) else "points"
        method, reader = split_keywords("project", options, kind)
        given = {k: v for k, v in vars(method).items() if options.get(k) is not None}
        are_objects = isinstance(self.template, Objects)
        items = all_usable(read_each(shapes, reader, kind, "subject", objects=are_objects))
        with jax.enable_x64(not self.options.get("float32")):
            estimation = estimation_onto(self, items, given)
        return finished(estimation, [item.name for item in items])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything but `results` to a .npz file, whole or not at all."""
        write(path, self._contents)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Atlas":
        """Open a file from `save`, or the folder that `hamflow atlas --out` wrote."""
        return cls(read(Path(path, "atlas.npz") if Path(path).is_dir() else path))

    def _flow(self, dtype: str | None = None) -> GeodesicFlow:
        """The template's flow at rest, by default in the type of the fit. JAX must have float64."""
        options = self.options
        kind = dtype or ("float32" if options.get("float32") else "float64")
        H = named_hamiltonian(
            options.get("kernel", "gaussian"),
            options["width"],
            coarse_width=options.get("coarse_width"),
            tol=self._contents.flow_tol,
            nugget=options.get("nugget", 0.0),
        )
        q, moved = options.get("control_points"), self._contents.template
        flow = GeodesicFlow(
            H,
            moved.points.astype(kind),
            control_points=None if q is None else q.astype(kind),
            steps=options.get("steps"),
            solver=options.get("solver"),
        )
        return with_space(flow, shared_space(self.template))

    @functools.cached_property
    def _gram(self) -> Float[np.ndarray, "subjects subjects"]:
        with jax.enable_x64(True):
            return gram_of(self._flow("float64"), self.momenta)

    @property
    def _shapes(self) -> list[Item]:
        return [result.target for result in self.results]

    def _columns(
        self,
        adjust: Mapping[str, Values] | Sequence[str] | str,
        table: str | os.PathLike[str] | None,
    ) -> dict[str, ArrayLike]:
        if not isinstance(adjust, Mapping):
            adjust = {name: name for name in ([adjust] if isinstance(adjust, str) else adjust)}
        return {name: self._column(other, table, "adjust") for name, other in adjust.items()}

    def _subjects(
        self, subject: SubjectColumn, table: str | os.PathLike[str] | None
    ) -> ArrayLike | None:
        if self.results and (subject is None or isinstance(subject, str)):
            return read_subjects(subject, self._shapes, table)
        is_unknown = subject is None or subject is False
        return None if is_unknown else self._column(subject, table, "subject")  # type: ignore[arg-type]

    def _column(self, values: Values, table: str | os.PathLike[str] | None, name: str) -> ArrayLike:
        if isinstance(values, Mapping):
            if lacking := [subject for subject in self.names if subject not in values]:
                raise ValueError(
                    f"{name} lacks the subject {some(lacking)}. Give a value for each."
                )
            return [values[subject] for subject in self.names]
        if not isinstance(values, str):
            if self.left_out and np.shape(values) != (len(self.names),):
                raise ValueError(
                    f"{name} needs one value for each of the atlas's {len(self.names)} names, "
                    f"which lack {some(list(self.left_out))}. Leave those out, or give a dict."
                )
            return values
        if not self.results:
            raise ValueError(
                f"A loaded atlas lacks its subjects' shapes, and so the column {values!r}. Give "
                "the values themselves, in the order of atlas.names or as a dictionary."
            )
        subjects, file = self._shapes, None if table is None else Path(table)
        (column,) = read_covariates([values], subjects, table=file, option_name=name).values()
        return column


def _like(momenta: Float[np.ndarray, "m d"], flow: GeodesicFlow) -> jax.Array:
    return jax.numpy.asarray(momenta.astype(flow.momenta.dtype))


def trend_of(atlas: Atlas, times: Times, visits: Visits) -> Trend:
    """The trend within subjects, for times and visits that have been checked."""
    status = atlas.status if atlas.status in ("converged", "interrupted") else "max_evaluations"
    with jax.enable_x64(True):
        trend = trend_within(
            atlas._flow("float64"),
            atlas._contents.template,
            atlas.momenta,
            times,
            visits,
            names=atlas.names,
            objective=atlas.objective,
            status=cast(Status, status),
            history=atlas.history,
            settings=atlas.settings,
        )
    return dataclasses.replace(trend, flow=with_all_digits(trend.flow))


def estimation_onto(
    atlas: Atlas,
    items: Sequence[Item | Unusable],
    given: Mapping[str, Any],
    executor: Executor | None = None,
) -> Estimation:
    """An estimation of new subjects' momenta alone. The `given` options may steer the search."""
    options = atlas.options
    if "control_points" in options:
        options["control_points"] = Shape(options["control_points"])
    changed = [name for name in given if given[name] != options.get(name, default_of(name))]
    if fixed := [option(name) for name in changed if name not in _OF_THE_SEARCH]:
        raise ValueError(
            f"New subjects are fitted as the atlas's own were. Leave out {some(fixed)}."
        )
    method = Options(**options | dict(given))
    cohort = gather(items, method, template=atlas.template, least=1, keep=True)
    return Estimation(cohort, 0, executor)


def finished(
    estimation: Estimation,
    names: Sequence[str],
    callback: Callable[[int, int], object] | None = None,
) -> Atlas:
    """Run an estimation to its end or to an interrupt, and keep each subject's registration."""
    plan, results = estimation.cohort.plan, []
    with jax.enable_x64(not plan.options.float32):
        try:
            estimation.run(callback)
        except KeyboardInterrupt:
            if not estimation.state.history:
                raise
        for k, found in estimation.assessments():
            if isinstance(found, SolveError):
                estimation.leave_out(k, found)
            else:
                results.append(found.result)
    for index, error in estimation.failures.items():
        checks.warn(f"{names[index]} is left out: {error}")
    return atlas_of(estimation, names, list(map(for_caller, results)))


def atlas_of(
    estimation: Estimation, names: Sequence[str], results: Sequence[Registration] = ()
) -> Atlas:
    """The atlas at an estimation's present state. `names` are those of all the given subjects.

    It warns if the template has not settled.
    """
    state, kept, registrar = estimation.state, estimation.kept, estimation.registrar
    status = state.status or "interrupted"
    if status == "converged" and any(state.records[k].status != "converged" for k in kept):
        status = "unconverged_fits"  # each of which has its own warning
    if status == "max_rounds":
        checks.warn(
            f"The atlas has not converged: its template was still moving after {state.moves} "
            f"round{'s' * (state.moves > 1)}. Raise {option('rounds')}, or loosen {option('tol')}."
        )
    elif status == "interrupted":
        checks.warn("The atlas was interrupted, and holds what was found so far.")
    if strangers := [names[estimation.indices[k]] for k in estimation.strangers]:
        checks.warn(
            f"Far unlike all the other subjects: {some(strangers)}. Such a subject does not shape "
            "the template, and its fit is cut short, but it still counts in the modes and the "
            "tests. Check its file, or leave it out."
        )
    options = dict(registrar.options)
    for name in ("control_points", "control_spacing"):  # the control points are kept as they are
        options.pop(name, None)
    if not isinstance(options.get("optimizer", ""), str):
        del options["optimizer"]
    settings = {key: value for key, value in registrar.settings.items() if key != "source"}
    is_apart = registrar.plan.control.points is not None
    contents = Contents(
        template=registrar.plan.term.flow_points,
        control_points=state.control_points,
        momenta=state.momenta[kept],
        alignments=state.alignments[kept],
        history=np.array(state.history),
        names=tuple(names[estimation.indices[k]] for k in kept),
        objective=estimation.objective,
        status=status,
        left_out={names[index]: str(error) for index, error in estimation.failures.items()},
        settings=settings | {"has_control_points": is_apart},
        options=options,
        flow_tol=registrar.plan.flow_sums.tol,
    )
    return Atlas(contents, results)
