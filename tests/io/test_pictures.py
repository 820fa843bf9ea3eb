"""JPEG and TIFF, and images with a place in space in formats that have none."""

import dataclasses
import json

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from sample_grids import as_itk_reads, random_grid

from hamflow import HamflowWarning, io
from hamflow._cli import main
from hamflow._data.shapes import notes_of, origin_of, suffix_of

STACK = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) * 10
PAGE = STACK[1]
X_RESOLUTION, Y_RESOLUTION, UNIT, DESCRIPTION = 282, 283, 296, 270


def saved(path, *pages, **options):
    first, *rest = map(PIL.Image.fromarray, pages)
    first.save(path, **options, **({"save_all": True, "append_images": rest} if rest else {}))
    return path


def assert_as_itk(path):
    (image,), (values, points) = io.read(path), as_itk_reads(path)
    assert_array_equal(image.values, values.T)
    ours = image.points.reshape(*image.values.shape, -1)
    assert_allclose(ours.T, np.moveaxis(points, -1, 0), rtol=1e-6)
    return image


@pytest.mark.parametrize("name", ["a.jpg", "a.JPEG", "a.tif", "a.tiff"])
@pytest.mark.parametrize("options", [{}, {"dpi": (100, 300)}])
def test_x_runs_along_columns_and_results_lose_nothing(tmp_path, name, options):
    image = assert_as_itk(saved(tmp_path / name, PAGE, **options))
    assert "x runs along the columns" in notes_of(image)[0]
    assert origin_of(image).unit == (1 if options else None)
    result = dataclasses.replace(image, values=image.values + 0.25)
    io.write(path := tmp_path / f"b{suffix_of(result)}", result)
    assert_array_equal(assert_as_itk(path).values, result.values)
    assert_allclose(io.read(path)[0].affine, image.affine)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4"])
@pytest.mark.parametrize("values", [PAGE, STACK], ids=["page", "stack"])
@pytest.mark.parametrize("compress", [False, True])
def test_tiff_keeps_its_numbers(tmp_path, dtype, values, compress):
    values = (values.astype(int) - 150).astype(dtype)
    sitk.WriteImage(sitk.GetImageFromArray(values), path := tmp_path / "a.tif", compress)
    if values.ndim == 3:
        with pytest.warns(HamflowWarning, match="distance between pages"):
            image = assert_as_itk(path)
    else:
        image = assert_as_itk(path)
    assert_array_equal(image.values, values)
    io.write(path, image)
    assert_array_equal(io.read(path)[0].values, values)
    assert as_itk_reads(path)[0].dtype == dtype


def test_big_endian_tiff(tmp_path):
    values = (PAGE.astype(int) * 200).astype(">u2")
    assert_array_equal(io.read(saved(tmp_path / "a.tif", values))[0].values, values)


@pytest.mark.parametrize(
    ("unit", "code", "spacing", "millimetres"),
    [
        ("micron", 1, [0.5, 0.25, 3], 1e-3),
        ("\\u00B5m", 1, [0.5, 0.25, 3], 1e-3),
        ("cm", 3, [5, 2.5, 30], 1),
    ],
)
def test_imagej_gives_the_spacing_of_a_stack(tmp_path, unit, code, spacing, millimetres):
    text = f"ImageJ=1.54f\nimages=2\nslices=2\nunit={unit}\nspacing=3.0\n"
    tags = {X_RESOLUTION: 2, Y_RESOLUTION: 4, UNIT: code, DESCRIPTION: text}
    (image,) = io.read(saved(tmp_path / "a.tif", *STACK, tiffinfo=tags))
    io.write(tmp_path / "b.tif", image)
    for one in image, *io.read(tmp_path / "b.tif"):
        assert_allclose(one.affine @ [1, 1, 1, 1], [*spacing, 1])
        assert origin_of(one).unit == millimetres


@pytest.mark.parametrize(
    ("pages", "text", "message"),
    [
        (STACK, "ImageJ=1\nimages=2\nchannels=2\n", "several channels"),
        (STACK, "ImageJ=1\nimages=2\nframes=2\n", "time series"),
        ([*STACK, *STACK], '{"shape": [2, 2, 3, 4]}', "time series"),
        (STACK, "ImageJ=1\nimages=3\n", "2 of its 3 pages"),
        ([PAGE, PAGE.T], "", "differ in size"),
        ([np.full((2, 2), np.nan, "f4")], "", "NaN"),
    ],
)
def test_a_tiff_that_is_no_volume_is_refused(tmp_path, pages, text, message):
    with pytest.raises(ValueError, match=f"a.tif: .*{message}"):
        io.read(saved(tmp_path / "a.tif", *pages, tiffinfo={DESCRIPTION: text}))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_picture_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("hamflow.io._images.pixels.MAX_PIXELS", 11)
    with pytest.raises(ValueError, match="4 × 3 values exceed the limit"):
        io.read(saved(tmp_path / name, PAGE))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_colours_are_read_as_brightness(tmp_path, name):
    with pytest.warns(HamflowWarning, match="brightness"):
        (image,) = io.read(saved(tmp_path / name, np.full((8, 8, 3), [200, 0, 0], "u1")))
    assert_allclose(image.values, 0.299 * 200, atol=1)


