"""Minimise ν E/2 + loss over a flow's parameters.

The search and the optimisers know only a `FitProblem`. Beside the public names, the other parts may
use `fit_quietly`, whose caller reports on the result itself, and `objective_at_rest`.
"""

from ._fit import fit as fit
from ._fit import fit_quietly as fit_quietly
from ._model import Model as Model
from ._result import FitResult as FitResult
from ._result import objective_at_rest as objective_at_rest
