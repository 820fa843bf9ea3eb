"""Coarse to fine: the one function that runs the stages of `register`, `atlas` and `regress`.

A narrow loss has many local minima, and feels nothing of a target that is several widths away. So
short searches with wider losses go first, and each search starts where the one before it ended.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Float

from .options import Options

COARSE_EVALUATIONS = 20
"""The limit of a coarse stage, which need only bring the source within reach of the next."""

Callback = Callable[[int, float], object]
"""Is told the number of evaluations so far and the least objective, after each evaluation."""


class Stage(NamedTuple):
    """One search, in the units that the fit counts in.

    Attributes:
        scale: The width of the loss, or None for a loss that has none or sets its own.
        nu: The price of deformation.
        limit: The most evaluations. With None the search runs to its end: it has all that is left
            of the budget, and makes any restarts.
        is_coarse: Whether its loss is wider than the one that the user asked for.
    """

    scale: float | None
    nu: float
    limit: int | None = None
    is_coarse: bool = False


class Searched(Protocol):
    """The result of one search."""

    @property
    def status(self) -> str: ...

    @property
    def history(self) -> Float[np.ndarray, " evaluations"]: ...


Result = TypeVar("Result", bound=Searched)

Search = Callable[[Result | None, Stage, int, int, Callback], Result]
"""Minimises one stage. Its arguments are the result of the stage before, if there was one, the
stage, the most evaluations, the number of restarts, and a callback."""


class StagesRun(NamedTuple, Generic[Result]):
    """Where a run of stages ended.

    Attributes:
        last: The result of the last stage.
        history: The least objective after each evaluation, through all the stages.
        stage_ends: The length of the history at the end of each coarse stage.
        is_interrupted: Whether a keyboard interrupt ended any of the stages.
    """

    last: Result
    history: Float[np.ndarray, " evaluations"]
    stage_ends: tuple[int, ...]
    is_interrupted: bool


def run_stages(
    search: Search[Result],
    stages: Sequence[Stage],
    options: Options,
    callback: Callback | None = None,
    *,
    counted: int = 0,
) -> StagesRun[Result]:
    """Search each stage in turn, within one budget of evaluations and with one history.

    After an interrupt, the stages that are left are skipped, apart from one evaluation of the last.
    The result then has the objective that the user asked for, at the best point so far.

    The last stage must be the user's own objective, since its result is the one that is reported.
    The callback's count goes on from `counted`, for a caller that has searched before.
    """
    last: Result | None = None
    history, stage_ends, is_interrupted = np.zeros(0), [], False

    def report(evaluations: int, objective: float) -> None:
        if callback is not None:
            callback(counted + len(history) + evaluations, objective)

    left = list(stages)
    while left:
        stage = left[-1] if is_interrupted else left[0]
        limit, budget = 1 if is_interrupted else stage.limit, options.budget - len(history)
        restarts = options.restarts if limit is None else 0
        try:
            last = search(last, stage, min(limit or budget, budget), restarts, report)
        except KeyboardInterrupt:  # before the stage's first evaluation, as while it compiles
            if last is None or is_interrupted:
                raise
            is_interrupted = True
            continue
        left = [] if is_interrupted else left[1:]
        history = np.r_[history, last.history]
        stage_ends += [len(history)] if stage.is_coarse else []
        is_interrupted |= last.status == "interrupted"
    assert last is not None
    return StagesRun(last, history, tuple(stage_ends), is_interrupted)
