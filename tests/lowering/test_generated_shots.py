"""Shots of small systems run as generated code wherever they are called, and agree with XLA."""

import itertools
import runpy
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hamflow as hf
from hamflow._integration._lowering import _machine
from hamflow._integration.drivers import _recording

pytestmark = pytest.mark.skipif(not _machine.is_available(), reason="needs the native code")
slow = pytest.mark.slow
RANDOM = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "random_systems.py"))


def programs_in(function, *inputs):
    return jax.jit(function).lower(*inputs).as_text().count("@hamflow_program")


def spring_end(stiffness, q, t1=1.0, **options):
    H = hf.Hamiltonian(lambda q, p: (p**2 + stiffness * q**2) / 2)
    return hf.shoot(H, q, 0 * q, t1=t1, save="end", **options).q[-1]


@slow
@pytest.mark.parametrize("seed", [0, 3, 4, 5, 6])
def test_random_systems_agree_with_xla(seed):
    RANDOM["compare"](*RANDOM["random_case"](seed))


@slow
@pytest.mark.parametrize(
    "order", list(itertools.product(["vmap", "grad", "jvp"], repeat=2)), ids=str
)
def test_transformations_in_any_order_give_those_of_the_closed_form(order):
    def result(function):
        for name in order:
            function = RANDOM["transformed"](function, name, {"batch": 7, "varied": "both"})
        return jax.jit(function)(jnp.array(0.7), jnp.array(1.3))

    exact = result(lambda q, k: q * jnp.cos(3 * jnp.sqrt(k)))
    assert_allclose(result(lambda q, k: spring_end(k, q, t1=3.0)), exact, rtol=1e-11)


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "rattle4", "steps": 9},
        {"solver": hf.solvers.VariableSteps("rattle", lambda q, p: 2 + q[2]), "rtol": 1e-3},
        {"solver": "rattle", "steps": 9, "event": hf.Event(lambda q, p, t: q[0], terminal=True)},
    ],
    ids=["equal", "variable", "event"],
)
def test_constraints_and_their_gradients_are_generated_code(options):
    def end(g):
        H = hf.Hamiltonian(lambda q, p: p @ p / 2 + g * q[2], constraint=lambda q: q @ q - 1)
        return hf.shoot(H, [1.0, 0, 0], [0, 1.0, 0], t1=2, save="end", **options).q[-1, 2]

    compiled = jax.jit(jax.value_and_grad(end))
    assert programs_in(compiled, 0.5) == 2
    difference = (compiled(0.5 + 1e-6)[0] - compiled(0.5 - 1e-6)[0]) / 2e-6
    assert_allclose(compiled(0.5)[1], difference, rtol=1e-7)


@slow
def test_every_named_solver_is_generated_code():
    for name in ["symplectic-euler", "tao4", "projection", "blanes-moan4", "gauss4", "bosh3"]:
        H = hf.Hamiltonian(lambda q, p: (p @ p + q @ q) / 2, separable=True)
        assert programs_in(
            lambda q, H=H, name=name: hf.shoot(H, q, q, solver=name, steps=3).q, np.ones(2)
        ), name
    planets = hf.problems.outer_solar_system()
    options = {"solver": planets.solvers["wisdom-holman"], "steps": 3}
    assert programs_in(lambda q: hf.shoot(planets.H, q, planets.p0, **options).q, planets.q0)


@slow
@pytest.mark.parametrize(
    "potential",
    [
        lambda q: jnp.sum(jnp.sort(q) ** 2),
        lambda q: jnp.sum(jnp.abs(jnp.fft.fft(q)) ** 2) / 3,
        lambda q: jnp.sum((np.eye(900, 3) @ q) @ np.eye(900) @ (np.eye(900, 3) @ q)),
    ],
    ids=["sort", "fft", "large product"],
)
def test_what_is_not_translated_runs_in_xla_with_both_modes(potential):
    def end(q):
        H = hf.Hamiltonian(lambda q, p: (p @ p + potential(q)) / 2)
        return hf.shoot(H, q, 0 * q, save="end").q[-1]

    q = jnp.array([0.3, 0.1, 0.2])
    assert programs_in(end, q) == 0
    for jacobian in jax.jacfwd, jax.jacrev:
        assert_allclose(jacobian(end)(q), np.cos(1) * np.eye(3), atol=1e-12)


@slow
@pytest.mark.parametrize("base", [2, 3, 256])
def test_reverse_mode_is_right_for_any_number_of_steps_and_levels(base, monkeypatch):
    monkeypatch.setattr(_recording, "_BASES", [(base, np.inf)])
    times = np.linspace(0, 1, 6)

    def loss(stiffness, max_step):
        H = hf.Hamiltonian(lambda q, p: (p**2 + stiffness * q**2) / 2)
        return hf.shoot(H, 1.0, 0.0, save=times, max_step=max_step, max_steps=2**17).q.sum()

    gradient = jax.jit(jax.grad(loss))
    for steps in [*range(1, 30), 255, 256, 257, 512, 70_000]:
        assert_allclose(
            gradient(4.0, 1 / steps), -np.sum(times * np.sin(2 * times)) / 4, rtol=1e-10
        )


