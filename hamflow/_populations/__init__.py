"""Populations: atlases and their statistics, geodesic regression, and parallel transport.

Beside the public names, the other parts may use:

- `gather`, which prepares subjects; an `Estimation` of their atlas with its `State`, or one onto a
  finished atlas from `estimation_onto`; and `atlas_of`, for its result.
- `read_covariates` and `read_times`, for what tables say of subjects; `bases_of`, which refuses a
  test before any fit; and `sizes_of`, `as_column` and `are_groups`.
- `flow_along`, for a mode; and `Regressor`, for the steps of `regress`.

Names are imported when first used, so that files are read and checked without JAX.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING

_OFFERED = {
    "_atlas": ["Atlas", "atlas_of", "estimation_onto"],
    "_cohort": ["gather"],
    "_components": ["Components", "flow_along"],
    "_covariates": ["read_covariates"],
    "_estimate": ["atlas"],
    "_estimation": ["Estimation"],
    "_permutations": ["PermutationTest", "bases_of"],
    "_regress": ["regress"],
    "_regressor": ["Regressor"],
    "_sizes": ["sizes_of"],
    "_state": ["State"],
    "_times": ["read_times"],
    "_transport": ["TransportPath", "transport"],
    "_trend": ["Trend"],
    "_values": ["are_groups", "as_column"],
}

if TYPE_CHECKING:
    from ._atlas import Atlas, atlas_of, estimation_onto
    from ._cohort import gather
    from ._components import Components, flow_along
    from ._covariates import read_covariates
    from ._estimate import atlas
    from ._estimation import Estimation
    from ._permutations import PermutationTest, bases_of
    from ._regress import regress
    from ._regressor import Regressor
    from ._sizes import sizes_of
    from ._state import State
    from ._times import read_times
    from ._transport import TransportPath, transport
    from ._trend import Trend
    from ._values import are_groups, as_column
else:

    def __getattr__(name: str) -> object:
        for module, names in _OFFERED.items():
            if name in names:
                return getattr(importlib.import_module(f".{module}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
