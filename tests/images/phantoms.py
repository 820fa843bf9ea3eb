"""An anatomy and a warp in closed form, so that an image on any grid is exact."""

import numpy as np

from hamflow.io import Image

RADIUS = 20.0
STIFF = {"width": 4.0, "coarse_stages": [12.0]}  # which spares a stage's compilation


def anatomy(x):
    """An egg with a texture, on a background of 0."""
    rng, dim = np.random.default_rng(3), x.shape[-1]
    waves = rng.normal(size=(dim, 14))
    waves *= rng.uniform(0.3, 0.8, 14) / np.linalg.norm(waves, axis=0)
    texture = np.sin(x @ waves + rng.uniform(0, 7, 14)).sum(axis=-1)
    reach = np.linalg.norm(x / [1.0, 0.8, 0.7][:dim], axis=-1) - 0.1 * x[..., 0]
    return (1 - np.tanh(0.6 * (reach - RADIUS))) / 2 * (100 + 10 * texture)


def origin_of(y, amount=1.0):
    """Where a point of the target was in the source."""
    return y + amount * 2 * np.sin(np.roll(y, 1, axis=-1) / 9 + 0.5)


def bent(y, amount=1.0):
    return anatomy(origin_of(y, amount))


def scan(function, axes=((1, 0), (0, 1)), *, centre=0.0, name=""):
    """An image of the function, whose steps are the columns of `axes`."""
    axes = np.asarray(axes, float)
    shape = np.round(60 / np.linalg.norm(axes, axis=0)).astype(int)
    affine = np.eye(len(axes) + 1)
    affine[:-1] = np.c_[axes, centre - axes @ (shape - 1) / 2]
    points = Image(np.zeros(shape), affine=affine).points
    return Image(function(points - centre).reshape(shape), name, affine=affine)


def probes(dim=2):
    """Points well inside the target's anatomy."""
    return np.random.default_rng(0).uniform(-10, 10, (200, dim))


def misses(flow, truth=origin_of, dim=2):
    """How far the flow's inverse is from the true one, at each of the probes."""
    return np.linalg.norm(flow.inverse(probes(dim)) - truth(probes(dim)), axis=1)
