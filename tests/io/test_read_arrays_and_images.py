import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import HamflowWarning, io


@pytest.fixture
def read(tmp_path):
    def read(array, suffix=".npy", **options):
        path = tmp_path / f"a{suffix}"
        if suffix == ".png":
            PIL.Image.fromarray(array).save(path)
        else:
            np.save(path, array)
        return io.read(path, **options)

    return read


def noise(*shape):
    return np.random.default_rng(0).random(shape)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((5,), (1, 5, 1)), ((50, 3), (1, 50, 3)), ((10, 784), (1, 10, 784)), ((4, 9, 2), (4, 9, 2))],
)
def test_arrays_of_points(read, shape, expected):
    array = np.asfortranarray(noise(*shape)).astype(">f4")
    assert_array_equal([s.points for s in read(array)], array.reshape(expected))


def test_kind_settles_an_ambiguous_array(read):
    array = noise(28, 28)
    with pytest.raises(ValueError, match="or kind='image'"):
        read(array)
    assert_array_equal(read(array, kind="image")[0].values, array)
    assert_array_equal(read(array, kind="points")[0].points, array)


def test_a_volume_is_an_image(read):
    assert read(noise(8, 9, 10))[0].values.shape == (8, 9, 10)


def test_an_index_column_in_an_array_is_pointed_out(read):
    array = np.column_stack([np.arange(6), noise(6, 2)])
    with pytest.warns(HamflowWarning, match="looks like an index"):
        read(array)
    assert_array_equal(read(array, columns=[1, 2])[0].points, array[:, 1:])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}]), "not real numbers"),
        (np.ones(3, complex), "not real numbers"),
        (np.empty((0, 2)), "shape"),
        (np.array([[1, np.inf]]), "infinite"),
    ],
)
def test_bad_arrays_are_refused(read, array, message):
    with pytest.raises(ValueError, match=rf"a\.npy.*{message}"):
        read(array)


def test_an_array_larger_than_its_file_is_refused(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="too small"):
        io.read(tmp_path / "a.npy")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_runs_from_0_to_1_and_keeps_its_depth(read, tmp_path, dtype):
    white = np.iinfo(dtype).max
    pixels = np.array([[0, 1, 2], [3, 4, white]], dtype)
    (image,) = read(pixels, ".png")
    assert_array_equal(image.values, pixels / white)
    assert image.points.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]]
    assert image.cells is None
    io.write(tmp_path / "b.png", image)
    with PIL.Image.open(tmp_path / "b.png") as written:
        assert_array_equal(np.asarray(written), pixels)


def test_colour_becomes_brightness(read):
    with pytest.warns(HamflowWarning, match="brightness"):
        (image,) = read(np.uint8([[[255, 0, 0], [255, 255, 255]]]), ".png")
    assert_allclose(image.values, [[0.299, 1]])


@pytest.mark.parametrize(("ink", "expected"), [(0, [[0, 1]]), (255, [[1, 0]])])
def test_a_drawing_on_a_transparent_ground_stays_visible(read, ink, expected):
    assert read(np.uint8([[[ink, 255], [ink, 0]]]), ".png")[0].values.tolist() == expected


def wide_png(path, samples, interlaced=False, extra=()):
    """Write 16-bit `(H, W, bands)` samples, each stored as its difference from the one before."""
    height, width, bands = samples.shape
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    data = b""
    for top, left, down, across in [*passes, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across] if left < width else []:
            pixels = row.astype(">u2").view(np.uint8)
            data += b"\1" + np.diff(pixels, axis=0, prepend=np.uint8(0)).tobytes()
    header = struct.pack(">IIBBxxB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], interlaced)
    data = zlib.compress(data)
    chunks = [b"IHDR" + header, *extra, b"IDAT" + data[:9], b"IDAT" + data[9:], b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colours", "alphas"), [(3, 0), (1, 1), (3, 1)])
def test_all_16_bits_of_any_png_are_read(tmp_path, colours, alphas, interlaced):
    grey = (65535 * noise(9, 11)).astype(int)
    grey[0, :3] = 0, 100, 200
    samples = np.dstack([grey] * colours + [np.full_like(grey, 65535)] * alphas)
    (image,) = io.read(wide_png(tmp_path / "a.png", samples, interlaced))
    assert_array_equal(image.values, grey / 65535)
    io.write(tmp_path / "b.png", image)
    assert_array_equal(io.read(tmp_path / "b.png")[0].values, grey / 65535)


def test_16_bit_colour_and_transparency(tmp_path):
    path = tmp_path / "a.png"
    with pytest.warns(HamflowWarning, match="brightness"):
        (image,) = io.read(wide_png(path, np.array([[[100, 0, 0], [0, 0, 200]]])))
    assert_allclose(image.values * 65535, [[29.9, 22.8]])
    (image,) = io.read(wide_png(path, np.array([[[0, 65535], [0, 65500]]])))
    assert_allclose(image.values * 65535, [[0, 35]])
    clear = b"tRNS" + struct.pack(">3H", 7, 7, 7)
    (image,) = io.read(wide_png(path, np.array([[[7] * 3, [8] * 3]]), extra=[clear]))
    assert image.values.tolist() == [[1, 8 / 65535]]


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1)])
def test_a_png_is_turned_and_is_shown_as_before(tmp_path, orientation, turns):
    path, exif = tmp_path / "a.png", PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(np.uint8([[0, 128, 255]])).save(path, exif=exif, dpi=(254, 254))
    (image,), shown = io.read(path), np.rot90([[0, 128, 255]], turns)
    assert_array_equal(image.values * 255, shown)
    io.write(path, image)
    with PIL.Image.open(path) as written:
        assert_array_equal(written, shown)
        assert 0x0112 not in written.getexif()
        assert written.info["dpi"] == pytest.approx((254, 254))


@pytest.mark.parametrize("exif", [b"MM\0*\0\0\0\x08\0\x09", b"nonsense", b"MM\0*"])
def test_damaged_exif_is_ignored(tmp_path, recwarn, exif):
    path = wide_png(tmp_path / "a.png", np.full((1, 1, 2), 65535), extra=[b"eXIf" + exif])
    assert io.read(path)[0].values.tolist() == [[1]]
    assert not recwarn


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dpi": (100, 200)}, "not square, but 2 times as wide"),
        ({"save_all": True, "append_images": [PIL.Image.new("L", (2, 1))]}, "first of 2 frames"),
    ],
)
def test_a_png_that_viewers_show_otherwise_gets_a_warning(tmp_path, options, message):
    PIL.Image.fromarray(np.uint8([[0, 255]])).save(tmp_path / "a.png", **options)
    with pytest.warns(HamflowWarning, match=message):
        assert io.read(tmp_path / "a.png")[0].values.tolist() == [[0, 1]]


def test_huge_and_truncated_pngs_are_refused(tmp_path):
    path = tmp_path / "a.png"
    io.write(path, io.Image(noise(9, 9)))
    content = path.read_bytes()
    path.write_bytes(content[:16] + struct.pack(">II", 10**5, 10**5) + content[24:])
    with pytest.raises(ValueError, match="exceed the limit"):
        io.read(path)
    path.write_bytes(content[:-30])
    with pytest.raises(ValueError, match="cut short"):
        io.read(path)
