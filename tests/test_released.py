"""Two promises to those who use a release: their programs keep working, and their run folders open, verify and resume."""

import json
import re
import shutil
import tomllib

import pytest
from conftest import ROOT
from surface import leaves, surface

import relcomp
from relcomp.commands.reproduce import experiment_named
from relcomp.commands.results import shipped
from relcomp.commands.verify import dry_run, record_problems, recorded_settings
from relcomp.pipeline.settings import override

RELEASED = ROOT / "tests/data/released"
RETIRED_PROFILES = ["long", "recipes", "recover", "conjunction-fast", "basins-fast", "unseen"]
RETIRED_FIGURES = [
    "length",
    "table-recipes",
    "recover",
    "table-recover",
    "forming",
    "capacity",
    "speed",
    "unseen",
    "table-unseen",
    "baselines-training",
    "stage-times",
    "table-stand-ins",
    "table-dependence",
    "lm-patching",
    "table-lm-audit",
]
NEW_DEFAULTS = (  # each has its step in the changelog
    "setting baselines.",
    *(f"setting authors.sae.{name} " for name in ("steps", "lr", "warmup")),
    *(f"setting exact.{name} " for name in ("sizes", "sae.steps")),
    *(
        f"setting stand-ins.{name} "
        for name in ("sizes", "factors", "sae.steps", "sae.warmup", "sae.dead_after")
    ),
)


def lines(name):
    return (RELEASED / name).read_text().splitlines()


def test_the_changelog_names_all_that_is_retired():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [name for name in RETIRED_PROFILES + RETIRED_FIGURES if f"`{name}`" not in changelog] == []


def is_retired(line):
    kind, profile = re.match(r"(\w+) ([\w-]+)", line).groups()
    return kind in ("setting", "column") and profile in [
        *RETIRED_PROFILES,
        "lm",
    ]  # which no longer fine-tunes


def test_names_flags_settings_and_keys_are_only_added_to():
    released, now = {line for line in lines("surface.txt") if not is_retired(line)}, surface()
    now_optional = {f"{line.partition(' = ')[0]} required" for line in now if " = " in line}
    new_values = {line.partition(" = ")[0] for line in now if line.startswith(NEW_DEFAULTS)}
    released = {line for line in released if line.partition(" = ")[0] not in new_values}
    assert sorted(released - now - now_optional) == ["call reference profile at 0 = 'paper'"]
    newly_required = [line for line in now - released if line.endswith(" required")]
    assert [line for line in newly_required if " ".join(line.split()[:2]) in released] == []


def test_authors_short_has_the_settings_that_authors_had():
    had = {line for line in lines("surface.txt") if line.startswith("setting authors.")}
    assert len(had) > 50 and {line.replace("authors", "authors-short") for line in had} <= surface()


def test_every_figure_keeps_its_name():
    def is_known(name):
        try:
            relcomp.show(name, RELEASED / "killed-in-transformer")  # which has no tables, so little is drawn
        except ValueError as error:
            return "unknown figure" not in str(error)
        return True

    assert {name for name in lines("figures.txt") if not is_known(name)} == set(RETIRED_FIGURES)


@pytest.mark.parametrize("profile", shipped())
def test_stages_keep_their_names_and_keys(profile):
    """Or a user's finished stages would be done again."""
    run = relcomp.reference(profile)
    planned = {stage.name: stage.key(run.files) for stage in dry_run(run).stages}
    recorded = {name: stage.key for name, stage in run.record.stages.items()}
    for given in ("transformer-checkpoint", "coded-model"):
        recorded.pop(given, None)
    assert {name: planned.get(name) for name in recorded} == recorded


@pytest.mark.parametrize("profile", ["exact", "stand-ins"])
def test_a_folder_is_held_to_its_own_settings_and_the_changelog_gives_them_back(profile):
    run = relcomp.open_run(RELEASED / "half-million" / profile)
    assert record_problems(dry_run(run)) == []

    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    step = next(line for line in changelog.splitlines() if line.startswith(f"| The profile `{profile}` "))
    changes = tomllib.loads("\n".join(re.findall(r"`([\w.]+ = .+?)`", step)))
    today = experiment_named(profile).settings
    assert override(today, changes) == recorded_settings(run) != today


def test_a_finished_folder_opens_verifies_and_has_nothing_to_redo(tmp_path):
    folder, said = shutil.copytree(RELEASED / "finished", tmp_path / "run"), []
    run = relcomp.open_run(folder)
    assert (run.profile, run.path, run.settings["task"]["entities"]) == ("smoke", folder, 8)
    assert len(run.tables) == 19 and all(len(run.table(name)) for name in run.tables)
    assert len(relcomp.claims(folder)["claims"]) == 17
    found = relcomp.verify(folder)
    assert found.ok and found.problems == [] and "sae-resid_post-w16-k2-s0" in found.unchecked
    assert {"circuit-probe", "score-resid_post-w16-k2-s0"} <= set(found.checked)
    relcomp.reproduce(folder, config=RELEASED / "tiny.toml", progress=lambda *call: said.append(call))
    assert said == []


@pytest.mark.parametrize("name", ["killed-in-transformer", "killed-in-sae"])
def test_a_killed_folder_resumes_from_its_checkpoint(name, tmp_path):
    folder, said = shutil.copytree(RELEASED / name, tmp_path / "run"), []
    finished, (checkpoint,) = relcomp.open_run(folder).record.stages, folder.glob("checkpoints/*")
    run = relcomp.reproduce(
        folder, config=RELEASED / "tiny.toml", save_every=1e-9, progress=lambda *call: said.append(call)
    )
    assert not finished.keys() & {stage for stage, *_ in said}
    slices = [fraction for stage, fraction, _ in said if checkpoint.name.startswith(stage) and fraction > 0]
    assert slices[0] > 0.5  # from nothing, the first slice ends at a third or less
    assert relcomp.verify(run).ok

    unbroken = relcomp.open_run(RELEASED / "finished")
    assert {path for path, _ in leaves(json.loads((folder / "run.json").read_bytes()), "")} >= {
        path for path, _ in leaves(json.loads((unbroken.path / "run.json").read_bytes()), "")
    }
    assert all(set(run.table(table)) >= set(unbroken.table(table)) for table in unbroken.tables)
    assert run.table("accuracy").loss.tolist() == pytest.approx(unbroken.table("accuracy").loss, rel=0.05)
    if name == "killed-in-sae":
        assert run.table("saes").fvu.tolist() == pytest.approx(unbroken.table("saes").fvu, rel=0.1)


def test_a_newer_format_is_refused_in_one_line_and_left_alone(tmp_path, refused):
    (tmp_path / "run.json").write_text(newer := '{"format": 2, "stages": "as nobody knows them yet"}')
    for command in ("claims", "verify"):
        refused("has format 2, and this relcomp reads up to 1", command, "--run", tmp_path)
    refused("upgrade relcomp", "reproduce", "--profile", "smoke", "--jobs", 1, "--out", tmp_path)
    assert (tmp_path / "run.json").read_text() == newer
