"""Minimise J = ν E/2 + loss over a flow's parameters.

`fit` (in `_fit`) poses a `FlowProblem` and hands it to `minimise` (in `_search`), which drives one
of the optimisers through an `Objective`. It then polishes the momenta (`_polish`). With
`batch_size` it goes to `_batch_fit` instead.

The other parts of hamflow may use more than the public names:

- `fit_quietly` is `fit` for a caller that reports on the result itself.
- `fit_together` fits few landmarks to many targets in one batch.
- For a problem of their own, they subclass `FitProblem`, and pass it to `minimise` with an
  `Objective` and the optimiser from `choose_optimizer`.
- `fit_by_batches` and `one_pass` take mini-batches of a table or of a stream, even with no flow.
"""

from typing import TYPE_CHECKING

from ._fit import checked_seed as checked_seed
from ._fit import choose_optimizer as choose_optimizer
from ._fit import fit as fit
from ._fit import fit_quietly as fit_quietly
from ._fit import refuse_lone_epochs as refuse_lone_epochs
from ._flow_problem import Draft as Draft
from ._model import Model as Model
from ._objective import HostMetric as HostMetric
from ._objective import Objective as Objective
from ._posterior import Posterior as Posterior
from ._problem import ROUND_OFFS as ROUND_OFFS
from ._problem import Evaluation as Evaluation
from ._problem import FitProblem as FitProblem
from ._problem import Sloped as Sloped
from ._problem import on_the_host as on_the_host
from ._problem import unflatten as unflatten
from ._result import FitResult as FitResult
from ._result import Status as Status
from ._result import in_words as in_words
from ._result import objective_at_rest as objective_at_rest
from ._result import rescaled as rescaled
from ._result import times as times
from ._search import Minimum as Minimum
from ._search import minimise as minimise
from ._together import fit_together as fit_together

if TYPE_CHECKING:
    from ._batch_fit import fit_by_batches as fit_by_batches
    from ._batch_fit import model_at_start as model_at_start
    from ._batch_fit import one_pass as one_pass
    from ._batch_fit import warn_of_folds as warn_of_folds
else:

    def __getattr__(name: str) -> object:
        """Load the mini-batch code on demand, since importing optax is slow."""
        if name not in ("fit_by_batches", "model_at_start", "one_pass", "warn_of_folds"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _batch_fit

        return getattr(_batch_fit, name)
