"""Masks and pandas' labels are never dropped in silence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import hamflow as hf
from hamflow.losses import checked_weights

POINTS = np.array([[0.0, 0.1], [1.0, 0.2], [0.3, 1.0]])
MASKED = np.ma.masked_equal([[0.0, 0.1], [-999, 0.2], [0.3, 1.0]], -999)
FRAME = pd.DataFrame(POINTS, ["nose", "ear", "chin"], ["x", "y"])
H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))


@pytest.mark.parametrize("given", [MASKED, list(MASKED)], ids=["array", "list of rows"])
def test_a_masked_landmark_is_missing(given):
    assert hf.losses.Landmarks(given).weights.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: hf.shoot(H, MASKED, POINTS),
        lambda: hf.shoot(H, POINTS, MASKED),
        lambda: hf.GeodesicFlow(H, POINTS, momenta=MASKED),
        lambda: hf.losses.Landmarks(POINTS, weights=MASKED[:, 0]),
        lambda: hf.losses.Ridge(MASKED, hf.kernels.Gaussian(1.0)),
        lambda: hf.kernels.Gaussian(MASKED[1, 0]),
    ],
)
def test_a_mask_is_refused_where_nothing_may_be_missing(call):
    with pytest.raises(ValueError, match="has masked values"):
        call()


def test_masked_weights_and_times_are_refused():
    with pytest.raises(ValueError, match=r"row 1 \(from 0\) has nan"):
        checked_weights("sample_weight", np.ma.masked_equal([1, 999, 1], 999), 3)
    with pytest.raises(ValueError, match="times to save"):
        hf.shoot(H, POINTS, POINTS, save=np.ma.masked_equal([0, 0.5, 1], 0.5))


def test_a_regressor_refuses_masked_cells():
    regressor = hf.estimators.FlowRegressor()
    with pytest.raises(ValueError, match=r"Column 0 of X has a missing.*row 1"):
        regressor.fit(MASKED, [1, 2, 3])
    with pytest.raises(ValueError, match=r"y has a missing.*row 1"):
        regressor.fit(POINTS, MASKED[:, 0])


def test_a_mask_that_hides_nothing_changes_nothing():
    assert_array_equal(hf.GeodesicFlow(H, np.ma.array(POINTS, mask=False)).points, POINTS)


def test_the_nullable_numbers_of_pandas():
    frame = FRAME.convert_dtypes()
    frame.loc["ear"] = pd.NA
    assert hf.losses.Landmarks(frame).weights.tolist() == [1, 0, 1]


def test_momenta_and_weights_follow_the_labels_of_their_points():
    flow = hf.GeodesicFlow(H, FRAME, momenta=2 * FRAME.iloc[::-1, ::-1])
    assert_array_equal(flow.momenta, 2 * POINTS)
    weights = pd.Series({"chin": 3, "nose": 1, "ear": 2})
    assert hf.losses.Landmarks(FRAME, weights=weights).weights.tolist() == [1, 2, 3]


def test_the_positions_that_sorting_leaves_are_no_labels():
    counted = FRAME.reset_index(drop=True)
    assert_array_equal(hf.GeodesicFlow(H, counted, momenta=counted[::-1]).momenta, POINTS[::-1])


def test_y_before_x_is_pointed_out_where_nothing_names_the_axes():
    with pytest.warns(hf.HamflowWarning, match="points has the columns y, x"):
        flow = hf.GeodesicFlow(H, FRAME[["y", "x"]])
    assert_array_equal(flow.points, POINTS[:, ::-1])
