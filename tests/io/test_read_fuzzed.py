"""Any damage to a file gives a valid result or a message that names the file."""

import random
import re
import struct
import warnings

import numpy as np
import pytest

from hamflow import HamflowWarning, io
from hamflow._shapes import Origin, suffix_of

ROUNDS = 150
MESH = io.Shape([[0, 0, 1.5], [1, 0, 0], [0, 1, 0.25], [2, 2, 2]], [[0, 1, 2], [1, 3, 2]])
BINARY = Origin(suffix="", binary=True).shape(MESH.points, MESH.cells, MESH.name)
SEEDS = [
    *((s, MESH) for s in [".csv", ".txt", ".npy", ".fcsv", ".mrk.json"]),
    *((s, MESH) for s in [".vtk", ".ply", ".obj", ".stl"]),
    *((s, [MESH, MESH]) for s in [".tsv", ".txt"]),
    *((s, BINARY) for s in [".vtk", ".ply"]),
    (".png", io.Image(np.eye(4))),
    (".csv", b'title\nid;x1;y1;x2;y2\n"a";1,5;2;3;4\nb;5;6;7,25;8\n'),
    (".tps", b"LM=1\n1 2\nCURVES=1\nPOINTS=2\n3 4\n-1 -1\nID=a\nSCALE=0.5\nLM3=1\n1 2 3\n"),
    (".stl", bytes(80) + struct.pack("<I12fH", 1, *range(12), 0)),
    (
        ".vtk",
        b"# vtk DataFile Version 5.1\nt\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n0 0 0 1 1 1\n"
        b"LINES 2 2\nOFFSETS vtktypeint64\n0 2\nCONNECTIVITY vtktypeint64\n0 1\nPOINT_DATA 2\n",
    ),
]
WORDS = [b"", b"0", b"-1", b"nan", b"inf", b"1e308", b"9" * 18, b"9" * 5000, b"2.5", b"null"]
WORDS += [bytes([byte]) for byte in b'\n\r\0\xff\xa0,; "#=[']


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        words = [word.span() for word in re.finditer(rb"[\w.]+", content)]
        start, end = rng.choice(words or [(0, 0)])
        lines = content.splitlines(keepends=True) or [b""]
        line = rng.choice(lines)
        content = rng.choice(
            [
                content[:at],
                content[:at] + rng.randbytes(1) + content[at + 1 :],
                content[:at] + rng.choice(WORDS) + content[at:],
                content[:start] + rng.choice(WORDS) + content[end:],
                content.replace(line, line * rng.choice([0, 2]), 1),
            ]
        )
    return content


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize(("suffix", "seed"), SEEDS, ids=[suffix for suffix, _ in SEEDS])
def test_damage_gives_a_result_or_a_message(tmp_path, suffix, seed):
    path, rng = tmp_path / f"f{suffix}", random.Random(0)
    if not isinstance(seed, bytes):
        io.write(path, seed)
        seed = path.read_bytes()
    refused = 0
    for _ in range(ROUNDS):
        path.write_bytes(content := damaged(seed, rng))
        try:
            with warnings.catch_warnings(action="ignore", category=HamflowWarning):
                shapes = io.read(path)
        except ValueError as error:
            assert str(error).startswith(str(path)), content
            refused += 1
        else:
            assert shapes and all(not np.isinf(s.points).any() for s in shapes), content
            assert suffix_of(shapes[0]) == suffix
    assert refused
