"""How results respond to perturbations: of a shot's start, and of a model's data."""

from ._lyapunov import SensitivityStudy as SensitivityStudy
from ._lyapunov import sensitivity as sensitivity
from ._robustness import RobustnessStudy as RobustnessStudy
from ._robustness import robustness as robustness
