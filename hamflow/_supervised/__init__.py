"""Learning from a table: what the estimators and the commands `train` and `predict` share.

`train` fits a table under some `Settings`, and returns a `Trained`, which predicts and can be
saved. `make_task` is its first step alone: the table as a problem for `fit` or for a study.
`untrained` tells beforehand what the result will hold. `train_on` takes a table in pieces.
"""

from ._scaling import Scaling
from ._settings import Settings
from ._stream import train_on
from ._task import Task, make_task
from ._train import train, untrained
from ._trained import Trained, on_host

__all__ = [
    "Scaling",
    "Settings",
    "Task",
    "Trained",
    "make_task",
    "on_host",
    "train",
    "train_on",
    "untrained",
]
