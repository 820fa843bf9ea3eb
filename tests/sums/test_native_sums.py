"""Every native sum and derivative against XLA's, on each instruction set of this machine.

`scripts/sanitize.sh` runs these under the address and undefined-behaviour sanitizers.
"""

import functools

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hamflow as hf
from hamflow._native import loading
from hamflow._sums import Family, RadialFormula, _lattice
from hamflow._sums._lattice import DESIGNS, Lattice, least_tolerance
from hamflow._sums._native_pairs import NativePairs
from hamflow._sums._radial_tiles import RadialTiles
from hamflow.kernels._exp import gaussian_profile

pytestmark = pytest.mark.usefixtures("on_the_cpu")

K = hf.kernels
FORMULAS = {
    "gaussian": K.Gaussian(1.0)._formula("float64"),
    "cauchy": K.Cauchy(1.0)._formula("float64"),
    **{f"matern {s}": K.Matern(1.0, smoothness=s)._formula("float64") for s in (0.5, 1.5, 2.5)},
    "gaussians": RadialFormula(
        gaussian_profile, Family.GAUSSIAN, np.array([[1, 0.7], [0.1, 2], [4, 0]])
    ),
}
MOST = 330, 3, 7  # points, dimensions and columns
AT_SOURCES = [False] * 6 + [True] * 6  # for each result of `every_sum`
IS_FORCE = [False, False] + [False, True] * 5

counts = st.integers(0, 40) | st.integers(0, MOST[0])
cases = st.fixed_dictionaries(
    {
        "targets": counts,
        "sources": counts,
        "d": st.integers(1, 3),
        "m": st.integers(1, 7),
        "dtype": st.sampled_from(["float32", "float64"]),
        "spread": st.sampled_from([0.3, 2.0, 30.0]),
        "coincide": st.booleans(),
        "seed": st.integers(0, 2**16),
    }
)
PLAIN = dict(targets=37, sources=211, d=3, m=3, dtype="float64", spread=2.0, coincide=True, seed=0)


def arrays_of(targets, sources, d, m, dtype, spread, coincide, seed):
    """x, a, y and p, and tangents of x, y and p."""
    rng = np.random.default_rng(seed)
    shapes = [(targets, d), (targets, m), (sources, d), (sources, m)]
    x, a, y, p, dx, _, dy, dp = (rng.normal(size=shape) for shape in 2 * shapes)
    # On a fine grid, points either coincide or are far enough apart for the steepest kernel.
    x, y = (np.round(64 * spread * z) / 64 for z in (x, y))
    if coincide and sources:
        x[::3], y[::2] = y[-1], y[-1]
    return [z.astype(dtype) for z in (x, a, y, p, dx, dy, dp)]


@eqx.filter_jit
def every_sum(sums, x, a, y, p, dx, dy, dp):
    return [
        sums.velocity(x, y, p),
        sums.velocity_tangent(x, y, p, dx, dy, dp),
        *sums.velocity_and_force(x, a, y, p),
        *sums.at_both_ends(x, a, y, p),
        *sums.field(y, p),
        *sums.hessian_product(y, p, dy, dp),
    ]


def by_xla(formula, arrays):
    """In float64, and padded with zeros to one shape, so that it compiles once."""
    widths = [MOST[k] for k in (1, 2, 1, 2, 1, 1, 2)]
    padded = [
        np.pad(z.astype(float), [(0, MOST[0] - len(z)), (0, width - z.shape[1])])
        for z, width in zip(arrays, widths, strict=True)
    ]
    x, _, y, p = arrays[:4]
    results = zip(every_sum(RadialTiles(formula), *padded), AT_SOURCES, IS_FORCE, strict=True)
    return [
        np.asarray(z)[: len(y if at_sources else x), : (x if is_force else p).shape[1]]
        for z, at_sources, is_force in results
    ]


