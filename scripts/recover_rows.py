"""Measure how much the Gram matrix of a head's features gives away of the training rows.

    python scripts/recover_rows.py

A saved regressor keeps its error bound as G = Σ φ(x_i) φ(x_i)ᵀ. This script is given only G, the
features and the number of rows, and searches for rows that have the same G by least squares. It
prints how far the true rows are from the nearest that were found, beside the same distance for a
fresh sample, which is what a search that has learnt nothing would reach.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

import hamflow as hf

jax.config.update("jax_enable_x64", True)

COLUMNS, FEATURES, STARTS = 4, 16, 8
KERNEL = hf.kernels.RandomFeatures(COLUMNS, features=FEATURES, key=jax.random.key(0))
UPPER = np.triu_indices(FEATURES)


def gram(rows):
    features = jax.vmap(KERNEL.features)(rows.reshape(-1, COLUMNS))
    return jnp.matmul(features.T, features)[UPPER]


def search(rows, rng):
    wanted, value, slopes = gram(rows), jax.jit(gram), jax.jit(jax.jacfwd(gram))
    fits = [
        least_squares(lambda x: value(x) - wanted, start, slopes, max_nfev=400, gtol=1e-15)
        for start in rng.normal(size=(STARTS, rows.size))
    ]
    return min(fits, key=lambda fit: fit.cost).x.reshape(rows.shape)


def main():
    rng = np.random.default_rng(0)
    print(f"{COLUMNS} columns, {FEATURES} features, {len(UPPER[0])} distinct entries in G")
    print("rows  median distance to a recovered row  to a fresh row")
    for count in (8, 16, 24, 32, 64):
        rows = rng.normal(size=(count, COLUMNS))
        found, fresh = search(rows, rng), rng.normal(size=rows.shape)
        near, chance = (np.median(cdist(rows, other).min(axis=1)) for other in (found, fresh))
        print(f"{count:4}  {near:34.1e}  {chance:14.1e}", flush=True)


if __name__ == "__main__":
    main()
