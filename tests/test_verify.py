"""Tamper with each kind of file in a real run, and see what `verify` says."""

import json
import shutil
from contextlib import contextmanager

import pytest
from conftest import ROOT, TINY, tables

import relcomp
from relcomp.commands.verify import rehearse
from relcomp.runs import replay
from relcomp.runs.files import digest
from relcomp.runs.folder import Run, part_file, to_csv
from relcomp.runs.recompute import stored_part, thin

ADDRESS, RESID = "saes/address_head-w16-k2-s0.safetensors", "saes/resid_post-w16-k2-s0.safetensors"
COMPUTED = {}


@pytest.fixture(autouse=True)
def compute_once(monkeypatch):
    """These tests measure the same weights again and again, so a stage's result is kept under its key."""
    work_on = replay.work_on

    def remembering(stage, inputs, *rest):
        key = stage.name, stage.key({path: digest(inputs[alias]) for alias, path in stage.inputs.items()})
        if key not in COMPUTED:
            COMPUTED[key] = work_on(stage, inputs, *rest)
        return COMPUTED[key]

    monkeypatch.setattr(replay, "work_on", remembering)


@contextmanager
def record_of(folder):
    record = json.loads((folder / "run.json").read_bytes())
    yield record
    (folder / "run.json").write_text(json.dumps(record))


def edit(folder, table, column):
    rows = Run(folder).table(table)
    rows.loc[0, column] -= 0.05
    (folder / f"tables/{table}.csv").write_bytes(to_csv(rows))


def forge(folder):
    """Make every hash and key in the record fit the files as they now are."""
    run = Run(folder)
    with record_of(folder) as record:
        for name, table in record["tables"].items():
            table["sha256"] = digest((folder / f"tables/{name}.csv").read_bytes())
            for stage in table["parts"]:
                (folder / part_file(stage, name)).write_bytes(stored_part(run, stage, name))
        for stage in record["stages"].values():
            stage["files"] = {name: digest((folder / name).read_bytes()) for name in stage["files"]}
    run = Run(folder)
    with record_of(folder) as record:
        for stage in rehearse(run).stages:
            record["stages"][stage.name]["key"] = stage.key(run.files)


def problems(folder):
    found = relcomp.verify(folder)
    assert not found.ok and found.summary.startswith("Not verified.")
    return " | ".join(found.problems)


def test_the_last_line_counts_what_was_recomputed(tiny, main):
    status, out, _ = main("verify", "--run", tiny, "--jobs", 1)
    n = len(Run(tiny).tables)
    assert status == 0 and out.splitlines()[-1] == (
        f"Verified. Recomputed {n - 2} of {n} tables in full and 0 in part, and 2 of 2 SAEs. "
        "Not recomputed, since that takes training: all of training, sae_training."
    )


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("training", "steps", 999_000, "not those that made transformer-seed0"),
        ("sae", "steps", 999_000, "not those that made sae-address_head"),
        ("prompts", "test", 8_000, "not those that made vet-seed0"),
        ("task", "entities", 100, "under task are not those of model.safetensors"),
        ("sweep", "seeds", [0, 1], "call for sae-address_head-w16-k2-s1"),
        ("sweep", "sites", ["resid_post"], "tables/saes.csv, as recorded, is not the rows"),
    ],
)
def test_an_edited_setting(section, key, value, cause, folder):
    with record_of(folder) as record:
        record["settings"][section][key] = value
    assert cause in problems(folder)


def test_a_stage_or_a_table_struck_from_the_record(folder):
    with record_of(folder) as record:
        del record["stages"]["circuit-ablate"], record["tables"]["patching"]
    said = problems(folder)
    assert "call for circuit-ablate" in said and "tables/patching.csv, as recorded" in said


@pytest.mark.parametrize(
    ("table", "column"),
    [("probes", "accuracy"), ("best_f1", "f1"), ("recovery", "f1"), ("sae_training", "joint")],
)
def test_an_edited_table(table, column, folder, main):
    edit(folder, table, column)
    status, out, _ = main("verify", "--run", folder, "--jobs", 1, "--json")
    (problem,) = json.loads(out)["problems"]
    assert status == 1 and problem.startswith(f"tables/{table}.csv, rows of")


