"""A training step beside its products, the mean field against N, and REM beside a convolution.

python benchmarks/learning.py [--only step|mean-field|rem] [--device cpu|gpu]
"""

import argparse
import json
import subprocess
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from _timing import add_device, first_and_best, peak_memory, print_machine, print_row, use_device

import hamflow as hf

K = hf.kernels


def timed(function, *arrays, repeats=7):
    compiled, arrays = jax.jit(function), jax.device_put(arrays)
    return first_and_best(lambda: jax.block_until_ready(compiled(*arrays)), repeats)


def step(n=5000, d=784, steps=10):
    """One whole step of `fit` with Adam, for two ReLU layers and a ridge head, in float32."""
    rng = np.random.default_rng(0)
    x, y = rng.random((n, d), "float32"), np.eye(10, dtype="float32")[rng.integers(10, size=n)]
    head = K.RandomFeatures(d, features=d, activation="relu", key=jax.random.key(0))
    flow = hf.LayerFlow(hf.KernelHamiltonian(K.Activation("relu")), x, layers=2)
    clock = [time.perf_counter()]
    with warnings.catch_warnings(action="ignore", category=hf.HamflowWarning):
        hf.fit(
            flow,
            hf.losses.Ridge(y, head),
            nu=0.01,
            optimizer=optax.adam(2e-3),
            max_evaluations=steps + 2,
            callback=lambda *_: clock.append(time.perf_counter()),
        )
    ours = np.diff(clock)[2:].min()

    # Forward: two layers, the features and their Gram matrix. Back: the features, the second
    # layer's input, and both layers' weights. So five are (N, d)(d, d), and three (d, N)(N, d).
    w, wide = rng.random((d, d), "float32"), np.ascontiguousarray(x.T)
    dot = jax.tree_util.Partial(jnp.matmul, precision="highest")
    in_xla = 5 * timed(dot, x, w)[2] + 3 * timed(dot, wide, x)[2]
    in_blas = sum(
        count * first_and_best(run, 7)[2]
        for count, run in [(5, lambda: x @ w), (3, lambda: wide @ x)]
    )
    print_row("a training step", "seconds", "step ÷ this", header=True)
    for name, seconds in [
        ("hamflow", ours),
        ("its products in XLA", in_xla),
        ("in NumPy", in_blas),
    ]:
        print_row(name, f"{seconds:.3f}", f"{ours / seconds:.2f}")
    print(f"\nThe first step, with compiling, took {clock[2] - clock[0]:.1f} s.\n")


def one_mean_field(n):
    q, noise = np.random.default_rng(0).normal(size=(2, n, 2))
    H = hf.KernelHamiltonian(K.Activation("tanh"), mean_field=True)

    def loss(p, q):
        return jnp.mean(hf.shoot(H, q, p, steps=10, save="end").q[-1] ** 2)

    gradient, first, best = timed(jax.grad(loss), q[:, ::-1] + noise, q, repeats=4)
    if not np.isfinite(gradient).all():
        sys.exit("The gradient is not finite.")
    print(json.dumps([best, first - best, peak_memory()]))


def mean_field(device):
    """The gradient of a tanh shot of 10 RK4 steps in float64, each size in a process of its own."""
    print_row("particles", "seconds", "÷ the first", "compiling, s", "peak, GB", header=True)
    times = []
    for n in (100_000, 1_000_000):
        command = [sys.executable, __file__, "--particles", str(n), "--device", device]
        seconds, compiling, peak = json.loads(subprocess.check_output(command))
        times.append(seconds)
        print_row(
            n, f"{seconds:.3g}", f"{seconds / times[0]:.1f}", f"{compiling:.1f}", f"{peak:.2f}"
        )
    print()


def rem(shape=(512, 28, 28, 16)):
    """A ReLU layer with patches of 3×3 in float32. The peer convolves padded, activated images."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype("float32")
    alpha = rng.normal(size=(shape[3], 9 * shape[3] + 1)).astype("float32")
    layer = hf.FeatureMap(K.REM(K.Activation("relu"), patch=3), x[:1], alpha=alpha)
    filters, biases = layer.weights_and_biases()
    padded = np.pad(np.maximum(x, 0), [(0, 0), (1, 1), (1, 1), (0, 0)], "wrap")

    def bare(filters, x):
        layout = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(
            x, filters, (1, 1), "VALID", dimension_numbers=layout, precision="highest"
        )

    def ours(alpha, x):
        return hf.FeatureMap(layer.kernel, x, alpha=alpha)(x)

    def with_gradient(f):
        return jax.grad(lambda w, x: jnp.sum(f(w, x) ** 2), (0, 1))

    (found, _, mine), (expected, _, theirs) = timed(ours, alpha, x), timed(bare, filters, padded)
    if not np.allclose(found, np.asarray(expected) + np.asarray(biases), atol=1e-5):
        sys.exit("REM and the convolution differ.")
    back = timed(with_gradient(ours), alpha, x)[2], timed(with_gradient(bare), filters, padded)[2]
    print_row("REM", "hamflow, s", "bare convolution, s", "ratio", header=True)
    for name, (a, b) in [("forward", (mine, theirs)), ("with both gradients", back)]:
        print_row(name, f"{a:.3g}", f"{b:.3g}", f"{a / b:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["step", "mean-field", "rem"])
    parser.add_argument("--particles", type=int, help=argparse.SUPPRESS)
    add_device(parser)
    args = parser.parse_args()
    use_device(args.device)
    if args.particles:
        return one_mean_field(args.particles)
    print_machine("jax")
    for name, run in [
        ("mean-field", lambda: mean_field(args.device)),
        ("step", step),
        ("rem", rem),
    ]:
        if args.only in (None, name):
            run()


if __name__ == "__main__":
    main()
