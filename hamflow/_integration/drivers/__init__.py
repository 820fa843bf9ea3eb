"""The three ways to step a solver, and the choice between them.

Each `Driver` turns an `InitialValueProblem` into a `Trajectory`. They differ in the loop that they
put around the solver's step:

- `ScanDriver` takes equal steps in a `lax.scan`.
- `LoopDriver` sees every step, in the while loop of `_recording.py`.
- `DiffeqsolveDriver` leaves the loop to `diffrax.diffeqsolve`.

They share the single steps of `_steps.py` and the step-size controllers that `_control.py` picks.
`_tangents.py` adds tangent vectors to the steps of `LoopDriver`.
"""

from ._base import Adjoint as Adjoint
from ._base import Driver as Driver
from ._base import Fractions as Fractions
from ._base import InitialValueProblem as InitialValueProblem
from ._base import Tolerances as Tolerances
from ._base import jitted_field as jitted_field
from ._choice import choose_driver as choose_driver
from ._loop import LoopDriver as LoopDriver
from ._repeater import Repeater as Repeater
from ._steps import is_finite as is_finite
from ._tangents import Growth as Growth
from ._tangents import Tangents as Tangents
