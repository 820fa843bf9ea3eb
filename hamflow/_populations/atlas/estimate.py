"""`atlas`: from what the user has to a template and each subject's momenta."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import jax

from ..._base.progress import doing
from ..._registration.inputs import Input, read_each, read_source, split_keywords
from ..._registration.options import documented
from ..._registration.terms.choice import is_for_images
from .cohort import gather
from .estimation import Estimation
from .result import Atlas, finished


@documented
@doing("estimating the atlas")
def atlas(
    shapes: Input | Sequence[Input],
    *,
    template: Input | None = None,
    objects: bool = False,
    rounds: int | None = None,
    executor: Executor | None = None,
    callback: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Atlas:
    """Estimate the mean of some shapes and a geodesic to each, as the command `hamflow atlas` does.

    It aligns the subjects, and then minimises Σ (ν E/2 + loss) over a template and each subject's
    initial momenta. The result does not depend on the subjects' order. A subject that cannot be
    read or fitted is left out with a warning. A keyboard interrupt keeps what has been found.

    It computes in float64 however JAX is set, and spreads the subjects over JAX's devices.

    Args:
        shapes: Two or more subjects, as the targets of `register`: landmarks, of which some may be
            missing, curves, surfaces, clouds, images, or dictionaries of them. Arrays hold points,
            unless `loss` is one for images.
        template: The shape to start from, which gives the frame and the cells. The default is a
            subject of middling form. Landmarks start from their mean in its frame.
        objects: Whether each folder is a subject, whose files are its objects.
        rounds: How often the template may move after the coarse stages. The default is 30. With 0
            it stays where it starts, and a given `template` is kept as it is.
        executor: A `concurrent.futures.Executor` whose workers fit the subjects, such as Dask's
            `client.get_executor()`. The result is the same as without one.
        callback: Called after each fit, with the number of rounds that are over and the number of
            subjects that the present one has still to fit.
        **options: The options of the method, which the manual lists, and the options of
            `hf.io.read`. `max_evaluations` holds for each fit in each round.

    Raises:
        ValueError: If an option is bad, or fewer than two subjects can be used.
        SolveError: If fewer than two can be fitted.

    Examples:
        >>> boxes = [np.array([[-w, -1], [w, -1], [w, 1], [-w, 1]]) for w in (0.8, 0.9, 1.0, 1.3)]
        >>> found = hf.atlas(boxes)
        >>> found.converged, found.momenta.shape
        (True, (4, 4, 2))
        >>> found.template.points[2].round(2)
        array([1., 1.])
    """
    kind = "image" if is_for_images(options.get("loss")) else "points"
    method, read = split_keywords("atlas", options, kind)
    items = read_each(shapes, read, kind, "subject", objects=objects)
    start = None
    if template is not None:
        start, _ = read_source(template, read, None, kind, objects=objects)
    with jax.enable_x64(not method.float32):
        cohort = gather(items, method, template=start, keep=start is not None and rounds == 0)
        estimation = Estimation(cohort, rounds, executor)
    return finished(estimation, [item.name for item in items], callback)
