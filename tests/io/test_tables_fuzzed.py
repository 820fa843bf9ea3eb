"""Any damage to a table gives shapes that can be written back, or a message that names the file."""

import gzip
import random

import numpy as np
import pytest
from test_read_fuzzed import damaged

from hamflow import io
from hamflow._data.shapes import suffix_of

ROUNDS = 60
POINTS = b"0.5 0.25 1.5\n10.5 1.25 0.5\n12.25 8.5 2.5\n"
SEEDS = [
    (".xyz", POINTS.replace(b"\n", b" 255 0 0\n")),
    (".particles", POINTS),
    (".txt.gz", b"# x y z\n" + POINTS),
    (".tsv.gz", b"molar 2\t0.5\t0.25\n%wet\t1\t2\n#12b\t3\t4\n"),
    (".csv.gz", b"specimen,lm,x,y\n,,mm,mm\nA,1,0,0\nA,2,1,0\n#1b,1,0,0.5\n"),
    (".csv", b"label,r,a,s,defined\na,1,2,3,1\nb,0,0,0,0\n"),
    (".csv", b'"Pt-0","true","1","2","3","4"\n"Pt-1","false","5","6","Infinity","Infinity"\n'),
    (".csv", b"index,shape-type,vertex-index,axis-0,axis-1\n0,path,0,1,2\n1,path,0,3,4\n"),
]


@pytest.mark.filterwarnings("ignore::hamflow.HamflowWarning")
@pytest.mark.parametrize(("suffix", "seed"), SEEDS, ids=[suffix for suffix, _ in SEEDS])
def test_damage_gives_a_result_or_a_message(tmp_path, suffix, seed):
    path, rng, refused = tmp_path / f"f{suffix}", random.Random(0), 0
    for turn in range(ROUNDS):
        if not suffix.endswith(".gz"):
            content = damaged(seed, rng)
        elif turn % 3:
            content = gzip.compress(damaged(seed, rng), mtime=0)
        else:
            content = damaged(gzip.compress(seed, mtime=0), rng)
        path.write_bytes(content)
        try:
            shapes = io.read(path)
        except ValueError as error:
            assert str(error).startswith(str(path)), content
            refused += 1
        else:
            assert all(not np.isinf(shape.points).any() for shape in shapes), content
            assert suffix_of(shapes[0]) == suffix
            io.write(path, shapes)
    assert 0 < refused < ROUNDS
