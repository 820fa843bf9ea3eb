"""Any damage to a file gives a valid result or a message that names the file."""

import random
import re
import struct
import warnings
from io import BytesIO

import numpy as np
import PIL.Image
import pytest

from hamflow import HamflowWarning, io
from hamflow._data.shapes import Origin, suffix_of

ROUNDS = 150
MESH = io.Shape([[0, 0, 1.5], [1, 0, 0], [0, 1, 0.25], [2, 2, 2]], [[0, 1, 2], [1, 3, 2]])
BINARY = Origin(suffix="", binary=True).shape(MESH.points, MESH.cells, MESH.name)
SCAN = io.Image(np.arange(12).reshape(2, 2, 3), affine=np.diag([1, 2, 3, 1])[:, [2, 1, 0, 3]])


def photograph():
    PIL.Image.new("L", (8, 8), 90).save(buffer := BytesIO(), "JPEG", dpi=(300, 300))
    return buffer.getvalue()


SEEDS = [
    *((s, MESH) for s in [".csv", ".txt", ".npy", ".fcsv", ".mrk.json"]),
    *((s, MESH) for s in [".vtk", ".ply", ".obj", ".stl", ".off"]),
    *((s, [MESH, MESH]) for s in [".tsv", ".txt"]),
    *((s, BINARY) for s in [".vtk", ".ply"]),
    *((s, SCAN) for s in [".nii", ".nii.gz", ".nrrd", ".mha", ".tif"]),
    (
        ".nrrd",
        b"NRRD0004\ntype: short\ndimension: 2\nsizes: 2 2\nspacings: 1 2\naxis mins: 0 1\n"
        b'centers: cell node\nunits: "mm" "mm"\nencoding: ascii\n\n1 2 3 4\n',
    ),
    (".jpg", photograph()),
    (".png", io.Image(np.eye(4))),
    (".csv", b'title\nid;x1;y1;x2;y2\n"a";1,5;2;3;4\nb;5;6;7,25;8\n'),
    (".tps", b"LM=1\n1 2\nCURVES=1\nPOINTS=2\n3 4\n-1 -1\nID=a\nSCALE=0.5\nLM3=1\n1 2 3\n"),
    (".fcsv", b"# columns = label,x,y,z,sel,vis\nnose,1,2,3,1,1\n"),
    (
        ".json",
        b'{"markups": [{"type": "ClosedCurve", "coordinateUnits": ["um", "UCUM", "micrometer"],\n'
        b'"center": [0, 0, 0], "controlPoints": [\n{"label": "a", "position": [1, 2, 3]},\n'
        b'{"positionStatus": "missing"},\n{"position": [4, 5, 6]}]}]}',
    ),
    (".nts", b'"title\n1 2L 4L 1 -999 DIM=2\na b\nx1 y1 x2 y2\n1 2 3 4\n-999 -999 7.5 8\n'),
    (".nts", b"1 2B 3 0\nnose 1 2 3\near 4 5,5 6\n"),
    (".pts", b"Version 1.0\n2\nS000 1 2 3\nS001 4 5.5 6\n"),
    (".pts", b"index\n2\n1 2\n3.5 4\n"),
    (
        ".txt",
        b"[individuals]\n2\n[landmarks]\n1\n[dimensions]\n2\n[names]\na\nb\n"
        b"[rawpoints]\n'#1\n1 2\n'#2\n3.5 4\n",
    ),
    (
        ".txt",
        b"<shapes type=list>\n<scaling.units type=character >mm</scaling.units>\n"
        b"<landmarks.scaled type=matrix rownames=TRUE nrow=2 ncol=2 >\na\t1\t2\nb\t3.5\t4\n"
        b"</landmarks.scaled>\n<curves.scaled type=list>\n<c type=matrix >\n1\t2\n</c>\n"
        b"</curves.scaled>\n</shapes>\n",
    ),
    (".stl", bytes(80) + struct.pack("<I12fH", 1, *range(12), 0)),
    (
        ".vtk",
        b"# vtk DataFile Version 5.1\nt\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n0 0 0 1 1 1\n"
        b"LINES 2 2\nOFFSETS vtktypeint64\n0 2\nCONNECTIVITY vtktypeint64\n0 1\nPOINT_DATA 2\n",
    ),
]
RESULTS = {".json": [".mrk.json"], ".nts": [".csv"], ".pts": [".csv"], ".txt": [".txt", ".csv"]}
RESULTS[".jpg"] = [".tif"]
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
            assert suffix_of(shapes[0]) in RESULTS.get(suffix, [suffix])
    assert refused
