"""The command line, as users meet it."""

import json
import shutil
import subprocess
import sys
from contextlib import redirect_stdout

import pytest
from conftest import cli, contents

import relcomp
from relcomp.commands.reproduce import requested
from relcomp.pipeline.settings import override


def test_help_imports_nothing_heavy():
    code = "import sys, relcomp.commands.cli; print(sorted({'torch', 'pandas', 'altair', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "reproduce" in cli("--help").stdout


def test_the_ledger_as_json(main):
    status, out, _ = main("claims", "--json")
    ledger = json.loads(out)
    assert status == 0 and {c["verdict"] for c in ledger["claims"]} <= {"holds", "fails"}
    assert all(
        v["ours"] is not None and isinstance(v["close"], bool) and "published" in v for v in ledger["values"]
    )


def test_another_task_is_not_comparable(tiny, main):
    assert {c["verdict"] for c in relcomp.claims(tiny)["claims"]} == {"not comparable"}
    assert "lacks the paper's split" in main("claims", "--run", tiny, "--values")[1]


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


def test_claims_shows_every_track_and_its_json_only_the_default(tiny, tmp_path, main, monkeypatch):
    alone = main("claims", "--json")
    shutil.copytree(
        relcomp.reference().path, tmp_path / "paper", ignore=shutil.ignore_patterns("*.safetensors")
    )
    shutil.copytree(tiny, tmp_path / "authors")
    monkeypatch.setattr("relcomp.commands.results.REFERENCE", tmp_path)

    lines = main("claims")[1].splitlines()
    assert lines[0].startswith("WARNING for authors")
    header = next(line for line in lines if line.startswith("claim"))
    assert header.index("authors") < header.index("paper (the fast recipe)")
    assert main("claims", "--json") == alone
    assert main("claims", "--reference", "authors") == main("claims", "--run", tiny)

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


def test_a_run_is_never_written_into_what_it_reads(folder, refused):
    before = contents(folder)
    refused("lies inside the run", "verify", "--run", folder, "--out", folder / "tables/copy")
    refused("is not empty", "verify", "--run", folder, "--out", folder)
    refused(
        "the checkpoint lies in", "reproduce", "--out", folder, "--checkpoint", folder / "model.safetensors"
    )
    assert contents(folder) == before
