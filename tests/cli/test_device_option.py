"""The command says when it computes on an accelerator, and --device chooses."""

import types

import jax
import pytest

from hamflow._cli import runtime


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this machine has an accelerator")
def test_a_gpu_that_is_missing_is_refused_before_any_work(hamflow, tmp_path):
    outcome = hamflow("demo --device gpu", status=2)
    assert "JAX finds no GPU" in outcome.err and not list(tmp_path.rglob("*.png"))


def test_an_accelerator_is_named_once(hamflow, monkeypatch, capsys):
    card = types.SimpleNamespace(platform="gpu", device_kind="Card 9")
    monkeypatch.setattr(jax, "devices", lambda: [card])
    runtime.choose_device(None)
    runtime.start(), runtime.start()
    assert capsys.readouterr().err.count("computing on Card 9; give --device cpu") == 1


@pytest.mark.slow
def test_the_processor_can_be_chosen_whatever_jax_is_told(spawn):
    process = spawn("versions --device cpu", env={"JAX_PLATFORMS": "cuda"})
    assert "x cpu" in process.communicate()[0] and process.returncode == 0
