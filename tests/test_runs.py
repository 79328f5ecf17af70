"""Real runs, killed, starved of disk and spread over processes, must end with an unbroken run's tables."""

import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import TINY, contents, tables

import relcomp
from relcomp.pipeline import replication
from relcomp.runs.executors import Inline, executor, library_versions
from relcomp.runs.folder import Record, Run
from relcomp.runs.recompute import file_problems
from relcomp.runs.runner import Runner, WorkQueue, writing
from relcomp.runs.stages import Paused, Result, Stage

COMMAND = "reproduce", "--config", TINY, "--jobs", 1


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def tiny_with(**sections):
    config = tomllib.loads(TINY.read_text())
    return config | {name: config[name] | changes for name, changes in sections.items()}


def test_a_run_stopped_after_every_slice_of_every_stage(tiny, tmp_path):
    slices = []

    def stop(stage, fraction, _):
        if fraction > 0:
            slices.append((stage, fraction))
            raise KeyboardInterrupt

    while not (tmp_path / "tables").exists():
        with suppress(KeyboardInterrupt):
            relcomp.reproduce(tmp_path, config=TINY, save_every=1e-9, progress=stop)
        assert len(slices) == len(set(slices)), "a slice was done twice"
    assert tables(tmp_path) == tables(tiny) and Run(tmp_path).files == Run(tiny).files
    assert {stage.split("-")[0] for stage, fraction in slices if fraction < 1} >= {"transformer", "sae"}
    assert len(Run(tmp_path).record.attempts) == len(slices)


def spell(job, word, file):
    so_far = word[: len(job.saved or b"") + 1]
    if so_far != word:
        return Paused(so_far.encode(), len(so_far) / len(word))
    return Result({"words": pd.DataFrame({"word": [word]})}, {file: word.encode()})


def spell_into(path, **words):
    """A run of stages that cost nothing. Returns what the folder presents as current."""
    with writing(path, Record(profile="demo", settings=words)) as writer:
        runner = Runner(writer, WorkQueue(Inline()))
        runner.run([Stage(name, spell, {"word": w, "file": f"saes/{name}.bin"}) for name, w in words.items()])
        runner.publish()
    assert list(file_problems(Run(path))) == [] and Run(path).edited() == []
    return tables(path), {file.name: file.read_bytes() for file in path.glob("saes/*.bin")}


@pytest.mark.parametrize("earlier", [{}, {"kept": "ab", "changed": "cd", "dropped": "ef"}])
def test_a_kill_between_any_two_changes_to_the_folder(earlier, tmp_path, monkeypatch):
    words, snapshots, replace = {"kept": "ab", "changed": "gh", "new": "ij"}, [], Path.replace
    monkeypatch.setattr(os, "fsync", lambda _: None)
    if earlier:
        spell_into(tmp_path / "run", **earlier)

    def copy_then_replace(source, target):  # a file only ever arrives or leaves by being renamed
        snapshots.append(shutil.copytree(tmp_path / "run", tmp_path / f"killed{len(snapshots)}"))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_replace)
        unbroken = spell_into(tmp_path / "run", **words)
    assert len(snapshots) > 15 and unbroken[0] == {"words.csv": b"word\nab\ngh\nij\n"}
    for killed in snapshots:
        assert spell_into(killed, **words) == unbroken
        assert {word.encode() for word in earlier.values()} <= set(contents(killed).values())


HANG = """
import sys, relcomp
def hang(stage, fraction, note):
    if stage.startswith("sae") and 0 < fraction < 1:
        print(flush=True)
        sys.stdin.read()
relcomp.reproduce(sys.argv[1], config=sys.argv[2], jobs=2, save_every=1e-9, progress=hang)
"""


