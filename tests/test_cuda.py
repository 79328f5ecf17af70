"""CUDA against the CPU. Nothing else in the project needs a GPU."""

import numpy as np
import pytest
import torch

from relcomp import reproduce, verify
from relcomp.sae_engine.trainer import SAERecipe, SAETrainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
DATA = np.random.default_rng(0).normal(size=(4_096, 32)).astype(np.float32)
RECIPE = SAERecipe(steps=60, batch=64, lr=3e-4, warmup=5, dead_after=640, step="fast-fp32")


def test_the_recorded_step_follows_the_cpu_and_resumes():
    cpu, first = SAETrainer(DATA, 256, 2, RECIPE), SAETrainer(DATA, 256, 2, RECIPE, device="cuda")
    cpu.advance(60)
    first.advance(25)
    second = SAETrainer(DATA, 256, 2, RECIPE, device="cuda", saved=first.save())
    second.advance(60)
    assert (cpu.state.silent >= RECIPE.dead_after).any()  # so the auxiliary loss was at work
    torch.testing.assert_close(second.sae().state_dict(), cpu.sae().state_dict(), atol=1e-4, rtol=0)


def test_a_step_never_waits_for_the_host():
    trainer = SAETrainer(DATA, 256, 2, RECIPE, device="cuda")
    trainer.advance(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(5):
            trainer.take_step(trainer.batches.at(trainer.step) * trainer.scale, 1e-4)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.state.steps == 6


def test_a_run_on_cuda_verifies_on_the_cpu(tmp_path):
    run = reproduce(tmp_path / "run", "smoke", device="cuda")
    assert run.table("accuracy").accuracy.min() > 0.8
    assert verify(run).problems == []
