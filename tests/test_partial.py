"""Targets that are cut or broken: the loss, the alignment, the fits and the warning."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import hamflow as hf
from hamflow import losses
from hamflow._data.objects import Objects
from hamflow._flows import align_to_part
from hamflow._registration.options import Options
from hamflow._registration.terms.choice import choose_term
from hamflow.io import Shape

RNG = np.random.default_rng(1)
KINDS = ["varifold", "current", "cloud"]
WIDTH = 0.3


def egg(count):
    """A closed surface with no symmetry. Its triangles face either way."""
    z, angle = np.linspace(-1, 1, count), 2.4 * np.arange(count)
    x, y = np.sqrt(1 - z**2) * [np.cos(angle), np.sin(angle)]
    points = np.c_[2 * z, y * (0.8 + 0.3 * z) + 0.3 * z**3, 0.5 * x + 0.8 * z**2]
    return Shape(points, ConvexHull(np.c_[x, y, z]).simplices)


def outline(count, bend=0.0):
    angle = np.linspace(0, 2 * np.pi, count, endpoint=False)
    x = 2 * np.cos(angle)
    points = np.c_[x, np.sin(angle) * (0.8 + 0.1 * x) + bend * x**2]
    return Shape(points, np.c_[np.arange(count), np.roll(np.arange(count), -1)])


def kept(shape, keep):
    cells = shape.cells[keep[shape.cells].all(axis=1)]
    used, renumbered = np.unique(cells, return_inverse=True)
    return Shape(shape.points[used], renumbered.reshape(cells.shape))


def cut(shape):
    return kept(shape, shape.points[:, 0] < 0.6)


def residual(points, target):
    return np.sqrt(np.mean(KDTree(points).query(target.points)[0] ** 2))


def term_of(source, loss, partial=True, **options):
    return choose_term(source, [source], Options(loss=loss, partial=partial, **options))


def loss_of(source, target, kind, partial=True, tol=None):
    return term_of(source, kind, partial).with_tolerance(tol).loss(target, WIDTH)


compiled = eqx.filter_jit(lambda loss, q: jax.value_and_grad(loss)(q))


def value_and_gradient(loss, q):
    return jax.device_get(compiled(loss, q))


CURVE, BENT = outline(80), cut(outline(90, bend=0.1))


def dense_loss(source, target):
    """The formula of the manual, for two surfaces as varifolds."""

    def cells(shape):
        a, b, c = shape.points[shape.cells].transpose(1, 0, 2)
        normals = np.cross(b - a, c - a) / 2
        return (a + b + c) / 3, normals, np.linalg.norm(normals, axis=1)

    c, n, areas = (np.concatenate(both) for both in zip(cells(source), cells(target), strict=True))
    k, count = np.exp(-cdist(c, c, "sqeuclidean") / (2 * WIDTH**2)), len(source.cells)
    wanted, w = k[:count, count:] @ areas[count:], np.ones(count)
    for _ in range(2):
        r = np.minimum(w * wanted / (k[:count, :count] @ ((0.99 * w + 0.01) * areas[:count])), 1)
        w = 3 * r**2 - 2 * r**3
    signed = np.r_[w, -np.ones(len(target.cells))]
    return signed @ (k * (n @ n.T) ** 2 / np.outer(areas, areas)) @ signed


@pytest.mark.parametrize(("tol", "error"), [(None, 1e-10), (1e-4, 1e-3)])
def test_the_loss_of_surfaces_is_its_formula(tol, error):
    source, target = egg(150), cut(egg(170))
    found = loss_of(source, target, "varifold", tol=tol)(source.points)
    assert found == pytest.approx(dense_loss(source, target), rel=error)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_includes_the_weights(kind):
    loss, q, along = loss_of(CURVE, BENT, kind), CURVE.points, RNG.normal(size=(80, 2))
    ahead, behind = (value_and_gradient(loss, q + h * along)[0] for h in (1e-6, -1e-6))
    slope = np.vdot(value_and_gradient(loss, q)[1], along)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_leaving_the_target_costs_all_of_it(kind):
    """Which is also the size of the terms that cancel in a match, up to the factor 4."""
    loss = loss_of(CURVE, BENT, kind)
    value, gradient = value_and_gradient(loss, CURVE.points + 100)
    assert value == pytest.approx(float(losses.cancellation(loss, CURVE.points)) / 4)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("kind", ["varifold", "cloud"])
def test_a_cut_is_hardly_charged_for_and_a_whole_target_as_usual(kind):
    def both(target, q):
        return [float(loss_of(CURVE, target, kind, partial)(q)) for partial in (True, False)]

    partial, plain = both(term_of(CURVE, kind).padded(cut(CURVE), [CURVE]), CURVE.points)
    assert 0 < partial < 0.02 * plain
    partial, plain = both(CURVE, CURVE.points + np.array([0, 0.01]))
    assert partial == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize("kind", ["varifold", "cloud"])
def test_padding_counts_for_nothing(kind):
    padded = term_of(CURVE, kind).padded(BENT, [CURVE])
    assert len(padded.points) >= len(CURVE.points) > len(BENT.points)
    expected = value_and_gradient(loss_of(CURVE, BENT, kind), CURVE.points)[0]
    assert loss_of(CURVE, padded, kind)(CURVE.points) == pytest.approx(expected)


def test_a_lone_cell_of_no_size_in_the_source_counts_for_nothing():
    source = Shape(np.r_[CURVE.points, [[90.0, 0]]], np.r_[CURVE.cells, [[80, 80]]])
    value, gradient = value_and_gradient(loss_of(source, BENT, "varifold"), source.points)
    expected = value_and_gradient(loss_of(CURVE, BENT, "varifold"), CURVE.points)
    assert value == pytest.approx(expected[0])
    np.testing.assert_allclose(gradient, np.r_[expected[1], [[0, 0]]], atol=1e-12)


@pytest.mark.parametrize(("kind", "power"), [("varifold", 2), ("cloud", 0)])
def test_float32_in_another_unit_and_place(kind, power):
    source, target = (Shape(1e-3 * (s.points + 30), s.cells) for s in (CURVE, BENT))
    loss = term_of(source, kind, float32=True).loss(target, 1e-3 * WIDTH)
    value, gradient = value_and_gradient(loss, source.points.astype("float32"))
    expected, slope = value_and_gradient(loss_of(CURVE, BENT, kind), CURVE.points)
    assert value.dtype == "float32" and value / 1e-3**power == pytest.approx(expected, rel=1e-3)
    assert np.abs(gradient / 1e-3 ** (power - 1) - slope).max() < 1e-2 * np.abs(slope).max()


@pytest.mark.parametrize("factor", [1.0, 0.01])
def test_a_fragment_is_aligned_to_its_own_place_and_size(factor):
    source, linear = egg(1000).points, factor * Rotation.random(random_state=3).as_matrix()
    fragment = source[source[:, 0] > 0.3] @ linear.T + [50, 0, 7]
    found = align_to_part(source, fragment, scale=factor != 1)
    moved = source @ found[:3, :3].T + found[:3, 3]
    assert np.abs(moved - (source @ linear.T + [50, 0, 7])).max() < 0.4 * factor  # of a length of 4
    assert np.cbrt(np.linalg.det(found)) == pytest.approx(factor, rel=0.1)


def test_a_fragment_that_fits_where_it_is_stays_there():
    ring = np.c_[np.cos(np.arange(200) * np.pi / 100), np.sin(np.arange(200) * np.pi / 100)]
    found = align_to_part(ring, ring[20:70] + RNG.normal(0, 0.01, (50, 2)), scale=False)
    np.testing.assert_allclose(found, np.eye(3), atol=0.03)


def test_a_cut_is_no_distance_and_no_obstacle():
    term, tip = term_of(CURVE, "varifold"), kept(CURVE, CURVE.points[:, 0] > 1.5)
    assert term.travel(tip) == term.residual(CURVE, tip) == 0 and term.obstacle(tip) is None
    assert "align='rigid'" in term.obstacle(Shape(tip.points + 3, tip.cells))


def test_landmarks_keep_their_loss_and_images_are_refused():
    assert type(term_of(CURVE, "landmarks")) is type(term_of(CURVE, "landmarks", partial=False))
    with pytest.raises(ValueError, match=r"partial is .* not for images.*mask"):
        hf.register(hf.io.Image(np.eye(8)), hf.io.Image(np.eye(8)), partial=True)


def test_the_signs_of_a_cut():
    def sign(source, target, loss=None):
        return term_of(source, loss, partial=False).sign_of_cut(target)

    surface = egg(400)
    assert sign(surface, egg(300)) is sign(CURVE, outline(90, bend=0.1)) is None
    assert "25% of the source's area" in sign(surface, Shape(surface.points / 2, surface.cells))
    assert "open edge" in sign(surface, kept(surface, surface.points[:, 0] < 1.8))
    assert "loose ends" in sign(CURVE, Shape(CURVE.points, CURVE.cells[1:]))
    cloud = Shape(CURVE.points)
    assert "no points near" in sign(cloud, Shape(BENT.points), "cloud")
    assert sign(cloud, Shape(outline(90, bend=0.1).points), "cloud") is None
    assert sign(cloud, Shape(CURVE.points / 2), "landmarks") is None
    source, target = (Objects({"jaw": CURVE, "rib": rib}, "") for rib in (CURVE, BENT))
    assert sign(source, target).startswith("The target's rib has")


@pytest.mark.slow
def test_a_cut_cloud_beside_landmarks_is_matched_and_the_rest_is_left_alone():
    marks = CURVE.points[[20, 40, 60]]
    source = {"rim": CURVE.points, "marks": marks}
    target = {"rim": BENT.points, "marks": marks + 0.1 * marks[:, :1] ** 2 * np.array([[0, 1]])}
    result = hf.register(source, target, loss={"rim": "cloud"}, partial=True, steps=4)
    assert result.converged and result.min_jacobian > 0.6
    rim = result.warped["rim"].points
    assert residual(rim, BENT) < 0.4 * residual(CURVE.points, BENT)
    assert rim[:, 0].max() == pytest.approx(2, abs=0.1)


@pytest.mark.slow
def test_only_a_cut_target_gets_the_advice():
    shapes = {"smaller": Shape(0.8 * CURVE.points, CURVE.cells), "cut": BENT}
    targets = [Shape(shape.points, shape.cells, name) for name, shape in shapes.items()]
    with pytest.warns(hf.HamflowWarning) as caught:
        hf.register(CURVE, targets, steps=4)
    (advice,) = [str(w.message) for w in caught if "partial=True" in str(w.message)]
    assert advice.startswith("cut: ") and "of the source's length" in advice


@pytest.mark.slow
def test_a_hippocampus_with_35_percent_cut_off(data):
    source, whole = (hf.io.read(data / f"mesh/hippo{i}.vtk")[0] for i in (1, 2))
    along = whole.points @ np.linalg.eigh(np.cov(whole.points.T))[1][:, -1]
    rank = np.argsort(np.argsort(along)) / len(along)
    targets = [kept(whole, keep) for keep in (rank > 0.35, abs(rank - 0.5) > 0.175)]
    with pytest.warns(hf.HamflowWarning) as caught:
        plain, _ = hf.register(source, [whole, targets[0]], max_evaluations=150)
    (advice,) = [str(w.message) for w in caught if "crushes" in str(w.message)]
    assert plain.converged and whole.name not in advice and "partial=True" in advice
    for target, result in zip(targets, hf.register(source, targets, partial=True), strict=True):
        assert result.converged and result.min_jacobian > 0.3
        assert residual(result.points, target) < 1.5 * residual(plain.points, target)
