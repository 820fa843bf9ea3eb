"""Check that memory has a bound in a process that meets ever new sizes of input.

    python scripts/many_sizes.py register
    python scripts/many_sizes.py partial_fit

Each makes 200 calls at 200 sizes, prints the peak and the final memory and memory mappings, and
fails if any is over its limit. Nearly all the time goes to compiling. It needs Linux.
"""

import argparse
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import hamflow as hf

SMALLEST = 10  # points or rows


def registering() -> Callable[[np.ndarray], object]:
    return lambda points: hf.register(points, points + 0.1 * np.sin(points[:, ::-1]))


def learning() -> Callable[[np.ndarray], object]:
    model = hf.estimators.FlowRegressor()
    return lambda rows: model.partial_fit(rows, np.sin(rows[:, 0]) + rows[:, 1])


CALLS = {"register": registering, "partial_fit": learning}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("call", choices=CALLS)
    parser.add_argument("--sizes", type=int, default=200)
    parser.add_argument("--most-gigabytes", type=float, default=1.5)
    parser.add_argument("--most-mappings", type=int, default=20_000)
    args = parser.parse_args()

    call, rng, mappings = CALLS[args.call](), np.random.default_rng(0), []
    for size in range(SMALLEST, SMALLEST + args.sizes):
        call(rng.normal(size=(size, 2)).astype("float32"))
        mappings.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
        final = psutil.Process().memory_info().rss / 1e9
        print(f"size {size}: {final:.2f} GB, {mappings[-1]:,} mappings", flush=True)

    # getrusage would give the peak of the process that started this one, if that was larger.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    print(f"peak: {peak:.2f} GB, {max(mappings):,} mappings")
    print(f"final: {final:.2f} GB, {mappings[-1]:,} mappings")
    if peak >= args.most_gigabytes or max(mappings) >= args.most_mappings:
        print(f"over the limit of {args.most_gigabytes} GB or {args.most_mappings:,} mappings")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
