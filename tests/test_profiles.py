"""Every declared experiment, at its tiny size, from nothing to its figures."""

import json
import shutil
import subprocess
import sys

import pytest
from test_language_models import save_model

import relcomp
from relcomp.commands.figures import CATALOGUE
from relcomp.commands.reproduce import experiment_named
from relcomp.commands.verify import dry_run
from relcomp.pipeline.settings import THEIR_DEVIATION
from relcomp.report.registry import PROFILE_NAMES
from relcomp.runs.folder import shipped

# Profiles that differ only in their default values are one experiment, and run once.
KINDS = {(e.plan, type(e.settings)): e for e in map(experiment_named, PROFILE_NAMES)}


@pytest.fixture
def tiny_lm(tmp_path):
    save_model(tmp_path / "lm", "gpt2")
    return str(tmp_path / "lm")


@pytest.mark.parametrize("experiment", KINDS.values(), ids=lambda experiment: experiment.name)
def test_an_experiment_runs_verifies_and_draws(experiment, tmp_path, request):
    assert experiment.tiny, "declare tiny settings, with which the experiment runs in seconds"
    given = {}
    if experiment.default_model:
        given["checkpoint"] = request.getfixturevalue("smoke") / "model.safetensors"
    if "hf_model" in type(experiment.settings).model_fields:
        given["hf_model"] = request.getfixturevalue("tiny_lm")
    run = relcomp.reproduce(tmp_path / "run", experiment.name, config=experiment.tiny, **given)
    assert run.tables and not run.record.failed
    declared = {stage.name: set(stage.tables) for stage in dry_run(run).stages}
    assert declared == {stage: set(run.record.stages[stage].tables) for stage in declared}
    if "hf_model" not in given:  # its weights aren't in the run, so there is nothing to recompute from
        assert relcomp.verify(run).problems == []
    for figure in experiment.figures:
        shown = relcomp.show(figure.name, run)
        assert len(shown.data) and all(shown.files().values())


def test_seeds_are_trained_until_enough_solve_and_each_solver_is_judged(smoke, tmp_path, monkeypatch, main):
    monkeypatch.setattr("relcomp.pipeline.model_stages.PERFECT", 0)  # so that every tiny model is a solver
    config = experiment_named("transformers").tiny | {"seeds": [1, 2, 3], "solvers": 3}
    config["further"] = config["training"] | {"steps": 10}
    run = relcomp.reproduce(
        tmp_path / "run", "transformers", config=config, checkpoint=smoke / "model.safetensors"
    )
    assert list(run.table("models").model) == ["checkpoint", "seed1", "seed2"]
    assert run.table("training").groupby("model").step.max().to_dict() == {"seed1": 20, "seed2": 10}
    assert run.table("saes").model.value_counts().to_dict() == {"checkpoint": 2, "seed1": 2, "seed2": 2}
    tested = run.table("accuracy").query("prompts == 'validation'")
    assert tested.loss.tolist() == pytest.approx(run.table("models").loss)  # each stage read its own model
    assert relcomp.verify(run).problems == []
    assert {claim["transformers"] for claim in relcomp.claims(run)["claims"]} == {None}  # another task
    monkeypatch.setattr("relcomp.pipeline.ledger.differences", lambda run: [])
    printed = " ".join(main("claims", "--run", run.path)[1].split())
    assert "solves 0 of 3" in printed and "more-k –" in printed and "not run needs" not in printed


def test_a_run_that_says_nothing_of_addresses_warns_on_every_figure(smoke):
    warnings = relcomp.claims(smoke)["warnings"]
    assert "hasn't solved its task" in warnings[0] and relcomp.claims(smoke)["notes"][0] == warnings[0]
    drawn = 0
    for name in CATALOGUE:
        try:
            shown = relcomp.show(name, smoke)
        except ValueError as error:
            assert "can't make" in str(error)
            continue
        first = shown.text() if shown.chart is None else " ".join(shown.chart.title.text)
        assert first.lstrip("*").startswith("Warning.") and all(warning in first for warning in warnings), (
            name
        )
        drawn += 1
    assert drawn > 20
    assert b"Warning. The model" in relcomp.show("latent", smoke).files()["svg"]
    assert relcomp.claims()["warnings"] == [] and relcomp.show("headline").warnings == ()