def assert_close(found, expected, tolerance, dtype):
    for k, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (dtype, theirs.shape)
        size = 1 + np.abs(theirs).max(initial=0)
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * size, err_msg=f"result {k}")


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == "gaussian" else pytest.mark.slow) for n in FORMULAS]
)
@settings(max_examples=20)
@given(case=cases)
@example(case=PLAIN | {"targets": 0})
@example(case=PLAIN | {"sources": 0})
@example(case=PLAIN | {"targets": 330, "sources": 329, "m": 6, "dtype": "float32"})
def test_pairs_match_xla(instruction_sets, name, case):
    arrays, formula = arrays_of(**case), FORMULAS[name]
    expected = by_xla(formula, arrays)
    for instruction_set in instruction_sets:
        found = every_sum(NativePairs(formula, instruction_set), *arrays)
        assert_close(found, expected, 3e-5 if case["dtype"] == "float32" else 1e-11, case["dtype"])


@pytest.mark.slow
@settings(max_examples=60)
@given(case=cases, design=st.sampled_from(DESIGNS))
@example(case=PLAIN | {"targets": 0}, design=DESIGNS[2])
@example(case=PLAIN | {"sources": 0}, design=DESIGNS[2])
@example(case=PLAIN | {"spread": 0.3, "sources": 330}, design=DESIGNS[-1])
def test_the_lattice_matches_xla(instruction_sets, case, design):
    arrays = arrays_of(**case)
    expected = by_xla(FORMULAS["gaussian"], arrays)
    formula = K.Gaussian(1.0, design.error)._formula(case["dtype"])
    # The error bounds a pair's slope. It ripples from node to node, so the curvature's is larger.
    ripple = 2 * np.pi * design.nodes_per_width * (1 + np.max(arrays[3] ** 2, initial=0))
    tolerance = ripple * max(design.error, least_tolerance(case["dtype"]))
    for instruction_set in instruction_sets:
        found = every_sum(Lattice(formula, instruction_set), *arrays)
        assert_close(found, expected, tolerance, case["dtype"])


def ways(instruction_sets):
    on_lattice = K.Gaussian(1.0, 1e-4)._formula("float64")
    for instruction_set in instruction_sets:
        yield Lattice(on_lattice, instruction_set)
        for name in ("gaussian", "cauchy", "matern 0.5"):
            yield NativePairs(FORMULAS[name], instruction_set)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "d"), [("float32", 3), ("float64", 2)])
@given(
    which=st.integers(0, 6),
    row=st.integers(0, 36),
    value=st.sampled_from([np.nan, np.inf, -np.inf]),
)
def test_what_is_not_finite_spoils_what_depends_on_it(
    instruction_sets, dtype, d, which, row, value
):
    clean = arrays_of(**PLAIN | {"dtype": dtype, "d": d, "spread": 0.3})
    arrays = [z.copy() for z in clean]
    arrays[which][row, -1] = value
    for sums in ways(instruction_sets):
        before, after = (every_sum(sums, *z) for z in (clean, arrays))
        assert not all(np.isfinite(z).all() for z in after)
        for good, found in zip(before, after, strict=True):
            kept = np.isfinite(found)  # and whatever is still a number is right
            assert_allclose(np.asarray(found)[kept], np.asarray(good)[kept], rtol=1e-4, atol=1e-4)
        if which == 0:  # a target spoils no other
            assert_array_equal(np.isnan(after[0]).any(axis=1), np.arange(37) == row)
        if which == 2:
            assert all(np.isnan(z).all() for z in after)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(exponent=st.floats(0, 1), seed=st.integers(0, 99))
def test_points_at_any_distance_give_the_right_answer_or_nan(
    instruction_sets, dtype, exponent, seed
):
    x, a, y, p, *tangents = arrays_of(**PLAIN | {"dtype": dtype, "seed": seed, "coincide": False})
    scale = 1e5 * (float(np.finfo(dtype).max) / 1e6) ** exponent
    x, y = (z * np.asarray(scale, dtype) for z in (x, y))
    for sums in ways(instruction_sets):
        v = np.asarray(every_sum(sums, x, a, y, p, *tangents)[8])
        assert np.allclose(v, p, atol=1e-3) or (np.isnan(v).all() and scale > 1e15)


