"""The contributor's guide adds an experiment in one new notebook and one line. We do just what it says, to a copy of the package."""

import json
import re
import shutil
import subprocess
import sys

from conftest import ROOT
from execnb.nbio import mk_cell, new_nb, write_nb

USE_IT = """
import json, pathlib
from nbdev.export import nb_export

for notebook in ("nbs/5_extensions/24_slots.ipynb", "nbs/report/03_registry.ipynb"):
    nb_export(notebook)

import relcomp
from relcomp.commands.reproduce import experiment_named

assert pathlib.Path(relcomp.__file__).parent.parent == pathlib.Path.cwd()
for cell in json.loads(pathlib.Path("nbs/5_extensions/24_slots.ipynb").read_bytes())["cells"]:
    exec("".join(cell["source"]))

assert "asked = 4000" in relcomp.config("slots")
run = relcomp.reproduce("run", "slots", config=experiment_named("slots").tiny)
assert relcomp.verify(run).ok
relcomp.figures("figures", ["slots"], run=run)
"""


def test_an_experiment_takes_one_notebook_and_one_line(tmp_path):
    guide = "".join(json.loads((ROOT / "nbs/guide/contributing.ipynb").read_bytes())["cells"][0]["source"])
    *cells, line = re.findall(r"```python\n(.*?)\n```", guide, re.DOTALL)

    shutil.copytree(ROOT / "relcomp", tmp_path / "relcomp")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    (tmp_path / "nbs/5_extensions").mkdir(parents=True)
    (tmp_path / "nbs/report").mkdir()
    write_nb(new_nb([mk_cell(cell) for cell in cells]), tmp_path / "nbs/5_extensions/24_slots.ipynb")
    contents = json.loads((ROOT / "nbs/report/03_registry.ipynb").read_bytes())
    (listing,) = (cell["source"] for cell in contents["cells"] if "}\n" in cell["source"])
    listing.insert(listing.index("}\n"), line + "\n")
    (tmp_path / "nbs/report/03_registry.ipynb").write_text(json.dumps(contents))

    subprocess.run([sys.executable, "-c", USE_IT], cwd=tmp_path, check=True)
    assert b"accuracy" in (tmp_path / "figures/slots.svg").read_bytes()
    assert (tmp_path / "figures/slots.csv").read_text().startswith("slot,accuracy\n0,")
