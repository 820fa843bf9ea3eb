"""Atlases against known templates and modes, Procrustes analysis, and their own conditions."""

import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.spatial.distance import cdist

import hamflow as hf
from hamflow._populations.atlas import workers
from hamflow._populations.atlas.typical import typical
from hamflow._registration.registrar import Registrar

ANGLES = np.arange(8) * np.pi / 4
OVAL = np.c_[2 * np.cos(ANGLES), np.sin(ANGLES)]
SAVED = Path(__file__).parents[1] / "models" / "atlas-version-1.npz"


def gaussian(x, width):
    return np.exp(-cdist(x, x, "sqeuclidean") / (2 * width**2))


def shot(q, p, width):
    """By SciPy, from the equations."""

    def field(_, y):
        q, p = y.reshape(2, -1, 2)
        K = gaussian(q, width)
        pulls = K * (p @ p.T) / width**2
        return np.r_[K @ p, pulls.sum(axis=1)[:, None] * q - pulls @ q].ravel()

    return solve_ivp(field, (0, 1), np.r_[q, p].ravel(), rtol=1e-10).y[: q.size, -1].reshape(-1, 2)


def bent(count, seed=0):
    rng = np.random.default_rng(seed)
    return [
        hf.io.Shape(OVAL + 0.08 * rng.normal(size=OVAL.shape), name=f"s{k}") for k in range(count)
    ]


def posed(shape, angle, scale=1.0, shift=0.0):
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return hf.io.Shape(scale * shape.points @ turn.T + shift, shape.cells, shape.name)


def ring(count, bump, name=""):
    t = np.arange(count) * 2 * np.pi / count
    radii = 1 + bump * np.cos(3 * t)
    cells = np.c_[np.arange(count), np.roll(np.arange(count), -1)]
    return hf.io.Shape(np.c_[1.5 * radii * np.cos(t), radii * np.sin(t)], cells, name)


def relative_mean(momenta):
    return np.linalg.norm(momenta.mean(axis=0)) / np.sqrt(np.mean(np.sum(momenta**2, axis=(1, 2))))


@pytest.fixture(scope="module")
def subjects():
    return [posed(shape, 0.9 * k, shift=40.0 * k) for k, shape in enumerate(bent(6))]


@pytest.fixture(scope="module")
def atlas(subjects):
    return hf.atlas(subjects)


def test_the_momenta_sum_to_zero_and_each_flow_reaches_its_own_subject(atlas, subjects):
    assert atlas.converged and atlas.names == tuple(shape.name for shape in subjects)
    assert relative_mean(atlas.momenta) < 2e-3
    nu, K, total = atlas.settings["nu"], gaussian(atlas.template.points, atlas.settings["width"]), 0
    for flow, p, subject in zip(atlas.flows, atlas.momenta, subjects, strict=True):
        end = shot(atlas.template.points, p, atlas.settings["width"])
        matrix = np.asarray(flow.alignment)
        end = end @ matrix[:2, :2].T + matrix[:2, 2]
        np.testing.assert_allclose(end, subject.points, atol=2e-3)
        total += nu * np.sum(p * (K @ p)) / 2 + np.sum((end - subject.points) ** 2)
    assert atlas.objective == pytest.approx(total, rel=1e-3)


def test_no_nearby_template_has_a_lower_objective(subjects):
    shapes, options = bent(4), {"align": "none", "width": 0.8, "nu": 0.2}
    found = hf.atlas(shapes, **options)
    for seed in range(2):
        nudge = 0.004 * np.random.default_rng(seed).normal(size=OVAL.shape)
        for other in (found.template.points + nudge, found.template.points - nudge):
            fixed = hf.atlas(shapes, template=other, rounds=0, **options)
            assert np.array_equal(fixed.template.points, other)
            assert fixed.objective > found.objective


def test_the_order_of_the_subjects_changes_no_digit(atlas, subjects):
    backwards = hf.atlas(subjects[::-1])
    assert np.array_equal(backwards.template.points, atlas.template.points)
    assert np.array_equal(backwards.momenta[::-1], atlas.momenta)


def test_the_unit_and_the_origin_do_not_matter(atlas, subjects):
    far = hf.atlas([posed(shape, 0, 1e-7, 3e-3) for shape in subjects])
    np.testing.assert_allclose(far.pca().scores * 1e7, atlas.pca().scores, atol=1e-3)


