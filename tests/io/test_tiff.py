"""TIFF as microscopes, ImageJ and editors save it, and as SimpleITK and tifffile read ours."""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from hamflow import HamflowWarning, io
from hamflow._data.shapes import Origin, origin_of

FILES = Path(__file__).parent / "pictures"
STACK = np.arange(5 * 6 * 7, dtype=np.uint8).reshape(5, 6, 7)
PAGE = STACK[1]


@pytest.fixture
def read(tmp_path):
    def read(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return io.read(tmp_path / "a.tif")[0]

    return read


def steps(image):
    """The spacing along x, y and z."""
    return np.diagonal(image.affine[:-1, -2::-1]).tolist()


@pytest.mark.parametrize(
    ("name", "spacing", "unit"),
    [
        ("imagej_cm_um.tif", [0.0005, 0.0005, 0.002], 1),
        ("stack.ome.tif", [0.5, 0.5, 2], 1e-3),
        ("one_ifd_stack.tif", [1, 1, 1], None),
        ("mask_inverted_lut.tif", [1, 1], None),
        ("mask_inverted_lut16.tif", [1, 1], None),
    ],
)
def test_files_give_their_stored_values_and_spacing_and_come_back(tmp_path, name, spacing, unit):
    (image,) = io.read(FILES / name)
    io.write(tmp_path / name, image)
    for one in image, *io.read(tmp_path / name):
        assert_array_equal(one.values, tifffile.imread(FILES / name))
        assert steps(one) == spacing
        assert (origin_of(one).unit, origin_of(one).axes) == (unit, tuple("xyz"[: len(spacing)]))
    with tifffile.TiffFile(FILES / name) as before, tifffile.TiffFile(tmp_path / name) as after:
        assert before.pages[0].photometric == after.pages[0].photometric


@pytest.mark.parametrize("dtype", ["u2", "i2", "f2", "f4", "f8", "i8"])
@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"byteorder": ">", "compression": "lzw"},
        {"compression": "zlib", "tile": (16, 16)},
    ],
)
def test_any_type_in_any_layout_keeps_its_digits(read, tmp_path, dtype, options):
    values = (STACK * np.pi).astype(dtype)
    io.write(tmp_path / "b.tif", image := read(values, **options))
    assert_array_equal(image.values, values)
    assert_array_equal(tifffile.imread(tmp_path / "b.tif"), values)


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "jpeg", "group4"])
def test_what_libtiff_compresses_is_read(tmp_path, compression):
    picture = PIL.Image.fromarray(PAGE > 60 if compression == "group4" else PAGE)
    picture.save(path := tmp_path / "a.tif", compression=compression)
    with PIL.Image.open(path) as decoded:
        assert_allclose(
            io.read(path)[0].values, np.asarray(decoded, int), atol=compression == "jpeg"
        )


@pytest.mark.parametrize(
    ("mode", "compression"), [("CMYK", None), ("YCbCr", None), ("YCbCr", "jpeg"), ("RGBX", None)]
)
def test_other_colour_spaces_give_the_brightness_of_rgb(tmp_path, mode, compression):
    picture = PIL.Image.new("RGB", (16, 16), (200, 50, 10))
    picture.convert(mode).save(tmp_path / "a.tif", compression=compression)
    with pytest.warns(HamflowWarning, match="brightness"):
        assert_allclose(io.read(tmp_path / "a.tif")[0].values, picture.convert("L"), atol=1.5)


def test_colours_in_planes_of_their_own(read):
    planes = np.stack([STACK, 0 * STACK, 0 * STACK], axis=1)
    with pytest.warns(HamflowWarning, match="brightness"):
        image = read(planes, photometric="rgb", planarconfig="separate")
    assert_allclose(image.values, 0.299 * STACK)


@pytest.mark.parametrize(("alpha", "half"), [("unassalpha", 50), ("assocalpha", 10)])
def test_a_dark_drawing_on_a_transparent_ground_lies_on_white(read, alpha, half):
    pixels = np.uint8([[[50, 255], [half, 51], [0, 0]]])
    image = read(pixels, photometric="minisblack", extrasamples=[alpha])
    assert_allclose(image.values, [[50, 10 + 204, 255]])


@pytest.mark.parametrize("metadata", [{}, None])
def test_a_volume_saved_page_by_page_after_a_thumbnail(tmp_path, metadata):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PAGE[:2, :2], subfiletype=1, metadata=metadata)
        for number, page in enumerate(STACK):
            tiff.write(page, metadata=metadata, compression="zlib" if number % 2 else None)
    assert_array_equal(io.read(tmp_path / "a.tif")[0].values, STACK)


def test_a_description_that_an_editor_has_outdated_does_no_harm(read):
    assert_array_equal(read(PAGE, description='{"shape": [9, 9]}', metadata=None).values, PAGE)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "CYX"}},
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"photometric": "minisblack", "planarconfig": "contig"},
    ],
)
def test_times_and_channels_are_no_volume(read, options):
    with pytest.raises(ValueError, match="several channels"):
        read(STACK, **options)


