"""What nuggets protect against, beside dropout and neither: poisoned labels, and an attack.

python scripts/nuggets.py

Each figure is an accuracy on held-out rows, averaged over five splits in halves. In the poisoned
table a fifth of the training labels are flipped. The attack moves each test row of a model that was
trained on clean data by up to 0.25 standard deviations in each column, in 20 steps of gradient.
"""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.model_selection import train_test_split

import hamflow as hf
from hamflow.estimators import FlowClassifier

jax.config.update("jax_enable_x64", True)
warnings.simplefilter("ignore", hf.HamflowWarning)

NU = RIDGE = 1e-3  # so low that the network can learn wrong labels by heart
LAYERS, FEATURES, STEPS = 4, 64, 3000
FLIPPED, REACH = 0.2, 0.25


def estimator(x, y, **settings):
    fixed = {"nu": NU, "ridge": RIDGE, "features": FEATURES, "standardize": False}
    return FlowClassifier(LAYERS, **fixed | settings).fit(x, y).model_


def network(weights, kernel, x, drop=lambda units, layer: units):
    """The estimator's own network, with `drop` applied to the units of each layer."""
    layers, head = weights
    for k, alpha in enumerate(layers):
        x = x + (drop(jnp.tanh(x), k) @ alpha[:, :-1].T + alpha[:, -1]) / LAYERS
    return drop(jax.vmap(kernel.features)(x), LAYERS) @ head


@jax.jit
def train_with_dropout(kernel, x, y, rate):
    def objective(weights, key):
        def drop(units, layer):
            kept = jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, units.shape)
            return units * kept / (1 - rate)

        misses = network(weights, kernel, x, drop) - jax.nn.one_hot(y, 2)
        prices = NU * jnp.sum(weights[0] ** 2) / (2 * LAYERS) + RIDGE * jnp.sum(weights[1] ** 2)
        return prices + jnp.sum(misses**2) / len(x)

    def step(state, key):
        weights, memory = state
        change, memory = adam.update(jax.grad(objective)(weights, key), memory)
        return (optax.apply_updates(weights, change), memory), None

    adam = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))
    start = jnp.zeros((LAYERS, x.shape[1], x.shape[1] + 1)), jnp.zeros((FEATURES, 2))
    keys = jax.random.split(jax.random.key(0), STEPS)
    return jax.lax.scan(step, (start, adam.init(start)), keys)[0][0]


def dropout(x, y, rate):
    kernel = hf.kernels.RandomFeatures(x.shape[1], features=FEATURES, key=jax.random.key(0))
    return functools.partial(network, train_with_dropout(kernel, x, y, rate), kernel)


def accuracy(model, x, y):
    return np.mean(np.argmax(model(x), axis=1) == y)


def attacked(model, x, y):
    slope = jax.grad(lambda z: jnp.sum((2 * y - 1) * jnp.diff(model(z), axis=1)[:, 0]))
    z = x
    for _ in range(20):
        z = np.clip(z - REACH / 8 * np.sign(slope(z)), x - REACH, x + REACH)
    return z


METHODS = {
    "neither": estimator,
    **{f"nugget={r}": functools.partial(estimator, nugget=r) for r in (0.001, 0.01, 0.1)},
    "head_nugget=0.1": functools.partial(estimator, head_nugget=0.1),
    **{f"dropout of {r}": functools.partial(dropout, rate=r) for r in (0.1, 0.5)},
    "neither, with nu and the ridge chosen": functools.partial(estimator, nu=None, ridge=None),
}
TABLES = {
    "breast cancer": load_breast_cancer(return_X_y=True),
    "two moons": make_moons(300, noise=0.2, random_state=0),
}
for table, (inputs, labels) in TABLES.items():
    print(f"{table}: clean, poisoned, attacked, and the largest standard error")
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    for name, train in METHODS.items():
        rows = []
        for seed in range(5):
            x, z, y, truth = train_test_split(inputs, labels, test_size=0.5, random_state=seed)
            is_flipped = np.random.default_rng(seed).random(len(y)) < FLIPPED
            clean, poisoned = train(x, y), train(x, y ^ is_flipped)
            cases = (clean, z), (poisoned, z), (clean, attacked(clean, z, truth))
            rows.append([accuracy(model, points, truth) for model, points in cases])
        error = np.std(rows, axis=0, ddof=1).max() / len(rows) ** 0.5
        print(f"  {name:40}", *(f"{v:.2f}" for v in [*np.mean(rows, axis=0), error]), flush=True)