def test_a_further_experiment_warns_of_its_model_first(smoke, tmp_path, main):
    (tmp_path / "tiny.toml").write_text(
        "seeds = [0]\nsizes = [[8, 2]]\nshares = [0]\nstretches = [0]\nsae.steps = 2\n"
        "prompts = {validation = 100, test = 100, fit = 100, sae = 100}"
    )
    given = ["--config", tmp_path / "tiny.toml", "--checkpoint", smoke / "model.safetensors"]
    status, printed, _ = main(
        "reproduce", "--profile", "cause", *given, "--jobs", 1, "--out", tmp_path / "run"
    )
    assert status == 0 and printed.startswith("WARNING: The model hasn't solved its task")
    assert "hasn't solved its task" in relcomp.show("cause", tmp_path / "run").warnings[0]


def test_a_task_that_needs_no_pair_is_warned_of_though_the_model_solves_it(tmp_path, main):
    run = shutil.copytree(
        relcomp.reference().path, tmp_path / "run", ignore=shutil.ignore_patterns("*.safetensors")
    )
    record = json.loads((run / "run.json").read_bytes())
    record["settings"]["task"]["distractor_rate"] = 0
    (run / "run.json").write_text(json.dumps(record))

    (warning,) = relcomp.claims(run)["warnings"]
    assert "hardly needs the pair" in warning
    assert relcomp.show("headline", run).warnings == relcomp.show("table-f1", run).warnings == (warning,)
    _, printed, _ = main("claims", "--run", run)
    assert printed.index("hardly needs the pair") < printed.index("solves")


@pytest.mark.parametrize(
    ("profile", "settings", "cause"),
    [
        ("quick", "training.steps = true", "setting training.steps: true and false are not numbers"),
        ("quick", "seeds = [false]", "setting seeds: true and false are not numbers"),
        ("quick", "prompts.sae = 10000000000", "setting prompts.sae is too large"),
        ("quick", "sae.batch = 1000000000000", "setting sae.batch is too large"),
        ("seeds", "prompts.test = 1000000000000", "setting prompts.test is too large"),
        ("seeds", "task.distractor_rate = 0", "of the kind 'distractor', and no test prompt has one"),
        ("baselines", "task.distractor_rate = 0", "of the kind 'distractor', and no test prompt has one"),
        ("baselines", "prompts.sae = 100", "setting told.clusters: 1,024 is more than the"),
    ],
)
def test_settings_that_cant_be_run_are_refused_before_any_work(profile, settings, cause, tmp_path, refused):
    (tmp_path / "settings.toml").write_text(settings)
    refused(
        cause,
        "reproduce",
        "--profile",
        profile,
        "--config",
        tmp_path / "settings.toml",
        "--out",
        tmp_path / "run",
    )
    assert not (tmp_path / "run").exists()


def test_the_ledger_needs_no_torch():
    code = "import sys, relcomp; relcomp.claims(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_model_that_cant_be_loaded_is_refused_first(tmp_path, refused):
    refused(
        "can't load the model",
        "reproduce",
        "--profile",
        "lm",
        "--hf-model",
        tmp_path,
        "--out",
        tmp_path / "run",
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("profile", shipped())
def test_a_shipped_run_is_whole_and_built_on_its_reference_model(profile):
    run = relcomp.reference(profile)
    assert run.record.finished and not run.record.failed and not run.edited()
    if source := experiment_named(profile).default_model:
        given = run.files["model.safetensors" if "chosen" in run.tables else "models/checkpoint.safetensors"]
        assert given == relcomp.reference(source).files["model.safetensors"]


@pytest.mark.parametrize(
    "profile", ["paper", "authors", "exact", "stand-ins", "transformers", "muon-slow", "gaps"]
)
def test_their_size_reaches_every_sae(profile):
    run = relcomp.reference(profile)
    for their_size in (True, False):
        run.settings["their_size"] = their_size
        saes = [stage.settings for stage in dry_run(run).stages if stage.trains and "tags" in stage.settings]
        scaled = {sae["recipe"].input_scale == THEIR_DEVIATION[sae["tags"]["site"]] for sae in saes}
        assert scaled == {their_size}
