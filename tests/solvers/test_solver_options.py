import re

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from solver_problems import LANDMARKS, exact, flat, for_separable, gaussian

from hamflow.solvers import (
    NAMES,
    RK4,
    Composition,
    GaussLegendre,
    StormerVerlet,
    SymplecticEuler,
    Tao,
    is_symmetric,
    is_symplectic,
    resolve,
)


@pytest.mark.parametrize("name", NAMES)
def test_names_resolve_whatever_their_case(name):
    solver = resolve(name.upper().replace("-", "_"))
    assert solver == NAMES[name]()
    assert resolve(solver) is solver
    if name[-1].isdigit():
        assert solver.order(None) == int(re.search(r"\d+$", name)[0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: resolve("rk5"), "Unknown solver 'rk5'.*rk4.*gauss4"),
        (lambda: resolve(RK4), r"is a class.*RK4\(\)"),
        (lambda: resolve(4), "a diffrax solver or one of"),
        (lambda: GaussLegendre(stages=0), "whole number from 1"),
        (lambda: GaussLegendre(stages=True), "`stages`"),
        (lambda: SymplecticEuler(implicit="z"), "must be 'p' or 'q'"),
        (lambda: StormerVerlet(separable="no"), "must be False or True"),
        (lambda: Tao(omega=0), "positive"),
        (lambda: Tao(omega=float("nan")), "positive"),
        (lambda: Tao(order=3), "2, 4, 6 or 8"),
        (lambda: Composition(SymplecticEuler()), "symmetric method"),
        (lambda: Composition(Tao()), "`order` of its own"),
        (lambda: Composition(StormerVerlet), "symmetric method"),
        (lambda: Composition(StormerVerlet(), order=5), "4, 6 or 8"),
        (lambda: Composition(GaussLegendre()), "already has order 4"),
        (lambda: Composition(StormerVerlet(), scheme="yoshida"), "of order 4.*triple-jump, suzuki"),
        (lambda: Composition(StormerVerlet(), scheme=3), "a name or a list"),
        (lambda: Composition(StormerVerlet(), scheme=[]), "sum to 1"),
        (lambda: Composition(StormerVerlet(), scheme=[0.5, float("nan"), 0.5]), "sum to 1"),
        (lambda: Composition(StormerVerlet(), scheme=[0.25, 0.75]), "must be symmetric"),
        (lambda: Composition(StormerVerlet(), scheme=[0.5, 0.5]), "do not give order 4"),
    ],
)
def test_bad_options_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_numpy_numbers_are_options_too():
    assert GaussLegendre(stages=np.int64(3)) == GaussLegendre(stages=3)
    assert Tao(omega=np.float32(2)) == Tao(omega=2)


def test_a_scheme_can_be_a_list():
    outer = 1 / (2 - 2 ** (1 / 3))
    listed = Composition(StormerVerlet(), scheme=[outer, 1 - 2 * outer, outer])
    assert listed == Composition(StormerVerlet(), scheme="Triple_Jump")


@pytest.mark.parametrize("name", ["symplectic-euler", "verlet4", "tao", "projection"])
@pytest.mark.parametrize("state", [np.ones(2), (1.0,), (np.ones(2), np.ones(3)), {"q": 1.0}])
def test_other_states_are_refused(name, state):
    with pytest.raises(ValueError, match=r"tuple \(q, p\).*use GaussLegendre"):
        resolve(name).init(diffrax.ODETerm(lambda t, y, args: y), 0.0, 0.1, state, None)


def test_backsolve_adjoint_is_refused_with_a_remedy():
    def loss(width):
        term, adjoint = diffrax.ODETerm(gaussian), diffrax.BacksolveAdjoint()
        ys = diffrax.diffeqsolve(term, Tao(), 0, 1, 0.5, LANDMARKS, width, adjoint=adjoint).ys
        return jnp.sum(ys[0])

    with pytest.raises(ValueError, match="BacksolveAdjoint makes, use GaussLegendre"):
        jax.eval_shape(jax.grad(loss), 1.0)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [RK4(), diffrax.HalfSolver(GaussLegendre(stages=3))])
def test_adaptive_steps_meet_their_tolerance(solver):
    controller = diffrax.PIDController(rtol=1e-8, atol=1e-8)
    ys = diffrax.diffeqsolve(
        diffrax.ODETerm(gaussian), solver, 0, 1, 1.0, LANDMARKS, stepsize_controller=controller
    ).ys
    np.testing.assert_allclose(flat(ys), exact(gaussian, LANDMARKS, 1.0), rtol=0, atol=1e-7)


def test_any_diffrax_solver_can_be_asked_for_its_properties():
    class Declared(diffrax.Heun):
        symplectic = True

    heun = diffrax.Heun()
    assert not is_symplectic(heun) and not is_symmetric(heun) and for_separable(heun) is heun
    assert is_symplectic(Declared())
    assert for_separable(StormerVerlet()) == StormerVerlet(separable=True)
