"""The one function that runs the stages of `register`, `atlas` and `regress`."""

from types import SimpleNamespace

import numpy as np
import pytest

from hamflow._registration.options import Options
from hamflow._registration.stages import Stage, run_stages

STAGES = [Stage(4.0, 1.0, 20, True), Stage(2.0, 1.0, 20, True), Stage(1.0, 1.0)]


def run(events, stages=STAGES):
    """Searches that use all their evaluations, and meet `events[k]` in the k-th call."""
    calls, counts = [], []

    def search(before, stage, limit, restarts, callback):
        calls.append((before and before.scale, stage.scale, limit, restarts))
        if (event := events.get(len(calls), "converged")) is KeyboardInterrupt:
            raise event
        callback(limit, 0.0)
        return SimpleNamespace(status=event, history=np.zeros(limit), scale=stage.scale)

    options = Options(max_evaluations=100, restarts=3)
    return run_stages(search, stages, options, lambda count, _: counts.append(count)), calls, counts


def test_the_stages_share_one_budget_and_one_count_and_only_the_last_restarts():
    found, calls, counts = run({})
    assert calls == [(None, 4, 20, 0), (4, 2, 20, 0), (2, 1, 60, 3)] and counts == [20, 40, 100]
    assert (len(found.history), found.stage_ends, found.is_interrupted) == (100, (20, 40), False)


@pytest.mark.parametrize(
    ("events", "reached"),
    [({1: "interrupted"}, 4), ({2: KeyboardInterrupt}, 4), ({3: KeyboardInterrupt}, 2)],
)
def test_an_interrupt_keeps_the_best_point_and_evaluates_the_last_stage_there(events, reached):
    found, calls, _ = run(events)
    assert found.is_interrupted and found.last.scale == 1 and calls[-1] == (reached, 1, 1, 0)


@pytest.mark.parametrize(
    "events", [{1: KeyboardInterrupt}, dict.fromkeys([2, 3], KeyboardInterrupt)]
)
def test_an_interrupt_with_nothing_to_keep_or_a_second_one_is_raised(events):
    with pytest.raises(KeyboardInterrupt):
        run(events)
