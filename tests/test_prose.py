"""The README can't compute its numbers or check its words, as the site's pages do. These tests do it instead."""

import json
import re

from conftest import ROOT

import relcomp
from relcomp.report.prose import span
from relcomp.results import REFERENCE, Shelf
from relcomp.study.stand_in import ranking

t = Shelf()
headline = relcomp.show("headline", relcomp.reference("authors"))
recovered = t("recover/recover").groupby(["site", "method", "size"]).joint.mean()


def test_the_readmes_numbers():
    verdicts, fast = t("authors/claims").verdict, t("paper/claims").verdict
    pair = headline.data.set_index("variable").loc["pair"]
    bench = json.loads((REFERENCE / "bench.json").read_bytes())
    usual, slow = ([row["ratio"] for row in bench[rows]] for rows in ("sae_step", "sae_step_at_authors_rate"))
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    for words in (
        f"at {pair.probe:.0%}, and the best SAE latent detects it with an F1 of {pair.latent:.2f}",
        f"{len(verdicts)} claims, {(verdicts == 'holds').sum()} hold and {(verdicts == 'fails').sum()} fail",
        f"with the fast recipe, {(fast == 'holds').sum()} hold",
        f"at the head (F1 {recovered['address_head', 'two-step'].min():.2f})",
        f"worth about {ranking(t).worth.iloc[0]:,} of",
        f"exact settings has {t('exact/saes').step.max():,}",
        f"{span(usual, '.0f')} times as fast",
        f"{span(slow, '.1f')} times at the authors'",
    ):
        assert words in readme


def test_the_readmes_words():
    verdict = t("authors/claims").set_index("id").verdict
    assert set(verdict[["split", "causal", "no-single-latent"]]) == {"holds"}
    assert verdict["magnitudes"] == "fails"
    score = t("authors/values").set_index("id").loc["best_f1.joint.address_head.w2048.k8"]
    assert 1.75 < score.ours / score.published < 2.25

    perfect = t("seeds/census").merge(t("seeds/models").query("solves")[["model"]])
    assert perfect.by_patching.nunique() == 2
    assert t("seeds/census_saes").merge(perfect[["model"]]).query("site == 'resid_post'").joint.max() < 0.2

    planted = t("cause/cause").query("data == 'planted'").groupby(["level", "k"]).joint.mean()
    assert planted[0].max() < 0.2 and planted[0.1].min() > 0.45
    assert recovered["resid_post", "k-means"].max() > recovered["resid_post", "two-step"].max()

    lm = t("lm/lm_audit").set_index("measure").value
    assert lm["additivity.activation.fve"] < 0.5 and lm["additive_fve"] > 0.9
    assert t("lm/lm_accuracy").query("model == 'pretrained'").accuracy.max() < 0.35


def test_the_readmes_figure():
    def words(svg):
        return re.findall(r">([^<]+)</text>", svg.decode())

    fresh = words(headline.files()["svg"])
    assert fresh and words((ROOT / "docs/headline.svg").read_bytes()) == fresh
