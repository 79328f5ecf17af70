"""`relcomp score`: the shipped scores, and each kind of SAE that the audit takes."""

import json
from types import SimpleNamespace

import pytest
import torch
from conftest import ROOT

import relcomp
from relcomp.sae.batchtopk import SAE
from relcomp.scoring.scorecard import as_row

FINISHED = ROOT / "tests/data/released/finished"
FILE = FINISHED / "saes/resid_post-w16-k2-s0.safetensors"


def test_an_exported_sae_gets_its_shipped_scores(tmp_path, main, monkeypatch):
    monkeypatch.setattr("relcomp.commands.score.main_sae_card", lambda *_: [])  # the same work again
    relcomp.convert("saes", tmp_path / "saes")
    entry = tmp_path / "saes/address_head-w2048-k8-s0"
    status, printed, _ = main("score", "--sae", entry, "--site", "address_head", "--json")
    found, run = json.loads(printed), relcomp.reference()
    assert (status, found["warnings"]) == (0, [])

    this = "site == 'address_head' and width == 2048 and k == 8 and seed == 0"
    recorded = run.table("saes").query(this)[["fvu", "l0", "live", "spliced", "f1_and"]].iloc[0]
    f1 = run.table("best_f1").query(this).set_index("variable")
    assert {key: found[key] for key in recorded.index} == pytest.approx(recorded.to_dict(), rel=1e-3)
    assert found["best_f1"] == pytest.approx(f1.f1.to_dict(), rel=1e-3)
    assert found["tuned_f1"] == pytest.approx(f1.f1_tuned.to_dict(), rel=1e-3)
    assert found["beside"][0]["best_f1"]["joint"] == 0.087  # the original's Table 2


def scores(sae):
    found = relcomp.score(sae, "resid_post", run=FINISHED)
    return {key: value for key, value in found.items() if key not in ("site", "profile", "beside")}


@pytest.fixture(scope="module")
def ours():
    return SAE.from_bytes(FILE.read_bytes())


def as_arrays(sae):
    return SimpleNamespace(
        encode=lambda x: sae.encode(x).numpy(),
        decode=lambda code: code @ sae.W_dec.numpy() + sae.b_dec.numpy(),
    )


def as_values_and_indices(sae):
    def decode(values, indices):
        return (values[..., None] * sae.W_dec[indices]).sum(1) + sae.b_dec

    return SimpleNamespace(encode=lambda x: sae.encode(x).topk(16), decode=decode, num_latents=16)


def negated(sae):
    return SimpleNamespace(encode=lambda x: -sae.encode(x), decode=lambda code: sae.decode(-code))


@pytest.mark.parametrize("form", [as_arrays, as_values_and_indices, negated])
def test_the_form_of_a_code_changes_no_score(form, ours):
    expected = as_row(scores(FILE)).iloc[0]
    assert expected.notna().all()
    assert as_row(scores(form(ours))).iloc[0].to_dict() == pytest.approx(expected.to_dict(), rel=1e-4)


def test_what_cant_be_measured_is_left_out_and_said(ours):
    blind = scores(SimpleNamespace(encode=ours.encode))
    assert blind["fvu"] is blind["spliced"] is None and "no reconstruction" in blind["warnings"][-1]
    curved = scores(SimpleNamespace(encode=ours.encode, decode=lambda code: (9 * ours.decode(code)).sin()))
    assert curved["fvu"] and set(curved["flips"].values()) == {None} and "add" in curved["warnings"][-1]
    dense = scores(SimpleNamespace(encode=lambda x: ours.pre(x).exp().repeat(1, 5)))
    assert dense["f1_and"] is None and dense["tuned_and"] > 0 and "weren't sought" in dense["warnings"][-1]


def test_the_text_warns_first_and_shows_the_original_only_beside_its_task(main):
    status, printed, _ = main("score", "--sae", FILE, "--site", "resid_post", "--run", FINISHED)
    assert status == 0 and printed.startswith("WARNING: The model hasn't solved its task")
    assert "ours: the run's SAE of width 16" in printed and "original" not in printed


def test_an_entry_that_cant_be_scored_is_refused_before_the_work(refused, monkeypatch):
    monkeypatch.setattr("relcomp.commands.score.evaluation_data", lambda *_: pytest.fail("the work began"))
    head = relcomp.reference().path / "saes/address_head-w2048-k8-s0.safetensors"
    refused(
        "takes 128 dimensions, and the activations have 256", "score", "--sae", head, "--site", "resid_post"
    )
    refused("holds no toy model", "score", "--sae", head, "--site", "address_head", "--reference", "lm")
    with pytest.raises(ValueError, match="4,096 of the SAE's latents fire on a vector"):
        relcomp.score(SimpleNamespace(encode=lambda x: torch.ones(len(x), 4_096)), "address_head")


@pytest.mark.parametrize("site", ["address_head", "resid_post"])
def test_an_sae_of_the_fast_recipes_model_needs_that_model_named(site, refused, monkeypatch):
    monkeypatch.setattr("relcomp.commands.score.score_on", lambda sae, site, run, counts: run.profile)
    paper, file = relcomp.reference("paper"), f"saes/{site}-w2048-k8-s0.safetensors"
    refused("give --reference paper", "score", "--sae", paper.path / file, "--site", site)
    assert relcomp.score(paper.path / file, site, run=paper) == "paper"
    assert relcomp.score(relcomp.reference().path / file, site) == "authors"
    poor = SimpleNamespace(encode=lambda x: x.relu(), decode=lambda code: 0 * code)  # on either model
    assert relcomp.score(poor, site) == "authors"


def test_the_guide_is_short():
    from test_manual import blocks

    export, train = (body for _, _, body in blocks("nbs/guide/benchmark.ipynb")[:2])
    assert len([line for line in (export + train).splitlines() if line]) < 30