def test_an_edited_table_with_forged_hashes(folder):
    edit(folder, "best_f1", "f1")
    forge(folder)
    assert "and recomputing gives" in problems(folder)


@pytest.mark.parametrize("name", ["model.safetensors", "models/seed0.safetensors", ADDRESS])
def test_other_weights(name, folder, refused):
    weights = (folder / name).read_bytes()
    (folder / name).write_bytes(weights[:-800] + bytes(800))
    refused(f"{name} is damaged", "verify", "--run", folder, "--jobs", 1)
    forge(folder)
    assert "recomputing gives" in (said := problems(folder)) or "not the file that model gives" in said


def test_weights_that_no_stage_made(folder):
    shutil.copy(folder / ADDRESS, folder / "saes/better.safetensors")
    assert "saes/better.safetensors looks like the run's own" in problems(folder)


@pytest.mark.parametrize(
    ("deleted", "cause"),
    [("**/*.safetensors", "nothing could be recomputed"), ("saes/*", "none of the run's SAEs")],
)
def test_deleted_weights(deleted, cause, folder):
    for file in list(folder.glob(deleted)):
        file.unlink()
    assert cause in problems(folder)


def test_a_run_that_diverged(tmp_path, monkeypatch):
    def diverge(*_, **__):
        raise FloatingPointError("the loss turned NaN")

    monkeypatch.setattr("relcomp.model.training.TransformerTrainer.advance", diverge)
    found = relcomp.verify(relcomp.reproduce(tmp_path, config=TINY))
    assert not found.ok and found.summary.endswith("nothing to check: transformer-seed0.")


@pytest.mark.parametrize("cut", [2, 5, 12])
def test_a_table_cut_inside_its_last_row(cut, folder, tmp_path, refused):
    table = folder / "tables/probes.csv"
    table.write_bytes(table.read_bytes()[:-cut])
    for command in (["verify"], ["claims"], ["figures", "table-probes", "--out", tmp_path / "figures"]):
        refused("probes.csv is damaged", *command, "--run", folder)


def test_tables_that_were_only_saved_again_still_verify(folder):
    for table in folder.glob("tables/*.csv"):
        table.write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b"\n", b"\r\n"))
    assert relcomp.verify(folder).problems == []


def test_a_thin_copy_says_what_it_lacks_and_its_fresh_copy_verifies(tiny, tmp_path):
    thinned = thin(tiny, tmp_path / "thin", ["model.safetensors", RESID])
    found = relcomp.verify(thinned, out=tmp_path / "fresh")
    assert found.ok and "vet-seed0" in found.checked and "saes" in found.tables_in_part
    assert "1 of 2 SAEs" in found.summary
    assert "since the weights aren't in the folder: SAE address_head-w16-k2-s0" in found.summary
    assert tables(tmp_path / "fresh") == tables(tiny) and relcomp.verify(tmp_path / "fresh") == found

    edit(thinned.path, "saes", "fvu")
    assert "rows of score-address_head-w16-k2-s0: changed" in problems(thinned.path)


def test_all_also_uses_a_shipped_runs_weights(tiny, tmp_path, main, monkeypatch):
    thin(tiny, tmp_path / "shipped/paper", ["model.safetensors"])
    monkeypatch.setattr("relcomp.commands.results.REFERENCE", tmp_path / "shipped")
    command = "verify", "--run", thin(tiny, tmp_path / "saes", ["saes/*"]).path, "--jobs", 1
    status, out, _ = main(*command)
    assert status == 1 and "which --all allows" in out
    status, out, _ = main(*command, "--all")
    assert status == 0 and "2 of 2 SAEs" in out


def test_a_released_run_of_original_is_checked_as_what_it_was(tmp_path):
    """That release kept the last checkpoint, so its `original` differed from `smoke` only in its values."""
    folder = shutil.copytree(ROOT / "tests/data/released/finished", tmp_path / "run")
    with record_of(folder) as record:
        record["profile"] = "original"
    assert relcomp.verify(folder).problems == []
