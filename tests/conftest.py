import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

ROOT = Path(__file__).parent.parent
RELCOMP = str(Path(sys.executable).with_name("relcomp"))
TINY = ROOT / "tests/data/released/tiny.toml"
os.environ.pop("RELCOMP_RUN", None)
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


def cli(*args, **options):
    """Run the installed command."""
    return subprocess.run([RELCOMP, *map(str, args)], capture_output=True, text=True, timeout=400, **options)


def tables(folder):
    return {path.name: path.read_bytes() for path in (Path(folder) / "tables").glob("*.csv")}


def contents(folder):
    """All that lies in a folder: each file's bytes, and None for a folder."""
    paths = [path for path in Path(folder).rglob("*") if path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() if path.is_file() else None for path in paths}


@pytest.fixture
def main(monkeypatch, capsys):
    """The command line in this process, which spares importing torch again: (status, output, errors)."""
    from relcomp.cli import main

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["relcomp", *map(str, args)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def refused(main):
    """Assert that a command stops with status 2 and one line that holds the cause."""

    def check(cause, *args):
        status, out, errors = main(*args)
        assert (status, out, errors.count("\n")) == (2, "", 1), errors
        assert cause in errors

    return check


def shared_run(tmp_path_factory, name, **arguments):
    """One unbroken run, shared by all test processes. Copy it before changing it."""
    import relcomp

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with FileLock(f"{folder}.lock"):
        relcomp.reproduce(folder, **arguments)
    return folder


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    return shared_run(tmp_path_factory, "smoke", profile="smoke")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A run with every kind of stage that smoke has, at a fraction of its cost."""
    return shared_run(tmp_path_factory, "tiny", config=TINY)


@pytest.fixture
def folder(tiny, tmp_path):
    """A copy of the tiny run, to change."""
    return shutil.copytree(tiny, tmp_path / "run")
