"""Sections, portraits and orbits, against the closed forms of springs and the pendulum."""

import collections
import functools
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.colors
import matplotlib.figure
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf

State = collections.namedtuple("State", "x y")
SPRING = hf.Hamiltonian(lambda q, p: jnp.sum(p**2 + q**2) / 2)
BOX = [[-4, -3], [4, 3]]
T = np.linspace(0, 2, 9)
BODIES = np.stack([np.c_[T, T**2, -T], np.c_[np.cos(T), np.sin(T), T]], axis=1)


def axes(projection=None):
    return matplotlib.figure.Figure((2, 2), dpi=40).add_subplot(projection=projection)


def pendulum(q, p):
    return p**2 / 2 - jnp.cos(q)


@functools.cache
def springs():
    """x = sin t and y = a cos(t/4), for a = 1 … 12, whenever x rises through 0."""
    H = hf.Hamiltonian(lambda q, p: (p.x**2 + p.y**2 + q.x**2 + q.y**2 / 16) / 2)
    event = hf.Event(lambda q, p, t: q.x, direction=1, most=5)
    run = {"t1": 20, "steps": 400, "event": event}
    return jax.vmap(lambda a: hf.shoot(H, State(0.0, a), State(1.0, 0.0), **run))(
        np.arange(1, 13.0)
    )


@functools.cache
def circle():
    """q = cos(t − 5), from t = 5, whenever it is 0."""
    return hf.shoot(SPRING, 1.0, 0.0, t0=5, t1=11, steps=120, event=hf.Event(lambda q, p, t: q))


@pytest.mark.slow
def test_a_section_has_each_orbits_crossings_in_a_colour_of_its_own():
    ax = axes()
    assert hf.plot.section(springs(), lambda q, p: (q.y, p.y), ax=ax) is ax
    assert len({matplotlib.colors.to_hex(line.get_color()) for line in ax.lines}) == 12
    for a, line in enumerate(ax.lines, 1):
        assert_allclose(line.get_xydata() / a, [[0, -0.25], [-1, 0], [0, 0.25]], atol=1e-5)


def test_a_section_of_one_degree_of_freedom_shows_q_and_p():
    ax = hf.plot.section([circle(), circle()], ax=axes())
    assert_allclose([line.get_xydata() for line in ax.lines], [[[0, -1], [0, 1]]] * 2, atol=1e-5)


@pytest.mark.slow
def test_a_section_warns_of_failed_paths_and_of_having_no_dots():
    failed = eqx.tree_at(lambda paths: paths.ok, springs(), np.arange(12) > 1)
    with pytest.warns(hf.HamflowWarning, match="2 of 12 paths failed"):
        hf.plot.section(failed, lambda q, p: q, ax=axes())
    empty = eqx.tree_at(lambda path: path.events.t, circle(), np.full(1000, np.nan))
    with pytest.warns(hf.HamflowWarning, match="never happened"):
        hf.plot.section(empty, lambda q, p: (q, p), ax=axes())


@pytest.mark.slow
def test_a_section_refuses_what_it_cannot_draw():
    for arguments, message in [
        ((springs(),), "choose the two coordinates"),
        ((springs(), lambda q, p: (*q, p.x)), "gave 3"),
        ((springs(), (0, 1)), r"function of \(q, p\)"),
        ((circle().events,), "what hf.shoot returned"),
        ((eqx.tree_at(lambda path: path.events, circle(), None),), "with an event"),
    ]:
        with pytest.raises(ValueError, match=message):
            hf.plot.section(*arguments, ax=axes())


def test_a_portrait_has_level_curves_the_separatrix_and_the_flows_direction():
    ax = axes()
    assert hf.plot.phase_portrait(hf.Hamiltonian(pendulum), BOX, ax=ax) is ax
    curves, arrows = ax.collections
    assert np.abs(curves.levels - 1).min() < 1e-3
    for level, lines in zip(curves.levels, curves.allsegs, strict=True):
        q, p = np.concatenate(lines).T
        assert_allclose(p**2 / 2 - np.cos(q), level, atol=1e-3)
    flow = np.array([arrows.Y, -np.sin(arrows.X)])
    assert arrows.N > 12 and arrows.angles == "xy"
    assert_allclose([arrows.U, arrows.V], flow / np.hypot(*flow), atol=1e-12)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-4, 4), (-3, 3))


def test_a_portrait_draws_paths_and_takes_their_layout():
    H = hf.Hamiltonian(lambda q, p: (q["x"] ** 2 + p["x"] ** 2) / 2)
    path = eqx.tree_at(lambda path: (path.q, path.p), circle(), replace_fn=lambda x: {"x": x})
    (line,) = hf.plot.phase_portrait(H, BOX, paths=path, ax=axes()).lines
    t = np.linspace(0, 6, 121)
    assert_allclose(line.get_xydata(), np.c_[np.cos(t), -np.sin(t)], atol=1e-5)


@pytest.mark.parametrize(
    "fn", [lambda q, p: q @ q + p @ p, lambda q, p: q[0] ** 2 + p[-1] ** 2], ids=["dot", "index"]
)
def test_a_portrait_takes_vectors_of_one_number(fn):
    curves = hf.plot.phase_portrait(hf.Hamiltonian(fn), BOX, ax=axes()).collections[0]
    assert_allclose(np.sum(curves.allsegs[0][0] ** 2, axis=1), curves.levels[0], atol=1e-3)