def test_sigkill_frees_the_folder_and_takes_the_workers_along(tiny, tmp_path, refused):
    command = [sys.executable, "-c", HANG, tmp_path, TINY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            refused("another relcomp is writing", *COMMAND, "--out", tmp_path)
            children = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert len(children) >= 2 and not Run(tmp_path).record.finished
    wait_for(lambda: not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE], 60)

    record = relcomp.reproduce(tmp_path, config=TINY).record
    assert tables(tmp_path) == tables(tiny)
    first, second = record.attempts
    assert (first.hardware["jobs"], second.hardware["jobs"]) == (2, 1)
    assert "transformer-seed0" in first.stages and "transformer-seed0" not in second.stages


def test_a_local_worker_that_dies_gives_a_hint():
    with pytest.raises(ChildProcessError, match="the same command resumes"), executor(jobs=2) as (pool, _):
        pool.submit(os._exit, 1).result()


def test_a_full_disk_stops_the_run_cleanly_and_it_resumes(tiny, folder, main):
    (folder / "model.safetensors").unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="the same command resumes"):
        try:  # the kernel then refuses a write part-way, as on a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, limits[1]))
            relcomp.reproduce(folder, config=TINY)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(folder.rglob("*.partial"))
    assert main(*COMMAND, "--out", folder)[0] == 0 and tables(folder) == tables(tiny)


def local_cluster(threads=1, **scheduler):
    from distributed import LocalCluster

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    return LocalCluster(
        n_workers=0, threads_per_worker=threads, processes=False, scheduler_kwargs=scheduler, **where
    )


@contextmanager
def worker_process(cluster, cwd):
    """A worker in a folder of its own, which is never told where the run is."""
    cwd.mkdir()
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    flags = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
    with subprocess.Popen(command + flags, cwd=cwd, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: any(w.status.name == "running" for w in cluster.scheduler.workers.values()))
            yield process
        finally:
            process.kill()


def kill_when_busy(cluster, worker):
    wait_for(lambda: any(w.processing for w in cluster.scheduler.workers.values()))
    worker.kill()


def test_a_cluster_run_outlives_its_last_worker_and_says_that_it_waits(tiny, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "relcomp")
    with local_cluster() as cluster, worker_process(cluster, tmp_path / "worker") as worker:

        def lose_and_replace():
            try:
                kill_when_busy(cluster, worker)
                wait_for(lambda: "the scheduler has no workers" in caplog.text)
            finally:
                cluster.scale(1)

        def freeze(stage, fraction, _):  # so that the worker is sure to die with a slice in hand
            if stage.startswith("sae") and not sabotage:
                worker.send_signal(signal.SIGSTOP)
                sabotage.append(beside.submit(lose_and_replace))

        with ThreadPoolExecutor() as beside:
            sabotage = []
            relcomp.reproduce(
                tmp_path / "run", config=TINY, scheduler=cluster.scheduler_address, progress=freeze
            )
        sabotage[0].result()
    assert tables(tmp_path / "run") == tables(tiny)


def last_words(main, cluster, out, sabotage):
    with ThreadPoolExecutor() as beside:
        done = beside.submit(sabotage)
        status, _, errors = main(*COMMAND, "--out", out, "--scheduler", cluster.scheduler_address)
    done.result()
    assert status == 2 and "Traceback" not in errors and "the same command resumes" in errors, errors
    return errors.splitlines()[-1]


def test_a_cluster_that_gives_up_on_its_workers(tmp_path, main):
    with local_cluster(allowed_failures=0) as cluster, worker_process(cluster, tmp_path / "worker") as worker:
        worker.send_signal(signal.SIGSTOP)
        assert "workers died" in last_words(
            main, cluster, tmp_path / "run", lambda: kill_when_busy(cluster, worker)
        )


@pytest.mark.parametrize(
    ("threads", "ours", "cause"),
    [
        (2, {}, "a worker has 2 threads"),
        (1, {"relcomp": "0.0.1"}, "on a worker and 0.0.1 here"),
        (1, {"no-such-library": "1"}, "no-such-library is missing on a worker"),
        (1, {"torch": f"{library_versions()['torch'].partition('+')[0]}+cu000"}, "unknown device"),
    ],
)
def test_an_unfit_worker_is_refused_before_any_work(threads, ours, cause, tmp_path, refused, monkeypatch):
    monkeypatch.setattr("relcomp.runs.executors.library_versions", lambda: library_versions() | ours)
    with local_cluster(threads) as cluster:
        cluster.scale(1)
        flags = "--device", "gpu", "--scheduler", cluster.scheduler_address
        refused(cause, *COMMAND, "--out", tmp_path / "run", *flags)
    assert not (tmp_path / "run").exists()


