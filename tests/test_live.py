"""The front page's live model: what is staged for it, its arithmetic against torch's, and its controls in Chromium."""

import json
import re
from functools import cache
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pytest
import torch
from conftest import SITE, needs_site
from playwright.sync_api import expect
from scipy import sparse

import relcomp
from relcomp.model.task import Task, sample, stream
from web.live import describe, wrong_without_strongest

EXAMPLE = [(21, 1, 0), (21, 9, 1), (38, 1, 2), (38, 9, 3)]  # the numbers that words.js gives the example


@cache
def in_torch():
    """The reference model, its SAE, and the site that the SAE reads."""
    site = f"0.{relcomp.reference().table('chosen').address_head[0]}.z"
    return relcomp.open_model(), relcomp.open_sae("address_head"), site


def torch_run(tokens, sources=None, splice=False, off=()):
    """The last logits and each fact's code. `off` holds (fact, latent)."""
    model, sae, site = in_torch()
    codes = []

    def hook(name, z):
        if name != site:
            return z
        addresses = z[0, 3::4] if sources is None else z[0, 3::4][sources]
        codes.append(sae.encode(addresses))
        kept, z = codes[0].clone(), z.clone()
        for place in off:
            kept[place] = 0
        z[0, 3::4] = sae.decode(kept) if splice else addresses
        return z

    return model(torch.tensor([tokens]), hook)[0, -1].numpy(), codes[0].numpy()


def rows_of(prompts):
    return [tokens[: end + 1].tolist() for tokens, end in zip(prompts.tokens, prompts.end, strict=True)]


def notes_of():
    return json.loads((SITE / "assets/live/notes.json").read_bytes())


def test_planted_latents_are_described_as_what_they_are():
    labels = sample(Task(entities=10, relations=4), 1_000, stream("demo")).labels()
    entity, relation = labels["E1"], labels["R"]
    noise = np.random.default_rng(0).random(len(entity)) < 0.02
    columns = [
        entity == 3,
        relation >= 2,
        (entity == 3) & (relation == 1),
        labels["E2"] == 5,
        noise,
        entity < 0,
    ]
    found = describe(sparse.csr_array(np.column_stack(columns).astype(np.float32)), labels)

    def said(latent):
        return found[latent]["variable"], sorted(each["label"] for each in found[latent]["detects"])

    assert [said(latent) for latent in range(4)] == [("E1", [3]), ("R", [2, 3]), ("joint", [13]), ("E2", [5])]
    assert found[0]["detects"][0]["f1"] == found[2]["pairF1"] == 1
    assert found[0]["pairF1"] == pytest.approx(2 / 5, abs=0.07)
    assert found[1]["detects"][0]["f1"] == pytest.approx(2 / 3, abs=0.03)
    assert found[4]["detects"][0]["f1"] < 0.1 and 5 not in found


def test_the_share_of_wrong_answers_is_that_of_one_prompt_at_a_time():
    model, sae, site = in_torch()
    asked, wrong = sample(model.task, 30, stream("demo")), []
    for tokens, target, answer in zip(rows_of(asked), asked.target, asked.answer, strict=True):
        strongest = torch_run(tokens)[1][target].argmax()
        wrong.append(torch_run(tokens, splice=True, off=[(target, strongest)])[0].argmax() != answer)
    assert 0 < np.mean(wrong) == pytest.approx(wrong_without_strongest(model, sae, site, asked))


@needs_site
def test_the_staged_notes_agree_with_the_runs_table():
    notes = notes_of()
    best = relcomp.reference().table("recovery").query("site == 'address_head' and width == 2048 and k == 8")
    pairs = best.query("variable == 'joint'")
    np.testing.assert_allclose(
        [notes["bestPairF1"][str(label)] for label in pairs.label], pairs.f1, atol=0.02
    )
    for row in best.query("variable in ('E1', 'R') and f1 > 0.7").itertuples():
        latent = notes["latents"][str(row.latent)]
        assert (latent["variable"], latent["detects"][0]["label"]) == (row.variable, row.label)
        assert latent["detects"][0]["f1"] == pytest.approx(row.f1, abs=0.01)