def test_a_known_template_and_two_known_modes_are_recovered():
    rng, width = np.random.default_rng(3), 1.0
    K = gaussian(OVAL, width)
    root = np.kron(scipy.linalg.sqrtm(K).real, np.eye(2))
    modes = np.linalg.solve(root, np.linalg.qr(rng.normal(size=(16, 2)))[0])
    scores = rng.normal(size=(20, 2))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(19) * [0.5, 0.25]
    shapes = [shot(OVAL, (modes @ s).reshape(8, 2), width) for s in scores]
    assert np.abs(np.mean(shapes, axis=0) - OVAL).max() > 0.005  # their plain mean is not it

    found = hf.atlas(shapes, width=width, align="none")
    components = found.pca()
    assert np.abs(found.template.points - OVAL).max() < 0.001
    spans = root @ modes, root @ components.modes[:2].reshape(2, -1).T
    assert np.degrees(scipy.linalg.subspace_angles(*spans)).max() < 1
    for k in range(2):
        assert abs(np.corrcoef(scores[:, k], components.scores[:, k])[0, 1]) > 0.999


def test_a_landmark_that_every_subject_but_one_lacks_is_in_the_template():
    shapes = [shape.points for shape in bent(5)]
    for k, points in enumerate(shapes):
        points[k] = np.nan
        points[7] = points[7] if k == 2 else np.nan
    found = hf.atlas(shapes, align="none")
    assert found.converged
    np.testing.assert_allclose(found.template.points, np.nanmean(shapes, axis=0), atol=0.06)


def test_subjects_that_are_alike_give_that_shape_and_no_components():
    found = hf.atlas([posed(hf.io.Shape(OVAL), angle, shift=9.0) for angle in (0.0, 1.0, 2.0)])
    assert found.converged and len(found.history) == 1
    np.testing.assert_allclose(cdist(*[found.template.points] * 2), cdist(OVAL, OVAL), atol=1e-9)


def test_a_bad_subject_is_left_out_by_name(atlas, subjects):
    with pytest.warns(hf.HamflowWarning, match="short is left out: .* 7 landmarks"):
        found = hf.atlas([hf.io.Shape(OVAL[:7], name="short"), *subjects])
    assert list(found.left_out) == ["short"] and found.names == atlas.names
    assert np.array_equal(found.momenta, atlas.momenta)
    with pytest.raises(ValueError, match="6 names, which lack short"):
        found.test(list("aaabbbb"))
    by_name = dict(zip(["short", *found.names], "aaabbbb", strict=True))
    assert found.test(by_name).r2 == atlas.test(list("aabbbb")).r2


def test_a_subject_whose_fit_fails_is_left_out_and_the_rest_go_on(subjects, monkeypatch):
    def fit(self, target, *rest, **options):
        if target.label == "s2":
            raise hf.SolveError("It blew up.")
        return real(self, target, *rest, **options)

    real = Registrar.fit
    monkeypatch.setattr(Registrar, "fit", fit)
    with pytest.warns(hf.HamflowWarning, match="s2 is left out: It blew up"):
        found = hf.atlas(subjects)
    assert found.converged and "s2" not in found.names and len(found.results) == 5
    assert relative_mean(found.momenta) < 2e-3


def test_a_template_that_is_still_moving_and_an_interrupt_are_reported(subjects):
    with pytest.warns(hf.HamflowWarning, match="still moving after 1 round"):
        assert hf.atlas(subjects, rounds=1, tol=1e-12).status == "max_rounds"

    def interrupt(rounds, pending):
        if rounds:
            raise KeyboardInterrupt

    with pytest.warns(hf.HamflowWarning, match="interrupted"):
        found = hf.atlas(subjects, callback=interrupt)
    assert found.status == "interrupted" and not found.converged
    assert found.objective == pytest.approx(sum(r.objective for r in found.results))


def test_a_saved_atlas_places_its_own_subjects_where_they_were(atlas, subjects, tmp_path):
    atlas.save(tmp_path / "atlas.npz")
    loaded = hf.Atlas.load(tmp_path)
    assert (loaded.names, loaded.options, loaded.status) == (
        atlas.names,
        atlas.options,
        "converged",
    )
    assert np.array_equal(loaded.pca().scores, atlas.pca().scores)
    assert np.array_equal(loaded.flows[3].alignment, atlas.results[3].flow.alignment)
    again = loaded.project(posed(subjects[4], 2.0, shift=-7.0))
    np.testing.assert_allclose(
        loaded.pca().scores_of(again.momenta), atlas.pca().scores[4:5], atol=2e-3
    )
    with pytest.raises(ValueError, match="Leave out width"):
        loaded.project(subjects, width=3.0)
    with pytest.raises(ValueError, match="loaded atlas lacks"):
        loaded.test("size")


