"""Time the value and gradient of a shot beside PyKeOps and beside dense autodiff in JAX.

python benchmarks/shooting.py [--only speed|wide|batch|memory] [--points N ...] [--no-keops]
    [--device cpu|gpu]

Each contender takes 10 Ralston steps of a Gaussian flow, and differentiates the squared distance
to a target in the initial momenta. No time is printed unless they agree.
"""

import argparse
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from _timing import add_device, first_and_best, peak_memory, print_machine, print_row, use_device

import hamflow as hf

STEPS = 10
MOST_DENSE = 4096  # points, beyond which the dense gradient's matrices take tens of GB


def make_problem(shape, dtype):
    """Points with some tens of neighbours within a width, which move by about a width."""
    rng = np.random.default_rng(0)
    *_, n, d = shape
    q = rng.uniform(0, (n / 2) ** (1 / d), shape) if d <= 3 else rng.normal(size=shape) / d**0.5
    p = rng.normal(size=shape) * (0.1 if d <= 3 else (n * d) ** -0.5)
    return [x.astype(dtype) for x in (q, p, q + 0.3 * rng.normal(size=shape))]


def ours(p, q, target):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(width=1.0))
    end = hf.shoot(H, q, p, steps=STEPS, solver="ralston", save="end").q[-1]
    return jnp.sum((end - target) ** 2)


def dense(p, q, target):
    def hamiltonian(q, p):
        if q.shape[1] <= 3:
            squares = jnp.sum((q[:, None] - q[None]) ** 2, axis=2)
        else:
            norms = jnp.sum(q * q, axis=1)
            squares = norms[:, None] + norms[None] - 2 * jnp.matmul(q, q.T, precision="highest")
        return jnp.sum(p * jnp.matmul(jnp.exp(-squares / 2), p, precision="highest")) / 2

    def field(q, p):
        in_q, in_p = jax.grad(hamiltonian, (0, 1))(q, p)
        return in_p / STEPS, -in_q / STEPS

    def step(state, _):
        q, p = state
        dq, dp = field(q, p)
        later_dq, later_dp = field(q + 2 / 3 * dq, p + 2 / 3 * dp)
        return (q + (dq + 3 * later_dq) / 4, p + (dp + 3 * later_dp) / 4), None

    (end, _), _ = jax.lax.scan(step, (q, p), length=STEPS)
    return jnp.sum((end - target) ** 2)


def in_jax(loss, q, p, target):
    both = jax.value_and_grad(loss)
    compiled = jax.jit(jax.vmap(both) if q.ndim == 3 else both)
    arrays = jax.device_put((p, q, target))
    return lambda: jax.block_until_ready(compiled(*arrays))


def in_keops(q, p, target):
    import _keops

    q, p, target = map(_keops.tensor, (q, p, target))
    p.requires_grad_()

    def run():
        loss = ((_keops.shoot(q, p, 1.0, STEPS) - target) ** 2).sum()
        return loss.item(), _keops.torch.autograd.grad(loss, p)[0].cpu().numpy()

    return run


def compare(shape, dtype, *, keops):
    problem = make_problem(shape, dtype)
    runs = {"hamflow": in_jax(ours, *problem)}
    if shape[-2] <= MOST_DENSE:
        runs["dense JAX"] = in_jax(dense, *problem)
    if keops:
        runs["PyKeOps"] = in_keops(*problem)
    timed = {name: first_and_best(run, repeats=7) for name, run in runs.items()}
    ours_result, _, ours_best = timed["hamflow"]
    for name, (result, _, _) in timed.items():
        for a, b in zip(result, ours_result, strict=True):
            error = np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(b)
            if not error < (1e-10 if dtype == "float64" else 1e-3):
                sys.exit(f"{name} differs from hamflow by {error:.1e} at {shape} in {dtype}.")
    for name, (_, first, best) in timed.items():
        size = "×".join(map(str, shape))
        print_row(
            size, dtype, name, f"{best:.3g}", f"{best / ours_best:.1f}", f"{first - best:.1f}"
        )


def print_peak_memory(points):
    value, gradient = in_jax(ours, *make_problem((points, 3), "float64"))()
    if not (np.isfinite(value) and np.isfinite(gradient).all()):
        sys.exit("The gradient is not finite.")
    print(f"Peak memory at N = {points} in float64: {peak_memory():.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["speed", "wide", "batch", "memory"])
    parser.add_argument(
        "--points", type=int, nargs="+", help="N (default: 2048, and 20000 for memory)"
    )
    parser.add_argument("--no-keops", action="store_true", help="leave PyKeOps out")
    add_device(parser)
    args = parser.parse_args()
    use_device(args.device)
    if args.only == "memory":
        return print_peak_memory(max(args.points or [20_000]))
    print_machine("jax", *[] if args.no_keops else ["pykeops", "torch"])
    if args.only is None:  # in a process of its own
        subprocess.run([sys.executable, *sys.argv, "--only", "memory"], check=True)
        print()
    print_row("shape", "type", "way", "seconds", "÷ hamflow", "compiling, s", header=True)
    shapes = [("speed", (n, 3)) for n in args.points or [2048]]
    for name, shape in [*shapes, ("wide", (512, 784)), ("batch", (1000, 16, 2))]:
        for dtype in ("float64", "float32") if args.only in (None, name) else ():
            compare(shape, dtype, keops=name == "speed" and not args.no_keops)


if __name__ == "__main__":
    main()
