"""Registration of images in physical space, against warps that are known."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from phantoms import STIFF, anatomy, bent, misses, origin_of, probes, scan
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow._data.grids import transformed
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term
from hamflow.io import Image, Shape

SOURCE, TARGET = scan(anatomy, name="source"), scan(bent, name="target")


@pytest.fixture(scope="module")
def result():
    return hf.register(SOURCE, TARGET, **STIFF)


def test_a_known_warp_is_found_by_a_geodesic(result):
    assert result.settings["loss"] == "ncc" and result.converged and not result.folds
    assert misses(result.flow).mean() < 0.25  # from 2
    assert np.abs(result.warped.values - TARGET.values).mean() < 1
    assert_allclose(result.distance**2, result.flow.energy, rtol=1e-3)


@pytest.mark.slow
def test_displacements_and_jacobians_have_a_row_for_each_voxel(result):
    inside, ends = np.abs(SOURCE.points).max(axis=1) < 10, SOURCE.points + result.displacements
    assert np.linalg.norm(origin_of(ends) - SOURCE.points, axis=1)[inside].mean() < 0.25
    slopes = np.stack(np.gradient(ends.reshape(60, 60, 2), axis=(0, 1)), -1)
    assert_allclose(np.exp(result.log_jacobians), np.linalg.det(slopes).ravel(), atol=0.01)


def test_flipped_and_permuted_axes_give_the_same_deformation(result):
    source, target = scan(anatomy, [[-1, 0], [0, 1]]), scan(bent, [[0, 1], [-1, 0]])
    flow = hf.register(source, target, **STIFF).flow
    assert misses(flow, result.flow.inverse).max() < 0.05


@pytest.mark.slow
def test_another_spacing_and_a_tilt_give_the_same_deformation_with_no_options():
    tilt = Rotation.from_rotvec([0, 0, 0.5]).as_matrix()[:2, :2]
    flow = hf.register(scan(anatomy, tilt * [0.7, 1.2]), scan(bent, tilt.T * [1.3, -0.8])).flow
    assert misses(flow, hf.register(SOURCE, TARGET).flow.inverse).max() < 0.5 * 0.7


@pytest.mark.slow
def test_far_away_in_other_units(result):
    def in_microns(image):
        change = np.array([[1e3, 0, 4e6], [0, 1e3, -9e6], [0, 0, 1]])
        return Image(1e-6 * image.values, affine=change @ image.affine)

    found = hf.register(in_microns(SOURCE), in_microns(TARGET), width=4e3, coarse_stages=[12e3])
    back = (found.flow.inverse(1e3 * probes() + [[4e6, -9e6]]) - np.array([[4e6, -9e6]])) / 1e3
    assert_allclose(back, result.flow.inverse(probes()), atol=0.05)
    assert_allclose(found.distance, 1e3 * result.distance, rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"loss": "image"}, {"float32": True}], ids=str)
def test_other_options_find_the_warp(options):
    assert misses(hf.register(SOURCE, TARGET, **STIFF, **options).flow).mean() < 0.25


@pytest.mark.slow
def test_a_negative_is_matched_by_mutual_information():
    negative = scan(lambda y: 200 - bent(y))
    assert misses(hf.register(SOURCE, negative, loss="mi", **STIFF).flow).mean() < 0.3
    still = hf.register(SOURCE, scan(lambda y: -anatomy(y)), loss="mi", **STIFF).flow
    assert misses(still, lambda y: y).mean() < 0.1


def test_correlation_advises_mutual_information_for_a_negative():
    with pytest.warns(hf.HamflowWarning):
        result = hf.register(SOURCE, scan(lambda y: 200 - bent(y)), loss="ncc", **STIFF)
    assert any("loss='mi'" in doubt for doubt in result.doubts)


def posed(align, dim):
    """A source, a copy that is turned far round and lies far off, and points of both that match."""
    linear = Rotation.from_rotvec([0.2 * (dim - 2), 0, 2.0]).as_matrix()[:dim, :dim]
    if align == "affine":
        linear = linear @ np.array([[1.1, 0.1, 0], [0, 0.92, 0.05], [0, 0, 1.05]])[:dim, :dim]
    axes, shift = (dim - 1) * np.eye(dim), np.array([[300.0, -2, 1]])[:, :dim]
    target = scan(lambda y: anatomy(y @ linear.T), axes, centre=shift[0])
    return scan(anatomy, axes), target, probes(dim) @ linear.T, probes(dim) + shift


@pytest.mark.slow
@pytest.mark.parametrize(("align", "loss"), [("affine", "ncc"), ("affine", "mi"), ("rigid", "ncc")])
def test_a_known_pose_is_found_to_a_tenth_of_a_voxel(align, loss):
    source, target, x, y = posed(align, 2)
    flow = hf.register(source, target, align=align, loss=loss, **STIFF).flow
    assert np.linalg.norm(transformed(x, np.asarray(flow.alignment)) - y, axis=1).max() < 0.1
    assert np.sqrt(np.mean(np.sum((flow(x) - y) ** 2, axis=1))) < 0.1


@pytest.mark.slow
def test_a_volume_is_aligned_to_a_tenth_of_a_voxel():
    source, target, x, y = posed("affine", 3)
    matrix = choose_term(source, [target], Options()).alignment(target, "affine")
    assert np.linalg.norm(transformed(x, matrix) - y, axis=1).max() < 0.1 * 2


def lesion(y):
    return np.linalg.norm(y - [4, 0], axis=-1) < 5


def test_a_mask_keeps_a_lesion_from_bending_the_map():
    target = scan(lambda y: np.where(lesion(y), 100 + 60 * np.sign(y[:, 0] - 4), bent(y)))
    mask = scan(lambda y: np.linalg.norm(y - [4, 0], axis=-1) > 9, [[0, 2], [2, 0]])
    masked = misses(hf.register(SOURCE, target, target_mask=mask, **STIFF).flow)
    assert masked.max() < 1 < misses(hf.register(SOURCE, target, **STIFF).flow).max()


@pytest.mark.slow
def test_noise_and_a_mask_do_not_shrink_what_matches():
    rng = np.random.default_rng(0)
    noisy = [scan(lambda x: anatomy(x) + 5 * rng.normal(size=len(x))) for _ in range(2)]
    mask = scan(lambda x: np.abs(x).max(axis=1) < 11)
    for options in [{}, {"mask": mask}]:
        assert misses(hf.register(*noisy, **STIFF, **options).flow, lambda y: y).mean() < 0.3


@pytest.mark.slow
def test_landmarks_steer_where_an_image_shows_nothing():
    marks = np.array([[26.0, 24], [-25, 25]])
    ends = marks + np.array([[-2, 1.5], [2, 0]])
    found = hf.register({"scan": SOURCE, "marks": marks}, {"scan": TARGET, "marks": ends}, **STIFF)
    assert_allclose(found.warped["marks"].points, ends, atol=0.2)
    assert np.abs(found.warped["scan"].values - TARGET.values).mean() < 1
    assert_allclose(found.flow.inverse(probes()), origin_of(probes()), atol=0.8)


@pytest.mark.slow
@pytest.mark.parametrize(("pair", "dipy"), [((4, 6), 0.535), ((5, 6), 0.524)])
def test_brain_slices_overlap_as_well_as_by_syn(data, pair, dipy):
    """The sixth has very large ventricles. The figures are from `benchmarks/images.py`."""
    brains, labels = (
        [hf.io.read(data / f"oasis/{name}{k}.nii.gz")[0] for k in pair]
        for name in ("brain", "labels")
    )
    found = hf.register(*brains)
    a, b = hf.resample(found.flow, labels[0], labels=True).values, labels[1].values
    large = [k for k in np.unique(b)[1:] if min(np.sum(x.values == k) for x in labels) >= 50]
    dice = [2 * np.sum((a == k) & (b == k)) / (np.sum(a == k) + np.sum(b == k)) for k in large]
    assert np.mean(dice) > dipy and found.min_jacobian > 0
    # Nor does the map fold when it is known only at the pixels, as in a field for ITK.
    origins = np.reshape(found.flow.inverse(brains[1].points), (*b.shape, 2))
    areas = np.linalg.det(np.stack(np.gradient(origins, axis=(0, 1)), -1))
    assert np.all(areas / np.linalg.det(brains[1].affine) > 0)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (scan(bent, centre=500.0), {}, "does not overlap the source.*align='rigid'"),
        (Image(TARGET.values), {}, "only one lies in physical space"),
        (scan(bent, 4 * np.eye(3)), {}, "3-D, but the source is 2-D"),
        (dataclasses.replace(TARGET, values=0 * TARGET.values), {}, "one grey level"),
        (Shape(probes()), {}, "not an image"),
        (TARGET, {"mask": scan(lambda x: 0 * x[:, 0])}, "mask is 0 throughout"),
        (TARGET, {"partial": True}, "not for images"),
        (
            TARGET,
            {"mask": scan(lambda x: x[:, 0] > 9), "target_mask": scan(lambda x: x[:, 0] < -9)},
            "leave nothing",
        ),
    ],
)
def test_bad_input_is_named(target, options, message):
    with pytest.raises(ValueError, match=message):
        hf.register(SOURCE, target, **options)


@pytest.mark.parametrize("options", [{"align": "affine"}, {"mask": SOURCE}, {"loss": "ncc"}])
def test_options_for_images_are_refused_for_shapes(options):
    with pytest.raises(ValueError, match=r"for images|not an image"):
        hf.register(Shape(probes()), Shape(probes()), **options)
