"""LDDMM the usual way: KeOps computes the kernel sums, and torch differentiates them."""

import os

from _timing import device, require

os.environ.setdefault("KEOPS_VERBOSE", "0")
os.environ.setdefault("PYKEOPS_VERBOSE", "0")
torch, keops = require("torch", "pykeops.torch")


def tensor(array):
    """A copy for torch, on the GPU if that is where JAX computes."""
    return torch.tensor(array, device="cuda" if device().platform == "gpu" else "cpu")


def gaussian(x, y, width):
    scale = 2**0.5 * width
    return (-keops.Vi(x / scale).sqdist(keops.Vj(y / scale))).exp()


def hamiltonian(q, p, width):
    return (p * (gaussian(q, q, width) * keops.Vj(p)).sum(1)).sum() / 2


def shoot(q, p, width, steps):
    """The end points after `steps` steps of Ralston's method."""

    def field(q, p):
        in_q, in_p = torch.autograd.grad(hamiltonian(q, p, width), (q, p), create_graph=True)
        return in_p / steps, -in_q / steps

    q = q.detach().requires_grad_()
    for _ in range(steps):
        dq, dp = field(q, p)
        later_dq, later_dp = field(q + 2 / 3 * dq, p + 2 / 3 * dp)
        q, p = q + (dq + 3 * later_dq) / 4, p + (dp + 3 * later_dp) / 4
    return q
