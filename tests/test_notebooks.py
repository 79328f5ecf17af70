"""The notebooks are the source, so the package must be exactly their export."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from conftest import ROOT

NOTEBOOKS = [path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts]


def modules(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in (root / "relcomp").rglob("*.py")}


def test_the_export_is_current_and_has_no_orphans(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    fresh, kept = modules(tmp_path), modules(ROOT)
    assert [name for name in fresh | kept if fresh.get(name) != kept.get(name)] == [], "run `make export`"


def test_nbdev_test_has_notebooks_to_find():
    """It passes in silence when it finds none."""
    from nbdev.doclinks import nbglob

    assert len(nbglob(ROOT / "nbs")) == len(NOTEBOOKS) > 40


def test_notebooks_hold_no_outputs():
    assert [
        path.name
        for path in NOTEBOOKS
        if any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])
    ] == []


def cells_of(path):
    return json.loads(path.read_bytes())["cells"]


def test_prose_holds_no_code_to_evaluate():
    """JupyterLab would show it raw. A sentence with a result in it is written with `say`."""
    prose = {
        path.name: [c["source"] for c in cells_of(path) if c["cell_type"] == "markdown"] for path in NOTEBOOKS
    }
    assert [name for name, sources in prose.items() if "`{python}" in str(sources)] == []


def test_exported_cells_are_small():
    sizes = [
        sum(bool(line.strip()) and not line.startswith("#|") for line in cell["source"])
        for path in NOTEBOOKS
        for cell in cells_of(path)
        if cell["cell_type"] == "code" and any(line.startswith("#| export") for line in cell["source"])
    ]
    assert median(sizes) < 20
    assert sum(size > 40 for size in sizes) < 0.05 * len(sizes)