def test_a_grid_of_members_may_vary_one_input_along_each_axis():
    stiffness, q = np.linspace(1, 2, 7), np.linspace(-1, 1, 11)
    grid = jax.vmap(jax.vmap(lambda *x: spring_end(*x, steps=50), (None, 0)), (0, None))
    assert_allclose(grid(stiffness, q), np.outer(np.cos(stiffness**0.5), q), atol=1e-8)
    assert grid(stiffness, q[:0]).shape == (7, 0)


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_several_large_batches_share_the_cores_from_several_threads(dtype):
    q = np.linspace(-1, 1, 20_001, dtype=dtype)
    ends = jax.vmap(lambda *x: spring_end(*x, steps=50), (None, 0))
    three = jax.jit(lambda q: [ends(stiffness, q) for stiffness in (1, 4, 9)])

    def run(_):
        with jax.enable_x64(dtype == "float64"):
            return np.asarray(three(q))

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(run, range(8)):
            assert found.dtype == dtype
            assert_allclose(found, np.outer(np.cos([1, 2, 3]), q), atol=2e-6)


@slow
def test_members_that_escape_leave_the_others_as_they_were():
    def end(speed):
        H = hf.problems.henon_heiles().H
        path = hf.shoot(H, jnp.zeros(2), jnp.r_[0, speed], t1=30, save="end")
        return path.ok, path.q[-1]

    ok, q = jax.vmap(end)(np.tile([0.3, 1.0], 20))
    assert list(ok) == [True, False] * 20 and np.isnan(q[1::2]).all()
    assert_allclose(q[::2], np.tile(end(0.3)[1], (20, 1)), atol=1e-12)


@slow
def test_an_exported_program_needs_no_generated_code():
    q = np.linspace(-1, 1, 100)
    program = jax.export.export(jax.jit(jax.vmap(lambda q: spring_end(1.0, q))))(q)
    assert "hamflow_program" not in program.mlir_module()
    assert_allclose(program.call(q), np.cos(1) * q, atol=1e-13)


def test_a_process_that_has_no_room_for_more_code_uses_xla(monkeypatch):
    monkeypatch.setattr(_machine, "_MOST_PROGRAMS", 0)
    assert programs_in(lambda q: spring_end(1.234, q, steps=41), 1.0) == 0
    assert_allclose(spring_end(1.234, 1.0, steps=41), np.cos(1.234**0.5), atol=1e-8)


@pytest.mark.sharding
def test_generated_code_runs_on_several_devices():
    mesh = jax.sharding.Mesh(jax.devices(), "members")
    split = jax.sharding.PartitionSpec("members")
    q = jax.device_put(np.linspace(0.1, 1, 24), jax.sharding.NamedSharding(mesh, split))
    ends = jax.vmap(lambda q: spring_end(1.0, q))
    for function in (
        ends,
        jax.shard_map(ends, mesh=mesh, in_specs=split, out_specs=split, check_vma=False),
    ):
        assert programs_in(function, q) == 1
        assert_allclose(jax.jit(function)(q), np.cos(1) * np.asarray(q), atol=1e-13)
    assert_allclose(spring_end(1.0, jax.device_put(1.0, jax.devices()[1])), np.cos(1), atol=1e-13)


def python(code):
    header = "import jax, jax.numpy as jnp, hamflow as hf\n"
    header += "H = hf.Hamiltonian(lambda q, p: p**2 / 2 - jnp.cos(q))\n"
    return [sys.executable, "-c", header + textwrap.dedent(code)]


@slow
def test_a_new_process_takes_the_shot_from_the_cache_of_jax(tmp_path):
    command = python(f"""
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        end = hf.shoot(H, 1.0, 0.0).q[-1]
        print(end, sum("cache_miss" in name for name in events))
    """)
    first, second = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert first[0] == second[0] and int(first[1]) > 0 and int(second[1]) == 0


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupt_arrives_while_a_long_shot_runs():
    command = python("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job lacks
        shot = lambda t1: hf.shoot(H, 1.0, 0.0, t1=t1, max_steps=2 * 10**9)
        shot(1.0)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            shot(1e9)  # which would take many minutes
        except KeyboardInterrupt:
            os._exit(7)
    """)
    assert subprocess.run(command, timeout=90).returncode == 7


def test_tangents_and_a_diagonal_in_h_stay_in_generated_code():
    """`jnp.diagonal` chooses its code by the platform, which the translation must see through."""
    H = hf.Hamiltonian(lambda q, p: p @ p / 2 - 2 * jnp.diagonal(jnp.outer(q, q)).sum())

    def exponent(q):
        return hf.lyapunov(H, q, 0 * q, t1=500.0, steps=10_000).exponents[0]

    assert programs_in(exponent, jnp.zeros(2)) == 1
    assert_allclose(exponent(jnp.zeros(2)), 2, rtol=5e-3)
