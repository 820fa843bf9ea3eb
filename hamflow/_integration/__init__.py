"""Integration of Hamiltonian flows: the only place that steps a solver."""

from ._layers import shoot_layers as shoot_layers
from ._path import Path as Path
from ._random import sample_flow as sample_flow
from ._random import sample_prior as sample_prior
from ._shoot import shoot as shoot
