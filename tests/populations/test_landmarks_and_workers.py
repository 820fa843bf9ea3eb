"""Landmarks that are carried through a source, and fits that are made on other workers."""

import os
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._registration import remote
from hamflow.io import Shape

MARKS = np.array([[0.0, 0.0], [2.0, 0.0], [1.0, 1.0]])


def flow_to(offset, angle):
    """It shifts everything by the offset, and its alignment then turns the plane."""
    turn = [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1e5))
    return hf.GeodesicFlow(
        H, MARKS[:1], momenta=np.array([offset], float), alignment=np.array(turn)
    )


FLOWS = {name: flow_to([k, 0], k) for k, name in enumerate(["s1", "s2", "s3", "s4", "s10"])}


def test_the_median_ignores_one_bad_set_and_fills_a_gap():
    known = {name: np.array(FLOWS[name](MARKS)) for name in ["s1", "s2", "s3", "s4"]}
    known["s2"][0] += 5
    known["s3"][1] = np.nan
    found = hf.carry_landmarks(FLOWS, [Shape(x, name=f"{name}_marks") for name, x in known.items()])
    assert found.given == ("s1", "s2", "s3", "s4")
    assert_array_equal(found.shapes[1].points, known["s2"])
    for k, name in [(2, "s3"), (4, "s10")]:
        assert_allclose(found.shapes[k].points, FLOWS[name](MARKS), atol=1e-6)
    assert_allclose(found.errors["s2"]["deformed"], 50**0.5 / 3, rtol=1e-6)


def test_each_stage_is_scored_by_leaving_a_specimen_out():
    known = {name: np.array(FLOWS[name](MARKS)) for name in ["s1", "s3"]}
    errors = hf.carry_landmarks(FLOWS, known).errors["s3"]
    apart = np.linalg.norm(known["s1"] - known["s3"], axis=1).mean()
    expected = {"unaligned": apart, "aligned": 2, "deformed": 0, "radius": (8 / 9) ** 0.5}
    assert errors == pytest.approx(expected, abs=1e-6)


def test_labels_and_units_of_files_are_respected(tmp_path):
    (tmp_path / "s1.csv").write_text("label,x (mm),y (mm)\nnose,0,0\near,2,0\neye,1,1\n")
    (tmp_path / "me.csv").write_text("label,x (cm),y (cm)\neye,.1,.1\nnose,0,0\near,.2,0\n")
    found = hf.carry_landmarks(
        {"me": None, "s1": FLOWS["s1"]}, [tmp_path / "s1.csv", tmp_path / "me.csv"]
    )
    assert found.errors["me"]["deformed"] < 1e-9


def test_landmarks_that_cannot_be_used_are_refused_by_their_cause():
    with pytest.raises(ValueError, match="of s2 number 2, but those of s1 number 3"):
        hf.carry_landmarks(FLOWS, {"s1": MARKS, "s2": MARKS[:2]})
    with pytest.raises(ValueError, match="named after no specimen"):
        hf.carry_landmarks(FLOWS, {"other": MARKS})
    with pytest.raises(ValueError, match="is 3-D, but its specimen is 2-D"):
        hf.carry_landmarks(FLOWS, {"s1": np.eye(3)})
    with pytest.warns(hf.HamflowWarning, match="'other' are of none of the specimens"):
        hf.carry_landmarks(FLOWS, {"s1": MARKS, "other": MARKS})


def outline(k, count=None):
    angles = np.linspace(0, 2 * np.pi, count or 24 + 3 * k, endpoint=False)
    radii = 1 + 0.1 * np.sin(2 * angles + k) + 0.15 * np.cos(3 * angles) + 0.1 * np.sin(angles)
    cells = np.c_[np.arange(len(angles)), np.roll(np.arange(len(angles)), -1)]
    return Shape(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], cells, f"s{k}")


OUTLINES = [outline(k) for k in range(5)]


@pytest.fixture(scope="module")
def local():
    return hf.atlas(OUTLINES)


class Watched(ThreadPoolExecutor):
    """Counts the shapes that it is handed. Its worker forgets everything at the task `forgets`."""

    def __init__(self, forgets=None):
        super().__init__(1)
        self.shapes, self.tasks, self.forgets = [], 0, forgets

    def submit(self, function, version, task, plan, shape, *source):
        self.shapes += [] if shape is None else [pickle.loads(shape).name]
        self.tasks += 1
        if self.tasks == self.forgets:
            super().submit(remote._kept.clear)
        return super().submit(function, version, task, plan, shape, *source)


@pytest.mark.slow
@pytest.mark.parametrize("forgets", [None, 12])
def test_an_executor_gives_the_local_atlas_and_gets_each_shape_once(local, forgets):
    with Watched(forgets) as executor:
        found = hf.atlas(OUTLINES, executor=executor)
    assert_array_equal(found.momenta, local.momenta)
    assert executor.tasks > 15 and len(executor.shapes) == (10 if forgets else 5)


@pytest.mark.slow
def test_an_executor_gives_the_local_registrations():
    with Watched() as executor:
        found = hf.register(OUTLINES[0], OUTLINES[1:], align="rigid", executor=executor)
    for one, local in zip(
        found, hf.register(OUTLINES[0], OUTLINES[1:], align="rigid"), strict=True
    ):
        assert_array_equal(one.warped.points, local.warped.points)
        assert_array_equal(one.history, local.history)
        assert one.stationarity == pytest.approx(local.stationarity, rel=0.05)
    assert executor.shapes == ["s1", "s2", "s3", "s4"]


@pytest.mark.slow
def test_a_worker_of_another_version_and_a_false_executor_are_named(monkeypatch):
    class Older(ThreadPoolExecutor):
        def submit(self, function, version, *rest):
            return super().submit(function, "0.0.1", *rest)

    with Older() as executor, pytest.raises(hf.SolveError, match=re.escape("client has 0.0.1")):
        hf.register(OUTLINES[0], OUTLINES[1:], executor=executor, skip_failures=True)
    with pytest.raises(ValueError, match=r"give client\.get_executor"):
        hf.atlas(OUTLINES, executor="tcp://host")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_gives_the_local_atlas_though_a_worker_is_killed(local):
    distributed, killed = pytest.importorskip("distributed"), threading.Event()
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, **options) as pool, pool.get_client() as client:

        def kill(rounds, pending):
            if rounds == 1 and not killed.is_set():
                killed.set()
                os.kill(min(client.run(os.getpid).values()), 9)

        found = hf.atlas(OUTLINES, executor=client.get_executor(), callback=kill)
    assert killed.is_set()
    assert_allclose(found.momenta, local.momenta, rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:stranger. ")
def test_a_subject_of_another_kind_does_not_move_the_template(local):
    star = outline(0, 40)
    star = Shape(star.points * np.tile([0.2, 0.2, 3, 3], 10)[:, None], star.cells, "stranger")
    same = {key: local.options[key] for key in ("width", "loss_width", "nu")}
    with pytest.warns(hf.HamflowWarning, match="Far unlike all the other subjects: stranger"):
        found = hf.atlas([*OUTLINES, star], template=local.template, **same)
    assert np.abs(found.momenta[:5].mean(axis=0)).max() < 0.1 * np.abs(found.momenta[:5]).max()
