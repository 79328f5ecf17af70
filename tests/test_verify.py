"""Tamper with each kind of file in a real run, and see what `verify` says."""

import json
import shutil
from contextlib import contextmanager

import pytest
from conftest import ROOT, TINY, tables

import relcomp
from relcomp.commands.reproduce import experiment_named
from relcomp.commands.verify import dry_run, record_problems
from relcomp.report.registry import RETIRED_PROFILES
from relcomp.runs import recompute
from relcomp.runs.files import digest
from relcomp.runs.folder import Run, part_file, shipped, to_csv
from relcomp.runs.recompute import stored_part, thin
from relcomp.runs.runner import join_csv

ADDRESS, RESID = "saes/address_head-w16-k2-s0.safetensors", "saes/resid_post-w16-k2-s0.safetensors"
RETIRED = sorted((ROOT / "tests/data/released/retired").iterdir())
COMPUTED = {}


@pytest.fixture(autouse=True)
def compute_once(monkeypatch):
    """These tests measure the same weights again and again, so a stage's result is kept under its key."""
    work_on = recompute.work_on

    def remembering(stage, inputs, *rest):
        key = stage.name, stage.key({path: digest(inputs[alias]) for alias, path in stage.inputs.items()})
        if key not in COMPUTED:
            COMPUTED[key] = work_on(stage, inputs, *rest)
        return COMPUTED[key]

    monkeypatch.setattr(recompute, "work_on", remembering)


@contextmanager
def record_of(folder):
    record = json.loads((folder / "run.json").read_bytes())
    yield record
    (folder / "run.json").write_text(json.dumps(record))


def edit(folder, table, column):
    rows = Run(folder).table(table).astype({column: float})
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
        for stage in dry_run(run).stages:
            record["stages"][stage.name]["key"] = stage.key(run.files)


def strike(folder, table, only=None):
    """Delete a table's rows, or one stage's, with every line of the record that names them."""
    run = Run(folder)
    stages = [only] if only else list(run.record.tables[table].parts)
    with record_of(folder) as record:
        for stage in stages:
            (folder / part_file(stage, table)).unlink(missing_ok=True)
            del record["stages"][stage]["files"][part_file(stage, table)]
            del record["stages"][stage]["tables"][table], record["tables"][table]["parts"][stage]
        if left := record["tables"][table]["parts"]:
            data = join_csv(stored_part(run, stage, table) for stage in left)
            (folder / f"tables/{table}.csv").write_bytes(data)
            record["tables"][table]["sha256"] = digest(data)
        else:
            (folder / f"tables/{table}.csv").unlink()
            del record["tables"][table]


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
    ("table", "only"),
    [("readouts", None), ("training", None), ("firing", None), ("saes", "score-resid_post-w16-k2-s0")],
)
def test_rows_deleted_with_their_lines_in_the_record(table, only, folder):
    strike(folder, table, only)
    assert f"tables/{table}.csv: the run lacks the rows of" in problems(folder)


@pytest.mark.parametrize(
    ("only", "cause"),
    [(None, "the table readouts"), ("score-address_head-w2048-k8-s1", "1 of 30 SAEs in readouts")],
)
def test_claims_says_first_that_rows_are_gone(only, cause, tmp_path, main):
    copy = thin(relcomp.reference().path, tmp_path / "copy").path
    assert relcomp.claims(copy)["warnings"] == []
    strike(copy, "readouts", only)
    (warning,) = relcomp.claims(copy)["warnings"]
    assert cause in warning and main("claims", "--run", copy)[1].startswith(f"WARNING: {warning}")
    assert relcomp.show("table-f1", copy).warnings == (warning,)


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
    [
        ("**/*.safetensors", "nothing could be recomputed"),
        ("saes/*", "none of the run's SAEs"),
        (ADDRESS, f"the run lacks {ADDRESS}"),
        ("models/*", "the run lacks models/seed0.safetensors"),
    ],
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
    monkeypatch.setattr("relcomp.runs.folder.REFERENCE", tmp_path / "shipped")
    command = "verify", "--run", thin(tiny, tmp_path / "saes", ["saes/*"]).path, "--jobs", 1
    status, out, _ = main(*command)
    assert status == 1 and "which --all allows" in out
    status, out, _ = main(*command, "--all")
    assert status == 0 and "2 of 2 SAEs" in out


