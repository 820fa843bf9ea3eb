"""An atlas of images that are known warps of one anatomy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from phantoms import STIFF, anatomy, bent, scan

import hamflow as hf

pytestmark = pytest.mark.slow

AMOUNTS = [-1.0, -0.6, 0.7, 0.9]  # their mean is 0, and none is near that
SUBJECTS = [scan(functools.partial(bent, amount=a), name=f"s{k}") for k, a in enumerate(AMOUNTS)]


@pytest.fixture(scope="module")
def atlas():
    return hf.atlas(SUBJECTS, align="none", **STIFF)


def gap(image, other):
    return np.abs(image.values - other.values).mean()


def test_the_template_is_the_anatomy_that_no_subject_shows(atlas):
    truth = scan(anatomy)
    assert atlas.converged
    assert gap(atlas.template, truth) < min(gap(subject, truth) for subject in SUBJECTS) / 5


def test_the_first_mode_is_the_warp(atlas):
    components = atlas.pca()
    scores = components.scores[:, 0]
    assert components.explained[0] > 0.95 and abs(np.corrcoef(scores, AMOUNTS)[0, 1]) > 0.995
    shot = components.shape(0, scores[0] / scores.std(ddof=1))
    assert gap(shot, SUBJECTS[0]) < gap(atlas.template, SUBJECTS[0]) / 4


def test_a_saved_atlas_keeps_its_image_and_scores_new_ones(atlas, tmp_path):
    atlas.save(tmp_path / "atlas.npz")
    again = hf.Atlas.load(tmp_path / "atlas.npz")
    assert_array_equal(again.template.values, atlas.template.values)
    assert_array_equal(again.template.affine, atlas.template.affine)
    components = again.pca()
    score = components.scores_of(again.project(SUBJECTS[:1]).momenta)[0, 0]
    assert_allclose(score, components.scores[0, 0], rtol=0.05)