@pytest.mark.parametrize(
    ("H", "bounds", "message"),
    [
        (hf.problems.henon_heiles().H, BOX, "one degree of freedom"),
        (hf.problems.driven_pendulum().H, BOX, "depends on time"),
        (hf.Hamiltonian(pendulum, constraint=lambda q: q), BOX, "constraint"),
        (hf.Hamiltonian(lambda q, p: jnp.sqrt(q - 5)), BOX, "not finite"),
        (pendulum, BOX, "hf.Hamiltonian"),
        (SPRING, [[-4, 4], [-3, 3]], "upper corner"),
        (SPRING, 3, "upper corner"),
    ],
)
def test_a_portrait_refuses_what_it_cannot_draw(H, bounds, message):
    with pytest.raises(ValueError, match=message):
        hf.plot.phase_portrait(H, bounds, ax=axes())


@pytest.mark.slow
def test_a_portrait_refuses_paths_of_more_degrees_of_freedom():
    with pytest.raises(ValueError, match="this path has more"):
        hf.plot.phase_portrait(SPRING, BOX, paths=springs(), ax=axes())


@pytest.mark.parametrize("centre", [0, -2, "_sun"])
def test_orbits_are_relative_to_a_body_and_names_stay_text(centre):
    names, ax = ["_sun", r"$\nonsense$"], axes()
    assert hf.plot.orbits(BODIES[..., :2], names=names, relative_to=centre, ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), 0)
    assert_allclose(ax.lines[1].get_xydata(), np.c_[np.cos(T) - T, np.sin(T) - T**2])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    assert ax.get_aspect() == 1
    ax.figure.savefig(io.BytesIO())


def test_orbits_in_space_have_equal_scales():
    ax = hf.plot.orbits(BODIES, ax=axes("3d"))
    assert_allclose([line.get_data_3d() for line in ax.lines], BODIES.transpose(1, 2, 0))
    scales = ax.get_box_aspect() / np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1)
    assert_allclose(scales, scales[0])
    ax.figure.savefig(io.BytesIO())


def test_one_body_is_drawn_to_where_it_failed():
    q = np.where((T < 1)[:, None], BODIES[:, 0, :2], np.nan)
    (line,) = hf.plot.orbits(
        eqx.tree_at(lambda path: (path.q, path._velocities), circle(), (q, 0 * q)), ax=axes()
    ).lines
    assert_allclose(line.get_xydata()[line.get_markevery()], [[0.75, 0.75**2]])


@pytest.mark.parametrize(
    ("q", "options", "message"),
    [
        (BODIES, {"names": ["one"]}, "list of 2"),
        (BODIES, {"names": "ab"}, "list of 2"),
        (BODIES, {"relative_to": 2}, "from 0 to 1"),
        (BODIES, {"relative_to": "a", "names": ["a", "a"]}, "pick one body"),
        (BODIES[..., :1], {}, "d = 2 or 3"),
        (BODIES * np.nan, {}, "no finite position"),
        (BODIES, {}, "projection='3d'"),
    ],
)
def test_orbits_refuses_what_it_cannot_draw(q, options, message):
    with pytest.raises(ValueError, match=message):
        hf.plot.orbits(q, ax=axes(), **options)


@pytest.mark.parametrize("draw", [hf.plot.path, hf.plot.animation, hf.plot.orbits])
def test_pictures_of_positions_refuse_pytrees(draw):
    path = eqx.tree_at(lambda path: path.q, circle(), State(circle().q, circle().p))
    for given in (path, path.q, path.q._asdict()):
        with pytest.raises(ValueError, match="needs one array"):
            draw(given, ax=axes())


def test_a_scalar_state_is_drawn_against_its_own_times(tmp_path):
    t = np.linspace(5, 11, 121)
    (line,) = hf.plot.path(circle(), ax=axes()).lines
    assert_allclose(line.get_xydata(), np.c_[t, np.cos(t - 5)], atol=1e-5)
    ax, few = axes(), jax.tree.map(lambda x: x[::60] if x.shape == (121,) else x, circle())
    with pytest.warns(hf.HamflowWarning, match="3 times are too few"):
        hf.plot.animation(few, ax=ax).save(tmp_path / "flow.gif", writer="pillow")
    assert_allclose(ax.lines[0].get_xydata(), [[11, np.cos(6)]], atol=1e-5)


def test_drift_leaves_out_the_work_of_a_driving_force():
    H = hf.Hamiltonian(lambda q, p, t: p["x"] ** 2 / 2 - t * q["x"], time_dependent=True)
    path = hf.shoot(H, {"x": 0.0}, {"x": 1.0}, t0=1, t1=3, steps=40)
    t, errors = hf.plot.drift(path, ax=axes()).lines[0].get_data()
    assert_allclose(t, np.linspace(1, 3, 41))
    assert np.ptp(path.hamiltonian) > 0.5 and np.abs(errors).max() < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("t0", "t1"), [(3, 4), (-1, 0), (3, 2)])
def test_the_grid_starts_at_t0_and_stops_at_a_terminal_event(t0, t1, tmp_path):
    H, q, p = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), np.eye(2), -np.eye(2)
    halfway = hf.Event(lambda q, p, t: t - (t0 + t1) / 2, terminal=True)
    path = hf.shoot(H, q, p, t0=t0, t1=t1, steps=5, event=halfway)
    plain = hf.shoot(H, q, p, t1=(t1 - t0) / 2, steps=5)
    expected = hf.plot.path(plain, H=H, ax=axes()).collections[0].get_segments()
    still, moving = hf.plot.path(path, H=H, ax=axes()), axes()
    hf.plot.animation(path, H=H, ax=moving).save(tmp_path / "flow.gif", writer="pillow")
    for ax in (still, moving):
        assert_allclose(ax.collections[0].get_segments(), expected, atol=1e-4)
