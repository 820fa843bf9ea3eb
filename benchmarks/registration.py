"""Time to a given objective on two surfaces, beside PyKeOps with torch's L-BFGS.

python benchmarks/registration.py SOURCE TARGET [--objective 56] [--patience SECONDS]

The defaults suit hippo1.vtk and hippo2.vtk from Deformetrica's examples. Both sides minimise
ν E/2 + varifold from zero momenta, in float64. The peer is the method of the KeOps tutorial: ten
Ralston steps and L-BFGS in the momenta. No time is printed unless the two objectives agree.
"""

import argparse
import contextlib
import sys
import time
import warnings

import numpy as np
from _timing import add_device, print_machine, print_row, use_device

import hamflow as hf

WIDTH, LOSS_WIDTH, NU = 5.0, 3.0, 1.0


class Done(Exception):
    pass


def ours(source, target, evaluations):
    """A whole fit, with its preconditioner and the accurate shot that checks it."""
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(WIDTH)), source)
    loss = hf.losses.Varifold(source, target, width=LOSS_WIDTH)
    with warnings.catch_warnings(action="ignore", category=hf.HamflowWarning):
        return hf.fit(flow, loss, nu=NU, max_evaluations=evaluations)


def peers_objective(source, target):
    import _keops

    torch, Vi, Vj = _keops.torch, _keops.keops.Vi, _keops.keops.Vj

    def triangles(points, cells):
        a, b, c = points[cells].unbind(1)
        normals = torch.linalg.cross(b - a, c - a) / 2
        areas = normals.norm(dim=1, keepdim=True)
        return (a + b + c) / 3, normals / areas, areas

    def inner(first, second):
        (x, u, a), (y, v, b) = first, second
        terms = _keops.gaussian(x, y, LOSS_WIDTH) * (Vi(u) | Vj(v)) ** 2 * Vj(b)
        return (a * terms.sum(1)).sum()

    q, fixed = (
        _keops.tensor(source.points),
        triangles(_keops.tensor(target.points), _keops.tensor(target.cells)),
    )
    cells, constant = _keops.tensor(source.cells), inner(fixed, fixed)

    def objective(p):
        moved = triangles(_keops.shoot(q, p, WIDTH, 10), cells)
        misfit = inner(moved, moved) - 2 * inner(moved, fixed) + constant
        return NU * _keops.hamiltonian(q, p, WIDTH) + misfit

    return _keops, objective


def run_peer(peer, objective, shape, goal, patience):
    """The objective after each evaluation, and the seconds taken."""
    p = peer.tensor(np.zeros(shape)).requires_grad_()
    optimizer = peer.torch.optim.LBFGS([p], max_iter=10**4, line_search_fn="strong_wolfe")
    values, start = [], time.perf_counter()

    def closure():
        optimizer.zero_grad()
        value = objective(p)
        value.backward()
        values.append(value.item())
        print(f"{len(values)}: {values[-1]:.2f}", end="\r", file=sys.stderr, flush=True)
        if values[-1] <= goal or time.perf_counter() - start > patience:
            raise Done
        return value

    with contextlib.suppress(Done):
        optimizer.step(closure)
    return values, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--objective", type=float, default=56.0)
    parser.add_argument("--patience", type=float, default=3600.0, help="seconds for the peer")
    add_device(parser)
    args = parser.parse_args()
    use_device(args.device)
    (source,), (target,) = hf.io.read(args.source), hf.io.read(args.target)

    start = time.perf_counter()
    ours(source, target, 1)
    compiled = time.perf_counter()
    ours(source, target, 1)
    compiling = 2 * compiled - start - time.perf_counter()
    history = ours(source, target, 60).history
    if history.min() > args.objective:
        sys.exit(f"hamflow reached only {history.min():.6g} in 60 evaluations.")
    start = time.perf_counter()
    result = ours(source, target, int(np.argmax(history <= args.objective)) + 1)
    seconds = time.perf_counter() - start

    peer, objective = peers_objective(source, target)
    p = peer.tensor(np.asarray(result.flow.momenta)).requires_grad_()
    start = time.perf_counter()
    (value := objective(p)).backward()
    first = time.perf_counter() - start
    if abs(value.item() / result.objective - 1) > 0.02:  # the error of Ralston's steps
        sys.exit(f"The objectives differ: {value.item():.6g} and {result.objective:.6g}.")
    values, theirs = run_peer(peer, objective, p.shape, args.objective, args.patience)

    print_machine("jax", "pykeops", "torch")
    print_row(
        "way", "from", "to", "evaluations", "seconds", "÷ hamflow", "compiling, s", header=True
    )
    ends = f"{history[0]:.1f}", f"{result.objective:.1f}"
    print_row("hamflow", *ends, result.evaluations, f"{seconds:.3g}", 1, f"{compiling:.0f}")
    ratio = f"{'' if min(values) <= args.objective else 'over '}{theirs / seconds:.3g}"
    ends = f"{values[0]:.1f}", f"{min(values):.1f}"
    print_row(
        "PyKeOps",
        *ends,
        len(values),
        f"{theirs:.3g}",
        ratio,
        f"{max(first - theirs / len(values), 0):.0f}",
    )


if __name__ == "__main__":
    main()