def test_the_first_format_of_saved_atlases_opens():
    """Two objects on thinned control points, as hamflow wrote them."""
    loaded = hf.Atlas.load(SAVED)
    assert list(loaded.template) == ["outline", "marks"] and loaded.names == ("#0", "#1", "#2")
    assert loaded.template["outline"].cells.shape == (12, 2)
    K = gaussian(loaded.control_points, loaded.options["width"])
    centred = loaded.momenta - loaded.momenta.mean(axis=0)
    total = np.einsum("sid,ij,sjd", centred, K, centred) / 2
    assert loaded.pca().variances.sum() == pytest.approx(total) and total > 0.01


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, header: header.update(version=99), "newer version"),
        (lambda arrays, header: header.update(format="hamflow"), "not a hamflow atlas"),
        (lambda arrays, header: arrays.update(momenta=arrays["momenta"][1:]), "do not fit"),
        (lambda arrays, header: arrays.pop("points_1"), "damaged"),
    ],
)
def test_a_damaged_atlas_is_refused(change, message, tmp_path):
    arrays = dict(np.load(SAVED))
    header = json.loads(str(arrays.pop("header")))
    change(arrays, header)
    np.savez(tmp_path / "a.npz", header=json.dumps(header), **arrays)
    with pytest.raises(ValueError, match=message):
        hf.Atlas.load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([OVAL], {}, "at least two subjects, but there is only one"),
        ([OVAL, OVAL[:5]], {}, "1 cannot be used.* landmarks"),
        ([hf.io.Image(np.ones((4, 4)))] * 2, {}, "one grey level"),
        ([OVAL, 2 * OVAL], {"rounds": -1}, "rounds"),
        ([{"a": OVAL, "b": OVAL}, {"a": OVAL}], {}, "lacks the object b"),
    ],
)
def test_bad_input_is_named(shapes, options, message):
    with pytest.raises(ValueError, match=message):
        hf.atlas(shapes, **options)


@given(st.permutations(range(7)), st.sampled_from(["none", "rigid", "similarity"]))
def test_the_start_is_the_same_subject_in_any_order_and_never_the_odd_one(order, align):
    shapes = [*bent(5), hf.io.Shape(OVAL * [9, 1], name="long"), hf.io.Shape(OVAL[:5], name="few")]
    first = shapes[typical(shapes, align=align, are_landmarks=False)]
    shuffled = [shapes[k] for k in order]
    assert shuffled[typical(shuffled, align=align, are_landmarks=False)] is first
    assert first.name.startswith("s")


@pytest.mark.sharding
def test_subjects_are_spread_over_the_devices():
    def work(subject, device, poll):
        return jax.block_until_ready(jax.numpy.linalg.eigh(np.eye(200) * subject)[0]).devices()

    found = list(workers.each(work, range(12), workers.devices_for(8)))
    assert [subject for subject, _ in found] == list(range(12))
    assert set().union(*(devices for _, devices in found)) == set(jax.devices())


@pytest.mark.slow
def test_an_atlas_of_curves_lies_between_them_whichever_it_starts_from():
    bumps = [(40, -0.15), (47, -0.08), (33, 0.05), (52, 0.18)]
    shapes = [posed(ring(n, bump, f"r{n}"), 0.0, shift=5.0 * n) for n, bump in bumps]
    found = hf.atlas(shapes, template=ring(40, 0.2), align="rigid")
    assert found.converged and not any(result.folds for result in found.results)
    x = found.template.points - found.template.points.mean(axis=0)
    angles = np.arctan2(x[:, 1], x[:, 0] / 1.5)
    assert np.all(np.diff(np.unwrap(angles)) > 0)  # it has not folded
    # Half a turn changes the sign of a bump, so the aligned subjects all have the same sign.
    usual = np.mean([abs(bump) for _, bump in bumps])
    assert np.ptp(np.hypot(x[:, 0] / 1.5, x[:, 1])) / 2 == pytest.approx(usual, abs=0.015)


@pytest.mark.slow
def test_the_apes_groups_differ_as_in_procrustes_analysis(data):
    apes = hf.io.read(data / "csv/apes.csv")
    found = hf.atlas(apes, align="similarity")
    test = found.test("group")
    assert found.converged and abs(test.r2 - 0.564) < 0.03 and test.p <= 0.001
    assert relative_mean(found.momenta) < 0.01
    rng, labels = np.random.default_rng(0), np.repeat(list(test.groups), list(test.groups.values()))
    chances = [found.test(rng.permutation(labels), permutations=199, seed=k).p for k in range(200)]
    assert scipy.stats.kstest(chances, "uniform").pvalue > 0.01


@pytest.mark.slow
def test_the_skulls_atlas_passes_deformetricas_objective(data):
    options = {"width": 28.2843, "loss": "varifold", "loss_width": 14.1421, "nu": 2}
    template = data / "mesh/skull_template.vtk"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*still moving")
        found = hf.atlas(data / "skulls", template=template, align="none", rounds=3, **options)
    assert found.objective < 12_180 and not any(result.folds for result in found.results)
