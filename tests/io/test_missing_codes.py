"""Numbers such as 9999 that stand for a missing landmark. Any warning not expected is an error."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._base.spelling import spelled_as

NAN = np.nan
SKULL = np.array([[20.5, 30.25, 11], [40, 21.25, 15], [32.25, 58.5, 12], [14.5, 41.75, 36]])
COLLECTIONS = [".csv", ".npy", ".tps", ".mrk.json"]


def with_point(value, points=SKULL):
    return np.vstack([points, np.full(points.shape[1], value)])


@pytest.fixture(scope="module")
def again(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")

    def again(name, *specimens, **options):
        io.write(folder / name, [io.Shape(p, name=f"s{k}") for k, p in enumerate(specimens)])
        return [shape.points for shape in io.read(folder / name, kind="points", **options)]

    return again


@pytest.mark.parametrize("suffix", COLLECTIONS)
@pytest.mark.parametrize("code", [9999, -999, -99.9, 999999])
def test_a_likely_code_is_missing_unless_it_is_declared_data(again, suffix, code):
    specimens = with_point(25), with_point(code)
    with pytest.warns(HamflowWarning, match=f": '[^']*1': a point with {code} .*missing={code};"):
        assert_array_equal(again(f"a{suffix}", *specimens), [with_point(25), with_point(NAN)])
    assert_array_equal(again(f"a{suffix}", *specimens, missing=code)[1], with_point(NAN))
    assert_array_equal(again(f"a{suffix}", *specimens, missing=NAN), specimens)


@pytest.mark.parametrize("points", [with_point(9999, SKULL * 400), with_point(-1)])
def test_a_code_need_not_lie_far_out(again, points):
    with pytest.warns(HamflowWarning, match="looks like a mark for a missing landmark"):
        assert_array_equal(again("a.csv", points)[0], with_point(NAN, points[:-1]))


@pytest.mark.parametrize("suffix", COLLECTIONS)
def test_a_specimen_of_zeros_is_named(again, suffix):
    with pytest.warns(HamflowWarning, match=r": '[^']*1': every coordinate is 0.*missing=0;"):
        again(f"a{suffix}", SKULL, 0 * SKULL)
    assert_array_equal(again(f"a{suffix}", SKULL, 0 * SKULL, missing=0), [SKULL, NAN * SKULL])


def test_a_blank_with_a_file_of_its_own_is_named(again, tmp_path):
    with pytest.warns(HamflowWarning, match="every coordinate is 0"):
        again("a.fcsv", 0 * SKULL)
    io.write(tmp_path / "a.csv", io.Shape(SKULL))
    io.write(tmp_path / "b.csv", io.Shape(0 * SKULL))
    with pytest.warns(HamflowWarning, match="'b': every coordinate is 0"):
        io.read(tmp_path)


def test_the_command_is_told_of_a_flag(again):
    with (
        spelled_as({"missing": "--missing"}),
        pytest.warns(HamflowWarning, match="--missing 9999;"),
    ):
        again("a.csv", with_point(9999))


def test_the_code_is_the_number_in_the_file(tmp_path):
    (tmp_path / "a.tps").write_text("LM=3\n9999 9999\n99990 99990\n9999 1\nSCALE=0.1\n")
    (shape,) = io.read(tmp_path / "a.tps", missing=9999)
    assert_array_equal(np.isnan(shape.points[:, 0]), [True, False, False])

    (tmp_path / "b.tps").write_text("LM=3\n9999 9999\n10 20\n30 15\nSCALE=0.0137\n")
    with pytest.warns(HamflowWarning, match="missing=9999;"):
        io.read(tmp_path / "b.tps")

    controls = [{"position": p} for p in ([1, 2, 3], [4, 5, 6], [-7, -7, 7], [7, 7, 7])]
    markup = {"type": "Curve", "coordinateSystem": "RAS", "controlPoints": controls}
    (tmp_path / "c.mrk.json").write_text(json.dumps({"markups": [markup]}))
    (curve,) = io.read(tmp_path / "c.mrk.json", missing=7)
    assert_array_equal(curve.points[2:], [[7, 7, 7], [NAN] * 3])
    assert curve.cells.tolist() == [[0, 1], [1, 2]]


def grid(*steps):
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("name", "specimens"),
    [
        ("grid.csv", [grid(0, 333, 666, 999)]),
        ("grid.csv", [grid(-99, 0, 99)]),
        ("grid.csv", [grid(-1, 0, 1)]),
        ("diagonal.csv", [[[0, 0], [500, 500], [999, 999]]]),
        ("pixels.csv", [[[99, 99], [120, 40], [30, 75], [64, 130]]]),
        ("toy.csv", [[[-1, -1], [1, 1], [2, 3], [4, 1]]]),
        ("bookstein.tps", [[[0, 0], [1, 0], [0.4, 0.7]]]),
        ("line.csv", [[[1.5], [2], [3.5], [9999]]]),
        ("at_rest.csv", [0 * SKULL]),
        ("momenta.csv", [SKULL, 0 * SKULL]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ordinary_points_raise_no_alarm(again, name, specimens):
    assert_array_equal(again(name, *specimens, dim=np.shape(specimens)[2]), specimens)


@given(seed=st.integers(0, 2**32), size=st.sampled_from([3, 200, 2000]), centred=st.booleans())
def test_random_pixels_raise_no_alarm(again, seed, size, centred):
    points = np.random.default_rng(seed).integers(size, size=(30, 2)) - centred * (size // 2)
    assert_array_equal(again("a.npy", points)[0], points)


def test_the_corners_of_a_mesh_are_never_missing(tmp_path):
    io.write(tmp_path / "a.obj", io.Shape(with_point(0), [[0, 1, 4]]))
    assert_array_equal(io.read(tmp_path / "a.obj", missing=0)[0].points, with_point(0))


@pytest.mark.parametrize("code", ["9999", True, np.inf, [1], 10**400], ids=lambda c: str(c)[:5])
def test_a_code_is_a_number(again, code):
    with pytest.raises(ValueError, match="missing takes a number"):
        again("a.csv", SKULL, missing=code)
