"""The README can't compute its numbers or check its words, as the site's pages do. These tests do it instead."""

import json
import re

import pandas as pd
from conftest import ROOT

import relcomp
from relcomp.commands.results import REFERENCE, TableSource
from relcomp.extensions.attention_scores import shares
from relcomp.extensions.positive_control import FOUND, side_by_side
from relcomp.replication.authors_saes import ranking
from relcomp.report.prose import span, with_interval
from relcomp.scoring.architectures import ARCHITECTURES

t = TableSource()
headline = relcomp.show("headline", relcomp.reference("authors"))
baselines = t("baselines/scorecards").query("site == 'resid_post'").groupby("method").mean(numeric_only=True)
coded = side_by_side(t).query("kind == 'coded' and entities == 100")
at_length = relcomp.show("dependence").data.query("step == 5_000_000 and checks > 0 and claim != 'query'")
at_length = at_length.set_index("claim").verdict == "holds"
holds_on = t("authors/claims").set_index("id").holds_on.dropna()
main = t("authors/claims").set_index("id").loc["no-single-latent"]
rerun = pd.DataFrame(json.loads((REFERENCE / "authors-rerun.json").read_bytes())["claims"]).set_index("id")
five_heads = t("transformers/best_f1").query("variable == 'joint' and site == 'address_head'").f1


def test_the_readmes_numbers():
    verdicts, fast = t("authors/claims").verdict, t("paper/claims").verdict
    close_failures = t("authors/claims").close_call[verdicts == "fails"].sum()
    pair = headline.data.set_index("variable").loc["pair"]
    ends = relcomp.show("table-exact").data.sort_values("step").groupby("site").last()
    theirs = t("authors/values").set_index("id").published["best_f1.joint.address_head.w1024.k8"]
    bench = json.loads((REFERENCE / "bench.json").read_bytes())
    readme = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    for words in (
        f"at {pair.probe:.0%}, and the best SAE latent detects it with an F1 of {pair.latent:.2f}",
        f"{(verdicts == 'holds').sum()} of the original's {len(verdicts)} claims hold and {(verdicts == 'fails').sum()} fail,** {close_failures} of them",
        f"score {with_interval(*main[['value', 'low', 'high']], '.3f')}, where our rule allows {main.bar:g}",
        f"the solvers among {len(t('transformers/models'))} seeds",
        f"Of the {len(holds_on)} claims that this can test, {(holds_on == 5).sum()} hold on all five, {holds_on.between(1, 4).sum()} on some and {(holds_on == 0).sum()} on none",
        f"The F1 is {span(five_heads)} at the head",
        f"on another processor, {(rerun.verdict == 'holds').sum()} held",
        f"With the fast recipe, {(fast == 'holds').sum()} hold",
        f"find the pair (F1 {span(coded.joint)})",
        f"from the pair (F1 {span(coded.code)})",
        f"the best of seven kinds of SAE scores {baselines.headline[list(ARCHITECTURES)].max():.2f}",
        f"none of {len(t('no-shortcut/models'))} seeds solves the task",
        f"worth about {ranking(t).worth.iloc[0]:,} of",
        f"head for all {ends.step['address_head']:,} steps",
        f"in the stream for {ends.step['resid_post']:,}",
        f"Of the {len(at_length)} claims that those two can test, {at_length.sum()} hold",
        f"falls to {ends.joint['address_head']:.2f}, against their {theirs:g}",
        f"the head is {bench['sae_step_at_authors_rate'][0]['ratio']:.0f} times as fast",
    ):
        assert words in readme


def test_the_readmes_words():
    verdict = t("authors/claims").set_index("id").verdict
    assert set(verdict[["split", "causal"]]) == {"holds"}
    assert t("authors/best_f1").query("variable == 'joint'").clean_share.max() < 0.1
    assert (main.verdict, main.close_call) == ("fails", True) and main.measure.endswith("head.w4096.k8")
    assert list(rerun.loc["no-single-latent", ["verdict", "close_call"]]) == ["holds", True]
    clear_failures = t("authors/claims").query("verdict == 'fails' and close_call == False").id
    assert set(clear_failures) == {"magnitudes", "clean-minority"}
    assert at_length[["magnitudes", "clean-minority"]].all()
    score = t("authors/values").set_index("id").loc["best_f1.joint.address_head.w2048.k8"]
    assert 1.75 < score.ours / score.published < 2.25
    assert set(holds_on[["split", "causal", "no-single-latent"]]) == {5}
    assert five_heads.min() > 1.5 * score.published
    assert not t("no-shortcut/models").solves.any()

    assert shares(t).query("query == 'all'").interaction.abs().max() < 0.1
    assert ((coded.interaction > 0.5) & (coded.joint > FOUND) & (coded.code <= FOUND)).all()
    assert t("baselines/code_scores").query("method != 'labels'").interchange_code.max() < 0.05

    interaction = t("lm/lm_shares").query("term == 'interaction'").set_index(["heads", "model"])
    assert (
        interaction.high["all"].max() < 0.15
        and (interaction.high["earlier"] < interaction.low["later"]).all()
    )


def test_the_readmes_figure():
    def words(svg):
        return re.findall(r">([^<]+)</text>", svg.decode())

    fresh = words(headline.files()["svg"])
    assert fresh and words((ROOT / "docs/headline.svg").read_bytes()) == fresh
