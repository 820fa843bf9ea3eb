"""Integration: the only part that steps a solver.

A `System` says what to integrate, and `integrate` picks a `Driver` that steps it. Beside the public
names, the other parts may use:

- `System` with its `State`, `Frame`, `Observation`, `Sites` and `sites_for`; `system_of(H)`;
  `posed`, for any H and state; and `ParticleSystem`, which those give for a kernel.
- `integrate`, which is `shoot` for any system and gives no warning of drift, and its `ShotOptions`.
- `choose_solver`, `choose_adjoint` and `require_on_constraint`, to check ahead of a shot.
- `path_of_layers`, `steps_tried` and `energy_errors`, to make a path and to ask about one.
- `Repeater`, to measure a solver; and the module `folds`.
"""

from . import folds as folds
from ._events import Event as Event
from ._explanation import require_on_constraint as require_on_constraint
from ._hamiltonian_systems import ParticleSystem as ParticleSystem
from ._hamiltonian_systems import posed as posed
from ._hamiltonian_systems import system_of as system_of
from ._integrate import integrate as integrate
from ._layers import shoot_layers as shoot_layers
from ._options import ShotOptions as ShotOptions
from ._options import choose_adjoint as choose_adjoint
from ._options import choose_solver as choose_solver
from ._path import Path as Path
from ._path import energy_errors as energy_errors
from ._path import path_of_layers as path_of_layers
from ._path import steps_tried as steps_tried
from ._random import sample_flow as sample_flow
from ._random import sample_prior as sample_prior
from ._repeated import Repeater as Repeater
from ._shoot import shoot as shoot
from ._system import Frame as Frame
from ._system import Observation as Observation
from ._system import Sites as Sites
from ._system import State as State
from ._system import System as System
from ._system import sites_for as sites_for
