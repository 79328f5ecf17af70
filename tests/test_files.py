"""An output folder is whole or absent, however its writer ends."""

import multiprocessing
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

from relcomp.runs.files import WRITTEN, check_unchanged, files_in, locked, output_folder, write_files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="forks, and sends signals")

OLD = {"same.txt": b"same", "labels.csv": b"old"}
NEW = {"same.txt": b"same", "labels.csv": b"new", "random/layer-0.npy": b"new"}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder)}


def write_out(folder, files, shared):
    with output_folder(folder, files if shared else None) as staging:
        write_files(staging, files)


def exit_status(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_a_writer_that_is_stopped_at_any_rename_blocks_no_rerun(tmp_path, shared, ending):
    def stopped_writer():
        renames, replace = count(), Path.replace

        def replace_or_stop(source, target):
            if next(renames) == stop:
                os.kill(os.getpid(), signal.SIGKILL) if ending == "killed" else sys.exit(1)
            return replace(source, target)

        Path.replace = replace_or_stop
        write_out(folder, NEW, shared)

    for stop in count():
        folder, before = tmp_path / str(stop), OLD if shared else {}
        if shared:
            write_out(folder, OLD, shared)
        if exit_status(stopped_writer) == 0:
            break
        if contents(folder) != before:
            assert ending == "killed"
            with pytest.raises(ValueError, match="did not finish"):
                check_unchanged(folder, "labels.csv")
        with locked(folder):
            assert contents(folder) == before
        write_out(folder, NEW, shared)
        assert contents(folder) == NEW
        assert {path.name for path in folder.glob(".*")} == {WRITTEN}
    assert stop > 2 * len(NEW) and contents(folder) == NEW


def test_a_full_disk_leaves_nothing_and_names_the_folder(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        with pytest.raises(OSError) as caught, output_folder(tmp_path / "out") as staging:
            (staging / "small").write_bytes(b"fits")
            (staging / "large").write_bytes(bytes(2_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(tmp_path / "out") and not any(tmp_path.iterdir())
