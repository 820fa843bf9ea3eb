"""Kernels. They add, `k1 + k2`, and scale, `2.0 * k`."""

from ._base import AbstractKernel
from ._features import AbstractFeatureKernel, Activation, Linear, RandomFeatures, RandomFourier
from ._radial import AbstractRadialKernel, Cauchy, Gaussian, Matern

__all__ = [
    "AbstractFeatureKernel",
    "AbstractKernel",
    "AbstractRadialKernel",
    "Activation",
    "Cauchy",
    "Gaussian",
    "Linear",
    "Matern",
    "RandomFeatures",
    "RandomFourier",
]
