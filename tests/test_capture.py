"""From a table of texts to a captured folder, and from that folder to the audit."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import CHROMIUM, ROOT
from test_language_models import TEXTS, save_model, save_sae

import relcomp
from relcomp.auditing.captured_folder import open_capture, read_captured_labels
from relcomp.auditing.labels import read_columns, read_labels

RELEASED = ROOT / "tests/data/released/captured"
FACTORS = ["who", "how"]


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt")
    save_model(folder, "gpt2", n_positions=12, initializer_range=0.1)
    return folder


def layers(folder):
    return {str(path.relative_to(folder)): np.load(path).tolist() for path in sorted(folder.rglob("*.npy"))}


def test_the_command_writes_what_the_audit_reads(gpt, tmp_path, main):
    table = tmp_path / "texts.csv"
    table.write_text(
        "My texts\n\nwho;Text\n" + "\n\n".join(f"{i};{text}" for i, text in enumerate(TEXTS)) + "\n;\n"
    )
    status, out, errors = main(
        "capture", table, "--hf-model", gpt, "--out", tmp_path / "out", "--random", "--json"
    )
    assert status == 0 and "random copy 100%" in errors
    assert json.loads(out) == json.loads((tmp_path / "out/capture.json").read_text())
    assert open_capture(tmp_path / "out").layers == [0, 1, 2]
    assert read_labels(tmp_path / "out/labels.csv", ["who"], 4)[0].who.tolist() == list("0123")
    relcomp.capture({"text": TEXTS}, gpt, tmp_path / "plain", random=True)
    assert layers(tmp_path / "out") == layers(tmp_path / "plain")


def test_the_control_follows_its_seed_alone(gpt, tmp_path):
    state = torch.get_rng_state()
    with torch.inference_mode():
        for seed in (0, 7):
            relcomp.capture({"text": TEXTS}, gpt, tmp_path / str(seed), layers=[2], random=True, seed=seed)
    other, same = layers(tmp_path / "0"), layers(tmp_path / "7")  # the model was itself drawn from seed 7
    assert (
        other["random/layer-2.npy"]
        != other["layer-2.npy"]
        == same["layer-2.npy"]
        == same["random/layer-2.npy"]
    )
    assert torch.get_rng_state().equal(state)


def test_a_parquet_folder_keeps_its_order_and_bfloat16_stays_close(gpt, tmp_path):
    (tmp_path / "parts").mkdir()
    pd.DataFrame({"prompt": TEXTS[:1], "label": [" a"]}).to_parquet(tmp_path / "parts/2.parquet")
    pd.DataFrame({"prompt": TEXTS[1:], "label": list("abc")}).to_parquet(tmp_path / "parts/10.parquet")
    relcomp.capture(
        tmp_path / "parts", gpt, tmp_path / "half", text="prompt", position="last", dtype="bfloat16"
    )
    relcomp.capture({"text": [t.replace("[[", "").replace("]]", "") for t in TEXTS]}, gpt, tmp_path / "full")
    half, full = (np.load(tmp_path / name / "layer-0.npy") for name in ("half", "full"))
    assert 0 < np.linalg.norm(half - full) < 0.05 * np.linalg.norm(full)
    assert pd.read_parquet(tmp_path / "half/labels.parquet").label.tolist() == [" a", "a", "b", "c"]
    with pytest.raises(FileExistsError, match="would change the input"):
        relcomp.capture(tmp_path / "parts", gpt, tmp_path / "parts/out", text="prompt")


@pytest.mark.parametrize(
    ("cause", "table", "flags"),
    [
        ("no column 'text'", "prompt\nAlice", []),
        ("has no rows", "text\n", []),
        ("row 2 has no text", "who,text\na,Alice\nb,", []),
        ("row 2 has 0 spans", "text\n[[Alice]] is\nBob is", []),
        ("row 1 has 21 tokens, and the model reads at most 12", "text\n" + "is " * 20, []),
        ("numbers from 0 to 2", "text\nAlice", ["--layers", "1,3"]),
        ("last or span", "text\nAlice", ["--position", "first"]),
        ("the device abacus", "text\nAlice", ["--device", "abacus"]),
        ("float32 or bfloat16", "text\nAlice", ["--dtype", "int8"]),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_loaded(cause, table, flags, gpt, tmp_path, refused):
    (tmp_path / "texts.csv").write_text(table)
    refused(cause, "capture", tmp_path / "texts.csv", "--hf-model", gpt, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_capture_replaces_nothing_and_leaves_nothing_when_stopped(gpt, tmp_path, refused):
    def stop(stage, fraction, note):
        if fraction > 0:
            raise KeyboardInterrupt

    (table := tmp_path / "labels.csv").write_text("text\nAlice is")
    refused("is not empty", "capture", table, "--hf-model", gpt, "--out", tmp_path)
    refused("would change the input", "capture", table, "--hf-model", gpt, "--out", table)
    with pytest.raises(KeyboardInterrupt):
        relcomp.capture(table, gpt, tmp_path / "out", progress=stop)
    assert table.read_text() == "text\nAlice is" and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("cause", "name", "content"),
    [
        ("line 2 .* quotes may enclose", "t.tsv", 'id\ttext\n1\t"Go\n2\tnow\n3\thome"\n4\tis\n'),
        ("line 2 .* quotes may enclose", "t.tsv", 'text\n"Go\nhome"\n'),
        ("line 3 .* quotes may enclose", "t.csv", 'id\ttext\n1\tis\n2\t"Go home"\n'),
        ("line 2 .* text follows it", "t.csv", 'id,text\n1,"Go home" said Alice\n'),
        ("line 3 .* never closed", "t.csv", 'id,text\n1,is\n2,"Go home\n3,is\n'),
        ("line 2 .* 3 cells and the header 2", "t.csv", "id,text\n1,Well, no\n"),
        ("line 2 .* 4 cells and the header 3", "t.csv", "id,text,note\n1,Well, no,\n"),
        ("line 2 .* cells and the header 2", "t.csv", "id,text,\n1,Well, no\n"),
        ("line 3 .* repeats the header", "t.csv", "id,text\n1,is\n\ufeffid,Text\n2,is\n"),
        ("line 3 .* repeats the header", "t.csv", "id,text\n1,is\ntext,id\nis,2\n"),
        ("line 4 .* footer", "t.csv", "text,id\nis,1\n\nTotal: 1 row\n"),
        ("from row 2 on .* footer", "t.csv", "text,id\nis,1\nTotal: 1 row,\n"),
        ("no column 'text'; it has 'prompt', 'kind'", "t.csv", "prompt,kind\nis,text\nin,image\n"),
        ("line 3 .* one JSON object", "t.jsonl", '{"text": "is"}\n\n{"text": "in"\n'),
        ("line 1 .* one JSON object", "t.json", '[{"text": "is"}]'),
        ("row 2 has no text", "t.jsonl", '{"text": "is"}\n{"prompt": "in"}\n'),
        ("holds lists", "t.jsonl", '{"text": [{"role": "user"}]}\n'),
    ],
)
def test_a_table_that_could_be_misread_is_refused(cause, name, content, gpt, tmp_path):
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(ValueError, match=cause):
        relcomp.capture(tmp_path / name, gpt, tmp_path / "out")


def test_every_format_keeps_awkward_texts_exactly(tmp_path):
    texts = [
        '"Go home" said Zoë',
        "Well, no;\tnever",
        "two\nlines\u2028",
        " NA ",
        "007",
        '"Go"',
        "2024-01-02",
    ]
    table = pd.DataFrame({"id": range(len(texts)), "text": texts})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_csv(tmp_path / "t.tsv", index=False, sep="\t")
    table.to_csv(tmp_path / "all-quoted.tsv", index=False, sep="\t", quoting=1)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True, force_ascii=False)
    as_bytes = table.assign(text=[text.encode() for text in texts], tokens=[[1, 2]] * len(texts))
    as_bytes.to_parquet(tmp_path / "binary.parquet")
    for source in [as_bytes, *tmp_path.iterdir()]:
        assert read_columns(source, ["text"]).to_dict("list") == {"text": texts, "id": list("0123456")}


@pytest.fixture(scope="module")
def whole(gpt, tmp_path_factory):
    """A capture of the texts that the release captured, its layer 1 alone."""
    folder = tmp_path_factory.mktemp("whole") / "captured"
    relcomp.capture(RELEASED / "labels.csv", gpt, folder, layers=[1])
    return folder


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "captured")


def audited(folder):
    codes = pd.get_dummies(pd.read_csv(RELEASED / "labels.csv").who).to_numpy(np.float32)
    return relcomp.audit(folder, None, FACTORS, codes=codes, layer=1)


def labels_of(folder, labels=None, wanted=FACTORS):
    table, warnings = read_captured_labels(folder, open_capture(folder), labels, wanted)
    return table[wanted].to_numpy().tolist(), warnings


def test_labels_are_matched_to_their_rows_by_their_texts(copy):
    table = pd.read_csv(copy / "labels.csv")
    in_order = table.sort_values(FACTORS).assign(person=lambda t: t.who)
    in_order.to_csv(copy / "labels.csv", index=False, sep=";")
    table[::-1].to_parquet(copy / "labels.parquet")
    expected = table[FACTORS].to_numpy().tolist(), []
    assert (
        labels_of(copy) == labels_of(copy, in_order) == labels_of(copy, None, ["person", "how"]) == expected
    )
    assert labels_of(copy, in_order[FACTORS])[0] == sorted(expected[0])  # no texts, so taken in its order
    assert audited(copy)["verdicts"]["pair"] == "yes"


def test_a_folder_that_has_changed_is_refused(copy):
    table = pd.read_csv(copy / "labels.csv")
    for changed in (table.assign(who=sorted(table.who)), table.assign(text="is"), table[FACTORS]):
        changed.to_csv(copy / "labels.csv", index=False)
        with pytest.raises(ValueError, match="rows differ in text"):
            audited(copy)
    table.to_csv(copy / "labels.csv", index=False)
    (copy / ".relcomp-written").unlink()  # as `cp captured/*` leaves it out
    np.save(copy / "layer-1.npy", np.load(copy / "layer-1.npy")[::-1])
    with pytest.raises(ValueError, match=r"layer-1\.npy has changed"):
        audited(copy)


def test_a_folder_of_the_release_opens_whole_and_shows_a_sorted_table(tmp_path):
    found = audited(folder := shutil.copytree(RELEASED, tmp_path / "captured"))
    assert (found["rows"], len(found["layers"]), found["verdicts"]["pair"]) == (180, 4, "yes")
    assert "were sorted" not in str(found["warnings"])
    table = pd.read_csv(folder / "labels.csv")
    table.sort_values(FACTORS).to_csv(folder / "labels.csv", index=False)
    assert "were sorted" in labels_of(folder)[1][0]
    pd.concat([table[:90]] * 2).to_csv(folder / "labels.csv", index=False)
    with pytest.raises(ValueError, match="equal texts have different activations"):
        audited(folder)
    table.to_parquet(folder / "labels.parquet")
    with pytest.raises(ValueError, match=r"both labels\.csv and labels\.parquet"):
        audited(folder)


def test_an_sae_of_another_place_is_refused(whole, gpt, tmp_path):
    save_model(other := tmp_path / "other", "gpt2")
    for cause, *origin in [
        ("our layer 0", "blocks.1.hook_resid_pre"),
        ("hook_mlp_out", "blocks.1.hook_mlp_out"),
        ("without a start token", "blocks.1.hook_resid_post", gpt, False),
        ("the model gemma-2-2b", "blocks.1.hook_resid_post", "gemma-2-2b"),
        ("on the model .*other", "blocks.1.hook_resid_post", other),
    ]:
        with pytest.raises(ValueError, match=cause):
            relcomp.audit(whole, None, FACTORS, sae=save_sae(tmp_path / f"sae-{cause[-5:]}", *origin))


def test_an_sae_chooses_its_layer_and_is_refused_on_another(gpt, tmp_path):
    relcomp.capture(RELEASED / "labels.csv", gpt, out := tmp_path / "out", layers="all")
    sae = save_sae(tmp_path / "sae", "blocks.1.hook_resid_pre", gpt)
    assert relcomp.audit(out, factors=FACTORS, sae=sae)["layer"] == 0
    with pytest.raises(ValueError, match=r"our layer 0 .* not at 1"):
        relcomp.audit(out, factors=FACTORS, sae=sae, layer=1)
    with pytest.raises(ValueError, match=r"our layer 0 .* not at 1"):
        relcomp.audit(out / "layer-1.npy", out / "labels.csv", FACTORS, sae=sae)


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_from_texts_to_the_page_in_a_browser(gpt, tmp_path, main, visit):
    pd.read_csv(RELEASED / "labels.csv").to_json(texts := tmp_path / "t.jsonl", orient="records", lines=True)
    sae, out = save_sae(tmp_path / "sae", "blocks.2.hook_resid_pre", gpt), tmp_path / "captured"
    assert main("capture", texts, "--hf-model", gpt, "--sae", sae, "--random", "--out", out)[0] == 0
    assert main("audit", out, "--factors", "who,how", "--sae", sae, "--out", tmp_path / "page")[0] == 0
    found = json.loads((tmp_path / "page/audit.json").read_text())
    assert (found["layer"], found["verdicts"]["pair"]) == (1, "yes") and found["sae"]["fvu"] < 1e-6
    page = visit((tmp_path / "page/audit.html").as_uri())
    shown = page.inner_text("body")
    assert all(reason in shown for reason in found["reasons"].values())
    assert page.locator("svg:visible").count() > 0