def test_each_axis_has_its_own_unit(read):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeY": 5000, "PhysicalSizeZ": 2}
    units = {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "Å"}
    ome = read(STACK, ome=True, metadata={"axes": "ZYX", **sizes, **units})
    metadata = {"axes": "ZYX", "unit": "nm", "zunit": "micron", "spacing": 2}
    imagej = read(STACK, imagej=True, resolution=(1 / 250, 1 / 500), metadata=metadata)
    for image in ome, imagej:
        assert (steps(image), origin_of(image).unit) == ([250, 500, 2000], 1e-6)


def test_imagej_s_origin_is_the_pixel_at_0(read):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 3, "xorigin": 4, "zorigin": 2}
    image = read(STACK, imagej=True, resolution=(2, 2), metadata=metadata)
    assert_allclose(image.affine @ [2, 0, 4, 1], [0, 0, 0, 1])


@pytest.mark.parametrize("tag", ["ImageLength", "TileWidth"])
def test_absurd_sizes_are_refused_before_decoding(tmp_path, tag):
    tifffile.imwrite(path := tmp_path / "a.tif", PAGE, tile=(16, 16), metadata=None)
    with tifffile.TiffFile(path) as tiff:
        at = tiff.pages[0].tags[tag].valueoffset
    content = path.read_bytes()
    path.write_bytes(content[:at] + struct.pack("<I", 2**30) + content[at + 4 :])
    with pytest.raises(ValueError, match="exceed the limit"):
        io.read(path)


@pytest.mark.parametrize(("depth", "message"), [(9, "cut short"), (10**12, "exceed the limit")])
def test_slices_that_ome_lists_and_the_file_lacks_are_not_made_up(read, depth, message):
    text = tifffile.tiffcomment(FILES / "stack.ome.tif").replace('SizeZ="5"', f'SizeZ="{depth}"')
    with pytest.raises(ValueError, match=message):
        read(np.ones((5, 40, 40), "u1"), description=text, metadata=None)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    dim=st.sampled_from([2, 3]),
    unit=st.sampled_from([None, 1e-6, 1e-3, 1.0, 10.0, 25.4]),
    spacing=st.lists(st.floats(0.05, 50) | st.just(25.4 / 72), min_size=3, max_size=3),
    first=st.just([0, 0, 0]) | st.lists(st.integers(-99, 99), min_size=3, max_size=3),
)
def test_others_read_our_place_and_unit(tmp_path_factory, dim, unit, spacing, first):
    values, affine = STACK if dim == 3 else PAGE, np.eye(dim + 1)
    affine[:-1] = np.c_[np.diag(spacing[:dim])[:, ::-1], first[:dim]]
    path = tmp_path_factory.getbasetemp() / "place.tif"
    io.write(path, Origin(suffix=".nrrd", unit=unit).image(values, affine=affine))
    (back,) = io.read(path)
    assert_allclose(back.affine, affine, rtol=1e-7)
    assert origin_of(back).unit == unit

    millimetres, itk = np.multiply(spacing[:dim], unit or 1), sitk.ReadImage(path)
    assert_array_equal(sitk.GetArrayFromImage(itk), values)
    assert_allclose(itk.GetSpacing()[:2], millimetres[:2], rtol=1e-6)  # it reads no step along z
    with tifffile.TiffFile(path) as tiff:
        assert_array_equal(tiff.asarray(), values)
        imagej, page = tiff.imagej_metadata, tiff.pages[0]
        if imagej is None:
            assert unit is None and spacing[:dim] == [1] * dim
            return
        assert_allclose(np.reciprocal(page.get_resolution("millimeter")), millimetres[:2], 1e-6)
    if dim == 3:
        assert_allclose(imagej["spacing"] * {"cm": 10, "um": 1e-3}[imagej["unit"]], millimetres[2])
    zeros = [imagej.get(f"{axis}origin", 0) for axis in "xyz"[:dim]]
    assert_allclose(affine @ [*zeros[::-1], 1], np.eye(dim + 1)[-1], atol=1e-9)


def test_64_bits_are_written_only_where_they_are_needed(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(PAGE / 7), tmp_path / "a.nrrd")
    io.write(path := tmp_path / "a.tif", *io.read(tmp_path / "a.nrrd"))
    assert_allclose(sitk.GetArrayFromImage(sitk.ReadImage(path)), PAGE / 7, rtol=1e-7)
    io.write(path, io.Image([[0, 2**40 + 1]]))
    assert tifffile.imread(path).tolist() == [[0, 2**40 + 1]]


def test_a_stack_cut_short_never_gives_fewer_slices(tmp_path):
    tifffile.imwrite(buffer := BytesIO(), STACK, compression="lzw", metadata=None)
    for length in range(1, len(buffer.getvalue()) - 8, 13):
        (tmp_path / "a.tif").write_bytes(buffer.getvalue()[:length])
        with pytest.raises(ValueError, match=r"a\.tif: .*cut short"):
            io.read(tmp_path / "a.tif")
