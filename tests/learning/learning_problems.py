"""The reference's synthetic regression, and small things that the tests of learning share."""

import json
from pathlib import Path

import equinox as eqx
import jax
import numpy as np

import hamflow as hf

K = hf.kernels
KEY = jax.random.key(0)
SYNTHETIC = json.loads((Path(__file__).parents[1] / "reference/resnet_synthetic.json").read_text())
X, Y = np.array(SYNTHETIC["x"])[:, None], np.array(SYNTHETIC["y"])
W2, B2 = np.array(SYNTHETIC["W2"])[:, None], np.array(SYNTHETIC["b2"])
HEAD = eqx.tree_at(
    lambda k: (k.weights, k.biases), K.RandomFeatures(1, features=10, key=KEY), (W2, B2)
)
RIDGE = hf.losses.Ridge(Y, HEAD, ridge=SYNTHETIC["lam"])
TANH = hf.KernelHamiltonian(K.Activation("tanh"))


def network(weights):
    """The reference stores a network's weights, which are α/L."""
    alpha = len(weights) * np.array(weights)[:, None]
    return hf.LayerFlow(TANH, X, layers=len(weights), alpha=alpha)


def gaussian(x, y, width=1.0):
    return np.exp(-((x[:, None] - y[None]) ** 2).sum(axis=2) / (2 * width**2))


def slope(f, x, direction, h=1e-5):
    return np.asarray(f(x + h * direction) - f(x - h * direction)) / (2 * h)
