"""Minimise ν E/2 + loss over a flow's parameters.

The search and the optimisers know only a `FitProblem`. Beside the public names, the other parts may
use `fit_quietly`, whose caller reports on the result itself, `checked_seed`, `objective_at_rest`
and `rescaled`. For mini-batches of a head alone or of a stream, they have `fit_by_batches`,
`model_at_start`, `one_pass`, `warn_of_folds` and `refuse_lone_epochs`.
"""

from typing import TYPE_CHECKING

from ._fit import checked_seed as checked_seed
from ._fit import fit as fit
from ._fit import fit_quietly as fit_quietly
from ._fit import refuse_lone_epochs as refuse_lone_epochs
from ._model import Model as Model
from ._result import FitResult as FitResult
from ._result import Status as Status
from ._result import objective_at_rest as objective_at_rest
from ._result import rescaled as rescaled

if TYPE_CHECKING:
    from ._by_batches import fit_by_batches as fit_by_batches
    from ._by_batches import model_at_start as model_at_start
    from ._by_batches import one_pass as one_pass
    from ._by_batches import warn_of_folds as warn_of_folds
else:

    def __getattr__(name: str) -> object:
        """These import optax, which is slow, and which a registration does not need."""
        if name not in ("fit_by_batches", "model_at_start", "one_pass", "warn_of_folds"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _by_batches

        return getattr(_by_batches, name)
