"""What this part takes from the core beyond its declared names."""

import warnings
from typing import Any

from .._errors import HamflowWarning
from .._fitting import FitResult, fit
from .._flows import GeodesicFlow
from .._flows._align import radius as radius
from .._flows._survey import TIMES as TIMES
from .._flows._survey import Survey as Survey
from .._flows._survey import compile_survey as compile_survey
from .._flows._survey import survey as survey
from ..losses._image import interpolate as interpolate


def minimise(*arguments: Any, **options: Any) -> FitResult[GeodesicFlow]:
    """`fit`, with no warning about convergence."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit", HamflowWarning)
        return fit(*arguments, **options)
