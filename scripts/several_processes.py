"""Shoot and fit one set of particles in several processes, each of which holds its share.

python scripts/several_processes.py --processes 2

That starts them on this machine. On a cluster, start one on each machine, with the same
--coordinator HOST:PORT and --processes, and each with its own --index.
"""

import argparse
import json
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import hamflow as hf


def compute(count, place=jnp.asarray):
    """A shot's loss, its gradient and a fit. `place` puts an array of particles on the devices."""
    q, noise = np.random.default_rng(0).uniform(-1, 1, (2, count, 2))
    q, p, target = map(place, (q, q[:, ::-1] + noise, 1.2 * q + 0.1 * np.sin(3 * q[:, ::-1])))
    H = hf.KernelHamiltonian(hf.kernels.Activation("tanh"), mean_field=True)

    @jax.jit
    def measure(p, q, target):
        def loss(p):
            end = hf.shoot(H, q, p, steps=4, solver="ralston", save="end").q[-1]
            return jnp.mean((end - target) ** 2)

        value, gradient = jax.value_and_grad(loss)(p)
        return value, jnp.sum(gradient * q, axis=0)

    value, moment = measure(p, q, target)
    misfit = (1 / count) * hf.losses.Landmarks(target)
    result = hf.fit(hf.LayerFlow(H, q, layers=2), misfit, nu=0.1, tol=1e-12)
    return {"loss": float(value), "gradient": moment.tolist(), "objective": result.objective}


def join(args):
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        args.coordinator, args.processes, args.index, coordinator_bind_address=args.coordinator
    )
    mesh = Mesh(jax.devices(), "particles")
    # JAX splits an array only into equal parts. Any other goes whole, and hamflow splits the work.
    spec = PartitionSpec() if args.particles % mesh.size else PartitionSpec("particles")

    def place(array):
        return jax.make_array_from_callback(
            array.shape, NamedSharding(mesh, spec), array.__getitem__
        )

    results = compute(args.particles, place)
    if jax.process_index() == 0:
        print(json.dumps(results | {"devices": mesh.size}))


def start_here(args):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, *sys.argv, "--coordinator", address, "--index"]
    children = [subprocess.Popen([*command, str(k)]) for k in range(args.processes)]
    sys.exit(max(abs(child.wait()) for child in children))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--particles", type=int, default=10_000)
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    parser.add_argument("--index", type=int, help="this process's, from 0")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    (start_here if args.coordinator is None else join)(args)
