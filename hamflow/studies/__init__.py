"""Measurements of integrators, of a network's limits, and of sensitivity.

Each study returns its results as tables, which the function of the same name in `hf.plot` draws.
"""

# The folders have private names because `integrators` and `sensitivity` are public functions.
from ._integrators import IntegratorStudy, integrators
from ._limits import (
    DepthStudy,
    MeanFieldStudy,
    RefinementStudy,
    SampleStudy,
    depth,
    mean_field,
    samples,
)
from ._limits import untangle_spirals as untangle_spirals  # for the command's demo, not for users
from ._sensitivity import RobustnessStudy, SensitivityStudy, robustness, sensitivity

__all__ = [
    "DepthStudy",
    "IntegratorStudy",
    "MeanFieldStudy",
    "RefinementStudy",
    "RobustnessStudy",
    "SampleStudy",
    "SensitivityStudy",
    "depth",
    "integrators",
    "mean_field",
    "robustness",
    "samples",
    "sensitivity",
]
