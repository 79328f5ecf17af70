"""The public calls give the same results whatever switches a notebook has left on in torch."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from conftest import TINY, tables

import relcomp
from relcomp.commands.verify import recorded_settings
from relcomp.model.training import TransformerTrainer
from relcomp.runs.files import files_in
from relcomp.runs.torch_state import one_thread

rng = np.random.default_rng(0)
A, B = rng.integers(4, size=(2, 800))
CODES = np.hstack([np.eye(4)[A], np.eye(4)[B]]).astype(np.float32)
X = (CODES @ rng.normal(size=(8, 12)) + 0.01 * rng.normal(size=(800, 12))).astype(np.float32)


@contextmanager
def switched():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def weights(module):
    state = module.state_dict(keep_vars=True)
    return {name: (value.dtype, value.is_inference(), value.tolist()) for name, value in state.items()}


def converted(what, run, out):
    relcomp.convert(what, out, run=run, **({"prompts": 50} if what == "activations" else {}))
    return {name: sorted((out / name).read_bytes()) for name in files_in(out)}  # a header's order may vary


CALLS = {
    "open_model": lambda run, _: weights(relcomp.open_model(run)),
    "open_sae": lambda run, _: weights(relcomp.open_sae("resid_post", run)),
    "SAE.from_bytes": lambda run, _: weights(relcomp.SAE.from_bytes(min(run.glob("saes/*")).read_bytes())),
    "prompt": lambda *_: relcomp.prompt([(1, 2, 3), (4, 5, 6)], (1, 2)).tolist(),
    "train_sae": lambda *_: weights(relcomp.train_sae(X, 16, 2, steps=30)),
    "find_addresses": lambda *_: relcomp.find_addresses(X, max_parts=16, steps=100).unexplained,
    "Addresses.encode": lambda *_: relcomp.Addresses(X[0], [X[:40], X[40:80]]).encode(X).tolist(),
    "audit": lambda *_: repr(relcomp.audit(X, {"a": A, "b": B}, ["a", "b"], codes=CODES)),
    "convert activations": lambda *where: converted("activations", *where),
    "convert model": lambda *where: converted("model", *where),
    "convert saes": lambda *where: converted("saes", *where),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_ignores_torchs_modes(name, tiny, tmp_path):
    with switched():
        found = CALLS[name](tiny, tmp_path / "switched")
    assert found == CALLS[name](tiny, tmp_path / "plain")


def test_a_run_ignores_torchs_modes(tiny, tmp_path):
    with switched():
        assert relcomp.verify(relcomp.reproduce(tmp_path, config=TINY)).ok
        assert torch.is_inference_mode_enabled() and torch.get_default_dtype() == torch.float64
    assert tables(tmp_path) == tables(tiny)


def test_the_guard_itself_changes_no_training(tiny):
    s = recorded_settings(relcomp.open_run(tiny))
    trainer = TransformerTrainer(s.task, s.model, s.training)
    with one_thread():
        trainer.advance(s.training.steps)
    assert weights(trainer.kept()) == weights(relcomp.open_model(tiny))
