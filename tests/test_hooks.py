"""A head's output has two names, and a hook changes it at most once."""

import pytest
import torch

from relcomp.model.activations import predict
from relcomp.model.task import Task, sample, stream
from relcomp.model.transformer import Shape, Transformer

PROMPTS = sample(Task(), 3, stream("hooks"))
TOKENS = torch.from_numpy(PROMPTS.tokens)
PASSES = pytest.mark.parametrize(
    "run",
    [lambda model, hook: model(TOKENS, hook), lambda model, hook: predict(model, PROMPTS, hook)],
    ids=["plain", "fast"],
)


def small():
    return Transformer(Task(), Shape(d_model=16, d_head=8)).requires_grad_(False)


@PASSES
@pytest.mark.parametrize(
    "hook",
    [
        lambda site, x: x / 2,
        lambda site, x: x.mul_(0.5),
        lambda site, x: x + torch.randn_like(x),
        lambda site, x: x + 1 if x.shape[-1] == 8 else x,
        lambda site, x: -x if site.endswith(".z") else x,
        lambda site, x: {"0.1.z": 0 * x}.get(site, x),
    ],
    ids=["every site", "in place", "random", "by shape", "by suffix", "by number"],
)
def test_naming_the_heads_changes_nothing_for_a_hook_that_ignores_roles(run, hook):
    logits = []
    for model in (small(), small().name_heads(1)):
        torch.manual_seed(0)
        logits.append(run(model, hook))
    assert torch.equal(*logits)
    assert not torch.equal(logits[0], run(small(), lambda site, x: x))


def zero_in_place(wanted, site, x):
    if site == wanted:
        x.zero_()


def zero_a_copy(wanted, site, x):
    x = x.clone()
    zero_in_place(wanted, site, x)
    return x


@PASSES
@pytest.mark.parametrize("zero", [zero_in_place, zero_a_copy])
@pytest.mark.parametrize("head", [0, 1])
def test_a_role_is_its_heads_site(run, zero, head):
    def logits(model, wanted):
        return run(model, lambda site, x: zero(wanted, site, x))

    named = small().name_heads(head)
    assert torch.equal(logits(named, "address_head"), logits(small(), f"0.{head}.z"))
    assert torch.equal(logits(named, "payload_head"), logits(small(), f"0.{1 - head}.z"))
    assert not torch.equal(logits(named, "address_head"), logits(named, "payload_head"))


@PASSES
def test_a_hook_that_returns_nothing_leaves_every_site_alone(run):
    model, seen = small().name_heads(0), {}
    assert torch.equal(run(model, seen.__setitem__), run(model, lambda site, x: x))
    assert {"0.0.z", "address_head", "payload_head", "0.resid_post", "1.1.pattern"} <= set(seen)


@pytest.mark.parametrize("gated", [lambda site: site == "0.0.z", lambda site: True])
def test_a_gate_of_one_gets_its_gradient_once(gated):
    def gradient(model):
        gate = torch.ones((), requires_grad=True)
        logits = model(TOKENS, lambda site, x: gate * x if gated(site) else x)
        return torch.autograd.grad(logits.square().sum(), gate)

    torch.testing.assert_close(gradient(small().name_heads(0)), gradient(small()))


def test_roles_are_never_guessed_and_never_stored():
    named = small().name_heads(1)
    assert named.to_bytes() == small().to_bytes()
    assert "address_head" not in Transformer.from_bytes(named.to_bytes()).run_with_cache(TOKENS)[1]
    with pytest.raises(ValueError, match="0 or 1, not 2"):
        small().name_heads(2)
