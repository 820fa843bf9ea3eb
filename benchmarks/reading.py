"""Time each reader on N and 10 N points. A ratio near 10 means linear time.

python benchmarks/reading.py [--points N] [--repeats R]
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np

from hamflow import io

TEXT = [".csv", ".txt", ".tps", ".fcsv", ".mrk.json", ".vtk", ".ply", ".obj", ".stl"]


def write_files(folder, count):
    """Write about `count` points in each format, and return the paths by label."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(count, 3))
    strip = np.arange(count - 2)[:, None] + np.arange(3)
    side = math.isqrt(count)
    contents = {suffix: io.Shape(points, strip) for suffix in [*TEXT, ".npy"]}
    contents[".png"] = io.Image(rng.random((side, count // side)))
    contents["long.csv"] = [io.Shape(block) for block in np.array_split(points, count // 10)]
    paths = {label: folder / f"{count}{label}" for label in contents}
    for label, content in contents.items():
        io.write(paths[label], content)

    # hamflow writes binary only for shapes that came so.
    faces = np.insert(strip, 0, 3, axis=1)
    facets = np.zeros(len(strip), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("_", "<u2")])
    facets["corners"] = points[strip]
    binary = {
        "binary.vtk": [
            b"# vtk DataFile Version 3.0\n\nBINARY\nDATASET POLYDATA\nPOINTS %d double\n" % count,
            points.astype(">f8").tobytes(),
            b"\nPOLYGONS %d %d\n" % (len(faces), faces.size),
            faces.astype(">i4").tobytes(),
        ],
        "binary.ply": [
            b"ply\nformat binary_little_endian 1.0\nelement vertex %d\n" % count,
            b"property double x\nproperty double y\nproperty double z\n",
            b"element face %d\nproperty list int int vertex_indices\nend_header\n" % len(faces),
            points.astype("<f8").tobytes(),
            faces.astype("<i4").tobytes(),
        ],
        "binary.stl": [bytes(80), len(facets).to_bytes(4, "little"), facets.tobytes()],
    }
    for label, parts in binary.items():
        paths[label] = folder / f"{count}{label}"
        paths[label].write_bytes(b"".join(parts))
    return paths


def best_time(path, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        io.read(path)
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=20_000, help="N, at least 10")
    parser.add_argument("--repeats", type=int, default=3, help="the best of so many runs counts")
    arguments = parser.parse_args()
    if arguments.points < 10 or arguments.repeats < 1:
        parser.error("--points must be at least 10, and --repeats at least 1")
    sizes = arguments.points, 10 * arguments.points
    print(f"| format | {sizes[0]:,} points | {sizes[1]:,} points | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write_files(Path(folder), size) for size in sizes)
        for label in small:
            short, long = (best_time(paths[label], arguments.repeats) for paths in (small, large))
            print(f"| {label} | {1e3 * short:.1f} ms | {1e3 * long:.1f} ms | {long / short:.1f} |")


if __name__ == "__main__":
    main()