def test_a_scheduler_that_closes(tmp_path, main):
    with local_cluster() as cluster:

        def close():
            wait_for(lambda: cluster.scheduler.tasks)
            cluster.close()

        assert "lost the scheduler" in last_words(main, cluster, tmp_path / "run", close)


def test_a_nan_stops_one_sae_and_spares_the_others(tiny, folder, main, monkeypatch):
    train = replication.train_and_watch

    def poisoned(job, tags, **settings):
        if tags["site"] == "address_head":
            settings["recipe"] = settings["recipe"].model_copy(update={"lr": 1e30})
        return train(job, tags=tags, **settings)

    shutil.rmtree(folder / "saes")
    with monkeypatch.context() as patch:
        patch.setattr(replication, "train_and_watch", poisoned)
        status, _, errors = main(*COMMAND, "--out", folder)
    assert status == 1 and "sae-address_head-w16-k2-s0 stopped: the loss turned NaN" in errors
    assert Run(folder).table("saes").site.tolist() == ["resid_post"]
    assert main(*COMMAND, "--out", folder)[0] == 0 and tables(folder) == tables(tiny)


def redone_by(folder, config):
    stages = set()
    relcomp.reproduce(folder, config=config, progress=lambda stage, *_: stages.add(stage.split("-")[0]))
    return stages


def test_a_changed_setting_redoes_only_what_depends_on_it_and_keeps_the_old(tiny, folder):
    assert redone_by(folder, tiny_with(sae={"steps": 50})) == {"sae", "score"}
    assert tables(folder)["saes.csv"] != tables(tiny)["saes.csv"]
    assert [tables(old) for old in folder.glob("superseded/tables-*")] == [tables(tiny)]
    assert len(list(folder.glob("superseded/*/saes/*"))) == 2


def test_an_earlier_models_saes_leave_and_come_back_with_their_settings(tiny, folder):
    relcomp.reproduce(folder, config=tiny_with(training={"steps": 70}, sweep={"sizes": [[24, 2]]}))
    assert {file.stem for file in folder.glob("saes/*")} == {"address_head-w24-k2-s0", "resid_post-w24-k2-s0"}
    assert not [name for name in Run(folder).files if "w16" in name]

    assert redone_by(folder, TINY) == set()
    assert tables(folder) == tables(tiny) and contents(folder / "saes") == contents(tiny / "saes")


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "model.safetensors",
        "saes/resid_post-w16-k2-s0.safetensors",
        "parts/circuit-probe/probes.csv",
    ],
)
def test_a_damaged_folder_is_refused_and_left_alone(name, folder, refused):
    os.truncate(folder / name, 100)
    before = contents(folder)
    refused("is damaged", *COMMAND, "--out", folder)
    refused("is damaged", "verify", "--run", folder, "--jobs", 1)
    assert contents(folder) == before


def test_scoring_never_holds_rows_by_latents():
    from relcomp.sae.batchtopk import SAE, sparse_codes
    from relcomp.sae.latent_scores import best_f1, choose_detectors

    rng, sae = np.random.default_rng(0), SAE(8, 4_096).requires_grad_(False)
    sae.threshold.fill_(2.9)
    x, labels = rng.normal(size=(40_000, 8)).astype(np.float32), rng.integers(1_000, size=40_000)
    x *= 3 / np.linalg.norm(x, axis=1, keepdims=True)
    asked = []
    tracemalloc.start()
    codes = sparse_codes(lambda rows: asked.append(len(rows)) or sae.encode(rows), x)
    best_f1(codes, labels), choose_detectors(codes, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert codes.nnz > 0 and max(asked) <= 512 and peak < 40_000 * 4_096 / 4
