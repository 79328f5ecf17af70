"""The notebooks are the source, so the package must be exactly their export."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from symtable import symtable

from conftest import ROOT

import relcomp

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


def test_a_notebook_exports_the_module_that_its_path_names():
    exported = {}
    for path in NOTEBOOKS:
        code = "\n".join("".join(cell["source"]) for cell in cells_of(path) if cell["cell_type"] == "code")
        if found := re.search(r"^#\| default_exp (\S+)", code, re.MULTILINE):
            exported[path.relative_to(ROOT / "nbs").with_suffix("")] = found[1]
    assert exported.pop(Path("api")) == "__init__"
    assert exported == {
        path: ".".join(re.sub(r"^\d+_", "", part) for part in path.parts) for path in exported
    }


def test_no_two_notebooks_share_a_number():
    """The book's chapters are numbered right through, and the library's within each folder."""
    numbers = Counter(
        ("book" if path.parent.name[0].isdigit() else path.parent.name, path.name.partition("_")[0])
        for path in NOTEBOOKS
        if path.name[0].isdigit()
    )
    assert set(numbers.values()) == {1}


def test_no_name_is_defined_in_two_modules():
    defined = Counter()
    for name, source in modules(ROOT).items():
        symbols = symtable(source.decode(), name, "exec").get_symbols()
        defined.update(each.get_name() for each in symbols if each.is_assigned() and not each.is_imported())
    assert [name for name, count in defined.items() if count > 1 and not name.startswith("__")] == []


def test_every_file_gives_the_same_version():
    for name in ("pyproject.toml", "settings.ini", "CITATION.cff", "CHANGELOG.md"):
        text = (ROOT / name).read_text(encoding="utf-8")
        assert re.search(r"^(?:version\W+|## )([\d.]+)", text, re.MULTILINE)[1] == relcomp.__version__, name
