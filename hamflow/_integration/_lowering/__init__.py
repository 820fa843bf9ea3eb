"""Faster compiled code for small systems. It changes how a run is compiled, not what it computes.

The rest of the package calls only `as_one_kernel`, which takes the run as a plain JAX function. So
no driver knows of this folder, and another lowering can take its place.
"""

from ._whole import as_one_kernel as as_one_kernel
