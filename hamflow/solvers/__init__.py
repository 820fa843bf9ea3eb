"""Integrators for Hamiltonian systems. Each is a diffrax solver."""

from ._rk4 import RK4 as RK4