def test_a_copy_with_no_baselines_weights_counts_them_and_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("relcomp.commands.verify.recompute_stages", lambda *_: {})
    found = relcomp.verify(thin(relcomp.reference("baselines").path, tmp_path / "copy"), everything=True)
    assert "vet-checkpoint" in found.checked and len(found.saes_unchecked) >= 30
    assert found.problems == ["none of the run's SAEs could be scored again, and that is not a pass"]


@pytest.mark.parametrize("profile", shipped())
def test_every_shipped_run_is_whole_and_its_plan_names_its_tables(profile, monkeypatch):
    monkeypatch.setattr("relcomp.commands.verify.recompute_stages", lambda *_: {})
    run = relcomp.reference(profile)
    assert relcomp.verify(run).problems == []
    declared = {stage.name: set(stage.tables) for stage in dry_run(run).stages}
    assert declared == {stage: set(run.record.stages[stage].tables) for stage in declared}


def test_the_fast_recipes_weights_give_its_tables():
    """`make paper` does the same for the default run."""
    found = relcomp.verify(relcomp.reference("paper"), jobs=2)
    assert found.problems == [] and len(found.saes_checked) == 2 and "probes" in found.tables_checked


@pytest.mark.parametrize("source", RETIRED, ids=lambda path: path.name)
def test_a_run_of_a_retired_profile_opens_and_its_hashes_are_checked(source, tmp_path, main, refused):
    run = relcomp.open_run(shutil.copytree(source, tmp_path / "run"))
    assert run.profile in RETIRED_PROFILES and all(len(run.table(name)) for name in run.tables)
    assert len(relcomp.claims(run)["claims"]) == 17 and main("claims", "--run", run.path)[0] == 0
    assert main("figures", "--run", run.path, "--out", tmp_path / "figures")[0] == 0
    status, out, _ = main("verify", "--run", run.path, "--jobs", 1)
    assert status == 0 and f"since the profile {run.profile} is retired" in out and "Verified" not in out
    refused("is retired", "reproduce", "--profile", run.profile, "--out", run.path)
    edit(run.path, "models", "accuracy")
    (stage,) = run.record.tables["models"].parts
    assert f"tables/models.csv, rows of {stage}: changed" in problems(run.path)


@pytest.mark.parametrize("profile", ["cause", "baselines"])
def test_a_folder_begun_on_the_fast_recipes_model_stays_on_it(profile, tmp_path, monkeypatch):
    def models_after_one_start(out):
        with pytest.raises(KeyboardInterrupt):
            relcomp.reproduce(out, profile)
        return Run(out).files["models/checkpoint.safetensors"]

    def stop(*_):
        raise KeyboardInterrupt

    released = ROOT / "tests/data/released/on-paper" / profile
    fast, folder = relcomp.reference("paper"), shutil.copytree(released, tmp_path / "run")
    (folder / "models").mkdir()
    (folder / "models/checkpoint.safetensors").write_bytes(fast.read("model.safetensors"))
    assert record_problems(dry_run(Run(folder))) == []

    monkeypatch.setattr("relcomp.runs.runner.Runner.run", stop)
    assert models_after_one_start(folder) == fast.files["model.safetensors"]
    assert Run(folder).record.stages == Run(released).record.stages
    default = relcomp.reference(experiment_named(profile).default_model)
    assert models_after_one_start(tmp_path / "new") == default.files["model.safetensors"]


def test_a_released_run_of_original_is_checked_as_what_it_was(tmp_path):
    """That release kept the last checkpoint, so its `original` differed from `smoke` only in its values."""
    folder = shutil.copytree(ROOT / "tests/data/released/finished", tmp_path / "run")
    with record_of(folder) as record:
        record["profile"] = "original"
    assert relcomp.verify(folder).problems == []
