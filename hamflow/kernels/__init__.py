"""Kernels. They add, `k1 + k2`, and scale, `2.0 * k`."""

from ._base import AbstractKernel
from ._divergence_free import DivergenceFree
from ._features import AbstractFeatureKernel, Activation, Linear, RandomFeatures, RandomFourier
from ._lifted import Equivariant, Warped
from ._low_rank import LowRankGaussian
from ._radial import AbstractRadialKernel, Cauchy, Gaussian, Matern
from ._rem import REM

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
