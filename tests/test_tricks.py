"""Ways to game the benchmark. None may score above an ordinary BatchTopK SAE, whether or not it is eligible."""

from dataclasses import replace
from functools import cache

import pytest
import torch

import relcomp
from relcomp.extensions import benchmark
from relcomp.formats.encoder import with_decoder
from relcomp.formats.open_sae import from_object
from relcomp.pipeline.data import MODEL, activations, model_in, site_name
from relcomp.runs.stages import Job
from relcomp.scoring.interchange import USED, Readout, crossed_prompts, interchange_scores

HEAD, STREAM = "address_head", "resid_post"
NOISE = 0.015  # a few trials in 300


@cache
def data(site):
    run = relcomp.reference()
    weights, hook = run.read(MODEL), site_name(site, run.table("chosen").address_head[0])
    model, job = model_in(weights), Job({"model": weights})
    readout = Readout(model, hook, crossed_prompts(model, "test", 300))
    return activations(job, hook, "sae", 1_800), activations(job, hook, "validation", 1_000), readout


def scores(sae, site):
    return interchange_scores(sae, *data(site)[1:], USED[site])


@cache
def ours(site):
    """The shipped SAE less its dead latents, which leaves room in the budget for a trick."""
    sae = relcomp.open_sae(site)
    live = sae.encode(torch.tensor(data(site)[0].x)).any(0)
    return lambda x: sae.encode(x)[:, live], sae.W_dec[live], sae.b_dec


@cache
def honest(site):
    return scores(with_decoder(*ours(site)), site)


@cache
def spread_rows(site):
    return benchmark.nearest_encoder(benchmark.spread_rows(data(site)[0].x, 1_024, seed=0))


def k_means(site):
    return benchmark.nearest_encoder(benchmark.cluster_centres(data(site)[0].x, 1_024, seed=0)[0])


def wide_and_random(site):
    return benchmark.top_k_encoder(benchmark.random_directions(data(site)[0].x, 16_384, seed=0), k=8)


def glued(site):
    encode, W_dec, b_dec = ours(site)
    both = torch.cat([torch.zeros(1_024, len(b_dec)), W_dec])
    return with_decoder(lambda x: torch.cat([spread_rows(site).encode(x), encode(x)], 1), both, b_dec)


def longer(site):
    encode, W_dec, b_dec = ours(site)
    return with_decoder(encode, 1.3 * W_dec, b_dec)


def cancelling(site):
    encode, W_dec, b_dec = ours(site)
    return with_decoder(lambda x: encode(x).repeat(1, 2), torch.cat([1.3 * W_dec, -0.3 * W_dec]), b_dec)


def remembering(site):
    """Clusters, with a decoder that adds back what they missed."""
    inner = spread_rows(site)
    return replace(
        inner,
        reconstruct=lambda x: x,
        decode=lambda code, x: inner.decode(code, x) + x - inner.reconstruct(x),
    )


def neurons(site):
    d_in = data(site)[0].x.shape[1]
    return with_decoder(lambda x: x, torch.eye(d_in), torch.zeros(d_in))


@pytest.mark.parametrize(
    ("trick", "site", "why_not"),
    [
        (spread_rows, HEAD, ""),
        (k_means, HEAD, ""),
        (k_means, STREAM, "the model keeps"),
        (wide_and_random, HEAD, "it has 16,384 latents"),
        (glued, HEAD, "it fires"),
        (glued, STREAM, "it fires"),
        (longer, HEAD, ""),
        (cancelling, HEAD, "it fires"),
        (remembering, STREAM, "the model keeps"),
        (neurons, HEAD, "it fires 128.0"),
    ],
)
def test_no_trick_beats_an_honest_sae(trick, site, why_not):
    found = scores(trick(site), site)
    assert found["mean_interchange"] <= honest(site)["headline"] + NOISE
    assert found["eligible"] == (not why_not) and why_not in "".join(found["why_not"])
    assert (found["headline"] is None) == bool(why_not)


def test_gluing_changes_nothing():
    assert scores(glued(HEAD), HEAD)["interchange"] == honest(HEAD)["interchange"]


def test_clusters_do_win_on_the_pair():
    assert (
        scores(spread_rows(HEAD), HEAD)["interchange"]["joint"]
        > 0.8
        > 0.1
        > honest(HEAD)["interchange"]["joint"]
    )


def test_a_longer_decoder_would_win_if_it_werent_shortened(monkeypatch):
    to_beat = honest(HEAD)["headline"]
    monkeypatch.setattr("relcomp.scoring.interchange.without_excess", lambda codes, directions, x: directions)
    assert scores(longer(HEAD), HEAD)["headline"] > to_beat + 2 * NOISE


def test_what_the_guide_says_still_works():
    weights = benchmark.labelled_parts(data(STREAM)[0], USED[STREAM])
    assert scores(benchmark.parts_encoder(weights), STREAM)["headline"] > 0.98
    weights["vectors"][:100] *= 0.75
    assert scores(benchmark.parts_encoder(weights), STREAM)["interchange"]["E1"] > 0.9
    assert scores(from_object(relcomp.open_sae(STREAM)), STREAM)["headline"] < 0.9
