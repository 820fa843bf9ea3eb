"""Images as scanners and people leave them give the result of clean ones, with the right loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import hamflow as hf
from hamflow._imaging import edges
from hamflow._imaging.cleaning import cleaned
from hamflow._registration.options import Options
from hamflow._registration.plan import plan_registration

X, Y = np.mgrid[-24:24, -24:24].astype(float)
PROBES = np.c_[X.ravel(), Y.ravel()][np.hypot(X, Y).ravel() < 10][::7]


def organ(bend=0.0, x=X, y=Y, size=15):
    x = x - bend * np.cos(y / 8)
    tissue = 0.7 + 0.15 * np.sin(x / 2.1) + 0.12 * np.cos(y / 1.9) + 0.1 * np.sin((x - y) / 3)
    return tissue / (1 + np.exp(2 * (np.hypot(x, 1.15 * y) - size)))


def scan(values):
    return hf.io.Image(values, affine=[[1, 0, -24], [0, 1, -24], [0, 0, 1]])


def miss(result):
    """The mean error against a bend of 2, of which a flow at rest leaves 1.6."""
    true = PROBES + np.outer(2 * np.cos(PROBES[:, 1] / 8), [1, 0])
    return np.linalg.norm(result.flow(PROBES) - true, axis=1).mean()


def with_value(values, where, value):
    changed = values.copy()
    changed[where] = value
    return changed


def dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


A, B, OUTSIDE = 200 * organ(), 200 * organ(2), np.hypot(X, Y) > 23.5
DIRTY = {
    "hot voxels": (with_value(A, (20, 22), 65535), with_value(B, (5, 40), 1e6)),
    "a dead voxel": (A, with_value(B, (24, 24), -32768)),
    "blanked margins": (
        with_value(1000 + A / 2, (X < -19) | (Y > 19), 0),
        with_value(1000 + B / 2, X > 19, 0),
    ),
    "padding": (with_value(A - 1000, OUTSIDE, -3024), with_value(B - 1000, OUTSIDE, -3024)),
}


@pytest.fixture(scope="module")
def clean():
    return hf.register(scan(A), scan(B))


@pytest.mark.parametrize("name", DIRTY)
def test_dirty_images_give_the_clean_result(name, clean):
    source, target = map(scan, DIRTY[name])
    result = hf.register(source, target)
    assert miss(result) < miss(clean) + 0.03 < 0.15
    assert result.distance == pytest.approx(clean.distance, rel=0.1)
    assert result.source is source and result.target is target


def test_what_a_mask_leaves_out_sets_no_scale(clean):
    keep = with_value(np.ones_like(A), np.s_[:8, :8], 0)
    labelled = [scan(with_value(values, np.s_[1:6, 1:6], 1e5)) for values in (A, B)]
    result = hf.register(*labelled, mask=scan(keep), target_mask=scan(keep))
    assert miss(result) < miss(clean) + 0.03
    assert result.settings["width"] == clean.settings["width"]


def test_a_padded_rigid_copy_needs_no_flow():
    c, s = np.cos(0.3), np.sin(0.3)
    turned = organ(0, c * (X - 4) + s * (Y - 2), c * (Y - 2) - s * (X - 4))
    scans = (scan(with_value(1400 * x - 1000, OUTSIDE, -3024)) for x in (organ(), turned))
    result = hf.register(*scans, align="rigid")
    assert result.distance < 0.5 and result.min_jacobian > 0.9 and not result.mirrored
    assert result.angle == pytest.approx(np.degrees(0.3), abs=0.2)


@pytest.mark.parametrize(
    "values",
    [A, A * (A > 60), 1.0 * (A > 60), (A > 60) + 0.2 * (np.hypot(X, Y) < 5), np.eye(48) + 1e-3 * A],
    ids=["a scan", "a cut-out", "a mask", "a drawing", "a thin vessel"],
)
def test_a_clean_image_keeps_its_outline_and_its_lines(values):
    assert_array_equal(cleaned(scan(values)).values > 0.5, values > 0.5)
    assert_allclose(cleaned(scan(values)).values, values, atol=0.3 * values.max())


def distance_map(inside):
    return ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside)


SMALL, LARGE = organ(size=12) > 0.15, organ(4, size=16) > 0.15


@pytest.mark.parametrize(
    ("source", "target", "loss"),
    [
        (A, 3 * B + 50, "ncc"),
        (A, 200 - B, "mi"),
        (1.0 * SMALL, 1.0 * LARGE, "image"),
        (1.0 * SMALL, 255.0 * LARGE, "overlap"),
        (distance_map(SMALL), distance_map(LARGE), "image"),
    ],
    ids=["brighter", "negative", "masks", "unlike masks", "distance maps"],
)
def test_the_loss_follows_from_how_the_images_relate(source, target, loss):
    assert plan_registration(scan(source), [scan(target)], Options())[0].term.name == loss


@pytest.mark.parametrize("form", [distance_map, lambda inside: 7.0 * inside])
def test_masks_and_their_distance_maps_come_to_overlap(form):
    flow = hf.register(scan(form(SMALL)), scan(form(LARGE))).flow
    assert dice(hf.resample(flow, scan(1.0 * SMALL), labels=True).values > 0, LARGE) > 0.97


def test_overlap_is_not_gamed_by_inflating_an_edge():
    result = hf.register(scan(1.0 * SMALL), scan(255.0 * LARGE))
    assert dice(result.warped.values > 0.5, LARGE) > 0.97 and abs(result.loss) < 0.05 * LARGE.sum()
    with pytest.raises(ValueError, match="width of at least 5"):
        hf.register(scan(1.0 * SMALL), scan(1.0 * LARGE), loss="overlap", width=2)


@pytest.mark.slow
def test_half_a_ring_grows_into_most_of_one():
    ring, angle = np.abs(np.hypot(X, Y) - 14) < 3.5, np.arctan2(Y, X)
    half, most = ring & (angle > -2.4) & (angle < 0), ring & (np.abs(angle) < 2.4)
    result = hf.register(scan(1.0 * half), scan(1.0 * most))
    assert dice(result.warped.values > 0.5, most) > 0.9 and not result.folds
    with pytest.warns(hf.HamflowWarning):
        stuck = hf.register(scan(1.0 * half), scan(1.0 * most), loss="ncc")
    assert dice(stuck.warped.values > 0.5, most) < 0.8 and "'overlap'" in stuck.doubts[0]


def test_edges_agree_whatever_the_contrast_and_not_by_chance():
    first, second = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(2, 200, 200)), (0, 2, 2)
    )

    def against(other):
        return edges.agreement(first, other, np.ones_like(first), np.ones(2))

    assert_allclose([against(3 * first + 1), against(-first)], [[1, 1], [1, -1]])
    assert against(second).score < 0.05


def test_a_section_that_lies_upside_down_is_mirrored():
    lobe = 150 * organ(0, X - 9, Y - 12, size=6)
    flipped = scan((B + lobe)[:, ::-1])
    result = hf.register(scan(A + lobe), flipped, align="rigid")
    assert result.mirrored and result.score > 0.9 and not result.folds
    assert np.abs(result.warped.values - flipped.values).mean() < 1.5
    assert np.abs(result.log_jacobians).max() < 0.7


def test_a_volume_is_mirrored_only_on_request():
    x, y, z = np.mgrid[-8:8, -8:8, -8:8] + 0.5
    spots = [(0, 0, 0, 9), (4, 0, 0, 3), (0, 4, 0, 5), (0, 0, -4, 2)]
    values = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2) / s) for a, b, c, s in spots)
    source, target = (hf.io.Image(each, affine=np.eye(4)) for each in (values, values[::-1]))
    for mirror, sign in ("auto", 1), ("always", -1):
        _, (found,) = plan_registration(source, [target], Options(align="rigid", mirror=mirror))
        assert np.linalg.det(found.alignment) == pytest.approx(sign)


def test_unrelated_images_are_doubted_and_score_less(clean):
    other = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=X.shape), 2)
    with pytest.warns(hf.HamflowWarning):
        result = hf.register(scan(A), scan(other))
    assert result.doubts and not clean.doubts and result.score < 0.6 < 0.9 < clean.score


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*colours are read as their brightness")
@pytest.mark.parametrize(
    ("group", "bounds"), [("histology", [3.3, 5.4, 8.0]), ("t1_pd", [0.6]), ("c", [0.07])]
)
def test_public_images_meet_their_truth(truth, data, group, bounds):
    for case, bound in zip(getattr(truth, group)(data), bounds, strict=True):
        row = truth.fitted(case)
        _, aligned, flowed = (1 - x if group == "c" else x for x in row.measures)
        assert flowed <= min(bound, aligned) and not row.result.doubts
