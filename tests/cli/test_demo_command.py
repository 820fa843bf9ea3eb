import os

import PIL.Image
import pytest


@pytest.mark.slow
def test_deeper_networks_untangle_the_spirals_ever_more_as_the_flow_does(hamflow):
    report = hamflow("demo --spirals --json --out out").json
    assert report["converged"] and set(os.listdir("out")) >= {"spirals.png", "spirals.gif"}
    two, eight, deep, flow = rows = report["rows"]
    assert [row["layers"] for row in rows] == [2, 8, 32, None]
    assert [row["folds"] for row in rows] == [True, False, False, False]
    assert all(row["accuracy"] == 1 for row in rows)
    assert two["distance"] > 2 * eight["distance"] > 4 * deep["distance"] > 0
    gaps = [flow["objective"] - row["objective"] for row in (eight, deep)]
    assert gaps[0] / gaps[1] == pytest.approx(4, rel=0.3)  # they fall like 1/L
    with PIL.Image.open(report["picture"]) as still, PIL.Image.open(report["animation"]) as gif:
        assert still.width > 2 * still.height and gif.n_frames > 32
