"""The times of a regression, and the clock on which their unit and origin do not show."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base.errors import HamflowWarning, some
from ..._base.labelled import has_mask
from ..._base.spelling import option
from ..._data.shapes import real_array
from ..._data.specimens import Item
from ..statistics.covariates import Table, read_covariates

Times = Float[np.ndarray, " times"]


class Clock(NamedTuple):
    """Counts 0 at the earliest of some times, and 1 at the latest."""

    first: float
    span: float

    @classmethod
    def of(cls, times: Times) -> "Clock":
        return cls(float(times.min()), float(times.max() - times.min()))

    def read(self, times: Times) -> Times:
        return (times - self.first) / self.span


def finite_times(given: ArrayLike, name: str) -> Times:
    """One time or a list of them, in float64. Messages call them `name`."""
    if has_mask(given):
        raise ValueError(f"{name} has masked values. Fill them in, or leave those out.")
    if np.ndim(given) > 1 or np.asarray(given).dtype.kind in "mM":
        raise ValueError(
            f"{name} must be numbers in a flat list. Give dates as days or years since any origin."
        )
    times = np.atleast_1d(real_array(given, name))
    if not np.isfinite(times).all():
        raise ValueError(f"{name} must be finite, but has {times[~np.isfinite(times)][0]}.")
    return times


def read_times(column: str, subjects: Sequence[Item], table: Table | None, name: str) -> Times:
    """Each subject's value in the table's column, or in its own. `name` is the option's."""
    with warnings.catch_warnings():  # a few whole numbers are times here, and never groups
        warnings.filterwarnings("ignore", "The column .* is taken for a quantity", HamflowWarning)
        (values,) = read_covariates([column], subjects, table=table, option_name=name).values()
    if values.dtype.kind != "f":
        raise ValueError(
            f"{option(name, column)}: the column holds text, such as {str(values[0])!r}, and times "
            "must be numbers. Give dates as days or years since any origin."
        )
    return values.astype(float)


def checked_times(given: ArrayLike, names: Sequence[str]) -> Times:
    """A time for each of the named subjects, or an error that says why no trend can be fitted."""
    times = finite_times(given, option("times"))
    if len(names) < 2:
        raise ValueError(
            "A regression needs at least two subjects, at different times, but there is only one. "
            "Give a folder, a list, or a file that holds several."
        )
    if len(times) != len(names):
        raise ValueError(
            f"There are {len(names)} subjects, but {option('times')} has {len(times)}. Give one "
            f"time for each, in this order: {some(names)}."
        )
    if times.min() == times.max():
        raise ValueError(
            f"The times are all equal, to {times[0]:.15g}, so there is no change to fit. Give at "
            "least two different times; for the subjects' mean, make an atlas."
        )
    if not np.isfinite(float(times.max()) - float(times.min())):
        raise ValueError("The times span more than float64 holds. Give them in a larger unit.")
    return times
