"""The comparison of integrators.

`_study.py` loops over problems and solvers. Each problem becomes a `Benchmark`, with a reference
solution. Each solver (`_methods.py`) or other library (`_peers.py`) becomes a `Method`, and
`_trials.py` measures every method in the same way.
"""

from ._study import IntegratorStudy as IntegratorStudy
from ._study import integrators as integrators
