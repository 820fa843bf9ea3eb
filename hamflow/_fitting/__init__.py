"""Minimise ν E/2 + loss over a flow's parameters."""

from ._fit import fit as fit
from ._model import Model as Model
from ._result import FitResult as FitResult
