"""Learning from a table: what the estimators and the commands `train` and `predict` share.

`train` fits a table under some `Settings`, and returns a `Trained`, which predicts and can be
saved. `make_task` is its first step alone: the table as a problem for `fit` or for a study.
`held_out_quality` trains once more, to score on unseen rows. `untrained` tells beforehand what
the result will hold. `train_on` takes a table in pieces.
"""

from ._encoding import Scaling as Scaling
from ._held_out import held_out_quality as held_out_quality
from ._settings import Settings as Settings
from ._stream import train_on as train_on
from ._task import Task as Task
from ._task import make_task as make_task
from ._train import train as train
from ._train import untrained as untrained
from ._trained import Trained as Trained
