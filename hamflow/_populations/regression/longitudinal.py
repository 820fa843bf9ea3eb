"""Carry out a regression of subjects that have several visits: an atlas, and then its trend."""

import dataclasses
import itertools
from collections.abc import Sequence

from numpy.typing import ArrayLike

from ..._base.errors import SolveError
from ..._data.specimens import Item
from ..._registration.options import Options
from ..._registration.stages import Callback
from ..atlas.cohort import gather
from ..atlas.estimation import Estimation
from ..atlas.result import finished, trend_of
from ..statistics.covariates import SubjectColumn, Table, read_subjects
from ..statistics.visits import Visits
from .regressor import Regressor
from .times import Times, checked_times
from .trend import Trend
from .within import checked_visits, refuse_images


class WithinSubjects:
    """Fits a trend within subjects. It is used as a `Regressor` is, and has the same attributes."""

    def __init__(
        self,
        shapes: Sequence[Item],
        times: Times,
        visits: Visits,
        options: Options,
        template: Item | None,
    ) -> None:
        refuse_images([*shapes, *([] if template is None else [template])])
        cohort = gather(shapes, options, template=template, what="A regression")
        for error in cohort.left_out.values():
            raise error
        self._estimation, self._names = Estimation(cohort), [shape.name for shape in shapes]
        self.times, self._visits = times, visits
        self.plan, self.registrar = cohort.plan, self._estimation.registrar
        self.nu = self.registrar.nu

    def fit(self, callback: Callback | None = None) -> Trend:
        """Estimate the atlas and its trend. `callback` is told of each fit and the objective."""
        fits = itertools.count(1)

        def report(*_: int) -> None:
            if callback is not None:
                callback(next(fits), self._estimation.objective)

        atlas = finished(self._estimation, self._names, report)
        for name, why in atlas.left_out.items():  # without which the trend would be a different one
            raise SolveError(f"{name} cannot be fitted: {why}")
        notes = tuple(self.plan.notes_on(self.plan.targets))
        return dataclasses.replace(trend_of(atlas, self.times, self._visits), notes=notes)


def regressor_for(
    shapes: Sequence[Item],
    times: ArrayLike,
    options: Options,
    *,
    template: Item | None,
    subject: SubjectColumn,
    table: Table | None,
) -> Regressor | WithinSubjects:
    """What fits the trend: within any subjects that are given or found, or through all shapes."""
    names = [shape.name for shape in shapes]
    times = checked_times(times, names)
    if (owners := read_subjects(subject, shapes, table)) is None:
        return Regressor(shapes, times, options, template)
    return WithinSubjects(shapes, times, checked_visits(owners, times, names), options, template)
