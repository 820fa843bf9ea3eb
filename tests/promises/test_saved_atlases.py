"""An atlas that was saved with a release opens, and gives the outputs that it gave then.

A release's `atlases/summaries.json` has, for each atlas, where each subject's flow takes `PROBES`,
and then the share of the variance that each principal component explains.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

ATLASES = sorted(Path(__file__).parent.glob("released/*/atlases/*.npz"))
PROBES = np.array([[0.3, 0.9], [8.0, 11.0]])


def summary_of(atlas):
    return np.r_[np.ravel([flow(PROBES) for flow in atlas.flows]), atlas.pca().explained]


@pytest.mark.parametrize("file", ATLASES, ids=lambda file: f"{file.parents[1].name}-{file.stem}")
def test_a_released_atlas_gives_its_outputs_and_again_when_saved_anew(file, tmp_path):
    recorded = json.loads(file.with_name("summaries.json").read_text(encoding="utf-8"))[file.stem]
    atlas = hf.Atlas.load(file)
    assert_allclose(summary_of(atlas), recorded, rtol=0, atol=1e-9)
    atlas.save(tmp_path / "again.npz")
    assert_allclose(summary_of(hf.Atlas.load(tmp_path / "again.npz")), recorded, rtol=0, atol=1e-9)
