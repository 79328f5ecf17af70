"""The command line, as users meet it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import redirect_stdout

import pytest
from conftest import TINY, cli, contents

import relcomp
from relcomp.commands.reproduce import requested
from relcomp.pipeline.settings import override
from relcomp.runs.files import output_folder


def test_help_imports_nothing_heavy():
    code = "import sys, relcomp.commands.cli; print(sorted({'torch', 'pandas', 'altair', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "reproduce" in cli("--help").stdout


def test_the_version(main):
    assert main("--version") == (0, f"relcomp {relcomp.__version__}\n", "")


def test_the_ledger_as_json(main):
    status, out, _ = main("claims", "--json")
    ledger = json.loads(out)
    assert status == 0 and {c["verdict"] for c in ledger["claims"]} <= {"holds", "fails"}
    assert all(
        v["ours"] is not None and isinstance(v["close"], bool) and "published" in v for v in ledger["values"]
    )


def test_another_task_is_not_comparable_and_prints_its_own_results(tiny, folder, main):
    assert {c["verdict"] for c in relcomp.claims(tiny)["claims"]} == {"not comparable"}
    assert "lacks the paper's split" in main("claims", "--run", tiny, "--values")[1]
    run = relcomp.open_run(tiny)
    f1 = run.table("best_f1").query("variable == 'joint' and site == 'address_head'").f1.item()
    for command in (
        ["claims", "--run", folder],
        ["reproduce", "--config", TINY, "--jobs", 1, "--out", folder],
    ):
        rows = [line.split() for line in main(*command)[1].splitlines()]
        assert ["best_f1.joint.address_head.w16.k2", f"{f1:.4g}"] in rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[task]\nentities = 3\nrelations = 2", "more facts than there are addresses"),
        ("[sweep]\nsizes = [[8, 16]]", "must lie between 1 and the width"),
        ("[sae]\nstepz = 5", "did you mean sae.step or sae.steps"),
        ("[SAE]\nsteps = 5", "did you mean sae"),
        ("[sae]\nlr = nan", "sae.lr"),
        ("[sae]\nlr = 0,001", "not valid TOML"),
        ("sae = 5", "setting sae"),
        ("[prompts]\nsae = 10000000000", "prompts.sae is too large"),
        ('profile = "paper"', "is for the profile paper"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(text, cause, tmp_path, refused):
    (tmp_path / "c.toml").write_text(text)
    refused(
        cause, "reproduce", "--profile", "quick", "--config", tmp_path / "c.toml", "--out", tmp_path / "run"
    )
    assert not (tmp_path / "run").exists()


def test_other_mistakes(tmp_path, refused):
    run = "reproduce", "--out", tmp_path / "run"
    refused("not available", *run, "--device", "cuda:99")
    refused("unknown device", *run, "--device", "gpu")
    refused("unknown profile", *run, "--profile", "papr")
    refused("No such file", *run, "--config", tmp_path / "none.toml")
    refused("No such file", *run, "--checkpoint", tmp_path / "none.pt")
    refused("setting seeds", *run, "--seed", -1)
    refused("--out", "reproduce")
    refused("not both", "claims", "--run", tmp_path, "--reference", "paper")
    refused("not a run folder", "claims", "--run", tmp_path)
    refused("did you mean matching", "figures", "matchng", "--out", tmp_path / "run")
    refused("can't convert", "convert", "weights", "--out", tmp_path / "run")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "thesis.tex").write_text("mine")
    refused("holds files but no run.json", "reproduce", "--out", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_redirected_output_is_utf8_and_a_printed_config_reads_back(encoding, tmp_path, main):
    def redirect(file, *command):
        with file.open("w", encoding=encoding) as stream, redirect_stdout(stream):
            assert main(*command)[0] == 0
        return file

    assert "≥" in redirect(tmp_path / "claims.txt", "claims").read_text(encoding="utf-8")
    printed = redirect(tmp_path / "my.toml", "config", "--profile", "paper")
    assert not printed.read_bytes().isascii()
    experiment, changes = requested(None, printed, None, None)
    assert experiment.name == "paper" and override(experiment.settings, changes) == experiment.settings


def test_claims_shows_the_default_run(tiny, main, monkeypatch):
    for flags in ([], ["--json"]):
        default = main("claims", *flags)
        assert default == main("claims", "--reference", "authors", *flags)
        assert default != main("claims", "--reference", "paper", *flags)

    monkeypatch.setenv("RELCOMP_RUN", str(tiny))
    assert main("claims") == main("claims", "--run", tiny)


def test_figures_replaces_only_its_own_files(folder, tmp_path, main, refused):
    command, mine = ("figures", "table-probes", "--run", folder), tmp_path / "table-probes.csv"
    mine.write_text("my,own\n")
    before = contents(tmp_path)
    refused("--overwrite", *command, "--out", tmp_path)
    for out in ("tables", "parts/circuit-probe", "saes/../tables"):
        refused("would change the input", *command, "--out", folder / out, "--overwrite")
    assert contents(tmp_path) == before

    assert main(*command, "--out", tmp_path, "--overwrite")[0] == 0 and mine.read_text() != "my,own\n"
    assert main(*command, "--out", tmp_path)[0] == 0


@pytest.mark.parametrize("command", [["figures", "table-probes"], ["verify", "--jobs", 1]])
def test_sigterm_leaves_no_folder(command, tiny, tmp_path, main, monkeypatch):
    monkeypatch.setattr("relcomp.commands.verify.recompute_stages", lambda *_: {})
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert main(*command, "--run", tiny, "--out", tmp_path / "out")[0] == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_two_commands_never_share_a_folder(tiny, tmp_path, refused):
    with output_folder(tmp_path):
        for command in (
            ["reproduce", "--config", TINY, "--jobs", 1],
            ["figures", "table-probes", "--run", tiny],
            ["verify", "--run", tiny],
            ["convert", "model", "--run", tiny],
        ):
            refused("another relcomp is writing", *command, "--out", tmp_path)


def test_a_run_is_never_written_into_what_it_reads(folder, refused):
    before = contents(folder)
    refused("would change the input", "verify", "--run", folder, "--out", folder / "tables/copy")
    refused("would change the input", "verify", "--run", folder, "--out", folder)
    refused("is not empty", "verify", "--run", folder, "--out", folder.parent)
    refused(
        "the checkpoint lies in", "reproduce", "--out", folder, "--checkpoint", folder / "model.safetensors"
    )
    assert contents(folder) == before
