"""The package as others get it. Each install goes into a folder of its own, and borrows only the dependencies from here."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, TINY


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_install_runs_outside_the_checkout(how, tmp_path):
    source, target, work = tmp_path / "source", tmp_path / "installed", tmp_path / "work"
    shutil.copytree(ROOT / "relcomp", source / "relcomp", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitattributes", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if how == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", source], check=True, capture_output=True)
        (wanted,) = (source / "dist").glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
        ):
            subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
        wanted = f"git+{source.as_uri()}"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, wanted],
        check=True,
        capture_output=True,
    )
    shutil.rmtree(source)
    work.mkdir()

    def run(*args):
        done = subprocess.run(
            [sys.executable, *map(str, args)],
            cwd=work,
            env=os.environ | {"PYTHONPATH": str(target)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-c", "import relcomp; print(relcomp.open_run().path)").startswith(str(target))
    command = target / "bin/relcomp"
    assert "holds" in run(command, "claims")
    assert (target / "relcomp/auditing/audit.html").is_file()
    if how == "git":  # the same code as the wheel's, so only its data files were in doubt
        return
    run(command, "reproduce", "--config", TINY, "--out", "run", "--jobs", 1)
    assert len(json.loads(run(command, "claims", "--run", "run", "--json"))["claims"]) == 17
    run(command, "figures", "--run", "run", "--out", "figures")
    assert {path.name for path in (work / "figures").glob("circuit.*")} == {
        f"circuit.{kind}" for kind in ("svg", "pdf", "png", "vl.json", "csv")
    }
