"""`relcomp audit` on planted answers, and on files as people save them."""

import csv
import json
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from audit_problems import CASES, plant
from scipy import sparse

import relcomp
from relcomp.auditing import latents
from relcomp.auditing.html_report import summary
from relcomp.auditing.labels import read_labels
from relcomp.auditing.statistics import probe_held_out

WHO, HOW = np.array(["NA", "007", "7", "=1+1", "<b>Zoë</b>"]), np.array(["lives in", "works, too", "null"])
draw = np.random.default_rng(0)
A, B = draw.integers([[5], [3]], size=(2, 600))
X = draw.normal(size=(5, 16))[A] + draw.normal(size=(3, 16))[B] + 0.05 * draw.normal(size=(600, 16))
X = X.astype(np.float32)
CODES = np.hstack([np.eye(5)[A], np.eye(3)[B]])
LABELS = pd.DataFrame({"prompt": np.arange(600) // 4, "who": WHO[A], "how": HOW[B]})


SUM = {"pair": "yes", "sum": "yes", "latent": "no"}


def ask(x=X, labels=LABELS, codes=CODES, **options):
    return relcomp.audit(x, labels, ["who", "how"], codes=codes, **options)


def warned(found, *words):
    return any(all(word in warning for word in words) for warning in found["warnings"])


@pytest.fixture(autouse=True, scope="module")
def short_readout():
    """The MLP's training is most of a small audit's time, and has its own tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(latents, "readouts", partial(latents.readouts, steps=20))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X), np.save("codes.npy", CODES)
    LABELS.to_csv("labels.csv", index=False)
    return tmp_path


@pytest.fixture(scope="module")
def clean():
    return relcomp.audit(X, LABELS, ["who", "how"], codes=CODES, group="prompt")


def test_the_command_gives_the_calls_result_and_labels_stay_text(folder, main, clean):
    flags = "--factors", "who, how", "--codes", "codes.npy", "--group", "prompt", "--out", "out", "--json"
    status, out, _ = main("audit", "x.npy", "labels.csv", *flags)
    assert status == 0 and json.loads(out) == clean == json.loads((folder / "out/audit.json").read_text())
    assert (
        clean["rows"] == 600
        and clean["additive_fve"] > 0.999
        and clean["probe_accuracy"] == {"who": 1, "how": 1, "joint": 1}
    )
    assert {pair["first"] for pair in clean["pairs"]} == set(WHO)
    with (folder / "out/audit.csv").open(encoding="utf-8-sig") as file:
        assert {row["who"] for row in csv.DictReader(file)} == {"NA", "'007", "'7", "'=1+1", "'<b>Zoë</b>"}
    assert "<b>" not in (folder / "out/audit.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("above", ["", "My labels: who and how\n\n", "sep=;\n", "who\n"])
def test_spreadsheet_forms(separator, above, tmp_path):
    text = (
        above
        + LABELS.rename(columns={"who": " Who ", "how": "HOW"}).to_csv(index=False, sep=separator)
        + f"{separator * 2}\n\n"
    )
    (tmp_path / "l.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert (
        read_labels(tmp_path / "l.csv", ["who", "how"], 600)[0].to_numpy().tolist()
        == LABELS[["who", "how"]].to_numpy().tolist()
    )


def test_other_containers(folder, clean):
    LABELS.astype({"how": "category"}).to_parquet("l.parquet")
    safetensors.torch.save_file(
        {"activations": torch.from_numpy(X).double(), "other": torch.ones(1)}, "x.safetensors"
    )
    sparse.save_npz("codes.npz", sparse.csr_array(CODES))
    assert (
        relcomp.audit("x.safetensors", "l.parquet", ["who", "how"], codes="codes.npz", group="prompt")
        == clean
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_any_encoder(dtype, folder, clean):
    class Mine:
        def encode(self, x):
            return (x.numpy() @ np.linalg.lstsq(X, CODES)[0] > 0.5) * 2.0

    safetensors.torch.save_file({"anything": torch.from_numpy(X).to(dtype)}, "x.safetensors")
    found = relcomp.audit(
        "x.safetensors", {"who": torch.from_numpy(A), "how": list(HOW[B])}, ["who", "how"], sae=Mine()
    )
    assert found["additive_fve"] == pytest.approx(clean["additive_fve"], abs=1e-3) and found[
        "best_f1"
    ] == pytest.approx(clean["best_f1"])


def test_holes_are_left_out_and_counted():
    labels = LABELS.copy()
    labels.loc[:2, "who"], labels.loc[3:4, "how"] = "rare", None
    labels.loc[:2, "how"] = "null"
    keep = ((A != 0) | (B != 0)) | (np.arange(600) < 5)
    found = relcomp.audit(X[keep], labels[keep], ["who", "how"], codes=CODES[keep])
    counted = {key: count for key, count in found["left_out"].items() if count}
    assert counted == {"unlabelled_rows": 2, "rare_rows": 3, "rare_pairs": 1, "absent_pairs": 1}
    assert found["rows"] == keep.sum() - 5 and found["additive_fve"] > 0.999


def test_a_group_keeps_a_prompt_from_leaking(rng):
    """Each prompt's rows are much alike, with labels that mean nothing. Only a split by row can score on that."""
    prompt = np.arange(600) // 10
    x = rng.normal(size=(60, 64))[prompt] @ rng.normal(size=(64, 64)) + 0.01 * rng.normal(size=(600, 64))
    labels = {"a": A[prompt] % 2, "b": B[prompt] % 2, "prompt": prompt}
    pair, by_row = 2 * labels["a"] + labels["b"], rng.random(600) < 0.3
    assert (probe_held_out(x, pair, by_row) == pair[by_row]).mean() > 0.9
    for group in (None, "prompt"):
        found = relcomp.audit(x, labels, ["a", "b"], codes=x[:, :4], group=group)
        assert found["probe_accuracy"]["joint"] < 0.6 and found["verdicts"]["pair"] in ("no", "can't tell")


def prompted(rng, sizes, width=64, spread=0.3):
    """Noise in prompts of so many similar rows, each prompt with one of 6 × 4 pairs, in shuffled order."""
    prompt = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    who, how = rng.integers([[6], [4]], size=(2, len(sizes)))[:, prompt]
    x = rng.normal(size=(len(sizes), width))[prompt] + spread * rng.normal(size=(len(prompt), width))
    return x, pd.DataFrame({"who": who, "how": how, "prompt": prompt}), np.eye(6)[who]


@pytest.mark.parametrize(
    ("sizes", "options", "listed"),
    [
        ([10] * 240, {}, True),
        ([10] * 240, {"spread": 2}, True),
        ([10] * 240, {}, False),
        ([10] * 240, {"spread": 1}, False),
        ([10] * 240, {"width": 12}, False),
        ([2] * 400, {"width": 600, "spread": 0.01}, False),
        ([1, 2, 3, 5, 40] * 48, {}, False),
        ([1] * 1_500 + [60] * 6, {}, False),
        ([30] * 50, {}, False),
    ],
)
def test_dependence_is_found_without_a_group(sizes, options, listed, rng):
    x, labels, codes = prompted(rng, sizes, **options)
    found = ask(x, labels if listed else labels[["who", "how"]], codes)
    assert found["verdicts"]["pair"] in ("no", "can't tell") and found["probe_accuracy"]["joint"] < 0.3
    assert warned(found, "not independent", "column prompt" if listed else "likeness")


def test_adjacent_rows_that_are_faintly_alike_stay_together(rng):
    x, labels, codes = prompted(rng, [10] * 240, spread=2)
    order = labels.pop("prompt").argsort()
    found = ask(x[order], labels.iloc[order], codes[order])
    assert found["verdicts"]["pair"] in ("no", "can't tell") and warned(found, "their order")


def test_stories_about_one_person_do_not_make_the_person_present(rng):
    x, labels, codes = prompted(rng, [20] * 90)
    how = rng.integers(4, size=len(x))
    found = ask(x + rng.normal(size=(4, 64))[how], {"who": labels.who, "how": how}, codes)
    assert found["verdicts"]["pair"] in ("no", "can't tell") and warned(found, "likeness")


def test_a_sum_is_still_found_among_dependent_rows(rng):
    x, labels, codes = prompted(rng, [5] * 400)
    x += rng.normal(size=(6, 64))[labels.who] + rng.normal(size=(4, 64))[labels.how]
    found = ask(x, labels[["who", "how"]], codes)
    assert found["verdicts"] == SUM and 360 <= found["split"]["units"] <= 400


@pytest.mark.parametrize("noise", [0.01, 0.3, 1])
def test_the_clusters_of_a_true_code_are_not_dependence(noise, rng):
    """Nor are features of varying strength, or columns that the pair determines or that are crossed with it."""
    city, strength = rng.integers(7, size=600), rng.uniform(0.3, 1.7, (2, 600, 1))
    labels = LABELS.assign(pair=3 * A + B, family=A // 2, city=city, row=np.arange(600))
    u, v, w = rng.normal(size=(5, 64))[A], rng.normal(size=(3, 64))[B], rng.normal(size=(5, 3, 64))[A, B]
    rest = noise * (rng.normal(size=(600, 64)) + rng.normal(size=(7, 64))[city])
    for x, is_sum in [(strength[0] * u + strength[1] * v, "yes"), (strength[0] * w, "no")]:
        found = ask(x + rest, labels)
        assert found["verdicts"] == SUM | {"sum": is_sum}
        if (noise, is_sum) != (
            0.3,
            "yes",
        ):  # there the strengths are taken for groups, at no cost to the verdicts
            assert found["split"]["units"] == 600


def test_an_untrained_dictionary_gets_no_credit_and_true_latents_do(rng):
    ahead = (X - X.mean(0)) @ rng.normal(size=(16, 16_384)).astype(np.float32)
    found = ask(codes=ahead * (ahead >= np.partition(ahead, -8)[:, [-8]]))
    ours, null = found["evidence"]["latent_f1"], found["evidence"]["random_f1"]
    assert found["evidence"]["latent_gain"]["low"] > 0.7 and null.keys() == ours.keys()
    assert null["value"] == pytest.approx(ours["value"], abs=0.05)
    assert found["verdicts"]["latent"] == "can't tell" and "untrained" in found["reasons"]["latent"]
    assert ask(codes=np.pad(np.eye(15)[3 * A + B], [(0, 0), (0, 4_000)]))["verdicts"]["latent"] == "yes"


@pytest.mark.parametrize(("scale", "verdict"), [(1, "yes"), (0.2, "can't tell")])
def test_an_sae_that_does_not_rebuild_its_rows_gets_no_verdict(scale, verdict):
    means = torch.from_numpy(pd.DataFrame(X - X.mean(0)).groupby(3 * A + B).mean().to_numpy(copy=True))

    class OfPairs:
        def encode(self, x):
            return torch.eye(15)[torch.cdist(x - torch.from_numpy(X.mean(0)), means).argmin(1)]

        def decode(self, code):
            return scale * code @ means + torch.from_numpy(X.mean(0))

    found = ask(codes=None, sae=OfPairs())
    assert found["verdicts"] == SUM | {"latent": verdict}
    assert all(word in found["reasons"]["latent"] for word in ("64%", "layer", "scale")) == (scale < 1)


@pytest.mark.parametrize("share", [0.02, 0.45])
@pytest.mark.parametrize("filler", [0, -1, np.linspace(-1, 1, 16), 1e-30 * X[::-1], np.arange(600)[:, None]])
def test_rows_without_content_are_left_out(filler, share, rng):
    broken = rng.random(600) < share
    found = ask(np.where(broken[:, None], filler, X))
    assert found["left_out"]["empty_rows"] == broken.sum() and warned(found, "without content")
    assert found["verdicts"] == SUM and found["additive_fve"] > 0.999


def test_a_cache_with_no_content_at_all_is_refused():
    with pytest.raises(ValueError, match="without content"):
        ask(np.zeros_like(X))


def test_the_reader_is_told_why_a_good_fit_is_no_sum_and_how_the_f1s_differ(rng, tmp_path):
    x = 10 * rng.normal(size=(5, 16))[A] + rng.normal(size=(5, 3, 16))[A, B] + 0.1 * rng.normal(size=X.shape)
    found = ask(x, out=tmp_path)
    assert found["verdicts"]["sum"] == "no" and found["additive_fve"] > 0.98
    for text in (summary(found), (tmp_path / "audit.html").read_text(encoding="utf-8")):
        words = " ".join(text.split())
        assert "against the weaker factor alone, how" in words and "differs in two ways" in words


def test_long_labels_stay_apart_on_the_page(tmp_path):
    long = np.array([f"{'a' * 70} number {i} {'z' * 70}" for i in range(5)])
    ask(labels=LABELS.assign(who=long[A]), out=tmp_path)
    assert all(label in (tmp_path / "audit.html").read_text(encoding="utf-8") for label in long)


def test_the_limits_are_checked_before_a_value_is_read(folder, monkeypatch):
    big = np.ones((4_000, 1_000), np.float32)
    np.save("big.npy", big), np.savez("big.npz", big), np.savez_compressed("packed.npz", big)
    sparse.save_npz("sparse.npz", sparse.csr_array(big), compressed=False)
    torch.save(torch.from_numpy(big), "big.pt")
    safetensors.torch.save_file({"x": torch.from_numpy(big)}, "big.safetensors")
    torch.save(torch.from_numpy(big), "old.pt", _use_new_zipfile_serialization=False)
    (folder / "old.pt").write_bytes((folder / "old.pt").read_bytes()[:2_000])  # the header alone
    monkeypatch.setattr("relcomp.auditing.arrays.MOST_VALUES", 1_000_000)
    monkeypatch.setattr("relcomp.auditing.arrays.MOST_FIRINGS", 1_000_000)
    names = "big.npy", "big.npz", "packed.npz", "sparse.npz", "big.pt", "old.pt", "big.safetensors"
    for given in [*({"x": name} for name in names), *({"codes": name} for name in names if "npz" in name)]:
        tracemalloc.start()
        with pytest.raises(ValueError, match="the limit"):
            ask(**given)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < big.nbytes / 4, given


def test_without_an_sae_it_trains_one(folder, main, monkeypatch):
    monkeypatch.setattr(latents, "STEPS", 200)
    status, out, _ = main("audit", "x.npy", "labels.csv", "--factors", "who,how")
    assert status == 0 and "trained here" in out and "Is it a sum?\n  Yes." in out


def test_the_sae_that_it_trains_meets_every_group(rng, monkeypatch):
    """Each group has a large vector of its own, as a word has, which an SAE that never met it can't rebuild."""
    monkeypatch.setattr(latents, "STEPS", 200)
    group = np.arange(600) // 10
    who, how = group % 2, group // 2 % 2
    x = rng.normal(size=(60, 128))[group] + 0.05 * rng.normal(size=(600, 128))
    found = ask(x, {"who": who, "how": how, "group": group}, codes=None, group="group")
    assert found["sae"]["fvu"] < 0.3 and found["verdicts"]["latent"] == "no"


def test_each_mistake_gets_one_line(folder, refused):
    from relcomp.sae.batchtopk import SAE

    np.save("short.npy", X[:-1])
    np.save("nan.npy", np.where(np.arange(600)[:, None] == 7, np.nan, X))
    np.save("cube.npy", X.reshape(600, 4, 4))
    np.save("objects.npy", np.array([[{}]])), np.save("same.npy", np.ones_like(X))
    np.lib.format.open_memmap("huge.npy", "w+", np.float16, (6_000_000, 2))
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:500])
    (folder / "sae.safetensors").write_bytes(SAE(8, 16).to_bytes())
    (folder / "latin.csv").write_bytes(LABELS.to_csv().encode("cp1252"))
    torch.save(list(torch.from_numpy(X).split(100)), "batches.pt"), torch.save(X, "pickle.pt")
    (folder / "cut.pt").write_bytes((folder / "batches.pt").read_bytes()[:500]), (folder / "empty.pt").touch()
    np.save("bits.npy", torch.from_numpy(X).bfloat16().view(torch.uint16).numpy())
    sparse.save_npz("nan.npz", sparse.csr_array(np.where(CODES, np.nan, 0)))
    LABELS.assign(family=A // 2).to_csv("labels.csv", index=False)
    LABELS.to_parquet("partitioned", partition_cols=["how"])
    for cause, x, labels, *flags in [
        ("599 rows and the labels 600", "short.npy", "labels.csv"),
        ("first in row 7", "nan.npy", "labels.csv"),
        ("rows × dimensions", "cube.npy", "labels.csv"),
        ("can't read activations", "objects.npy", "labels.csv"),
        ("can't read activations", "cut.npy", "labels.csv"),
        ("is the same", "same.npy", "labels.csv"),
        ("the limits are", "huge.npy", "labels.csv"),
        ("No such file", "none.npy", "labels.csv"),
        ("not UTF-8", "x.npy", "latin.csv"),
        ("no column 'story'; it has 'prompt', 'who', 'how'", "x.npy", "labels.csv", "--group", "story"),
        ("takes 8 dimensions", "x.npy", "labels.csv", "--sae", "sae.safetensors"),
        ("a folder with none of", "x.npy", "labels.csv", "--sae", "partitioned"),
        ("can't read an SAE from labels.csv", "x.npy", "labels.csv", "--sae", "labels.csv"),
        ("has no layers", "x.npy", "labels.csv", "--layer", "1"),
        ("without capture.json", ".", "labels.csv"),
        ("can't read activations", "cut.pt", "labels.csv"),
        ("can't read activations", "empty.pt", "labels.csv"),
        ("holds more than tensors", "pickle.pt", "labels.csv"),
        ("holds a list", "batches.pt", "labels.csv"),
        ("the bits of bf16", "bits.npy", "labels.csv"),
        ("the bits of bf16", "x.npy", "labels.csv", "--codes", "bits.npy"),
        ("the group family determines who", "x.npy", "labels.csv", "--group", "family"),
        ("partitioned by a column", "x.npy", "partitioned"),
        ("codes hold NaN", "x.npy", "labels.csv", "--codes", "nan.npz"),
        ("codes have 599 rows", "x.npy", "labels.csv", "--codes", "short.npy"),
        ("not both", "x.npy", "labels.csv", "--codes", "codes.npy", "--sae", "sae.safetensors"),
    ]:
        refused(cause, "audit", x, labels, "--factors", "who,how", "--out", "out", *flags)
    refused("needs a table of labels", "audit", "x.npy", "--factors", "who,how")
    refused("give two factors", "audit", "x.npy", "labels.csv", "--factors", "who")
    refused("different columns", "audit", "x.npy", "labels.csv", "--factors", "who,WHO")
    assert not (folder / "out").exists()


@pytest.mark.parametrize("case", CASES)
def test_planted_answers(case):
    problem, *accepted = CASES[case]
    found = ask(*plant(problem))
    assert list(found["verdicts"]) == ["pair", "sum", "latent"]
    assert all(verdict in right for verdict, right in zip(found["verdicts"].values(), accepted, strict=True))
    assert f"Is it a sum?\n  {found['verdicts']['sum'].capitalize()}." in summary(found)
    assert warned(found, "dimension 7 ") == (problem.noise == "loud")
    assert ("how" in found["reasons"]["sum"] and "nested" in found["reasons"]["sum"]) == (
        problem.labels == "nested"
    )
    if problem.noise == "loud":
        assert found["probe_accuracy"]["joint"] > 0.99


def test_the_toy_has_a_sum_and_no_latent_for_it(tmp_path):
    relcomp.convert("activations", tmp_path, prompts=2_000)
    sae = relcomp.reference().path / "saes/address_head-w2048-k8-s0.safetensors"
    audit = partial(relcomp.audit, tmp_path / "activations.npy", tmp_path / "labels.csv", sae=sae)
    found = audit(["entity", "relation"])
    assert found["verdicts"] == SUM and found["split"]["units"] == found["rows"]
    pd.read_csv(tmp_path / "labels.csv").sort_values("entity").to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(ValueError, match="has changed"):
        audit(["entity", "relation"])


def test_data_without_noise(rng):
    u, v, w = rng.normal(size=(5, 16))[A], rng.normal(size=(3, 16))[B], rng.normal(size=(5, 3, 16))[A, B]
    found = [ask(x) for x in (u + v, u, w)]
    assert [(a["verdicts"]["pair"], a["verdicts"]["sum"]) for a in found] == [
        ("yes", "yes"),
        ("no", "no"),
        ("yes", "no"),
    ]
    assert all(warned(a, "identical") for a in found)


@pytest.mark.parametrize("change", [lambda x: 1e-12 * x, lambda x: 1e12 * x, lambda x: x + 1e4])
def test_scale_and_offset_change_nothing(change, clean):
    found = ask(change(X), group="prompt")
    assert found["verdicts"] == clean["verdicts"] == SUM and found["rows"] == 600
    assert found["evidence"]["second"] == pytest.approx(clean["evidence"]["second"], rel=0.02)


def test_templates_that_are_not_named_as_the_group_are_noticed(rng):
    who, how, template = np.indices((10, 5, 8)).reshape(3, -1)
    x = sum(rng.normal(size=(10, 32))[v] for v in (who, how, template)) + 0.1 * rng.normal(size=(400, 32))
    labels, codes = {"who": who, "how": how, "template": template}, np.eye(10)[who]
    assert warned(ask(x, labels, codes), "not to be independent")
    grouped = ask(x, labels, codes, group="template")
    assert grouped["verdicts"] == SUM | {"latent": "can't tell"}  # only two templates are held out
    assert not grouped["warnings"]


def test_signed_codes(rng):
    pair = 3 * A + B
    by_pair, by_row = np.where(pair % 2, 1, -1), rng.choice([-1, 1], 600)
    for codes in (
        np.eye(15)[pair] * by_pair[:, None],
        np.eye(15)[pair] * by_row[:, None],
        np.eye(8)[pair // 2] * by_pair[:, None],
    ):
        found = ask(codes=codes)
        assert found["best_f1"]["joint"] == found["tuned_f1"]["joint"] == found["sae"]["l0"] == 1
        assert found["sae"]["latents"] == codes.shape[1] > max(p["latent"] for p in found["pairs"])
        assert found["verdicts"]["latent"] == "yes" and warned(found, "negative")


def test_attention_sinks_are_left_out():
    sinks = np.arange(600) % 200 == 7
    found = ask(np.where(sinks[:, None], 100 * X[::-1], X))
    assert found["rows"] == 597 and found["additive_fve"] > 0.999 and warned(found, "3 rows", "norm")


@pytest.mark.parametrize("group", [None, "prompt"])
@pytest.mark.parametrize("jitter", [0, 1e-6])
def test_copies_do_not_cross_the_split(group, jitter, rng):
    x = np.tile(rng.normal(size=(200, 256)), (5, 1)) + jitter * rng.normal(size=(1_000, 256))
    labels = pd.concat([LABELS[:200]] * 5).assign(prompt=np.arange(1_000))
    found = ask(x, labels, np.tile(CODES[:200], (5, 1)), group=group)
    assert found["probe_accuracy"]["joint"] < 0.2 and found["verdicts"]["pair"] in ("no", "can't tell")
    assert warned(found, "800 rows", "copies") and found["left_out"]["duplicate_rows"] == 800


def test_copies_that_were_rounded_differently_are_held_out_together(rng):
    x = torch.tensor(np.tile(rng.normal(size=(200, 256)), (5, 1)) + 0.003 * rng.normal(size=(1_000, 256)))
    given = x.bfloat16(), pd.concat([LABELS[:200]] * 5), np.tile(CODES[:200], (5, 1))
    for too_fine in (None, "row"):
        found = ask(given[0], given[1].assign(row=np.arange(1_000)), given[2], group=too_fine)
        assert warned(found, "likeness") and found["verdicts"]["pair"] in ("no", "can't tell")
    grouped = ask(*given, group="prompt")
    assert not warned(grouped, "likeness") and grouped["verdicts"]["pair"] in ("no", "can't tell")


def test_tokens_stay_apart_in_parquet_and_a_csv_says_what_it_merged(folder):
    tokens = np.array(["red", " red", "\n", "Red", " "])
    labels = LABELS.assign(who=tokens[A])
    labels.to_parquet("tokens.parquet"), labels.to_csv("tokens.csv", index=False)
    for exact in (ask(labels="tokens.parquet"), ask(labels=labels)):
        assert exact["rows"] == 600 and {pair["first"] for pair in exact["pairs"]} == set(tokens)
    merged = ask(labels="tokens.csv")
    assert (
        merged["levels"]["who"] == 2 and warned(merged, "merged", "' red'") and warned(merged, "white space")
    )


def test_rows_with_every_label_empty_are_counted(folder):
    labels = LABELS[["who", "how"]].copy()
    labels[::10] = None
    for filler in ("", ",\n,\n\n"):
        (folder / "starts.csv").write_text(labels.to_csv(index=False) + filler, encoding="utf-8")
        found = ask(labels="starts.csv")
        assert found["left_out"]["unlabelled_rows"] == 60 and found["additive_fve"] > 0.999


def test_one_and_one_point_zero_are_one_label(folder):
    how = np.array([*B[:300], *B[300:].astype(float)], dtype=object)
    LABELS.assign(how=how).to_csv("mixed.csv", index=False)
    found = ask(labels="mixed.csv")
    assert found["levels"]["joint"] == ask(labels=LABELS.assign(how=how))["levels"]["joint"] == 15
    assert warned(found, "merged", "'1.0'")


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
def test_ordinary_containers(folder, clean):
    x, codes = torch.from_numpy(X), torch.from_numpy(CODES)
    torch.save(x.clone().requires_grad_(), "x.pt"), torch.save({"activations": x, "ids": [1]}, "dict.pt")
    torch.save(codes.to_sparse(), "codes.pt"), np.savez_compressed("x.npz", X)
    (folder / "parts").mkdir(), (folder / "parts/_SUCCESS").touch()
    for part in range(12):
        LABELS[50 * part : 50 * part + 50].to_parquet(f"parts/part-{part}.parquet")
    LABELS.assign(text=["word " * 40_000] + [""] * 599).to_csv("long.csv", index=False)
    for given in [
        ("x.pt", "parts", "codes.pt"),
        ("dict.pt", "long.csv", codes.to_sparse()),
        ("x.npz", LABELS, codes.to_sparse_csr()),
    ]:
        assert ask(*given, group="prompt") == clean


def test_nothing_of_the_users_is_replaced(folder, main, refused):
    flags = "--factors", "who,how", "--codes", "codes.npy", "--out"
    LABELS.to_csv("audit.csv", index=False)
    mine = (folder / "audit.csv").read_bytes()
    refused("would change the input", "audit", "x.npy", "audit.csv", *flags, ".", "--overwrite")
    refused("--overwrite", "audit", "x.npy", "labels.csv", *flags, ".")
    refused("is not a folder", "audit", "x.npy", "labels.csv", *flags, "audit.csv")
    assert (folder / "audit.csv").read_bytes() == mine
    assert [main("audit", "x.npy", "labels.csv", *flags, "out")[0] for _ in range(2)] == [0, 0]


def test_too_many_codes_are_refused_before_the_probes(monkeypatch):
    monkeypatch.setattr("relcomp.auditing.arrays.MOST_FIRINGS", 1_000)
    monkeypatch.setattr("relcomp.auditing.audit.linear_scores", None)
    for given in (
        {"codes": CODES},
        {"codes": sparse.csr_array(CODES)},
        {"codes": None, "sae": relcomp.SAE(16, 32)},
    ):
        with pytest.raises(ValueError, match="limit of 1,000 non-zero"):
            ask(**given)


def test_torchs_modes_change_nothing():
    sae = relcomp.SAE(16, 32)
    expected = ask(codes=None, sae=sae)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert ask(codes=None, sae=sae) == expected
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.fixture
def captured(folder, rng):
    """Layer 0 has the second factor alone. The model then makes a sum, and a direction for each pair; its copy, sums."""
    noise = 0.05 * rng.normal(size=X.shape)
    early, late = rng.normal(size=(3, 16))[B] + noise, rng.normal(size=(5, 3, 16))[A, B] + noise
    (folder / "acts/random").mkdir(parents=True)
    for layer, x, random in [(0, early, np.ones_like(X)), (2, X, X[:, ::-1]), (10, late, X)]:
        np.save(f"acts/layer-{layer}.npy", x), np.save(f"acts/random/layer-{layer}.npy", random)
    LABELS.to_csv("acts/labels.csv", index=False)
    record = {"model": "<i>tiny</i>", "position": "the last token", "layers": [0, 2, 10], "random": True}
    (folder / "acts/capture.json").write_text(json.dumps(record | {"warnings": ["A span is odd."]}))
    return folder / "acts"


def test_a_folder_of_layers(captured, main, refused):
    flags = "audit", "acts", "--factors", "who,how", "--codes", "codes.npy"
    status, out, _ = main(*flags, "--layer", 2, "--out", "acts/page")
    found = json.loads((captured / "page/audit.json").read_text())
    assert (
        status == 0 and "With random weights: yes." in out and warned(found, "randomly initialised", "a sum")
    )
    assert [entry["verdicts"]["sum"] for entry in found["layers"]] == ["no", "no", "yes", "yes", "no", "yes"]
    assert "A span is odd." in found["warnings"]
    alone = ask(labels="labels.csv")
    assert all(found[key] == alone[key] for key in alone if key != "warnings")
    page = (captured / "page/audit.html").read_text(encoding="utf-8")
    assert "By depth" in page and "<i>" not in page
    assert not warned(ask(captured, None, layer=10), "a sum")
    refused("say with --layer", *flags)
    refused("layer 3 was not captured", *flags, "--layer", 3)
    np.save(captured / "random/layer-10.npy", X[:-1])
    refused("different numbers of rows", *flags, "--layer", 2)
