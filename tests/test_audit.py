"""`relcomp audit` on files as people save them."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from scipy import sparse

import relcomp
from relcomp.tools.inputs import read_labels

WHO, HOW = np.array(["NA", "007", "7", "=1+1", "<b>Zoë</b>"]), np.array(["lives in", "works, too", "null"])
rng = np.random.default_rng(0)
A, B = rng.integers([[5], [3]], size=(2, 600))
X = (rng.normal(size=(5, 16))[A] + rng.normal(size=(3, 16))[B] + 0.05 * rng.normal(size=(600, 16))).astype(
    np.float32
)
CODES = np.hstack([np.eye(5)[A], np.eye(3)[B]])
LABELS = pd.DataFrame({"prompt": np.arange(600) // 4, "who": WHO[A], "how": HOW[B]})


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
    status, out, _ = main(
        "audit",
        "x.npy",
        "labels.csv",
        "--factors",
        "who, how",
        "--codes",
        "codes.npy",
        "--group",
        "prompt",
        "--out",
        "out",
        "--json",
    )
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
        read_labels(tmp_path / "l.csv", ["who", "how"]).to_numpy().tolist()
        == LABELS[["who", "how"]].to_numpy().tolist()
    )


def test_a_no_break_space_is_a_space():
    assert read_labels({"a": ["lives\u00a0in", " lives  in"]}, ["a"]).a.tolist() == ["lives in"] * 2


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
    assert found["left_out"] == {"unlabelled_rows": 2, "rare_rows": 3, "rare_pairs": 1, "absent_pairs": 1}
    assert found["rows"] == keep.sum() - 5 and found["additive_fve"] > 0.999


def test_a_group_keeps_copies_from_leaking():
    """Each prompt's rows are copies, with labels that mean nothing. Only a split by row can score on that."""
    prompt = np.arange(600) // 10
    x, labels = rng.normal(size=(60, 128))[prompt], {"a": A[prompt] % 2, "b": B[prompt] % 2, "prompt": prompt}
    leaky, tight = (
        relcomp.audit(x, labels, ["a", "b"], codes=x[:, :4], group=g)["probe_accuracy"]["joint"]
        for g in (None, "prompt")
    )
    assert leaky > 0.95 and tight < 0.6


def test_without_an_sae_it_trains_one(folder, main):
    status, out, _ = main("audit", "x.npy", "labels.csv", "--factors", "who,how")
    assert status == 0 and "trained here" in out and "Is it a sum?\n  Yes." in out


def test_each_mistake_gets_one_line(folder, refused):
    from relcomp.sae.model import SAE

    (
        np.save("short.npy", X[:-1]),
        np.save("nan.npy", np.where(np.arange(600)[:, None] == 7, np.nan, X)),
        np.save("cube.npy", X.reshape(600, 4, 4)),
    )
    np.save("objects.npy", np.array([[{}]])), np.save("same.npy", np.ones_like(X))
    np.lib.format.open_memmap("huge.npy", "w+", np.float16, (6_000_000, 2))
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:500])
    (folder / "sae.safetensors").write_bytes(SAE(8, 16).to_bytes())
    (folder / "latin.csv").write_bytes(LABELS.to_csv().encode("cp1252"))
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
        ("no column 'story'; they have 'prompt', 'who', 'how'", "x.npy", "labels.csv", "--group", "story"),
        ("takes 8 dimensions", "x.npy", "labels.csv", "--sae", "sae.safetensors"),
        ("a folder with none of", "x.npy", "labels.csv", "--sae", "."),
        ("can't read an SAE from labels.csv", "x.npy", "labels.csv", "--sae", "labels.csv"),
        ("codes have 599 rows", "x.npy", "labels.csv", "--codes", "short.npy"),
        ("not both", "x.npy", "labels.csv", "--codes", "codes.npy", "--sae", "."),
    ]:
        refused(cause, "audit", x, labels, "--factors", "who,how", "--out", "out", *flags)
    refused("give two factors", "audit", "x.npy", "labels.csv", "--factors", "who")
    refused("different columns", "audit", "x.npy", "labels.csv", "--factors", "who,WHO")
    assert not (folder / "out").exists()
