"""What the three formats of pictures share: resolutions, orientations and palettes."""

import dataclasses
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._cli import main
from hamflow._data.shapes import Origin, origin_of

FILES = Path(__file__).parent / "pictures"
PIXELS = np.eye(3)[[1, 0, 2]]  # the affine of a picture with a spacing of 1
NOISE = np.random.default_rng(0).integers(256, size=(24, 40), dtype=np.uint8)


@pytest.mark.parametrize("name", ["dpi72_a.jpg", "dpi72_b.jpg", "dpi96_b.jpg"])
def test_photographs_are_in_pixels(name):
    (image,) = io.read(FILES / name)
    assert_array_equal(image.affine, PIXELS)
    assert (origin_of(image).unit, origin_of(image).axes) == (None, ("x", "y"))


@pytest.mark.slow
def test_a_model_of_photographs_moves_their_pixels(tmp_path):
    (marks := tmp_path / "pixels.csv").write_text("x,y\n20,20\n")
    pair = [str(FILES / name) for name in ("dpi72_a.jpg", "dpi96_b.jpg")]
    assert main(["register", *pair, "--out", str(tmp_path / "fit")]) == 0
    moved = tmp_path / "moved.csv"
    assert main(["apply", str(tmp_path / "fit/model.npz"), str(marks), "--out", str(moved)]) == 0
    assert_allclose(io.read(moved)[0].points, [[20.05, 21.94]], atol=0.2)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
@pytest.mark.parametrize(
    ("dpi", "spacing"),
    [(72, None), (72.009, None), (96, None), (300, None), (254, 0.1), (2540, 0.01)],
)
def test_only_a_calibration_is_a_spacing(tmp_path, name, dpi, spacing):
    PIL.Image.fromarray(NOISE).save(tmp_path / name, dpi=(dpi, dpi))
    (image,) = io.read(tmp_path / name)
    assert origin_of(image).unit == (spacing and 1)
    assert_allclose(image.points[1], [spacing or 1, 0])
    io.write(tmp_path / "b.tif", image)
    assert_allclose(sitk.ReadImage(tmp_path / "b.tif").GetSpacing(), spacing or 1, rtol=1e-6)


@pytest.mark.parametrize(
    "tags",
    [
        {282: 28.3465, 283: 28.3465, 296: 3},
        {282: 118, 283: 118, 296: 3},
        {282: 300, 283: 300, 296: 2, 270: "ImageJ=1.54f\nunit=inch\n"},
    ],
)
def test_a_printer_s_resolution_is_known_in_other_spellings(tmp_path, tags):
    PIL.Image.fromarray(NOISE).save(tmp_path / "a.tif", tiffinfo=tags)
    assert_array_equal(io.read(tmp_path / "a.tif")[0].affine, PIXELS)


def test_a_spacing_from_itk_stays_though_it_equals_a_printer_s(tmp_path):
    (detector := sitk.GetImageFromArray(NOISE)).SetSpacing([0.127, 0.127])  # 200 dpi
    sitk.WriteImage(detector, tmp_path / "a.tif")
    (image,) = io.read(tmp_path / "a.tif")
    assert_allclose(image.points[1], [0.127, 0], rtol=1e-6)
    with pytest.warns(HamflowWarning, match="loses the spacing, since 200 dpi"):
        io.write(tmp_path / "a.jpg", image)


def test_itk_reads_a_jpeg_of_microns_in_millimetres_and_a_png_in_pixels(tmp_path):
    image = Origin(suffix=".tif", unit=1e-3).image(NOISE, affine=np.diag([2, 4, 1]) @ PIXELS)
    with pytest.warns(HamflowWarning, match="JPEG changes the values"):
        io.write(tmp_path / "a.jpg", image)
    itk = sitk.ReadImage(tmp_path / "a.jpg")
    assert_allclose(itk.GetSpacing(), [0.002, 0.004])
    assert_allclose(sitk.GetArrayFromImage(itk), image.values, atol=2)
    io.write(tmp_path / "a.png", io.Image(NOISE / 255))
    itk = sitk.ReadImage(tmp_path / "a.png")
    assert itk.GetSpacing() == (1, 1)
    assert_array_equal(sitk.GetArrayFromImage(itk), 257 * NOISE.astype(int))


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_read_as_viewers_show_it(tmp_path, name, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(NOISE).save(path := tmp_path / name, exif=exif)
    with open(path, "rb") as file, PIL.Image.open(file) as picture:
        shown = np.asarray(PIL.ImageOps.exif_transpose(picture))
    assert_allclose(io.read(path)[0].values * (255 if name == "a.png" else 1), shown)


def test_a_jpeg_that_claims_far_more_pixels_is_not_decoded(monkeypatch):
    monkeypatch.delattr("hamflow.io._images.jpeg._decoded")
    with pytest.raises(ValueError, match="do not fill the header's 9000 × 9000 pixels"):
        io.read(FILES / "short.jpg")


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}]
)
def test_a_jpeg_that_ends_early_is_refused(tmp_path, options):
    path = tmp_path / "a.jpg"
    PIL.Image.new("L", (999, 999)).save(path, **options)
    assert not io.read(path)[0].values.any()  # a blank picture is as short as a whole one can be
    PIL.Image.fromarray(NOISE).save(path, **options)
    path.write_bytes(path.read_bytes()[:-60] + b"\xff\xd9")
    with pytest.raises(ValueError, match="do not fill"):
        io.read(path)


def test_labels_of_equal_brightness_stay_apart():
    (image,) = io.read(FILES / "palette_labels.png")
    assert np.unique(image.values).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("count", [3, 100])
def test_a_label_map_keeps_its_palette(tmp_path, name, count):
    labels = (np.arange(100, dtype=np.uint8) % count).reshape(10, 10).repeat(8, axis=1)
    picture = PIL.Image.fromarray(labels)
    picture.putpalette(NOISE.tobytes()[:768])
    picture.save(path := tmp_path / name, **({"transparency": 0} if name == "a.png" else {}))
    with PIL.Image.open(path) as before:
        colours = np.asarray(before.convert("RGBA"))
    (image,) = io.read(path)
    assert_array_equal(image.values, labels)
    io.write(path, dataclasses.replace(image, values=image.values[::-1]))
    with PIL.Image.open(path) as after:
        assert_array_equal(after, labels[::-1])
        assert_array_equal(after.convert("RGBA"), colours[::-1])


@pytest.mark.parametrize(("name", "white"), [("a.png", 1), ("a.tif", 255)])
def test_a_photograph_with_a_palette_is_read_as_brightness(tmp_path, name, white):
    picture = PIL.Image.fromarray(np.dstack([NOISE, NOISE[::-1], NOISE])).quantize(64)
    picture.save(tmp_path / name)
    with pytest.warns(HamflowWarning, match="brightness"):
        (image,) = io.read(tmp_path / name)
    assert_allclose(image.values * 255 / white, picture.convert("L"), atol=0.51)


def test_a_grey_png_is_the_same_with_a_palette(tmp_path):
    picture = PIL.Image.fromarray(np.uint8([[0, 1, 2]]))
    picture.putpalette([255] * 3 + [0] * 3 + [51] * 3)
    picture.save(tmp_path / "a.png")
    assert io.read(tmp_path / "a.png")[0].values.tolist() == [[1, 0, 0.2]]
