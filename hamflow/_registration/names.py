"""The names by which options choose a kernel, a loss or an alignment."""

SHAPE_KERNELS = ("gaussian", "matern12", "matern32", "matern52", "cauchy", "divergence-free")
ACTIVATIONS = ("tanh", "sigmoid", "softplus", "relu")
KERNELS = (*SHAPE_KERNELS, "linear", *ACTIVATIONS)
LOSSES = ("landmarks", "varifold", "current", "cloud", "image", "ncc", "mi")
IMAGE_LOSSES = ("image", "ncc", "mi")
ALIGNMENTS = ("none", "rigid", "similarity", "affine")
