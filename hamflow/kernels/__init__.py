"""Kernels Γ(x, y), which say how the momentum at a point y moves a point x.

Momenta p_j at points y_j make the velocity field v(x) = Σ_j Γ(x, y_j) p_j, which `apply` evaluates.
Kernels can be added, as in `k1 + k2`, and scaled, as in `2.0 * k`.

`Gaussian`, `Cauchy`, `Matern` and `DivergenceFree` fade over a width. `Linear`, `Activation`,
`RandomFeatures`, `RandomFourier` and `LowRankGaussian` have finitely many features, so that their
sums take O(N) time. `Warped`, `Equivariant` and `REM` are built from another kernel.
"""

from .._base.compiled_code import keep_bounded
from ._base import AbstractKernel
from ._divergence_free import DivergenceFree
from ._features import AbstractFeatureKernel, Activation, Linear, RandomFeatures, RandomFourier
from ._lifted import Equivariant, Warped
from ._low_rank.gaussian import LowRankGaussian
from ._radial import AbstractRadialKernel, Cauchy, Gaussian, Matern
from ._rem import REM

# isort: split
# For hamflow's other parts, and not for its users: checks of input, a kernel's sums, features and
# scales, its matrix, and the boxes inside which some kernels hold.
from ._base import require_kernel as require_kernel
from ._base import require_points_for as require_points_for
from ._features import normal as normal
from ._interfaces import FeatureSpace as FeatureSpace
from ._interfaces import KernelSums as KernelSums
from ._low_rank.boxes import bounds_error as bounds_error
from ._low_rank.boxes import domains as domains
from ._low_rank.boxes import refuse_escape as refuse_escape
from ._low_rank.boxes import watch as watch
from ._low_rank.boxes import within_domains as within_domains
from ._low_rank.escapes import refuse_escaped_particles as refuse_escaped_particles
from ._queries import feature_count as feature_count
from ._queries import feature_space as feature_space
from ._queries import formula_of as formula_of
from ._queries import gram as gram
from ._queries import has_tolerance as has_tolerance
from ._queries import in_widths as in_widths
from ._queries import is_scalar as is_scalar
from ._queries import known_length as known_length
from ._queries import least_tolerance_of as least_tolerance_of
from ._queries import length_of as length_of
from ._queries import origin_for as origin_for
from ._queries import scalar_gram as scalar_gram
from ._queries import shaped_for as shaped_for
from ._queries import sums_of as sums_of
from ._queries import terms_of as terms_of

__all__ = [
    "REM",
    "AbstractFeatureKernel",
    "AbstractKernel",
    "AbstractRadialKernel",
    "Activation",
    "Cauchy",
    "DivergenceFree",
    "Equivariant",
    "Gaussian",
    "Linear",
    "LowRankGaussian",
    "Matern",
    "RandomFeatures",
    "RandomFourier",
    "Warped",
]

keep_bounded()  # here, since every part of hamflow that compiles imports the kernels


def __dir__() -> list[str]:
    return __all__
