"""`regress`: from shapes at given times to the geodesic through them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from numpy.typing import ArrayLike

from ..._base.progress import doing
from ..._flows import with_all_digits
from ..._registration.inputs import Input, all_usable, read_each, read_source, split_keywords
from ..._registration.options import documented
from ..statistics.covariates import SubjectColumn, Table
from ..statistics.values import by_name
from .longitudinal import regressor_for
from .times import read_times
from .trend import Trend


@documented
@doing("fitting the trend")
def regress(
    shapes: Input | Sequence[Input],
    times: ArrayLike | Mapping[str, float] | str,
    *,
    table: Table | None = None,
    subject: SubjectColumn = None,
    template: Input | None = None,
    objects: bool = False,
    callback: Callable[[int, float], object] | None = None,
    **options: Any,
) -> Trend:
    """Fit a geodesic through shapes at given times, as the command `hamflow regress` does.

    It minimises ν E/2 + Σ loss(the shape at a subject's time, that subject) over a shape and its
    momenta at a time near the mean, from which it shoots both ways. Times are rescaled to a span
    of 1, so their unit and origin do not matter. Landmarks are placed freely. A mesh or a cloud is
    moved there by a flow, so that it has no folds. The search also prices that flow, but the
    `objective` that is reported leaves it out.

    It computes in float64 however JAX is set. A keyboard interrupt keeps the best point so far.

    Args:
        shapes: Two or more subjects, as the targets of `register`: landmarks, curves, surfaces, or
            dictionaries of them.
        times: A number for each subject. They may come in any order, and repeat.
            A dictionary, or a pandas series with the subjects' names as its index, is matched by
            name. A string names a column of `table`, or of the table that holds the shapes.
        table: A file with a header, or a pandas data frame, with a row that names each subject.
        subject: Whose each shape is, given as `times` are, if subjects have several visits. The
            result is then `Atlas.trend` of the shapes' atlas. By default a column of subjects is
            looked for in the tables. False fits one geodesic through all the shapes.
        template: The shape to start from, whose cells the result has. The default is the mean of
            points that correspond, and otherwise the subject nearest to the mean time.
        objects: Whether each folder is a subject, whose files are its objects.
        callback: Called after each evaluation with their number, and the least objective of the
            search that is under way.
        **options: The options of the method, which the manual lists, and the options of
            `hf.io.read`. `steps` serves only the search: the result is always a true geodesic.

    Raises:
        ValueError: If an option or any subject is bad, or the times are all equal.
        SolveError: If the flow or a loss is not finite.

    Examples:
        A square widens by a tenth in each year.

        >>> square = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
        >>> trend = hf.regress([square * [w, 1] for w in (1.0, 1.1, 1.2)], [2020, 2021, 2022])
        >>> trend.r2 > 0.99
        True
        >>> trend(2023).points[2].round(2)
        array([1.3, 1. ])
    """
    method, read = split_keywords("regress", options)
    subjects = all_usable(read_each(shapes, read, "points", "subject", objects=objects))
    if isinstance(times, str):
        times = read_times(times, subjects, table, "times")
    elif table is not None and not isinstance(subject, str):
        raise ValueError("With a table, give times as the name of one of its columns.")
    times = by_name(times, [shape.name for shape in subjects], "times")
    start = None
    if template is not None:
        start, _ = read_source(template, read, None, "points", objects=objects)
    with jax.enable_x64(not method.float32):
        regressor = regressor_for(
            subjects, times, method, template=start, subject=subject, table=table
        )
        trend = regressor.fit(callback)
    return dataclasses.replace(trend, flow=with_all_digits(trend.flow))
