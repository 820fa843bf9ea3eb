"""Outside its voxels an image has its own background, or the value that the caller gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow.io import Image, Shape

X, Y = np.mgrid[-10:10, -10:10]
DISC = np.hypot(X, Y) < 6


@pytest.fixture(scope="module")
def flow():
    """It shifts everything by three rows, so the first three come from outside."""
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e7))
    return hf.GeodesicFlow(H, [[0.0, 0.0]], momenta=[[3.0, 0.0]], layers=1)


def outside(flow, values, affine=np.eye(3), **options):  # noqa: B008
    (value,) = set(hf.resample(flow, Image(values, affine=affine), **options).values[:3].flat)
    return value


@pytest.mark.parametrize(
    ("values", "background"),
    [
        (np.where(DISC, 400, -1000), -1000),
        (np.where(DISC, 90, 243), 243),
        (np.where(np.hypot(X, Y) < 10, np.where(DISC, 400, -1000), -3024), -3024),
        (np.where(DISC | (X < -8), 400, -1000), -1000),
    ],
    ids=["CT", "bright slide", "padded CT", "a subject that covers one side"],
)
def test_the_outside_is_the_background(flow, values, background):
    assert outside(flow, values) == Image(values).background == background


def test_a_noisy_border_gives_its_level(flow):
    values = np.where(DISC, 400, -1000) + np.random.default_rng(0).normal(0, 20, DISC.shape)
    values[0, 0] = 30000
    assert abs(outside(flow, values) + 1000) < 8


def test_a_body_that_fills_the_ends_of_a_volume_is_not_its_background():
    slices = np.where(np.hypot(X, Y) < 9.5, 40, -1000)[..., None].repeat(3, axis=2)
    assert Image(slices).background == -1000


def test_a_real_ct_has_its_padding_for_background(data):
    assert hf.io.read(data / "other/CTChest4.nrrd")[0].background == -3024


@pytest.mark.parametrize(
    ("values", "label"),
    [(7 * DISC, 0), (255 * ~DISC, 255), (np.where(DISC, 2, 1), 1), (1 * (X + Y > -19), 0)],
    ids=["a mask", "an inverted mask", "no 0", "a tight crop"],
)
def test_the_outside_of_labels_is_their_background(flow, values, label):
    assert outside(flow, values, labels=True) == label


@pytest.mark.parametrize("affine", [np.eye(3), None])
@pytest.mark.parametrize("labels", [False, True])
def test_fill_sets_another_value(flow, affine, labels):
    found = hf.resample(flow, Image(X + 0.0, affine=affine), labels=labels, fill=np.int16(-77))
    assert_array_equal(found.values[:3], -77)
    assert_allclose(found.values[3:], X[:-3], atol=1e-6)


@pytest.mark.parametrize("fill", [np.nan, np.inf, "air", [0, 1], np.zeros(2), 1j])
def test_a_bad_fill_is_refused(flow, fill):
    with pytest.raises(ValueError, match="fill must be one finite number"):
        hf.resample(flow, DISC, fill=fill)


@pytest.mark.slow
def test_a_registered_ct_is_not_padded_with_water():
    def scan(first, radius):
        x, y = np.mgrid[first:-first, first:-first]
        values = -1000 + 1400 / (1 + np.exp(2 * (np.hypot(x, y) - radius)))
        return Image(values, affine=[[1, 0, first], [0, 1, first], [0, 0, 1]])

    warped = hf.register(scan(-16, 9), scan(-20, 10)).warped.values
    assert_allclose([warped[0], warped[-1], warped[:, 0], warped[:, -1]], -1000, atol=0.1)


def test_masked_points_are_missing_and_masked_voxels_are_refused(flow):
    points = np.ma.masked_equal([[1, 2], [-999, 4], [5, 6]], -999)
    for given in points, list(points):
        assert_array_equal(Shape(given).points, [[1, 2], [np.nan, np.nan], [5, 6]])
    with pytest.raises(ValueError, match="or masked ones"):
        hf.resample(flow, np.ma.masked_array(X, DISC))
    assert_array_equal(Image(np.ma.masked_array(X)).values, X)
