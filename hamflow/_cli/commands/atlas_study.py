"""What `atlas` asks of its subjects, and what it prints of the answers."""

import argparse
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ..._base.errors import SolveError
from ..._base.spelling import option
from ..._data.specimens import Item, images_of
from ..._registration.inputs import Unusable
from .. import output
from ..output import say
from .atlas_statistics import TEST_COLUMNS, rows_of_tests
from .register_report import Job, print_rows

if TYPE_CHECKING:
    from ..._populations.atlas.estimation import Estimation
    from ..._populations.atlas.result import Atlas
    from ..._populations.regression.trend import Trend
    from ..._populations.statistics.components import Components
    from ..._populations.statistics.differences import Differences
    from ..._populations.statistics.permutations import PermutationTest

Columns = dict[str, np.ndarray]

_PRINTED_SUBJECTS = 30  # of more, only those with a fault
_PRINTED_COMPONENTS = 5


class Answers(NamedTuple):
    """What is found of the tested columns, by their names."""

    tests: dict[str, "PermutationTest"]
    differences: dict[str, "Differences"]
    trends: dict[str, "Trend"]


class Questions:
    """The columns of --test and --adjust. They are read and checked before anything is fitted."""

    def __init__(self, args: argparse.Namespace, items: Sequence[Item | Unusable]) -> None:
        self._items = {i: item for i, item in enumerate(items) if not isinstance(item, Unusable)}
        self._args = args
        self._known: dict[tuple[int, ...], tuple[Columns, Columns]] = {}
        self._subject: str | None = None
        if args.test and len(self._items) > 2:  # fewer get another message
            from ..._populations.statistics.covariates import subject_column

            self._subject = subject_column(args.subject, list(self._items.values()), args.table)
            self.check(list(self._items))

    def check(self, indices: Sequence[int]) -> None:
        """Refuse a test that the subjects with these indices do not allow."""
        from ..._populations.regression.within import checked_visits
        from ..._populations.statistics.model import LinearModel

        tested, adjusted = self.columns(indices)
        names, owners = [self._items[i].name for i in indices], self.subjects(indices)
        for name, values in tested.items():
            others = {key: other for key, other in adjusted.items() if key != name}
            model = LinearModel.of(values, others, names, option("test", name), owners)
            if owners is not None and model.blocks is not None and values.dtype.kind == "f":
                checked_visits(owners, values, names)

    def subjects(self, indices: Sequence[int]) -> list[str] | list[float] | None:
        """Whose each of these shapes is, if subjects have several visits."""
        from ..._populations.statistics.covariates import read_subjects

        shapes = [self._items[i] for i in indices]
        return read_subjects(self._subject or False, shapes, self._args.table)

    def columns(self, indices: Sequence[int]) -> tuple[Columns, Columns]:
        """The columns to test and the columns to adjust for, with the values of these subjects."""
        from ..._populations.statistics.covariates import read_covariates

        args, key = self._args, tuple(indices)
        if key not in self._known:
            subjects = [self._items[i] for i in indices]
            tested, adjusted = (
                read_covariates(vars(args)[n], subjects, table=args.table, option_name=n)
                for n in ("test", "adjust")
            )
            self._known[key] = tested, adjusted
        return self._known[key]

    def answers(self, atlas: "Atlas", indices: Sequence[int]) -> "Answers":
        """Each column's test, and with --out also its differences and any trend within subjects.

        A column that is also in --adjust is adjusted only for the others.
        """
        args, found = self._args, Answers({}, {}, {})
        (tested, adjusted), owners = self.columns(indices), self.subjects(indices)
        for name, values in tested.items():
            others = {key: other for key, other in adjusted.items() if key != name}
            how = {"adjust": others, "permutations": args.permutations, "seed": args.seed}
            if args.out is None:
                found.tests[name] = atlas.test(values, subject=owners, **how)
                continue
            found.differences[name] = atlas.differences(values, subject=owners, **how)
            found.tests[name] = test = found.differences[name].test
            if test.permuted == "visits" and not test.groups and not images_of(atlas.template):
                found.trends[name] = atlas.trend(values, subject=owners)
        return found

    def covariates(self, indices: Sequence[int]) -> Columns:
        """All the columns, and the subjects' sizes, for the table of scores."""
        from ..._populations.statistics.sizes import sizes_of

        tested, adjusted = self.columns(indices)
        columns, subjects = tested | adjusted, [self._items[i] for i in indices]
        return columns if "size" in columns else columns | {"size": sizes_of(subjects)}


@dataclasses.dataclass(frozen=True)
class Study:
    """An atlas and its statistics.

    Attributes:
        components: The principal components. With --onto they are the finished atlas's, with
            the scores of the new subjects.
        tests: The test of each column, or None if the tests could not be made.
        jobs: What became of each subject that was given.
    """

    atlas: "Atlas"
    components: "Components"
    covariates: Columns
    tests: Mapping[str, "PermutationTest"] | None
    differences: Mapping[str, "Differences"]
    trends: Mapping[str, "Trend"]
    jobs: Sequence[Job]
    is_projection: bool

    @classmethod
    def of(
        cls,
        estimation: "Estimation",
        jobs: Sequence[Job],
        questions: Questions,
        onto: "Atlas | None",
    ) -> Self:
        from ..._populations.atlas.result import atlas_of

        atlas = atlas_of(estimation, [job.name for job in jobs])
        components = (onto or atlas).pca()
        if onto is not None:
            scores = components.scores_of(atlas.momenta)
            components = dataclasses.replace(components, scores=scores, names=atlas.names)
        kept = [estimation.indices[k] for k in estimation.kept]
        try:
            tests, differences, trends = questions.answers(atlas, kept)
        except (ValueError, SolveError) as error:  # the atlas itself is still worth having
            say(f"error: {error}")
            tests, differences, trends = None, {}, {}
        covariates = questions.covariates(kept)
        return cls(
            atlas, components, covariates, tests, differences, trends, jobs, onto is not None
        )

    @property
    def report(self) -> dict[str, object]:
        """What --json prints, and report.json holds."""
        atlas, scores = self.atlas, iter(self.components.scores)
        report = {
            "template": output.listed(atlas.template.points),
            "objective": atlas.objective,
            "converged": atlas.converged,
            "status": atlas.status,
            "history": atlas.history,
            "settings": atlas.settings,
            "results": [job.row for job in self.jobs],
            "explained": self.components.explained,
            "scores": [None if job.error else next(scores) for job in self.jobs],
            "tests": rows_of_tests(self.tests or {}),
        }
        return output.with_version(report)

    def show(self, *, as_json: bool) -> None:
        if as_json:
            return output.print_json(self.report)
        atlas, jobs = self.atlas, self.jobs
        if len(jobs) > _PRINTED_SUBJECTS:
            jobs = [job for job in jobs if job.row["folds"] or not job.row["converged"]]
        if jobs:
            print_rows(jobs)
            print()
        rounds = f"{len(atlas.history)} round{'s' * (len(atlas.history) != 1)}"
        outcome = f"objective {atlas.objective:.6g}, {atlas.status} after {rounds}"
        print(f"# {len(atlas.names)} subjects, {outcome}")
        shares = self.components.explained[:_PRINTED_COMPONENTS]
        rows = [(f"PC{k + 1}", share, sum(shares[: k + 1])) for k, share in enumerate(shares)]
        output.print_table(["component", "explained", "cumulative"], rows, digits=3)
        if self.tests:
            print()
            tests = [list(row.values()) for row in rows_of_tests(self.tests)]
            output.print_table(TEST_COLUMNS, tests, digits=4)
