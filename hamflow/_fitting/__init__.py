"""Minimise ν E/2 + loss over a flow's parameters.

The search and the optimisers know only a `FitProblem`. Beside the public names, the other parts may
use `fit_quietly`, whose caller reports on the result itself, `checked_seed`, `objective_at_rest`
and `rescaled`.
"""

from ._fit import checked_seed as checked_seed
from ._fit import fit as fit
from ._fit import fit_quietly as fit_quietly
from ._model import Model as Model
from ._result import FitResult as FitResult
from ._result import objective_at_rest as objective_at_rest
from ._result import rescaled as rescaled
