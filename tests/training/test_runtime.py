"""What is asked of JAX for accelerators. No accelerator takes part."""

import os
import sys

import jax
import pytest

from dream_jax.errors import UserError
from dream_jax.training import runtime


@pytest.fixture(autouse=True)
def beside_an_accelerator(monkeypatch):
    monkeypatch.setattr(runtime, "has_accelerator_plugin", lambda: True)
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)


@pytest.mark.parametrize("before, after", [("tpu", "tpu,cpu"), ("cuda,cpu", "cuda,cpu"), ("", "")])
def test_the_cpu_stays_beside_an_accelerator_and_never_before_it(before, after):
    jax.config.update("jax_platforms", before)
    try:
        runtime.start()
        assert jax.config.jax_platforms == after
    finally:
        jax.config.update("jax_platforms", "cpu")


def test_a_gpu_that_started_without_the_deterministic_flag_is_refused(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv("XLA_FLAGS", "--a_users_flag")
    with pytest.raises(UserError, match="before JAX starts"):
        runtime.check_deterministic()
    runtime.start(deterministic=True)
    runtime.check_deterministic()
    assert os.environ["XLA_FLAGS"] == "--a_users_flag --xla_gpu_deterministic_ops=true"