@needs_site
def test_the_browsers_codes_and_logits_are_torchs(visit):
    cases, expected = [], []
    for tokens in rows_of(sample(Task(), 4, stream("test"))):
        facts = list(range(len(tokens) // 4))
        strongest = list(enumerate(torch_run(tokens)[1].argmax(1).tolist()))
        for sources, splice, off in [
            (facts, False, []),
            (facts, True, []),
            (facts, True, strongest),
            (facts[::-1], True, []),
        ]:
            names = [f"{fact + 1}.{latent}" for fact, latent in off]
            cases.append([tokens, {"sources": sources, "splice": splice, "off": names}])
            expected.append(torch_run(tokens, sources, splice, off))
    script = """async (cases) => {
        const { intervene } = await import("./assets/live/run.js");
        const reference = await (await import("./assets/live/weights.js")).fetchReference();
        return cases.map(([tokens, how]) => intervene(reference, tokens, how)).map(({ logits, codes }) => [logits, codes]);
    }"""
    found = visit("index.html").evaluate(script, cases)
    for (logits, codes), (their_logits, their_codes) in zip(found, expected, strict=True):
        dense = np.zeros_like(their_codes)
        for fact, code in enumerate(codes):
            dense[fact, [each["latent"] for each in code]] = [each["value"] for each in code]
        assert dense.any() and np.array_equal(dense > 0, their_codes > 0)
        np.testing.assert_allclose(dense, their_codes, atol=1e-3)
        np.testing.assert_allclose(logits, their_logits, atol=1e-3)
    assert abs(expected[0][0] - expected[1][0]).max() > 0.01, "or the tolerance would pass a missing splice"


@pytest.fixture
def live(visit):
    """The front page on a phone, with the model started by keyboard."""

    def start():
        page = visit("index.html", 390)
        page.emulate_media(reduced_motion="reduce")  # or each click waits for a smooth scroll
        page.get_by_role("button", name="Load the model").press("Enter")
        expect(page.get_by_role("button", name="See the latents")).to_be_focused()
        return page

    return start


def answers(page, name):
    expect(page.locator("#playground .answer strong").first).to_have_text(name)


def firing(page, fact, part=None):
    """The latents that are shown for a fact, or those that are for one of its words."""
    chosen = f".latents.{part} .latent:not(.stray)" if part else ".latents"
    boxes = page.locator("#playground .fact").nth(fact).locator(f"{chosen} input")
    return {int(name.partition(".")[2]) for name in boxes.evaluate_all("all => all.map(box => box.name)")}


def seen(page):
    """The model's text, and the setting of each of its controls."""
    script = "all => all.map(each => [each.value, each.checked, each.open])"
    controls = page.locator("#playground :is(input, select, details):visible").evaluate_all(script)
    return page.locator("#playground > :not(.note)").all_inner_texts(), controls


@needs_site
def test_the_tour_by_keyboard(live):
    page = live()
    note = page.locator("#playground .note")
    codes = torch_run(relcomp.prompt(EXAMPLE, EXAMPLE[0][:2])[0].tolist())[1]
    answers(page, "Paris")
    assert [firing(page, fact) for fact in range(4)] == [set(np.flatnonzero(code)) for code in codes]
    expect(note).to_contain_text(f"{notes_of()['clean']['pairs']} of the 1,000 pairs")
    entity, relation = firing(page, 0, "entity"), firing(page, 0, "relation")

    def next_step(title):
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#playground [aria-current=step]")).to_contain_text(title)

    next_step("Change a relation")
    assert entity & firing(page, 0, "entity") and relation != firing(page, 0, "relation")
    kept = dict(re.findall(r"“(.+?)” are at (\d+)%", note.inner_text()))
    moved = torch_run(relcomp.prompt([(21, 8, 0), *EXAMPLE[1:]], (21, 8))[0].tolist())[1]
    share = moved[0, list(entity)].sum() / codes[0, list(entity)].sum()
    assert int(kept["Alice"]) == round(100 * share) > int(kept["lives in"]) + 25, kept
    next_step("Splice")
    expect(page.get_by_role("checkbox", name="Splice the SAE in")).to_be_checked()
    expect(note).to_contain_text("the answer is still Paris")
    next_step("Switch a latent off")
    expect(page.locator("#playground .latent input:not(:checked)")).to_have_attribute(
        "name", f"1.{codes[0].argmax()}"
    )
    expect(note).to_contain_text(re.compile("the answer becomes (Oslo|Rome)"))
    expect(note).to_contain_text(f"{notes_of()['strongestOff']['wrong']:.0%} of the answers")
    next_step("Swap")
    answers(page, "Oslo")
    assert firing(page, 0) == set(np.flatnonzero(codes[1]))


@needs_site
def test_the_latents_by_keyboard(live):
    page = live()
    answer, splice = (
        page.locator("#playground .answer"),
        page.get_by_role("checkbox", name="Splice the SAE in"),
    )
    tokens = relcomp.prompt(EXAMPLE, EXAMPLE[0][:2])[0].tolist()
    untouched, codes = torch_run(tokens)
    strongest = codes[0].argmax()
    logits = np.sort(torch_run(tokens, splice=True, off=[(0, strongest)])[0])
    measured = notes_of()["latents"][str(strongest)]["detects"][0]

    box = page.get_by_role("checkbox", name=f"Fact 1: latent {strongest}, Alice, F1 {measured['f1']:.2f}")
    box.press("Space")
    answers(page, "Rome")
    expect(answer).to_contain_text(f"With 1 latent off, it leads by {logits[-1] - logits[-2]:.1f} logits")
    expect(answer).to_contain_text(f"the model says Paris, by {np.diff(np.sort(untouched))[-1]:.1f}")
    expect(splice).to_be_checked()
    page.keyboard.press("Space")  # the focus has stayed
    answers(page, "Paris")
    page.keyboard.press("Space")
    splice.press("Space")
    expect(box).to_be_checked()
    expect(answer).not_to_contain_text("Left alone")

    page.get_by_label("Fact 3: relation").press("ArrowDown")
    expect(page.locator("#playground .note")).to_contain_text(
        "Only the relation of fact 3 changed. Its latents for “Bob”"
    )
    page.get_by_text("What each latent detects").press("Enter")
    expect(page.get_by_role("row", name=f"#{strongest} Alice {measured['f1']:.2f}")).to_be_visible()
    page.get_by_text("Where each head looks").press("Enter")
    expect(page.get_by_role("region", name="Layer 0, address head")).to_contain_text("studied in")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@needs_site
def test_a_latent_for_a_pair_is_shown_where_there_is_one(visit):
    """The page must be able to show the thing that it says is missing."""
    notes, page = notes_of(), visit("index.html")
    entity, relation = divmod(int(max(notes["bestPairF1"], key=notes["bestPairF1"].get)), 10)
    script = """async ([entity, relation]) => {
        const { Names, RELATIONS } = await import("./assets/live/words.js");
        const tried = ["Paris", "Oslo", "Rome", "Lima", "Alice", "Bob", ...Array.from({ length: 2000 }, (_, i) => `N${i}`)];
        return [tried.find((name) => new Names([name], 100).token(name) === entity), RELATIONS[relation]];
    }"""
    pair = page.evaluate(script, [entity, relation])
    visit("index.html?" + urlencode({"word": [*pair, *pair, "Oslo", "Alice", "lives in", "Paris"]}, True))
    first, second = (page.locator("#playground .latents.pair").nth(fact) for fact in (0, 1))
    expect(first).to_contain_text(" ".join(pair))
    expect(first).not_to_contain_text("no latent")
    expect(second).to_contain_text(f"no latent for this pair best F1 {notes['bestPairF1']['211']:.2f}")


@needs_site
def test_the_words_and_the_moves_by_keyboard(live):
    page = live()
    answer, move = page.locator("#playground .answer"), page.get_by_label("What to do with an address")
    move.press("End")  # swap facts 1 and 2
    answers(page, "Oslo")
    page.get_by_label("Onto fact").press("ArrowDown")
    answers(page, "Rome")
    page.get_by_label("From fact").press("ArrowDown")  # two facts that weren't asked for
    answers(page, "Paris")
    move.press("ArrowUp")  # copy
    assert firing(page, 2) == firing(page, 1) != firing(page, 0)
    move.press("Home")

    page.get_by_label("Question: who").fill(" bob ")
    answers(page, "Rome")
    page.get_by_label("Question: relation").press("End")
    answers(page, "Lima")
    page.get_by_label("Fact 4: where").fill("")
    expect(answer).to_have_text("Fill in every box.")
    page.get_by_label("Fact 4: where").press_sequentially("<b>x</b>")
    answers(page, "<b>x</b>")

    page.get_by_role("button", name="Add a fact").press("Enter")
    page.get_by_label("Question: who").fill("Person 5")
    page.get_by_label("Question: relation").select_option(page.get_by_label("Fact 5: relation").input_value())
    answers(page, "Place 5")
    for _ in range(4):  # one more than it allows
        page.get_by_role("button", name="Remove the last").press("Enter")
    expect(answer).to_contain_text("No fact has that address")
    expect(page.locator("#playground .fact")).to_have_count(2)


def prompt_address(question, facts, **state):
    words = [*question, *(word for fact in facts for word in fact)]
    return "index.html?" + urlencode({"word": words, **state}, True)


@needs_site
def test_pasted_text_with_a_tab_keeps_the_facts(live):
    page = live()
    page.get_by_label("Fact 1: where").fill("Cairo")
    page.get_by_label("Fact 1: where").press("End")
    page.keyboard.insert_text("\tEgypt")
    answers(page, "Cairo Egypt")


@needs_site
def test_what_is_said_of_an_address_that_no_fact_has_is_what_torch_finds(live):
    page = live()
    for relation in (0, 4):
        page.get_by_label("Question: relation").select_option(index=relation)
        _, cache = in_torch()[0].run_with_cache(relcomp.prompt(EXAMPLE, (21, relation)))
        shares = (cache["1.0.pattern"] + cache["1.1.pattern"])[0, -1, 3::4] / 2
        fact = int(shares.argmax())
        common = "its name" if EXAMPLE[fact][0] == 21 else "neither"
        said = f"of fact {fact + 1} ({shares[fact]:.0%} of its attention), which has {common}"
        expect(page.locator("#playground .answer")).to_contain_text(said)

    page.get_by_label("Question: relation").select_option("lives in")
    expect(page.locator("#playground .answer")).not_to_contain_text("address")
    page.get_by_label("What to do with an address").select_option("copy")
    expect(page.locator("#playground .answer")).to_contain_text("Several facts have that address")


@needs_site
def test_an_answer_with_every_latent_off_is_explained(visit):
    prompts = [relcomp.prompt(EXAMPLE, fact[:2])[0].tolist() for fact in EXAMPLE]
    off = [tuple(place) for place in np.argwhere(torch_run(prompts[0])[1])]
    said = [torch_run(tokens, splice=True, off=off)[0].argmax() for tokens in prompts]
    right = sum(token == fact[2] for token, fact in zip(said, EXAMPLE, strict=True))
    names = [f"{fact + 1}.{latent}" for fact, latent in off]
    answer = visit(prompt_address([""], [], splice="on", off=names)).locator("#playground .answer")
    expect(answer).to_contain_text(re.compile(f"Every address is now blank.* it gets {right} right"))
    assert right < len(EXAMPLE)

    model, sae, site = in_torch()
    patterns = []

    def blank(name, value):
        if name in ("1.0.pattern", "1.1.pattern"):
            patterns.append(value[0, -1, :-3])
        return (
            value.index_put((torch.tensor(0), torch.arange(3, 16, 4)), sae.b_dec) if name == site else value
        )

    model(torch.tensor([prompts[0]]), blank)
    share, position = (sum(patterns) / 2).max(0)
    assert position == 2  # so it is not by an address that the model finds Paris
    expect(answer).to_contain_text(f"the word “Paris” in fact 1 ({share:.0%} of its attention)")


@needs_site
def test_a_wrong_answer_to_a_long_list_is_called_wrong(visit):
    facts = [(f"Person {n}", "lives in", f"Place {n}") for n in range(1, 13)]
    page, wrong = visit(prompt_address(facts[0][:2], facts)), []
    answer = page.locator("#playground .answer")
    expect(answer).to_contain_text(f"With 12, it gets {notes_of()['accuracyByFacts']['12']:.0%} of")
    for number, (who, _, where) in enumerate(facts, 1):
        page.get_by_label("Question: who").fill(who)
        expect(answer).to_contain_text(f"{who} lives in")
        wrong.append(answer.locator("strong").first.inner_text() != where)
        assert (f"That is wrong: fact {number} says {where}" in answer.inner_text()) == wrong[-1]
    assert any(wrong) and not all(wrong)


@needs_site
def test_weights_come_when_asked_and_a_failure_can_be_retried(visit):
    page = visit("index.html")
    assert {Path(url).name for url in page.fetched if "/live/" in url} == {"load.js", "live.css"}
    load = page.get_by_role("button", name="Load the model")
    staged = [SITE / "assets/live" / name for name in ("model.safetensors", "sae.safetensors", "notes.json")]
    expect(load).to_contain_text(f"{sum(file.stat().st_size for file in staged) / 1e6:.1f} MB")
    page.route("**/sae.safetensors", lambda route: route.fulfill(status=404), times=1)
    load.click()
    expect(page.locator("#playground")).to_contain_text(
        "could not start: sae.safetensors could not be fetched"
    )
    load.click()
    answers(page, "Paris")
    (problem,) = page.problems
    assert "404" in problem
    page.problems.clear()


@needs_site
def test_back_a_reload_and_a_link_keep_the_whole_state(live, visit):
    page = live()
    changes = [
        lambda: page.get_by_label("Fact 2: who").press_sequentially("Zoë & "),
        lambda: page.get_by_role("button", name="Add a fact").click(),
        lambda: page.get_by_label("What to do with an address").select_option("swap"),
        lambda: page.get_by_label("Onto fact").select_option(label="fact 5"),
        lambda: page.locator("#playground .latent input").last.press("Space"),
        lambda: page.get_by_text("Where each head looks").click(),
    ]
    states, addresses = [seen(page)], [page.url]
    for change in changes:
        change()
        assert seen(page) not in states
        states.append(seen(page))
        addresses.append(page.url)
    link = page.url

    page.get_by_role("link", name="Run the model and its SAE").press("Enter")  # a link to a heading
    expect(page).to_have_url(link.replace("#playground", "#try-it"))
    assert seen(page) == states[-1]
    page.go_back()

    page.reload()
    expect(page.locator("#playground .answer")).to_be_visible()
    assert seen(page) == states[-1]
    for state, address in reversed(list(zip(states, addresses, strict=True))[:-1]):
        page.go_back()
        expect(page).to_have_url(address)
        assert seen(page) == state

    page.goto("about:blank")
    visit(link, 390)
    expect(page.locator("#playground .steps")).to_be_in_viewport()
    assert seen(page) == states[-1]


@needs_site
def test_a_malformed_address_falls_back_and_is_never_markup(live, visit):
    page = live()
    example, markup = seen(page), "<img src=x>"
    sound = parse_qs(urlsplit(page.url).query)["word"]
    for query in [
        {"word": ""},
        {"word": sound[:-1], "move": "toString", "splice": markup, "off": "1.0"},
        {"word": [markup] * 14, "open": markup},
        {"word": sound[:2] + sound[2:5] * 13},
        {"word": ["x" * 25, *sound[1:]]},
        {"word": ["a\nb", *sound[1:]]},
    ]:
        page.evaluate(
            "query => (history.pushState(null, '', query), dispatchEvent(new Event('popstate')))",
            "?" + urlencode(query, True),
        )
        assert seen(page) == example, query

    words = [markup, "lives in", markup, "lives in", "__proto__", "W" * 24, "works in", markup]
    odd = {"move": "swap", "from": "-1", "onto": "3", "splice": "on", "off": ['1."]', "9.1", "1.99999"]}
    visit("index.html?%E0%A4=%&" + urlencode({"word": words, "open": ["latents", "heads"], **odd}, True), 390)
    answers(page, markup)
    expect(page.get_by_label("Onto fact")).to_have_value("1")
    assert page.locator("#playground img, #playground .latent input:not(:checked)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@needs_site
def test_from_a_file_it_says_what_to_do(browser):
    with browser.new_page() as page:
        page.goto((SITE / "index.html").as_uri())
        expect(page.locator("#playground")).to_contain_text(re.compile("opened from a file.*make serve"))
        expect(page.get_by_role("button", name="Load the model")).to_be_disabled()
