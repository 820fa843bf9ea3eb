"""Measurements of methods and of limits. They return tables; `hf.plot` draws them."""

from ._depth import DepthStudy, depth
from ._integrators import IntegratorStudy, integrators
from ._mean_field import MeanFieldStudy, mean_field
from ._robustness import RobustnessStudy, robustness
from ._sensitivity import SensitivityStudy, sensitivity

# isort: split
# For the command's demo, and not for users.
from ._spirals import untangle_spirals as untangle_spirals

__all__ = [
    "DepthStudy",
    "IntegratorStudy",
    "MeanFieldStudy",
    "RobustnessStudy",
    "SensitivityStudy",
    "depth",
    "integrators",
    "mean_field",
    "robustness",
    "sensitivity",
]