def test_colours_of_16_bits_are_not_cut_to_8(tmp_path):
    colours = sitk.GetImageFromArray(np.full((2, 2, 3), [1000, 1, 2], "u2"), isVector=True)
    sitk.WriteImage(colours, tmp_path / "a.tif")
    with pytest.warns(HamflowWarning, match="brightness"):
        assert_allclose(io.read(tmp_path / "a.tif")[0].values, 299 + 0.587 + 0.228)


def test_a_palette_keeps_its_labels_and_a_mask_is_0_or_1(tmp_path):
    picture = PIL.Image.fromarray(PAGE)
    picture.putpalette(bytes(range(256))[::-1] * 3)
    picture.save(tmp_path / "a.tif")
    assert_array_equal(io.read(tmp_path / "a.tif")[0].values, PAGE)
    assert_array_equal(io.read(saved(tmp_path / "b.tif", PAGE > 150))[0].values, PAGE > 150)


def test_a_turned_tiff_turns_its_spacing_too(tmp_path):
    tags = {274: 6, X_RESOLUTION: 10, Y_RESOLUTION: 5, UNIT: 3}
    (image,) = io.read(saved(tmp_path / "a.tif", PAGE, tiffinfo=tags))
    assert_array_equal(image.values, np.rot90(PAGE, -1))
    assert_allclose(image.points[1], [2, 0])


def test_a_photograph_is_never_transposed(tmp_path):
    (photo,) = io.read(saved(tmp_path / "a.tif", PAGE))
    as_scan = dataclasses.replace(photo, values=PAGE.T[::-1], affine=[[-1, 0, 3], *np.eye(3)[1:]])
    for image in photo, as_scan:
        with pytest.warns(HamflowWarning, match="loses its place in space"):
            io.write(tmp_path / "b.png", image)
        io.write(tmp_path / "b.tif", image)
        with pytest.warns(HamflowWarning, match="JPEG changes the values"):
            io.write(tmp_path / "b.jpg", image)
        for name in "b.png", "b.tif", "b.jpg":
            with PIL.Image.open(tmp_path / name) as picture:
                assert_allclose(np.asarray(picture, int), PAGE, atol=2 * (name == "b.jpg"))
    with pytest.warns(HamflowWarning, match="loses its place in space"):
        io.write(tmp_path / "b.npy", photo)
    assert_array_equal(np.load(tmp_path / "b.npy"), PAGE)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_picture_on_the_grid_of_a_scan_becomes_a_scan(tmp_path, name):
    (image,) = io.read(saved(tmp_path / name, PAGE))
    moved = dataclasses.replace(image, affine=random_grid(np.random.default_rng(0), 2).affine)
    assert suffix_of(moved) == ".nii.gz"
    with pytest.warns(HamflowWarning, match="loses its place in space"):
        io.write(tmp_path / name, moved)


def test_a_png_on_its_own_indices_stays_a_png(tmp_path):
    (image,) = io.read(saved(tmp_path / "a.png", PAGE))
    same = dataclasses.replace(image, affine=np.eye(3))
    io.write(path := tmp_path / f"b{suffix_of(same)}", same)
    assert path.suffix == ".png" and np.array_equal(io.read(path)[0].values, image.values)


def test_info_gives_spacing_extent_and_range(tmp_path, capsys):
    path = saved(tmp_path / "a.tif", PAGE, dpi=(25.4, 12.7))
    assert main(["info", str(path)]) == 0
    assert "an image of 3 x 4, from 120 to 230, spaced 2 x 1" in capsys.readouterr().out
    assert main(["info", str(path), "--json"]) == 0
    (facts,) = json.loads(capsys.readouterr().out)["shapes"]
    assert (facts["image_shape"], facts["points"], facts["range"]) == ([3, 4], None, [120, 230])
    assert_allclose(facts["extent"], [[-0.5, -1], [3.5, 5]])
    path.write_bytes(path.read_bytes()[:50])
    assert main(["info", str(path)]) == 2
