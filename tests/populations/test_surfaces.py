"""Surfaces of segmentations; and labels and colours, which warping must keep."""

import collections
import dataclasses
import sys

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow.io import Image

RNG = np.random.default_rng(0)
in_colour = pytest.mark.filterwarnings("ignore:.*colours are read as their brightness")


def volume(mesh):
    """The signed volume, or in the plane the signed area."""
    return np.linalg.det(mesh.points[mesh.cells]).sum() / (6 if mesh.cells.shape[1] == 3 else 2)


def edges(mesh):
    return collections.Counter(
        map(tuple, mesh.cells[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist())
    )


def shift(*by):
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e6))
    return hf.GeodesicFlow(H, np.zeros((1, len(by))), momenta=np.array([by], float), steps=1)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("unit", [1e-4, 1.0])
def test_a_ball_in_oblique_voxels_is_a_sphere_in_space_that_faces_outwards(side, unit):
    affine = np.array([[0, 0.5 * side, 0, 7], [0.8, 0, 0.3, -3], [-0.2, 0, 1.2, 40], [0, 0, 0, 1]])
    affine[:3] *= unit
    points = Image(np.zeros((40, 50, 30)), affine=affine).points
    centre = points.mean(axis=0)
    ball = (np.linalg.norm(points - centre, axis=1) < 11 * unit).reshape(40, 50, 30)
    mesh = hf.surface(Image(3 * ball, "ball", affine=affine))
    assert mesh.name == "ball" and set(edges(mesh).values()) == {1}
    assert_allclose(volume(mesh), 4 / 3 * np.pi * (11 * unit) ** 3, rtol=0.02)
    half_a_voxel = 0.6 * unit
    assert_allclose(np.linalg.norm(mesh.points - centre, axis=1), 11 * unit, atol=half_a_voxel)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 2]), st.sampled_from([None, 300, 10**6]))
def test_any_region_gives_a_closed_surface_even_at_the_volumes_edge(seed, blur, triangles):
    noise = scipy.ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(12, 14, 9)), blur
    )
    mesh = hf.surface(noise > np.median(noise), triangles=triangles)
    found = edges(mesh)
    assert all(found[b, a] == count for (a, b), count in found.items()) and volume(mesh) > 0


def test_labels_are_chosen_and_joined_and_a_picture_gives_an_outline():
    labels = np.zeros((40, 40))
    labels[5:25, :10], labels[5:25, 10:30], labels[30:38, 5:15] = 1, 2, 7
    for label, area in [(None, 680), (1, 200), ("2", 400), ([1, 2], 600)]:
        assert_allclose(volume(hf.surface(labels, label)), area, rtol=0.03)


def test_what_has_no_surface_is_refused_by_its_cause(monkeypatch):
    labels = np.pad(np.full((4, 4, 4), 2), 1)
    with pytest.raises(ValueError, match=r"has no label 5\. Choose from 0, 2"):
        hf.surface(labels, [2, 5])
    with pytest.raises(ValueError, match="has only 0"):
        hf.surface(0 * labels)
    with pytest.raises(ValueError, match="seems to hold grey values"):
        hf.surface(labels * RNG.random(labels.shape))
    monkeypatch.setitem(sys.modules, "skimage.measure", None)
    with pytest.raises(ValueError, match=r"pip install '.\[surfaces\]'"):
        hf.surface(labels)


def test_labels_are_not_blended_unless_that_is_asked_for():
    labels = Image(np.kron(RNG.choice([0, 3, 40], (4, 4)), np.ones((6, 6))), affine=np.eye(3))
    assert set(hf.apply(shift(0.4, 0.3), labels).values.flat) == {0, 3, 40}
    assert len(set(hf.apply(shift(0.4, 0.3), labels, labels=False).values.flat)) > 3


@pytest.mark.slow
def test_an_atlas_of_labels_and_its_warps_hold_only_those_labels():
    y, x = np.mgrid[:40, :40] - 19.5

    def labels(width):
        return Image((np.hypot(x / width, y) < 10) * np.where(y > 0, 3, 1), affine=np.eye(3))

    atlas = hf.atlas([labels(width) for width in (0.8, 0.85, 1.15, 1.2)], align="none")
    assert np.mean(atlas.template.values != labels(1.0).values) < 0.02
    for image in atlas.template, atlas.results[0].warped, atlas.pca().shape(0, 1.0):
        assert set(image.values.flat) == {0, 1, 3}


@in_colour
@pytest.mark.parametrize(
    ("given", "written"), [("png", "png"), ("tif", "tif"), ("jpg", "tif"), ("tif", "png")]
)
@pytest.mark.filterwarnings("ignore:PNG holds no spacing")
def test_a_slide_is_warped_in_colour(tmp_path, given, written):
    PIL.Image.fromarray(RNG.integers(0, 256, (12, 17, 3), np.uint8)).save(tmp_path / f"a.{given}")
    pixels = np.asarray(PIL.Image.open(tmp_path / f"a.{given}"))
    (slide,) = hf.io.read(tmp_path / f"a.{given}")
    assert_array_equal(slide.colours, pixels)
    hf.io.write(tmp_path / f"b.{written}", hf.resample(shift(2, 2), slide, fill=0))
    found = np.asarray(PIL.Image.open(tmp_path / f"b.{written}"))
    assert_array_equal(found[2:, 2:], pixels[:-2, :-2])
    assert (
        not found[0].any() and dataclasses.replace(slide, values=slide.values / 2).colours is None
    )


@in_colour
def test_deep_and_calibrated_colours_and_regions_in_colour_are_kept(tmp_path):
    regions = np.kron(RNG.integers(2, size=(3, 3)), np.ones((8, 8), int))
    pixels = np.array([[60000, 5, 300], [7, 40000, 20000]], np.uint16)[regions]
    tifffile.imwrite(tmp_path / "a.tif", pixels, resolution=(2e4, 2e4), resolutionunit="centimeter")
    (slide,) = hf.io.read(tmp_path / "a.tif")
    hf.io.write(tmp_path / "b.tif", slide)
    (again,) = hf.io.read(tmp_path / "b.tif")
    assert_allclose(again.affine, slide.affine)
    assert_array_equal(again.colours, pixels)
    moved = hf.resample(shift(2e-4, 2e-4), slide).colours
    assert_array_equal(np.unique(moved.reshape(-1, 3), axis=0), np.unique(pixels[:, 0], axis=0))
