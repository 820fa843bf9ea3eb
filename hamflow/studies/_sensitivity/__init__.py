"""How results respond to perturbations: of a shot's start, and of a model's data."""

from ._robustness import RobustnessStudy as RobustnessStudy
from ._robustness import robustness as robustness
from ._study import SensitivityStudy as SensitivityStudy
from ._study import sensitivity as sensitivity
