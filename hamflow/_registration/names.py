"""The names by which options choose a kernel. The command reads them without importing JAX."""

SHAPE_KERNELS = ("gaussian", "matern12", "matern32", "matern52", "cauchy", "divergence-free")
ACTIVATIONS = ("tanh", "sigmoid", "softplus", "relu")
KERNELS = (*SHAPE_KERNELS, "linear", *ACTIVATIONS)
