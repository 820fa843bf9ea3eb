"""Integration: the only part that steps a solver.

A shot goes through these files in order:

1. `_shoot.py` has `shoot`, which turns H into a `System` of `_systems.py` and calls `integrate`.
2. `integrate` checks the options by `_options.py`, and picks one of the `drivers`.
3. Its compiled half runs the driver, and builds a `Path`. For a small system, the driver's whole
   run becomes machine code in `_lowering`.
4. `_diagnosis.py` finds and explains what went wrong, if anything did.

`_jumps.py` corrects the derivatives of a step across a jump in the force, which `_switches.py`
finds in the code of H. `_layers.py` and `_random.py` hold the two discrete flows, which have loops
of their own.

Beside the public names, the other parts may use:

- `System` with its `State`, `Frame`, `Observation`, `Sites` and `sites_for`, to write equations;
  `system_of` and `posed`, which give those of a Hamiltonian; and `ParticleSystem`, a kernel's.
- `integrate`, which is `shoot` for any system but does not warn of drift, and its `ShotOptions`.
- `choose_solver`, `choose_adjoint` and `require_on_constraint`, to check ahead of a shot.
- `path_of_layers`, to make a path; and `steps_tried`, `energy_errors`, `step_times` and
  `velocities`, to ask about one.
- `follow_tangents`, the engine of `lyapunov`, with `degrees_of_freedom` and `constraint_normals`.
- `Stepper`, `Steps` and `extrapolated` of `_stepwise.py`, for shots that share their compiled code.
- `Repeater` and `fastest_rate`, to measure a solver; and the module `folds`.
"""

from . import folds as folds
from ._diagnosis import fastest_rate as fastest_rate
from ._diagnosis import require_on_constraint as require_on_constraint
from ._events import Event as Event
from ._layers import shoot_layers as shoot_layers
from ._lyapunov import LyapunovExponents as LyapunovExponents
from ._lyapunov import constraint_normals as constraint_normals
from ._lyapunov import degrees_of_freedom as degrees_of_freedom
from ._lyapunov import follow_tangents as follow_tangents
from ._lyapunov import lyapunov as lyapunov
from ._options import SavedTimes as SavedTimes
from ._options import ShotOptions as ShotOptions
from ._options import choose_adjoint as choose_adjoint
from ._options import choose_solver as choose_solver
from ._path import Events as Events
from ._path import Path as Path
from ._path import energy_errors as energy_errors
from ._path import path_of_layers as path_of_layers
from ._path import step_times as step_times
from ._path import steps_tried as steps_tried
from ._path import velocities as velocities
from ._random import sample_flow as sample_flow
from ._random import sample_prior as sample_prior
from ._shoot import integrate as integrate
from ._shoot import shoot as shoot
from ._stepwise import SCHEMES as SCHEMES
from ._stepwise import Rates as Rates
from ._stepwise import Scheme as Scheme
from ._stepwise import SideBySide as SideBySide
from ._stepwise import Stepper as Stepper
from ._stepwise import Steps as Steps
from ._stepwise import extrapolated as extrapolated
from ._stepwise import with_the_field as with_the_field
from ._systems import Frame as Frame
from ._systems import Observation as Observation
from ._systems import ParticleSystem as ParticleSystem
from ._systems import Sites as Sites
from ._systems import State as State
from ._systems import System as System
from ._systems import posed as posed
from ._systems import sites_for as sites_for
from ._systems import system_of as system_of
from .drivers import Repeater as Repeater