@pytest.mark.parametrize("spread", [2.0, 30.0])
def test_a_lattice_that_is_short_of_memory_is_taken_in_parts(instruction_sets, spread, monkeypatch):
    arrays = arrays_of(**PLAIN | {"spread": spread})
    sums = Lattice(K.Gaussian(1.0, 1e-6)._formula("float64"), instruction_sets[-1])
    whole = every_sum(sums, *arrays)
    monkeypatch.setattr(_lattice, "MOST_BYTES", 2**17)
    in_parts = jax.jit(functools.partial(every_sum.__wrapped__, sums))
    assert "most_bytes = 131072" in in_parts.lower(*arrays).as_text()
    assert_close(in_parts(*arrays), whole, 1e-13, "float64")


@pytest.mark.parametrize("axes", [(0,) * 7, (0, None, None, 0, None, 0, None)])
@pytest.mark.parametrize("size", [0, 3])
def test_a_batch_gives_the_bits_of_its_members(instruction_sets, axes, size):
    members = [arrays_of(**PLAIN | {"seed": seed}) for seed in range(3)]
    stacked = [np.stack(z)[:size] if k == 0 else z[0] for k, *z in zip(axes, *members, strict=True)]
    for sums in ways(instruction_sets[-1:]):
        found = jax.vmap(functools.partial(every_sum, sums), axes)(*stacked)
        assert all(len(z) == size for z in found)
        for i in range(size):
            one = [z[i] if k == 0 else z for z, k in zip(stacked, axes, strict=True)]
            for ours, alone in zip(found, every_sum(sums, *one), strict=True):
                assert_array_equal(ours[i], alone)


def test_large_sums_are_right_and_have_the_same_bits_on_every_run(instruction_sets):
    case = {"targets": 2500, "sources": 9001, "spread": 0.7, "dtype": "float32", "coincide": False}
    arrays = arrays_of(**PLAIN | case)
    lattice, pairs, *_ = ways(instruction_sets[-1:])
    results = [every_sum(sums, *arrays) for sums in (lattice, pairs)]
    assert_close(*results, 1e-3, "float32")
    for sums, first in zip((lattice, pairs), results, strict=True):
        for again, before in zip(every_sum(sums, *arrays), first, strict=True):
            assert_array_equal(again, before)


PAIRS = {"family": 0}
LATTICE = {"order": 6, "nodes_per_width": 2.5, "most_bytes": 2**20}


@pytest.mark.parametrize(
    ("attributes", "shapes", "result"),
    [
        (PAIRS, [(0, 2), (5, 3), (4, 3), (9, 3)], (5, 3)),  # more weights than sources
        (PAIRS, [(0, 2), (5, 3), (4, 2), (4, 3)], (5, 3)),
        (PAIRS, [(0, 2), (5, 3), (4, 3), (4, 3)], (4, 3)),  # too short a result
        (PAIRS, [(0, 2), (5, 4), (4, 4), (4, 3)], (5, 3)),
        (PAIRS, [(0, 2), (5, 3), (4, 3), (4, 5)], (5, 5)),
        (PAIRS, [(0, 2), (5, 3), (4, 3)], (5, 3)),
        (PAIRS, [(1, 1), (5, 3), (4, 3), (4, 3)], (5, 3)),
        (PAIRS, [(0, 2), (15,), (4, 3), (4, 3)], (5, 3)),
        (PAIRS, [(1, 0, 2), (2, 5, 3), (1, 4, 3), (1, 4, 3)], (3, 5, 3)),
        ({"family": 5}, [(0, 2), (5, 3), (4, 3), (4, 3)], (5, 3)),
        (LATTICE, [(1, 65), (5, 3), (4, 3), (4, 3)], (5, 3)),
        (LATTICE | {"order": 12}, [(1, 9), (5, 3), (4, 3), (4, 3)], (5, 3)),
        (LATTICE | {"nodes_per_width": np.nan}, [(1, 9), (5, 3), (4, 3), (4, 3)], (5, 3)),
    ],
)
def test_arguments_that_do_not_fit_together_are_refused(
    instruction_sets, attributes, shapes, result
):
    name = loading.target("pairs" if "family" in attributes else "lattice", instruction_sets[-1])
    call = jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(result, "float32"))
    arrays = [np.ones(shape, "float32") for shape in shapes]
    with pytest.raises(jax.errors.JaxRuntimeError, match="do not fit together"):
        call(*arrays, ends=0, force=False, tangent=False, **attributes).block_until_ready()
