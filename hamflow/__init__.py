"""Hamiltonian flows of kernels, in JAX.

- `shoot` integrates a Hamiltonian system, with the integrators of `solvers`.
- `lyapunov` measures its chaos, and `geometry` gives distances and curvature.
- `fit` finds the flow or the residual network that minimises one of the `losses`.
- `register`, `atlas` and `regress` match shapes and images, and study populations of them.
- `io` reads and writes files, `plot` draws results, and `studies` measures solvers and limits.

Each name is imported when it is first used, so that the command and the readers of files start
without JAX.
"""

import importlib
from typing import TYPE_CHECKING

from ._base.errors import BoundsError, HamflowWarning, SolveError
from ._version import __version__

if TYPE_CHECKING:
    from . import (
        estimators,
        geometry,
        io,
        kernels,
        losses,
        mean_field,
        plot,
        problems,
        solvers,
        studies,
    )
    from ._base.environment import show_versions
    from ._fitting import FitResult, Model, Posterior, fit
    from ._flows import (
        BlockFlow,
        Chain,
        ContinuousBlockFlow,
        ControlledFlow,
        FeatureMap,
        GeodesicFlow,
        LayerFlow,
        align,
        trainable,
    )
    from ._hamiltonians import Hamiltonian, KernelHamiltonian
    from ._imaging.resampling import resample
    from ._integration import (
        Event,
        LyapunovExponents,
        Path,
        lyapunov,
        sample_flow,
        sample_prior,
        shoot,
        shoot_layers,
    )
    from ._populations.atlas.estimate import atlas
    from ._populations.atlas.result import Atlas
    from ._populations.landmarks import CarriedLandmarks, carry_landmarks
    from ._populations.regression.regress import regress
    from ._populations.regression.trend import Trend
    from ._populations.statistics.components import Components
    from ._populations.statistics.differences import Differences
    from ._populations.statistics.permutations import PermutationTest
    from ._populations.transport import TransportPath, transport
    from ._registration.applying import apply
    from ._registration.result import Registration
    from ._registration.run import register
    from ._registration.surfaces import surface

__all__ = [
    "Atlas",
    "BlockFlow",
    "BoundsError",
    "CarriedLandmarks",
    "Chain",
    "Components",
    "ContinuousBlockFlow",
    "ControlledFlow",
    "Differences",
    "Event",
    "FeatureMap",
    "FitResult",
    "GeodesicFlow",
    "HamflowWarning",
    "Hamiltonian",
    "KernelHamiltonian",
    "LayerFlow",
    "LyapunovExponents",
    "Model",
    "Path",
    "PermutationTest",
    "Posterior",
    "Registration",
    "SolveError",
    "TransportPath",
    "Trend",
    "__version__",
    "align",
    "apply",
    "atlas",
    "carry_landmarks",
    "estimators",
    "fit",
    "geometry",
    "io",
    "kernels",
    "losses",
    "lyapunov",
    "mean_field",
    "plot",
    "problems",
    "register",
    "regress",
    "resample",
    "sample_flow",
    "sample_prior",
    "shoot",
    "shoot_layers",
    "show_versions",
    "solvers",
    "studies",
    "surface",
    "trainable",
    "transport",
]

# The module that defines each name. A name that is neither here nor imported above is a module.
_HOMES = {
    "Atlas": "_populations.atlas.result",
    "BlockFlow": "_flows",
    "CarriedLandmarks": "_populations.landmarks",
    "Chain": "_flows",
    "Components": "_populations.statistics.components",
    "ContinuousBlockFlow": "_flows",
    "ControlledFlow": "_flows",
    "Differences": "_populations.statistics.differences",
    "Event": "_integration",
    "FeatureMap": "_flows",
    "FitResult": "_fitting",
    "GeodesicFlow": "_flows",
    "Hamiltonian": "_hamiltonians",
    "KernelHamiltonian": "_hamiltonians",
    "LayerFlow": "_flows",
    "LyapunovExponents": "_integration",
    "Model": "_fitting",
    "Path": "_integration",
    "PermutationTest": "_populations.statistics.permutations",
    "Posterior": "_fitting",
    "Registration": "_registration.result",
    "TransportPath": "_populations.transport",
    "Trend": "_populations.regression.trend",
    "align": "_flows",
    "apply": "_registration.applying",
    "atlas": "_populations.atlas.estimate",
    "carry_landmarks": "_populations.landmarks",
    "fit": "_fitting",
    "lyapunov": "_integration",
    "register": "_registration.run",
    "regress": "_populations.regression.regress",
    "resample": "_imaging.resampling",
    "sample_flow": "_integration",
    "sample_prior": "_integration",
    "shoot": "_integration",
    "shoot_layers": "_integration",
    "show_versions": "_base.environment",
    "surface": "_registration.surfaces",
    "trainable": "_flows",
    "transport": "_populations.transport",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'hamflow' has no attribute {name!r}")
        module = importlib.import_module(f".{_HOMES.get(name, name)}", __name__)
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
