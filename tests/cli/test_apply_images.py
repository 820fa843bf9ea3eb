"""`apply` on images, and the files and the figure of a registration of them. Nothing is fitted."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import SimpleITK as sitk
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow._cli.result_files import result_files, write_result
from hamflow._data.objects import Objects
from hamflow._data.shapes import grid_of
from hamflow._flows import ImageGrids, with_grids
from hamflow._registration.result import Registration
from hamflow.io import Image, Shape

RNG = np.random.default_rng(1)


def centred(values, axes, name=""):
    """An image about the origin, whose steps are the columns of `axes`."""
    affine = np.eye(values.ndim + 1)
    affine[:-1] = np.c_[axes, -axes @ (np.array(values.shape) - 1) / 2]
    return Image(values, name, affine=affine)


def turn(dim, angle):
    return Rotation.from_rotvec(angle * np.array([dim - 2, 0, 1])).as_matrix()[:dim, :dim]


def registered(source, target, flow, loss="image"):
    """A result, whose flow has a few nodes for its points."""
    return Registration(
        **dict.fromkeys(["objective", "energy", "loss", "min_jacobian", "initial_objective"], 1.0),
        **{"flow": flow, "points": flow.points, "source": source, "target": target},
        **{"status": "converged", "history": np.ones(3), "_stationarity": None, "residual": None},
        _term=None,
        **{"settings": {"loss": loss, "coarse_stages": []}, "options": {}},
    )


def bent(dim):
    """Two oblique grids with one number of voxels, and a flow with an alignment between them."""
    shape, spacing = (18, 14, 10)[:dim], [1.0, -1.5, 2.0][:dim]
    source = centred(1 + RNG.random(shape), turn(dim, 0.3) * spacing, "source")
    target = centred(RNG.random(shape[::-1]), turn(dim, -0.5) * spacing[::-1], "target")
    alignment = np.eye(dim + 1)
    alignment[:-1] = np.c_[1.1 * turn(dim, 0.2), np.ones(dim)]
    H, (q, p) = hf.KernelHamiltonian(hf.kernels.Gaussian(6.0)), RNG.normal(0, 1, (2, 4, dim))
    flow = hf.GeodesicFlow(H, 4 * q, momenta=p, layers=2, alignment=alignment)
    return registered(
        source, target, with_grids(flow, ImageGrids(grid_of(source), grid_of(target)))
    )


def read(name):
    (image,) = hf.io.read(name)
    return image


@pytest.mark.slow
@pytest.mark.parametrize(("dim", "suffix"), [(2, ".nii.gz"), (3, ".nii.gz"), (3, ".nrrd")])
def test_simpleitk_warps_as_we_do_by_our_fields(hamflow, dim, suffix):
    result = bent(dim)
    hf.io.write(f"source{suffix}", result.source)
    hf.io.write(f"target{suffix}", result.target)
    source = read(f"source{suffix}")
    result = dataclasses.replace(result, source=source)
    write_result(Path("fit"), result)
    assert set(Path("fit").iterdir()) == set(result_files(Path("fit"), result.source))
    hamflow(f"apply fit/model.npz target{suffix} --inverse --out back{suffix}")
    for moving, fixed, ours in [("source", "target", "fit/warped"), ("target", "source", "back")]:
        field = sitk.ReadImage(f"fit/field_{moving}_onto_{fixed}{suffix}", sitk.sitkVectorFloat64)
        image, grid = (sitk.ReadImage(name + suffix) for name in (moving, fixed))
        transform, fill = sitk.DisplacementFieldTransform(field), read(moving + suffix).background
        theirs = sitk.Resample(image, grid, transform, sitk.sitkLinear, fill)
        assert_allclose(read(ours + suffix).values, sitk.GetArrayFromImage(theirs).T, atol=1e-4)
        assert 0.3 < np.mean(read(ours + suffix).values != fill) < 1

    flow, x, step = result.flow, result.source.points, 1e-5 * np.eye(dim)
    factors = np.linalg.det(np.stack([flow(x + h) - flow(x - h) for h in step], axis=2) / 2e-5)
    assert_allclose(read(f"fit/jacobian_on_source{suffix}").values.ravel(), factors, rtol=1e-5)
    assert_allclose(result.log_jacobians, np.log(factors / 1.1**dim), atol=1e-6)
    start = x @ flow.alignment[:-1, :-1].T + np.ones_like(x)
    assert_allclose(result.displacements, flow(x) - start, atol=1e-9)


def test_labels_and_like(hamflow):
    result = bent(2)
    hf.io.save("model.npz", result.flow)
    regions = np.kron([[0, 10], [30, 70]], np.ones((9, 7)))
    hf.io.write("labels.nii", dataclasses.replace(result.source, values=regions))
    hf.io.write("scan.nii", result.source)
    hamflow("apply model.npz labels.nii --no-labels --out blurred.nii")
    assert "warning" not in hamflow("apply model.npz labels.nii --out kept.nii").err
    assert (
        set(read("kept.nii").values.flat) == {0, 10, 30, 70} < set(read("blurred.nii").values.flat)
    )
    assert_allclose(read("kept.nii").affine, result.target.affine, atol=1e-5)
    assert "warning" not in hamflow("apply model.npz scan.nii --like labels.nii --out own").err
    assert_allclose(read("own/scan.nii").affine, result.source.affine, atol=1e-5)

    hf.io.write("mask.png", Image(regions / 70))
    assert "no spacing" in hamflow("apply model.npz mask.png --out o.png", status=2).err
    hf.io.write("x.csv", Shape(np.eye(2)))
    assert "are for images" in hamflow("apply model.npz x.csv --labels", status=2).err
    assert "x.csv" in hamflow("apply model.npz scan.nii --like x.csv --out o.nii", status=2).err


def test_a_picture_stays_on_its_pixels_unless_given_others(hamflow):
    result = bent(2)
    source, target = Image(result.source.values), Image(result.target.values)
    flow = with_grids(result.flow, ImageGrids(grid_of(source), grid_of(target), in_pixels=True))
    hf.io.save("model.npz", flow)
    hf.io.write("a.npy", source)
    hf.io.write("b.npy", target)
    for line, shape in [("a.npy", (18, 14)), ("a.npy --like b.npy", (14, 18))]:
        assert "warning" not in hamflow(f"apply model.npz {line} --kind image --out o.npy").err
        assert np.load("o.npy").shape == shape
    assert "not fitted on b's" in hamflow("apply model.npz b.npy --kind image --out o.npy").err


def test_without_nibabel_a_picture_has_no_fields(hamflow, monkeypatch, capsys):
    result = bent(2)
    affine = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    hf.io.write("a.tif", Image(result.source.values, affine=affine))
    monkeypatch.setitem(sys.modules, "nibabel", None)
    picture = read("a.tif")
    flow = with_grids(result.flow, ImageGrids(grid_of(picture), grid_of(picture)))
    write_result(Path("fit"), registered(picture, picture, flow))
    assert {file.name for file in Path("fit").iterdir()} == {"model.npz", "warped.tif"}
    assert "pip install nibabel" in capsys.readouterr().err


def test_an_image_among_objects_has_fields_and_no_rows(hamflow):
    result = bent(2)
    source, target = (
        Objects({"scan": image, "tips": Shape(np.eye(2))})
        for image in (result.source, result.target)
    )
    result = dataclasses.replace(result, source=source, target=target)
    tips = hf.io.with_measures(Shape(np.eye(2)), hf.io.Measures(np.eye(2), *np.ones((2, 2))))
    vars(result)["warped"] = Objects({"scan": target["scan"], "tips": tips})
    write_result(Path("fit"), result)
    written = {file for file in Path("fit").rglob("*") if file.is_file()}
    assert written == set(result_files(Path("fit"), source))
    assert {Path("fit/scan_jacobian_on_source.nii.gz"), Path("fit/warped/scan.nii.gz")} < written
    assert len(Path("fit/vertices.csv").read_text().splitlines()) == 3


def panels(source, target, loss):
    """The pictures in the figure of a volume that has not moved, by plane and column."""
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Linear()), np.eye(3))
    result = registered(source, target, flow, loss)
    vars(result)["warped"] = dataclasses.replace(target, values=source.values)
    figure = hf.plot.registration(source, target, result, figure=Figure())
    return np.reshape([ax.images[0] for ax in figure.axes[:15]], (3, 5))


def test_a_volume_is_drawn_alike_however_it_is_stored():
    values = np.zeros((21, 15, 11))
    values[12:17, 2:5, 6:9] = 1  # to the left, in front and above
    usual = centred(values, np.diag([1.0, 2.0, 3.0]))
    other = centred(values[::-1].transpose(2, 0, 1), np.diag([-1.0, 2.0, 3.0])[:, [2, 0, 1]])
    first, second = panels(usual, usual, "image"), panels(other, other, "image")
    for one, two in zip(first.flat, second.flat, strict=True):
        assert_allclose(one.get_array(), two.get_array(), atol=1e-12)
    extents = [[-10.5, 10.5, 15, -15], [-10.5, 10.5, -16.5, 16.5], [-15, 15, -16.5, 16.5]]
    assert_allclose([shown.get_extent() for shown in second[:, 0]], extents)
    for shown, cut in zip(second[:, 0], [values[..., 7], values[:, 3], values[14]], strict=True):
        assert_allclose(shown.get_array(), cut.T, atol=1e-12)
        assert shown.axes.get_aspect() == 1


@pytest.mark.parametrize("loss", ["image", "ncc", "mi"])
def test_the_difference_ignores_what_the_loss_does(loss):
    values = scipy.ndimage.gaussian_filter(RNG.random((20, 20, 20)), 1)
    values = (values - values.min()) / np.ptp(values)
    gain = np.linspace(50, 150, 20)[:, None, None]
    other = gain * values if loss == "ncc" else 100 * (1 - values)
    shown = panels(centred(values, np.eye(3)), centred(other, np.eye(3)), loss)[:, 4]
    typical = np.mean([np.abs(each.get_array()).mean() for each in shown])
    assert typical > 20 if loss == "image" else typical < 1


def test_a_flat_image_is_drawn_in_its_own_coordinates():
    result = bent(2)
    figure = hf.plot.registration(result.source, result.target, result, figure=Figure())
    (left, top), (right, bottom) = np.sort(grid_of(result.target).corners(), axis=0)[[0, -1]]
    for ax in figure.axes[:3]:
        assert_allclose(ax.images[0].get_extent(), [left, right, bottom, top])
    image = centred(np.arange(6.0).reshape(2, 3), np.diag([-2.0, 1.0]))
    (shown,) = hf.plot.shape(image, ax=Figure().add_subplot()).images
    assert_array_equal(shown.get_array(), image.values[::-1].T)
    assert_allclose(shown.get_extent(), [-2, 2, 1.5, -1.5])
